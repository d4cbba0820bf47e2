import { z } from "zod";
import { choice, decimal, mappingIn, whole } from "./values.js";

/** Lengths that differ from stream to stream: drawn evenly between the bounds, or around a mean and within them. */
export type LengthRange = { min: number; max: number } & (
  | { shape: "uniform" }
  | { shape: "lognormal" | "normal"; mean: number; stdev: number }
);

/** Where a cell's streams get their own length from, in place of the setting's one number. */
export type LengthSource = LengthRange | "file" | "trace" | "sessions";

export const MAX_TOKENS = 2_000_000;
const RANGE = /^([1-9]\d*)\.\.([1-9]\d*)$/;
/** Without `max`, a draw stays within so many deviations of the mean. The context is sized for that. */
const REACH = 6;

const tokens = whole(1, MAX_TOKENS);
const shape = choice("lognormal", "normal");
const distribution = z.strictObject({
  mean: z.number().min(1).max(MAX_TOKENS),
  stdev: z.number().min(0).max(MAX_TOKENS),
  min: tokens.schema.optional(),
  max: tokens.schema.optional(),
  shape: shape.schema.optional(),
});
type Written = string | z.infer<typeof distribution>;

export function rangeOf(written: Written): LengthRange {
  if (typeof written === "string") {
    const [min, max] = written.split("..").map(Number) as [number, number];
    return { shape: "uniform", min, max };
  }
  const { mean, stdev, min = 1, max = Math.min(MAX_TOKENS, Math.ceil(mean + REACH * stdev)) } = written;
  return { shape: written.shape ?? "lognormal", mean, stdev, min, max };
}

function isSound(written: Written): boolean {
  const range = rangeOf(written);
  const middle = range.shape === "uniform" ? range.min : range.mean;
  return range.min <= middle && middle <= range.max && range.max <= MAX_TOKENS;
}

function coerce(written: unknown): unknown {
  const entries = mappingIn(written);
  if (entries)
    return Object.fromEntries(entries.map(([key, each]) => [key, shape.coerce(tokens.coerce(each))]));
  const plain = shape.coerce(tokens.coerce(written));
  return typeof plain === "string"
    ? plain.replace(/^([\d_]+)\s*(\.{2,3}|[-–…])\s*([\d_]+)$/, "$1..$3").replaceAll("_", "")
    : plain;
}

const forms = [tokens.schema, z.string().regex(RANGE).refine(isSound), distribution.refine(isSound)] as const;
const EXPECTS = `${tokens.expects}, a range such as 200..4000, or {mean, stdev, min, max, shape: lognormal or normal} with min ≤ mean ≤ max`;

export const promptLengths = { schema: z.union(forms), expects: EXPECTS, coerce };
export const outputLengths = {
  schema: z.union([...forms, z.literal("file")]),
  expects: `file, ${EXPECTS}`,
  coerce,
};

/** Seconds, or a range of them. */
export function pauses(most: number) {
  const one = decimal(0, most, "s");
  const range = z
    .string()
    .regex(/^\d+(\.\d+)?\.\.\d+(\.\d+)?$/)
    .refine((written) => rangeOf(written).min <= rangeOf(written).max && rangeOf(written).max <= most);
  return {
    schema: z.union([one.schema, range]),
    expects: `${one.expects}, or a range such as 0.5..5`,
    coerce(written: unknown): unknown {
      const plain = one.coerce(written);
      return typeof plain === "string"
        ? plain.replace(/\s*s?\s*(\.{2,3}|[-–…])\s*/, "..").replace(/\s*s?\s*$/, "")
        : plain;
    },
  };
}

/** As it stands in a cell's key, where a comma would end it. */
export function lengthText(source: LengthSource): string {
  if (typeof source === "string") return source;
  const bounds = `${source.min}..${source.max}`;
  return source.shape === "uniform" ? bounds : `${source.shape}(${source.mean}+-${source.stdev};${bounds})`;
}
