import { closest, distance } from "fastest-levenshtein";

/** Names from other tools, which no edit distance would find. */
const SYNONYMS = new Map(
  Object.entries({
    base_url: "url",
    host: "url",
    api_key: "api_key_env",
    num_ctx: "context_length",
    num_predict: "max_tokens",
    output_length: "max_tokens",
    input_length: "prompt_length",
    power_limit: "power_cap_w",
    runs: "repeats",
    streams: "concurrency",
    think: "thinking",
    quant: "quantization",
    audio_format: "response_format",
    speaker: "voice",
    cmd: "command",
  }),
);

/** "Did you mean …?" where a valid spelling is near; else the list of them, if it is short. */
export function suggest(written: string, valid: readonly string[]): string {
  if (valid.length === 0) return "";
  const word = written.slice(0, 64).toLowerCase();
  const synonym = SYNONYMS.get(word);
  if (synonym && valid.includes(synonym)) return `Did you mean ${synonym}?`;
  const nearest = closest(word, valid);
  if (distance(word, nearest) <= Math.max(2, word.length / 3)) return `Did you mean ${nearest}?`;
  const longer = valid.find((name) => word.length > 2 && name.startsWith(word));
  if (longer) return `Did you mean ${longer}?`;
  return valid.length <= 12 ? `Use one of ${valid.join(", ")}.` : `The nearest is ${nearest}.`;
}

/** `max-tokens`, `maxTokens` and `Max_Tokens` all mean `max_tokens`. */
export const snakeCase = (key: string): string =>
  key
    .trim()
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replace(/[- ]/g, "_")
    .toLowerCase();
