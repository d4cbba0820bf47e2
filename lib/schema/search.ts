import { z } from "zod";
import { mappingIn, share, watts } from "./values.js";

const LOADS = ["rate", "concurrency"] as const;
const over = z.enum([...LOADS, "power_cap_w", "clock_mhz"]);
export type Searched = z.infer<typeof over>;
export const isLoad = (name: string | undefined): name is (typeof LOADS)[number] =>
  LOADS.some((load) => load === name);

export const UNITS = { rate: "requests/s", concurrency: "streams", power_cap_w: "W", clock_mhz: "MHz" };

// The setting that is searched checks them further.
const bound = z.union([z.number(), z.string()]).nullish();
const written = z.strictObject({ over, from: bound, to: bound, max_slowdown: share.schema.nullish() });

const nameIn = (value: unknown): unknown =>
  typeof value === "string" ? value.trim().toLowerCase().replaceAll("-", "_") : value;
const FORGIVEN: Record<string, (value: unknown) => unknown> = {
  over: nameIn,
  from: watts.coerce,
  to: watts.coerce,
  max_slowdown: share.coerce,
};

/** The `search` setting, as it is written. */
export const searchValue = {
  schema: z.union([over, written]),
  expects: `${over.options.join(", ")}, or {over: one of those, from, to, max_slowdown: a share such as 5%}`,
  coerce(value: unknown): unknown {
    const entries = mappingIn(value)?.map(([key, each]) => [key, FORGIVEN[key]?.(each) ?? each]);
    return entries ? Object.fromEntries(entries) : nameIn(value);
  },
};

export const sloSchema = z
  .object({ ttft_ms: z.number(), decode_tok_s: z.number(), total_s: z.number(), itl_ms: z.number() })
  .partial();

const level = z.number().nullable().describe("The load, cap or clock; null is the card as it was found");

const short = z.literal(true).optional().describe("Its rounds last a quarter of duration_s, and only steer");

const decisionSchema = z.object({
  stage: z.enum(["bracket", "narrow", "confirm", "done"]),
  reason: z.string(),
  rounds: z
    .array(z.object({ level, repeat: z.int(), short }))
    .describe("In the order in which they are to run"),
  start: z
    .number()
    .optional()
    .describe("The load that full rounds begin at, as it is thought to be near the edge"),
});

/** A search in `run.json`: its question, and all that it has decided. */
export const searchRecordSchema = z.object({
  arm: z.string(),
  cell: z.string().describe("With arm, the first probe"),
  over,
  from: z.number(),
  to: z.number().nullable().describe("null is as far as the card goes by itself"),
  slo: sloSchema.nullable(),
  max_slowdown: z.number().nullable(),
  repeats: z.int(),
  max_repeats: z.int(),
  probes: z.array(z.object({ level, arm: z.string(), cell: z.string(), short })),
  decisions: z.array(decisionSchema),
});

export type SearchRecord = z.infer<typeof searchRecordSchema>;
export type Decision = z.infer<typeof decisionSchema>;

/** After so many crashes under one load, it has failed, and is not tried again. */
export const FATAL_CRASHES = 2;
