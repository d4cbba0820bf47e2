import { z } from "zod";
import { flag, float, integer, text } from "./fields.js";

/** A block is about 64 tokens. */
export const BLOCK_CHARS = 256;

const hash = z.int();

const message = z.object({
  role: z.enum(["system", "tools", "user", "assistant", "tool"]),
  chars: z.int().min(0),
  /** Of those, the ones that are reasoning. */
  reasoning_chars: z.int().min(0).optional(),
  /** Of its text, calls and images, whatever stands before it. */
  hash,
  /** Of the whole prompt up to the end of each of its blocks; the last may be short. */
  blocks: z.array(hash).min(1),
  /** Of its last block, its last two, and so on. They show what recurs behind a changed first line. */
  tails: z.array(hash),
});
export type HashedMessage = z.infer<typeof message>;

const tokens = (description: string) => z.int().min(0).meta({ description }).nullable();

/** A line that `streambench record` writes. */
export const recordingLineSchema = z.object({
  recording: text("One start of the recorder. Hashes compare only within it"),
  api: z
    .enum(["chat", "completions", "responses", "messages"])
    .meta({ description: "Ollama's own are the first two" }),
  model_hash: hash.meta({ description: "Of the model's name" }),
  ok: flag("The reply had output and reached its end"),
  http_status: integer("The reply's status").nullable(),
  t_send: float("Seconds from the recorder's start: the request came"),
  t_first_token: float(
    "The first output; null for a reply that came whole, compressed, or as a held call",
  ).nullable(),
  t_end: float("The last output, or the failure"),
  prompt_tokens: tokens("The server's count"),
  rough_tokens: integer("An estimate from the prompt's text, for a server that gives no count"),
  cached_tokens: tokens("The part that the server says came from its cache"),
  completion_tokens: tokens("The server's count, or else an estimate from the text"),
  server_prefill_ms: float("The server's own time for the prompt").nullable(),
  tools: integer("Tools in the request. Their size is that of the message with the role tools"),
  image_bytes: z
    .array(z.int())
    .meta({ description: "The size of each image; 0 for one that is sent by its address" }),
  tool_calls: integer("Calls in the reply"),
  reasoned: flag("The reply had reasoning"),
  reply_hash: hash
    .meta({ description: "The hash that the reply has as a message of a later prompt" })
    .nullable(),
  argument_hashes: z.array(hash).meta({
    description: "Of the end of each text among its calls' arguments. A sub-agent's task is such a text",
  }),
  message_hashes: z.array(message).meta({
    description:
      "Each message's role, characters and own hash, the chained hashes of its blocks, and those of its ends. Empty if the prompt could not be seen",
  }),
  body: z.unknown().meta({ description: "Under --keep-text, the request's body" }).optional(),
  reply_body: text("Under --keep-text, the reply's body").optional(),
});
export type RecordingLine = z.infer<typeof recordingLineSchema>;
