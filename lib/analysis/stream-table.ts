import type { ReadLine } from "../records/check-stream.js";
import { parseDecimal } from "../records/coerce.js";
import { Column, columnsFor, TextColumn } from "./column.js";

// The fields of a stream line that analysis keeps. A new figure starts by joining one of these lists.
const EXACT = [
  "t_send",
  "t_first_token",
  "t_last_token",
  "t_scheduled",
  "ttft_ms",
  "ttfa_ms",
  "decode_tok_s",
  "total_s",
  "itl_p50_ms",
  "itl_max_ms",
  "server_load_ms",
  "server_prefill_ms",
] as const;
const SMALL = [
  "stream_index",
  "wave",
  "prompt_tokens",
  "completion_tokens",
  "cached_tokens",
  "chunks",
  "reads",
  "text_chars",
  "reasoning_chars",
  "connect_ms",
] as const;
const TEXTS = ["finish_reason", "token_source", "served_model"] as const;
const NUMBERS = [...EXACT, ...SMALL];
const MAX_HEADER_FIELDS = 256;

/** Marks a header's value that is no number. */
export const NOT_NUMERIC = Number.POSITIVE_INFINITY;

/** Every measured stream, one row each, in a tenth of the memory that the parsed lines would take. */
export class StreamTable {
  size = 0;
  readonly numbers = {
    ...columnsFor(EXACT, () => new Column(64)),
    ...columnsFor(SMALL, () => new Column(32)),
  };
  readonly texts = columnsFor(TEXTS, () => new TextColumn());
  readonly headers = new Map<string, Column>();
  readonly textHash = new Column();
  readonly promptHash = new Column();
  /** null on the rows that succeeded. */
  readonly errorKind = new TextColumn();
  readonly #failedAt = new Column();
  readonly #numberColumns = NUMBERS.map((name) => this.numbers[name]);

  add(line: ReadLine): number {
    const row = this.size++;
    for (let index = 0; index < NUMBERS.length; index++) {
      (this.#numberColumns[index] as Column).set(row, line[NUMBERS[index] as (typeof NUMBERS)[number]]);
    }
    for (const name of TEXTS) this.texts[name].set(row, line[name]);
    if (line.text_sha256) this.textHash.set(row, shortHash(line.text_sha256));
    if (line.prompt_sha256) this.promptHash.set(row, shortHash(line.prompt_sha256));
    if (!line.ok) {
      this.errorKind.set(row, errorKindOf(line));
      const sent = line.t_send ?? Number.NEGATIVE_INFINITY;
      this.#failedAt.set(row, Math.max(sent, line.t_end ?? line.t_last_token ?? sent));
    }
    for (const name in line)
      if (name[0] === "h" && name.startsWith("header_")) this.#addHeader(row, name, line);
    return row;
  }

  readonly isOk = (row: number): boolean => Number.isNaN(this.#failedAt.at(row));

  /** When the stream's last token came, or when it failed. */
  readonly endOf = (row: number): number =>
    this.isOk(row) ? this.numbers.t_last_token.at(row) : this.#failedAt.at(row);

  #addHeader(row: number, name: string, line: ReadLine): void {
    const value: unknown = line[name as `header_${string}`];
    if (value === null || value === undefined) return;
    if (!this.headers.has(name) && this.headers.size < MAX_HEADER_FIELDS)
      this.headers.set(name, new Column());
    const number = typeof value === "number" ? value : parseDecimal(String(value));
    this.headers.get(name)?.set(row, Number.isFinite(number) ? number : NOT_NUMERIC);
  }
}

export const errorKindOf = (line: ReadLine): string => line.error_kind ?? "unknown";

/** 53 bits of a digest. Among a million distinct digests, two collide once in 18,000 files. */
export function shortHash(digest: string): number {
  let high = 0x811c9dc5;
  let low = 0x9e3779b9;
  for (let index = 0; index < digest.length; index++) {
    // The two ends of a SHA-256 in hex already hold more bits than are kept.
    if (index === 8 && digest.length === 64) index = 56;
    const code = digest.charCodeAt(index);
    high = Math.imul(high ^ code, 0x01000193);
    low = Math.imul(((low << 13) | (low >>> 19)) ^ code, 0x85ebca6b);
  }
  return (high >>> 11) * 2 ** 32 + (low >>> 0);
}
