import { floatFields } from "../schema/fields.js";
import { type StreamLine, streamLineSchema } from "../schema/stream-line.js";
import { recordOf } from "../util/collections.js";
import { ByPosition } from "./by-position.js";
import type { ReadLine } from "./check-stream.js";
import { numberFields, parseDecimal } from "./coerce.js";
import { Column, TextColumn } from "./column.js";

export type NumberField = keyof {
  [Name in keyof StreamLine as NonNullable<StreamLine[Name]> extends number ? Name : never]: Name;
};

export type RowReader = (row: number) => number;

const NUMBERS = numberFields(streamLineSchema.shape) as NumberField[];
const FLOATS = floatFields(streamLineSchema.shape);
const TEXTS = [
  "finish_reason",
  "error",
  "token_source",
  "served_model",
  "stamp_source",
  "token_check",
  "output_format",
  "cache_miss_cause",
  "audio_verdict",
  "audio_problems",
] as const;
const SERVER_TIMING = "header_server-timing";
const MAX_HEADER_FIELDS = 256;

/** Marks a header's value that is no number. */
export const NOT_NUMERIC = Number.POSITIVE_INFINITY;

/** Every measured stream, one row each, in a tenth of the memory that the parsed lines would take. */
export class StreamTable {
  size = 0;
  readonly numbers = recordOf(NUMBERS, (name) => new Column(FLOATS.has(name) ? 64 : 32));
  readonly texts = recordOf(TEXTS, () => new TextColumn());
  readonly headers = new Map<string, Column>();
  readonly textHash = new Column();
  readonly promptHash = new Column();
  /** Which prompt and turn it was, whatever its marker. Only of streams that ended by themselves. */
  readonly promptId = new Column();
  /** Only of conversations and agents. */
  readonly sessionHash = new Column();
  /** null on the rows that succeeded. */
  readonly errorKind = new TextColumn();
  private readonly failedAt = new Column();
  private readonly stores = new ByPosition((name) => this.storeFor(name));

  add(line: ReadLine): number {
    const row = this.size++;
    let position = 0;
    for (const name in line)
      this.stores.get(name, position++)?.set(row, line[name as keyof ReadLine] as never);
    const output = outputDigest(line);
    if (output) this.textHash.set(row, shortHash(output));
    if (line.prompt_sha256) this.promptHash.set(row, shortHash(line.prompt_sha256));
    if (line.finish_reason !== "length") this.promptId.set(row, shortHash(`${line.prompt_id} ${line.turn}`));
    if (line.turns && line.session_id) this.sessionHash.set(row, shortHash(line.session_id));
    if (!line.ok) {
      this.errorKind.set(row, line.error_kind ?? "unknown");
      const sent = line.t_send ?? Number.NEGATIVE_INFINITY;
      this.failedAt.set(row, Math.max(sent, line.t_end ?? line.t_last_token ?? sent));
    }
    return row;
  }

  readonly isOk = (row: number): boolean => Number.isNaN(this.failedAt.at(row));

  /** `rows` itself where none failed, which spares a copy. */
  okAmong(rows: number[]): number[] {
    return rows.every(this.isOk) ? rows : rows.filter(this.isOk);
  }

  /** When the stream's last token came, or when it failed. */
  readonly endOf = (row: number): number =>
    this.isOk(row) ? this.numbers.t_last_token.at(row) : this.failedAt.at(row);

  /** When its output began, or for a reply that was not streamed, when it was sent. */
  readonly outputStart = (row: number): number =>
    (Number.isNaN(this.numbers.ttft_ms.at(row)) ? this.numbers.t_send : this.numbers.t_first_token).at(row);

  /** When it was sent, if it began a session. Later turns follow replies, and may come long after the load has ended. */
  readonly sessionStart = (row: number): number =>
    this.numbers.turn.at(row) > 0 ? Number.NaN : this.numbers.t_send.at(row);

  /** The server held its tool call back until it was whole, so it has no TTFT and no decode speed. */
  readonly isHeld = (row: number): boolean => this.texts.token_check.at(row) === "held_call";

  /** The characters of its answer and its reasoning. */
  readonly charsOf = (row: number): number =>
    this.numbers.text_chars.at(row) + (this.numbers.reasoning_chars.at(row) || 0);

  /** The share of its output that it made each second of decoding. It holds even where the count does not. */
  readonly decodeShare = (row: number): number => {
    const { decode_tok_s, completion_tokens, first_read_tokens, t_first_token, t_last_token } = this.numbers;
    const share = decode_tok_s.at(row) / completion_tokens.at(row);
    const { token_source, token_check } = this.texts;
    if (share >= 0 || token_source.at(row) !== "chunks" || token_check.at(row) !== "agrees") return share;
    const later = 1 - first_read_tokens.at(row) / completion_tokens.at(row);
    return later / (t_last_token.at(row) - t_first_token.at(row));
  };

  private storeFor(name: string): { set(row: number, value: never): void } | undefined {
    if (Object.hasOwn(this.numbers, name)) return this.numbers[name as keyof typeof this.numbers];
    if (Object.hasOwn(this.texts, name)) return this.texts[name as keyof typeof this.texts];
    if (!name.startsWith("header_")) return undefined;
    if (name === SERVER_TIMING) return { set: (row, value) => this.addTimings(row, value) };
    const column = this.header(name);
    return column && { set: (row, value) => column.set(row, headerNumber(value)) };
  }

  private addTimings(row: number, header: unknown): void {
    if (typeof header !== "string") return;
    for (const [name, ms] of serverTimings(header)) this.header(`${SERVER_TIMING}_${name}`)?.set(row, ms);
  }

  private header(name: string): Column | undefined {
    if (!this.headers.has(name) && this.headers.size < MAX_HEADER_FIELDS)
      this.headers.set(name, new Column());
    return this.headers.get(name);
  }
}

function headerNumber(value: unknown): number | null {
  if (value === null || value === undefined) return null;
  const number = typeof value === "number" ? value : parseDecimal(String(value));
  return Number.isFinite(number) ? number : NOT_NUMERIC;
}

export const outputDigest = (line: ReadLine): string | null => line.text_sha256 ?? line.audio_sha256 ?? null;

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
  return (high >>> 11) * 2 ** 32 + ((low ^ (low >>> 16)) >>> 0);
}

// A description is quoted, and may hold commas and semicolons.
const QUOTED = /"((?:[^"\\]|\\.)*)"/g;

/** The milliseconds of each metric in a Server-Timing header. A name that comes twice gets their sum. */
function serverTimings(header: string): Map<string, number> {
  const timings = new Map<string, number>();
  const plain = header.replace(QUOTED, (_, inner: string) => (/^[\d.]+$/.test(inner) ? inner : ""));
  for (const metric of plain.split(",")) {
    const name = /^\s*([\w!#$%&'*+.^`|~-]+)\s*;/.exec(metric)?.[1];
    const ms = parseDecimal(/;\s*dur\s*=([^;]*)/i.exec(metric)?.[1] ?? "");
    if (name && Number.isFinite(ms)) timings.set(name, (timings.get(name) ?? 0) + ms);
  }
  return timings;
}
