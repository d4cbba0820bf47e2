import { createReadStream } from "node:fs";
import TinyQueue from "tinyqueue";
import { readJson, readTextChunks } from "../records/read-json.js";
import { LineSplitter } from "../records/split-json.js";
import { describeError, errorCode, explained, UsageError } from "../util/errors.js";
import { onDemand } from "../util/on-demand.js";
import { clip, isRecord, parseJson } from "../util/text.js";
import { type Chat, chatOf, fieldsOf, hasPromptKey, LIMIT_KEYS } from "./prompt-record.js";
import { delimiterOf } from "./prompts-file.js";

/** One request of a trace. */
export interface TraceRow {
  line: number;
  /** In seconds, from any origin. */
  t: number;
  /** Null where the row has its own text, or no limit. */
  input: number | null;
  output: number | null;
  chat: Chat | null;
  /** Rows that begin with the same ids begin with the same text. */
  blocks: { ids: string[]; tokens: number } | null;
}

type Fields = Record<string, unknown>;

export interface TraceFormat {
  name: string;
  /** A row has all of these keys, in lower case. */
  keys: string[];
  /** Of a `timestamp` that is a number. */
  unitS: number;
  blockTokens?: number;
}

/** The first that fits is the file's. */
const FORMATS: TraceFormat[] = [
  { name: "Bailian", keys: ["chat_id", "hash_ids"], unitS: 1, blockTokens: 16 },
  { name: "Mooncake", keys: ["input_length", "hash_ids"], unitS: 0.001, blockTokens: 512 },
  { name: "Azure", keys: ["contexttokens"], unitS: 1 },
  { name: "BurstGPT", keys: ["request tokens"], unitS: 1 },
  { name: "your own", keys: [], unitS: 1 },
];
const INPUT_KEYS = [
  "input_length",
  "contexttokens",
  "request tokens",
  "prompt_length",
  "prompt_tokens",
  "input_tokens",
];
const OUTPUT_KEYS = ["generatedtokens", "response tokens", ...LIMIT_KEYS, "completion_tokens"];
const BLOCK_SIZES = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096];
const ISO_TIME = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d)?)(?:[.,](\d+))?\s*(Z|[+-]\d\d:?\d\d)?$/i;
/** No time in seconds is this large. */
const EPOCH_MS = 1e11;
/** A log that is written as requests end is out of order, but only by so many rows. */
const MAX_DISORDER = 10_000;
/** Parsing is done in slices of so many rows, so that no send waits for it. */
const SLICE_ROWS = 128;

const csv = onDemand<typeof import("csv-parse/sync")>("csv-parse/sync");

/** What reading a trace has found out about the file. */
export interface TraceNotes {
  format?: TraceFormat;
  ignoredKeys?: string[];
  onWarning?(message: string): void;
}

/** The file's rows in order of time, a few at a time. Memory does not grow with the file. */
export async function* readTrace(
  path: string,
  field: string | null,
  notes: TraceNotes = {},
): AsyncGenerator<TraceRow[]> {
  const held = new TinyQueue<TraceRow>([], (a, b) => a.t - b.t || a.line - b.line);
  let latest = Number.NEGATIVE_INFINITY;
  const release = (keep: number) =>
    Array.from({ length: Math.max(0, held.length - keep) }, () => {
      const row = held.pop() as TraceRow;
      if (row.t < latest)
        throw new UsageError(
          `${path}:${row.line}: this row is earlier than the ${MAX_DISORDER.toLocaleString("en-US")} before it. Sort the file by timestamp.`,
        );
      latest = row.t;
      return row;
    });
  let parse: ((fields: Fields, line: number) => TraceRow) | undefined;
  try {
    for await (const batch of recordsOf(path, notes)) {
      for (const { line, value } of batch) {
        const row = () => {
          parse ??= parserFor(value, field, notes);
          return parse(value, line);
        };
        held.push(explained(row, (cause) => `${path}:${line}: ${cause}`));
      }
      yield release(MAX_DISORDER);
    }
  } catch (error) {
    if (error instanceof UsageError || !errorCode(error)) throw error;
    throw new UsageError(`${path}: cannot read the trace: ${describeError(error)}. Check trace_file.`);
  }
  yield release(0);
}

// Ids of 64 bits would merge as numbers, so long ones become text before they are parsed.
const LONG_IDS = /("hash_ids"\s*:\s*\[)([^\]]*\d{16}[^\]]*)/;

function parseLine(text: string): Fields | null {
  const value = parseJson(
    text.replace(LONG_IDS, (_all, key, ids) => key + ids.replace(/"?(-?\d{16,})"?/g, '"$1"')),
  );
  return isRecord(value) ? value : null;
}

async function* recordsOf(
  path: string,
  { onWarning }: TraceNotes,
): AsyncGenerator<{ line: number; value: Fields }[]> {
  if (!/\.[ct]sv(\.gz)?$/i.test(path)) {
    for await (const batch of readJson(path, { onWarning }, parseLine))
      yield batch.map(({ line, value }) => ({ line, value: fieldsOf(value) }));
    return;
  }
  const splitter = new LineSplitter();
  let header: { delimiter: string; names: string[] } | undefined;
  function* rowsIn(pieces: { text: string; line: number }[]) {
    const lines = pieces.filter(({ text }) => /[^\s,;]/.test(text));
    for (let at = 0; at < lines.length; at += SLICE_ROWS) {
      const slice = lines.slice(at, at + SLICE_ROWS);
      const delimiter = header?.delimiter ?? delimiterOf(slice[0]?.text ?? "");
      const rows = explained(
        () =>
          csv().parse(slice.map(({ text }) => text.trim()).join("\n"), {
            delimiter,
            relax_column_count: true,
          }),
        (cause) => `${path}: not a valid table from line ${slice[0]?.line} on (${cause}). Give a row a line.`,
      );
      const first = header ? 0 : 1;
      header ??= { delimiter, names: (rows[0] as string[]).map((name) => name.trim().toLowerCase()) };
      const { names } = header;
      yield rows.slice(first).map((cells, index) => {
        const value: Fields = {};
        for (const [column, name] of names.entries()) value[name] = cells[column];
        return { line: slice[first + index]?.line as number, value };
      });
    }
  }
  const onCut = () => onWarning?.(`${path}: the gzip data ends early; reading what is there.`);
  for await (const chunk of readTextChunks(path, createReadStream(path), onCut))
    yield* rowsIn(splitter.push(chunk.replace(/\r(?!\n|$)/g, "\n")));
  yield* rowsIn([splitter.pending]);
}

/** The first row tells the format, and the keys that hold each part. */
function parserFor(
  first: Fields,
  field: string | null,
  notes: TraceNotes,
): (fields: Fields, line: number) => TraceRow {
  const keys = Object.keys(first);
  const format = FORMATS.find((each) => each.keys.every((key) => keys.includes(key))) as TraceFormat;
  const hasText = field !== null || hasPromptKey(keys);
  const [inputKey, outputKey] = [hasText ? [] : INPUT_KEYS, OUTPUT_KEYS].map((names) =>
    names.find((name) => keys.includes(name)),
  );
  if (!keys.includes("timestamp") || !(hasText || inputKey)) {
    const seen = keys.slice(0, 20).map((key) => JSON.stringify(clip(key, 40)));
    throw new Error(
      `a trace needs "timestamp", and "input_length" or a prompt. This row has ${seen.join(", ")}.`,
    );
  }
  const used = new Set(["timestamp", "hash_ids", inputKey ?? "", outputKey ?? ""]);
  if (hasText) chatOf(first, field, used);
  Object.assign(notes, { format, ignoredKeys: keys.filter((key) => !used.has(key)) });
  return (fields, line) => {
    const input = inputKey ? countIn(fields, inputKey) : null;
    const chat = hasText ? chatOf(fields, field, used) : null;
    const output = hasText ? (chat?.maxTokens ?? null) : outputKey ? countIn(fields, outputKey) : null;
    return {
      line,
      t: secondsOf(fields.timestamp, format),
      input,
      output,
      chat,
      blocks: blocksOf(fields.hash_ids, input, format),
    };
  };
}

const numberOf = (value: unknown): number =>
  typeof value === "number" ? value : Number(String(value).trim() || Number.NaN);

function countIn(fields: Fields, key: string): number {
  const count = numberOf(fields[key]);
  if (Number.isInteger(count) && count >= 0) return count;
  throw new Error(
    `"${key}" is ${clip(JSON.stringify(fields[key]) ?? "missing", 40)}, not a count of tokens. Mend or remove this row.`,
  );
}

function secondsOf(stamp: unknown, { unitS }: TraceFormat): number {
  const seconds = numberOf(stamp) * unitS;
  if (seconds > EPOCH_MS)
    throw new Error(
      `timestamp ${stamp} is too large for seconds. If it is in milliseconds, divide it by 1,000.`,
    );
  if (Number.isFinite(seconds)) return seconds;
  const [, day, time, fraction = "0", zone = "Z"] = ISO_TIME.exec(String(stamp).trim()) ?? [];
  // Date keeps only milliseconds, and would take a time without a zone for local.
  const whole = Date.parse(`${day}T${time}${zone.toUpperCase().replace(/(\d\d)(\d\d)$/, "$1:$2")}`);
  if (!Number.isNaN(whole)) return whole / 1000 + Number(`0.${fraction}`);
  throw new Error(
    `timestamp is ${clip(JSON.stringify(stamp) ?? "missing", 40)}. Give seconds, or a time such as 2026-01-31T12:00:00.5Z.`,
  );
}

/** No file states its block size, so it is the one that fits the number of ids. */
function blocksOf(
  ids: unknown,
  input: number | null,
  { blockTokens = 512 }: TraceFormat,
): TraceRow["blocks"] {
  if (!Array.isArray(ids) || ids.length === 0 || !input) return null;
  const fits = (round: (blocks: number) => number) =>
    [blockTokens, ...BLOCK_SIZES].find((size) => round(input / size) === ids.length);
  const usual = Math.abs(input / blockTokens - ids.length) < 2 ? blockTokens : undefined;
  const tokens = (ids.length > 2 ? usual : undefined) ?? fits(Math.ceil) ?? fits(Math.floor) ?? usual;
  if (tokens) return { ids: ids.map(String), tokens };
  throw new Error(`${ids.length} hash_ids fit no block size for ${input} tokens. Mend or remove this row.`);
}
