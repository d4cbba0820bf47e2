import { z } from "zod";
import { float, integer, text } from "./fields.js";
import { fieldsOf } from "./setting.js";
import { TABLE } from "./settings.js";

const oneOf = <const Option extends string>(options: Option[], description: string) =>
  z.enum(options).meta({ description });

const {
  voice,
  response_format,
  stream_format,
  reply_cache,
  max_pause_s,
  turn_length,
  shared_prefixes,
  requests,
} = TABLE;
const speechSettingFields = fieldsOf({ voice, response_format, stream_format, reply_cache });
const workloadSettingFields = fieldsOf({ max_pause_s, turn_length, shared_prefixes, requests });

/** The settings that not every run's lines have. */
export const optionalSettingFields = { ...speechSettingFields, ...workloadSettingFields };

/** The fields that a run's lines have only when it has a speech arm. They are null on its text arms. */
export const speechFields = {
  ...speechSettingFields,
  input_chars: integer("Code points of the text that was sent").nullable(),
  sample_rate: integer("The audio's frames a second").nullable(),
  sample_rate_source: oneOf(["wav", "server", "setting"], "Who stated sample_rate").nullable(),
  channels: integer("The audio's channels").nullable(),
  audio_bytes: integer("Bytes of samples, without headers").nullable(),
  audio_seconds: float("The audio's length").nullable(),
  audio_sha256: text("Of the samples, without headers").nullable(),
  rtf: float("total_s / audio_seconds; lower is faster").nullable(),
  speed_x: float("audio_seconds / total_s; higher is faster").nullable(),
  underruns: integer("Times that a player which starts at the first audio runs dry").nullable(),
  stall_ms: float("How long that player is silent in all").nullable(),
  min_prebuffer_ms: float("The least wait after the first audio that plays without a gap").nullable(),
  clipped_samples: integer("Samples at full scale or beyond").nullable(),
  non_finite_samples: integer("Samples that are NaN or infinite").nullable(),
  dc_offset: float("The mean sample of the worst channel, as a share of full scale").nullable(),
  longest_silence_ms: float("The longest stretch under -50 dBFS").nullable(),
  clicks: integer("Sudden steps of over half of full scale").nullable(),
  audio_verdict: oneOf(["pass", "warn", "fail"], "What the audio checks come to").nullable(),
  audio_problems: text("The checks that warn or fail, joined by commas").nullable(),
  audio_file: text("Under save_audio, the file's path within the run's folder").nullable(),
};

const toolFields = {
  tool_calls: integer("Calls in the reply; null where the request had no tools").nullable(),
  tool_calls_valid: integer(
    "Of those, the ones that name a tool and whose arguments parse and fit its schema",
  ).nullable(),
  t_tool_call: float("Monotonic seconds: the first call was whole").nullable(),
};

const imageFields = {
  images: integer("Images in the request; null without any").nullable(),
  repeated_images: integer(
    "Of the turn's own images, those that this launch had already sent to the model",
  ).nullable(),
};

const formatFields = { output_format: text("The type of the record's response_format").nullable() };

const sessionFields = {
  pause_cut_s: float("What max_pause_s cut from the pause before this stream").nullable(),
};

const workerFields = { worker: integer("The worker that sent it, from 0; null without workers").nullable() };

export const CACHE_MISS_CAUSES = [
  "prompt_changed",
  "reply_changed",
  "evicted",
  "not_resumed",
  "unknown",
] as const;
export type CacheMissCause = (typeof CACHE_MISS_CAUSES)[number];

const turnFields = {
  cache_missed_tokens: integer(
    "What recurs of the turn before, prompt and reply, less what the cache served; null in a first turn, or without the server's count",
  ).nullable(),
  cache_miss_cause: oneOf(
    [...CACHE_MISS_CAUSES],
    "What most of those are put down to; null without a miss",
  ).nullable(),
  changed_message: integer(
    "Under prompt_changed, the recorded message with the change, from 0; null if unknown, or in the tools",
  ).nullable(),
  changed_token: integer("Under prompt_changed, about how many tokens stand before the change").nullable(),
};

/** By feature, the fields that a run's lines have only when it uses that. */
export const FEATURE_FIELDS = {
  speech: speechFields,
  tools: toolFields,
  images: imageFields,
  format: formatFields,
  sessions: sessionFields,
  turns: turnFields,
  workers: workerFields,
};

export const agentFields = {
  ...workloadSettingFields,
  ...toolFields,
  ...imageFields,
  ...formatFields,
  ...sessionFields,
  ...turnFields,
  ...workerFields,
};

export type OptionalFields = z.infer<z.ZodObject<typeof speechFields & typeof agentFields>>;
export type OptionalSettingFields = z.infer<z.ZodObject<typeof optionalSettingFields>>;
