import { createReadStream } from "node:fs";
import { describeError, errorCode, UsageError } from "../util/errors.js";
import { MIB } from "../util/text.js";
import { type Located, PieceParser } from "./parse-pieces.js";
import { readTextChunks } from "./read-text.js";
import { LineSplitter, type Piece, type Splitter, splitterFor } from "./split-json.js";

export interface ReadOptions {
  signal?: AbortSignal;
  /** Hears of whatever was passed over or assumed, such as a torn last line. */
  onWarning?(message: string): void;
}

export type { JsonObject, Located } from "./parse-pieces.js";

export const STDIN = "-";
const MAX_LINE_CHARS = 16 * MIB;

export const sourceName = (path: string): string => (path === STDIN ? "stdin" : path);

/** A file's objects with their line numbers, in batches: awaiting each one would cost more than parsing it. */
export async function* readJson(path: string, options: ReadOptions): AsyncGenerator<Located[]> {
  const name = sourceName(path);
  const parser = new PieceParser(name, (message) => options.onWarning?.(message));
  try {
    for await (const pieces of readPieces(path, options)) {
      options.signal?.throwIfAborted();
      yield parser.parse(pieces);
    }
    parser.end();
  } catch (error) {
    options.signal?.throwIfAborted();
    if (errorCode(error) === undefined) throw error;
    throw new UsageError(`Cannot read ${name}: ${describeError(error)}`, { cause: error });
  }
}

async function* readPieces(path: string, { signal, onWarning }: ReadOptions): AsyncGenerator<Piece[]> {
  const name = sourceName(path);
  const bytes = path === STDIN ? process.stdin : createReadStream(path, { signal, highWaterMark: MIB });
  const onCut = () => onWarning?.(`${name}: the gzip data ends early; reading what is there.`);
  let splitter: Splitter | null = null;
  let head = "";
  for await (const chunk of readTextChunks(name, bytes, onCut)) {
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
  yield splitter ? [splitter.pending] : LineSplitter.all(head);
}
