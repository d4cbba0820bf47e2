import { appendFileSync, closeSync, existsSync, openSync, readSync, truncateSync } from "node:fs";
import { UsageError } from "../util/errors.js";
import { isRecord, MIB } from "../util/text.js";

const NEWLINE = 10;

export interface OwnLine {
  /** As written, with its newline. */
  bytes: Buffer;
  value: Record<string, unknown>;
}

/** A file's lines, the last perhaps without its newline. */
export function* rawLines(path: string): Generator<Buffer> {
  if (!existsSync(path)) return;
  const fd = openSync(path, "r");
  try {
    let rest = Buffer.alloc(0);
    const block = Buffer.allocUnsafe(MIB);
    for (let length = readSync(fd, block); length > 0; length = readSync(fd, block)) {
      rest = Buffer.concat([rest, block.subarray(0, length)]);
      for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
        yield rest.subarray(0, end + 1);
        rest = rest.subarray(end + 1);
      }
    }
    if (rest.length > 0) yield rest;
  } finally {
    closeSync(fd);
  }
}

function parse(bytes: Buffer): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(bytes.toString());
    return isRecord(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The lines of a file that the runner wrote, byte for byte. A torn last line is passed over. */
export function* ownLines(path: string): Generator<OwnLine> {
  let number = 0;
  for (const bytes of rawLines(path)) {
    number++;
    const value = parse(bytes);
    if (value) yield { bytes, value };
    else if (bytes.at(-1) === NEWLINE && bytes.toString().trim()) {
      throw new UsageError(
        `${path}:${number}: this line is damaged. Mend or remove it; nothing has been changed.`,
      );
    }
  }
}

/** Makes a file end at a line's end, so that appending to it is safe. Returns the torn text that it cut off. */
export function mendTail(path: string): string | null {
  let size = 0;
  let last: Buffer = Buffer.from("\n");
  for (last of rawLines(path)) size += last.length;
  if (last.at(-1) === NEWLINE) return null;
  if (parse(last)) {
    appendFileSync(path, "\n");
    return null;
  }
  truncateSync(path, size - last.length);
  return last.toString();
}
