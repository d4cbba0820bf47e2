import { z } from "zod";
import { float, integer, launchFields, text } from "./fields.js";

const keyFields = {
  run_id: launchFields.run_id,
  round_id: text("With stream_index, joins the stream's line"),
  stream_index: integer("Counts a round's sends from 0"),
};

/** A line of `chunks.jsonl`. */
export const chunkLineSchema = z.object({
  ...keyFields,
  t_ms: z.array(float("Milliseconds")).meta({ description: "Each chunk's arrival after t_send" }),
  tokens: z
    .array(z.int())
    .nullable()
    .meta({ description: "Each chunk's tokens; null unless the server counts as it goes" }),
});
export type ChunkLine = z.infer<typeof chunkLineSchema>;

/** A line of `texts.jsonl`. */
export const textLineSchema = z.object({
  ...keyFields,
  prompt: text(
    "The tools and the messages' texts as sent, with a hash for each image, joined by line breaks",
  ),
  reasoning: text("The reasoning that was sent; null for speech").nullable(),
  answer: text("The answer; null for speech").nullable(),
  tool_calls: z
    .array(z.object({ name: z.string(), arguments: z.string() }))
    .meta({ description: "The reply's calls as they came, where the request had tools" })
    .optional(),
});
export type TextLine = z.infer<typeof textLineSchema>;

/** The files that add a line to each measured stream's own, with the setting that asks for each. */
export const DETAILS = { chunks: "save_chunks", texts: "save_text" } as const;
export type DetailName = keyof typeof DETAILS;
export const DETAIL_NAMES = Object.keys(DETAILS) as DetailName[];
