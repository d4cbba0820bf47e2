import { createReadStream } from "node:fs";
import { describeError, errorCode, UsageError } from "../errors.js";
import { readText } from "./read-text.js";
import { LineSplitter, ObjectSplitter, type Piece, type Splitter, splitterFor } from "./split-json.js";

export interface ReadOptions {
  signal?: AbortSignal;
  /** Hears of whatever was passed over or assumed, such as a torn last line. */
  onWarning?(message: string): void;
}

export type JsonObject = Record<string, unknown>;
export interface Located {
  value: JsonObject;
  line: number;
}

export const STDIN = "-";
const MAX_LINE_CHARS = 16 * 2 ** 20;
const NOT_A_NUMBER = /"(?:[^"\\]|\\.)*"|-?\b(?:NaN|Infinity)\b/g;

export const sourceName = (path: string): string => (path === STDIN ? "stdin" : path);

/** A file's objects with their line numbers, in batches: awaiting each one would cost more than parsing it. */
export async function* readJson(path: string, options: ReadOptions): AsyncGenerator<Located[]> {
  const name = sourceName(path);
  try {
    for await (const pieces of readPieces(path, options)) {
      options.signal?.throwIfAborted();
      const batch: Located[] = [];
      for (const piece of pieces) {
        const value = parseObject(piece.text);
        if (value) batch.push({ value, line: piece.line });
        else for (const each of rescue(piece, name, options)) batch.push({ value: each, line: piece.line });
      }
      yield batch;
    }
  } catch (error) {
    options.signal?.throwIfAborted();
    if (errorCode(error) === undefined) throw error;
    throw new UsageError(`Cannot read ${name}: ${describeError(error)}`, { cause: error });
  }
}

async function* readPieces(path: string, { signal, onWarning }: ReadOptions): AsyncGenerator<Piece[]> {
  const name = sourceName(path);
  const bytes = path === STDIN ? process.stdin : createReadStream(path, { signal });
  const onCut = () => onWarning?.(`${name}: the gzip data ends early; reading what is there.`);
  let splitter: Splitter | null = null;
  let head = "";
  for await (const chunk of readText(bytes, onCut)) {
    if (splitter) yield splitter.push(chunk);
    else {
      head += chunk;
      splitter = splitterFor(head);
      if (splitter) yield splitter.push(head);
    }
    if (splitter && splitter.pending.text.length > MAX_LINE_CHARS) {
      throw new UsageError(
        `${name}:${splitter.pending.line}: the line is over 16 MiB. Is this a results file?`,
      );
    }
  }
  if (!splitter) {
    splitter = new LineSplitter();
    yield splitter.push(head);
  }
  yield splitter.end();
}

/** The objects in a piece that is not plainly one. */
function rescue(piece: Piece, name: string, { onWarning }: ReadOptions): JsonObject[] {
  // trim() also takes the byte-order marks that joining files leaves in the middle.
  const text = piece.text.trim();
  if (text === "") return [];
  const values = parseLeniently(text);
  const objects = values.filter((value) => value !== null);
  if (objects.length > 0 && objects.length === values.length) return objects;
  const at = `${name}:${piece.line}`;
  if (piece.unfinished && text.startsWith("{") && values.slice(0, -1).every(Boolean)) {
    onWarning?.(`${at}: the last line is torn and is left out. Is the file still being written?`);
    return objects;
  }
  throw new UsageError(
    `${at}: not a JSON object: ${JSON.stringify(text.slice(0, 60))}${text.length > 60 ? "…" : ""}\n` +
      "Results are JSON Lines, one object a stream. Mend or delete this line.",
  );
}

// Python writes NaN, and files that lack a last newline join into two objects on one line.
function parseLeniently(text: string): (JsonObject | null)[] {
  const mended = text.replace(NOT_A_NUMBER, (match) => (match.startsWith('"') ? match : "null"));
  const whole = parseObject(mended);
  if (whole) return [whole];
  const splitter = new ObjectSplitter();
  const pieces = [...splitter.push(mended), ...splitter.end()].filter((piece) => piece.text !== "");
  return pieces.map((piece) => parseObject(piece.text));
}

function parseObject(text: string): JsonObject | null {
  if (text.length < 2) return null;
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && !Array.isArray(value) ? value : null;
  } catch {
    return null;
  }
}
