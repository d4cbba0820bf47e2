import { z } from "zod";
import { agentFields, type OptionalFields, optionalSettingFields, speechFields } from "./feature-fields.js";
import { flag, float, integer, launchFields, text } from "./fields.js";
import { fieldsOf } from "./setting.js";
import { TABLE } from "./settings.js";

const ERROR_KINDS = {
  connect: "no connection, or no reply",
  http: "a status of 300 or above",
  server: "an error inside a 200, or the finish reason abort, error or content_filter",
  truncated: "no end mark",
  timeout: "timeout_s or idle_timeout_s passed",
  empty: "an end with no output",
  protocol: "not HTTP, JSON events or readable audio, or compressed",
  client_limit: "too many open files, or too large a reply",
  aborted: "the run was stopped",
};
export type ErrorKind = keyof typeof ERROR_KINDS;

const TOKEN_VERDICTS = {
  agrees: "the count fits",
  silent_tail: "tokens without text came before the finish, up to which decode speed is taken",
  buffered: "output came in bursts, so decode speed leaves out the first, or is null",
  hidden_tokens: "tokens were counted and never sent, so decode speed needs a running count",
  miscount: "the text cannot have that count, so decode speed is null",
  unclear: "too little shows, so decode speed is null",
  held_call: "the first output was a tool call in one piece, so TTFT and decode speed are null",
};
export type TokenCheck = keyof typeof TOKEN_VERDICTS;

/** One of the keys of `meanings`, each of which the field's description explains. */
function namedIn<Name extends string>(meanings: Record<Name, string>, description: string) {
  const each = Object.entries(meanings).map(([name, meaning]) => `${name}: ${meaning}`);
  return z.enum(Object.keys(meanings) as Name[]).meta({ description: [description, ...each].join(". ") });
}

/** The twenty fields that every stream line starts with, and all that the oldest lines have. */
export const coreFields = {
  ok: flag("The stream produced output and reached its end with no error"),
  arm: text("What is being compared"),
  concurrency: integer("Streams at once; null under a rate").nullable(),
  stream_index: integer("Counts a round's sends from 0"),
  repeat: integer("Counts a cell's rounds from 0"),
  t_send: float("Monotonic seconds: the request was written, or the attempt to connect failed"),
  t_first_token: float(
    "Monotonic seconds: the first read that carried output; null for a tool call that was held",
  ).nullable(),
  t_last_token: float(
    "Monotonic seconds: the last read that carried output, or the finish after tokens without text",
  ).nullable(),
  prompt_tokens: integer("The server's count").nullable(),
  completion_tokens: integer(
    "The server's count, the tokenizer's, or that of the chunks: see token_source",
  ).nullable(),
  chunks: integer("Events that carried output"),
  finish_reason: text("The server's").nullable(),
  text_sha256: text(
    "Of the answer's UTF-8 bytes, and then of its tool calls; null when it is empty",
  ).nullable(),
  text_chars: integer("The code points of the same").nullable(),
  error: text("The cause of a failure").nullable(),
  reasoning_chunks: integer("Events that carried reasoning").nullable(),
  reasoning_chars: integer("The reasoning's code points").nullable(),
  ttft_ms: float("1000 × (t_first_token − t_send); null when not streamed, or held").nullable(),
  decode_tok_s: float(
    "(completion_tokens − first_read_tokens) / (t_last_token − t_first_token); null without a count of tokens",
  ).nullable(),
  total_s: float("t_last_token − t_send").nullable(),
};

const identityFields = {
  ...launchFields,
  round_id: text("One attempt at a round; with stream_index, the line's key"),
  round_size: integer("Streams in a single wave; null under other load shapes").nullable(),
  wave: integer("Counts a round's waves from 0; null under other load shapes").nullable(),
  host: text("The host name of the client, or of its worker"),
  simulated: flag("The server or the GPU was simulated"),
  cell: text("The workload, as key=value pairs in a fixed order"),
  purpose: z
    .enum(["measured", "warmup", "probe"])
    .meta({ description: "Only warmup.jsonl has the last two" }),
};

const allSettingFields = fieldsOf(TABLE);

/** Those that every line has. */
export const settingFields = Object.fromEntries(
  Object.entries(allSettingFields).filter(([name]) => !(name in optionalSettingFields)),
) as Omit<typeof allSettingFields, keyof typeof optionalSettingFields>;

const measuredFields = {
  sent_at: text("ISO wall time of t_send"),
  t_scheduled: float("Monotonic seconds: when the schedule wanted the send; null without a rate").nullable(),
  t_first_answer: float("Monotonic seconds: the first read that carried answer").nullable(),
  t_end: float("Monotonic seconds: the stream ended or failed"),
  connect_ms: float("The TCP handshake; null on a reused connection").nullable(),
  ttfa_ms: float("1000 × (t_first_answer − t_send)").nullable(),
  itl_p50_ms: float("Median gap between chunks").nullable(),
  itl_p99_ms: float("99th percentile of the gaps between chunks").nullable(),
  itl_max_ms: float("Longest gap between chunks").nullable(),
  reads: integer("Socket reads that carried output"),
  token_source: z
    .enum(["usage", "tokenizer", "chunks"])
    .meta({ description: "What completion_tokens counts" })
    .nullable(),
  first_read_tokens: integer("Tokens that arrived at t_first_token, or in one burst with it").nullable(),
  cached_tokens: integer("Prompt tokens that the server says came from its cache").nullable(),
  prompt_sha256: text("Of the prompt as sent"),
  served_model: text("The model that the reply names").nullable(),
  http_status: integer("The reply's status").nullable(),
  server_load_ms: float("The server's own time for loading the model").nullable(),
  server_prefill_ms: float("The server's own time for the prompt").nullable(),
  server_decode_ms: float("The server's own time for the output").nullable(),
  error_kind: namedIn(ERROR_KINDS, "The kind of a failure").nullable(),
  stamp_source: z.enum(["kernel", "user"]).meta({
    description: "Whose times these are: the kernel's for each packet, or the client's at each read",
  }),
  merged_packets: integer(
    "Packets that were read with a later one, and so have its time; null under user stamps",
  ).nullable(),
  doubtful_chunks: integer(
    "Chunks that lost their own time because the client read late; null under user stamps",
  ).nullable(),
  ttft_doubt_ms: float("How much too long ttft_ms may be for that reason; null under user stamps").nullable(),
  client_paused: flag("The client stood still in this round before the stream ended, so it has no timings"),
  token_check: namedIn(
    TOKEN_VERDICTS,
    "How the count, the chunks' times and the text fit together",
  ).nullable(),
  reasoning_tokens: integer(
    "The part of completion_tokens that the server puts down to reasoning",
  ).nullable(),
  draft_tokens: integer("Tokens that the server's speculation proposed, where it tells").nullable(),
  repeat_period: integer(
    "Characters in a short piece that the end of the output only repeats; null if it does not",
  ).nullable(),
  prompt_chars: integer("The length of the prompt as sent"),
  prompt_words: integer("Its words: the fewest tokens that it can have"),
  prompt_id: text("The record's id or number in its file, or a generated prompt's place").nullable(),
  session_id: text("Shared by the turns of one conversation"),
  turn: integer("Counts a session's requests from 0"),
  context_tokens: integer(
    "Tokens meant to stand before prompt_length: the depth, or the conversation so far",
  ).nullable(),
  cacheable_tokens: integer(
    "The most prompt tokens that a cache could serve, by what the server had been sent; one a character without its count. Null if unknown",
  ).nullable(),
  fill_ms: float("Under context_depth, how long the server took to read that context").nullable(),
  precision: float(
    "The share within which rounds were added to bring the intervals; null for fixed repeats",
  ).nullable(),
  first_stage: integer(
    "Under precision, the first rounds, or starts, whose spread sets the interval",
  ).nullable(),
  start_turn: integer("Under server_starts, counts the server's turns from 0; otherwise null").nullable(),
  server_queue_ms: float("The server's own time before it scheduled the request, where it tells").nullable(),
  accepted_draft_tokens: integer("The part of draft_tokens that was kept").nullable(),
};

/** A line of `streams.jsonl`, `warmup.jsonl` or `abandoned.jsonl`. */
export const streamLineSchema = z.looseObject({
  ...coreFields,
  ...identityFields,
  ...settingFields,
  ...measuredFields,
  ...z.object({ ...speechFields, ...agentFields }).partial().shape,
});

export type Scalar = string | number | boolean | null;
type Fields<Shape> = { -readonly [Name in keyof Shape]: z.infer<Shape[Name]> };
export type CoreFields = Fields<typeof coreFields>;
export type SettingFields = Fields<typeof settingFields>;
export type StreamLine = CoreFields &
  Fields<typeof identityFields> &
  SettingFields &
  Fields<typeof measuredFields> &
  Partial<OptionalFields> & {
    [name: `var_${string}` | `header_${string}`]: Scalar;
  };
