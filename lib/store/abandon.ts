import { fsyncSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type OwnLine, ownLines } from "../records/own-lines.js";
import { FILES } from "../schema/files.js";
import type { RoundLine } from "../schema/round-line.js";
import { writeFailure } from "../util/appender.js";
import { replaceFile, withFile } from "../util/replace-file.js";
import { readRounds } from "./integrity.js";

function* bytesOf(path: string, roundIds: Set<unknown>): Generator<Buffer> {
  for (const { bytes, value } of ownLines(path)) if (roundIds.has(value.round_id)) yield bytes;
}

/**
 * Moves the lines of all rounds but `kept` to abandoned.jsonl, and returns how many there were. They are
 * synced there before they leave streams.jsonl, and never added twice, so a crash at any point is harmless.
 */
export function abandonAllBut(folder: string, kept: RoundLine[]): number {
  const keptIds = new Set<unknown>(kept.map((round) => round.round_id));
  const keepIn = (name: string): void => {
    const path = join(folder, name);
    replaceFile(path, bytesOf(path, keptIds));
  };
  // The commit goes first, or a crash would leave a round without its lines.
  if (readRounds(folder).length > kept.length) keepIn(FILES.rounds);
  const [streams, abandoned] = [join(folder, FILES.streams), join(folder, FILES.abandoned)];
  const keyOf = (line: OwnLine["value"]): string => `${line.round_id} ${line.stream_index}`;
  const moved = new Set(Array.from(ownLines(abandoned), ({ value }) => keyOf(value)));
  let count = 0;
  withFile(abandoned, "a", 0o666, (fd) => {
    for (const { bytes, value } of ownLines(streams)) {
      if (keptIds.has(value.round_id)) continue;
      count++;
      if (!moved.has(keyOf(value))) writing(abandoned, () => writeFileSync(fd, bytes));
    }
    writing(abandoned, () => fsyncSync(fd));
  });
  if (count > 0) keepIn(FILES.streams);
  return count;
}

function writing(path: string, write: () => void): void {
  try {
    write();
  } catch (error) {
    throw writeFailure(path, error);
  }
}
