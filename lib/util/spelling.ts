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

/** A valid spelling that is a slip or two away, or that begins with the word. */
export function nearSpelling(word: string, valid: readonly string[]): string | undefined {
  const nearest = closest(word, valid) as string | undefined;
  // Two letters that changed places are one slip, but count as two edits.
  const isSwap = nearest && [...word].sort().join() === [...nearest].sort().join();
  const most = word.length > 5 || isSwap ? Math.max(2, word.length / 4) : 1;
  // Any letter is one edit from any other.
  if (nearest && distance(word, nearest) <= Math.min(most, word.length - 1)) return nearest;
  return valid.find((name) => word.length > 2 && name.startsWith(word));
}

/** "Did you mean …?" where a valid spelling is near; else the list of them, if it is short; else `otherwise`. */
export function suggest(written: string, valid: readonly string[], otherwise = ""): string {
  if (valid.length === 0) return otherwise;
  const word = written.slice(0, 64).toLowerCase();
  const synonym = SYNONYMS.get(word);
  if (synonym && valid.includes(synonym)) return `Did you mean ${synonym}?`;
  const near = nearSpelling(word, valid);
  if (near) return `Did you mean ${near}?`;
  return valid.length <= 12 ? `Use one of ${valid.join(", ")}.` : otherwise;
}

/** `max-tokens`, `maxTokens` and `Max_Tokens` all mean `max_tokens`. */
export const snakeCase = (key: string): string =>
  key
    .trim()
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replace(/[- ]/g, "_")
    .toLowerCase();

/** A spreadsheet's "Max Tokens" is max_tokens. */
export const plainKey = (key: string): string => key.trim().toLowerCase().replaceAll(" ", "_");
