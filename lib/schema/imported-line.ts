import { z } from "zod";
import { integer, text } from "./fields.js";
import { type CoreFields, coreFields, type StreamLine, streamLineSchema } from "./stream-line.js";

/** Only the lines that `import` makes have these, at their end. */
export const sourceFields = {
  source_tool: text("On an imported line, the tool that measured it"),
  source_version: text("That tool's version, if its file tells").nullable(),
  source_first_token: text("What that tool takes for the first token"),
  source_left_out: integer(
    "Requests of the round that have no line: the file lacks them, or the tool cut them off",
  ),
};
export type SourceFields = z.infer<z.ZodObject<typeof sourceFields>>;

/** A line of ours or an imported one, which may not know when it was sent or how many chunks it had. */
export const anyStreamLineSchema = streamLineSchema.extend({
  t_send: coreFields.t_send.nullable(),
  chunks: coreFields.chunks.nullable(),
  ...z.object(sourceFields).partial().shape,
});

/** Beyond the first twenty fields, it has only those that the other tool's file tells. */
export type ImportedLine = Omit<CoreFields, "t_send" | "chunks"> &
  Record<"t_send" | "chunks", number | null> &
  Partial<Omit<StreamLine, keyof CoreFields>> &
  SourceFields;

/** The `load` of a round whose requests may have waited for the tool's cap on concurrency. */
export const cappedLoad = (shape: string, rate: number | null | undefined, cap: number): string =>
  `${shape}${rate ? ` at ${rate}/s` : ""} capped at ${cap}`;

/** The shape and rate that such a `load` asked for. */
export function askedLoad(load: string | null): { load: string; rate: number } | null {
  const [, shape, rate] = /^(.+) at ([\d.]+)\/s capped at \d+$/.exec(load ?? "") ?? [];
  return shape ? { load: shape, rate: Number(rate) } : null;
}
