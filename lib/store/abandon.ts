import { fsyncSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type OwnLine, ownLines } from "../records/own-lines.js";
import { FILES } from "../schema/files.js";
import type { RoundLine } from "../schema/round-line.js";
import { writeFailure } from "../util/appender.js";
import { replaceFile, withFile } from "../util/replace-file.js";

export const readRounds = (folder: string): RoundLine[] =>
  Array.from(ownLines(join(folder, FILES.rounds)), ({ value }) => value as RoundLine);

function* bytesWhere(path: string, isKept: (line: OwnLine["value"]) => boolean): Generator<Buffer> {
  for (const { bytes, value } of ownLines(path)) if (isKept(value)) yield bytes;
}

/** Takes back the commit of each round that is to be redone, which leaves its lines to `abandonUncommitted`. */
export function uncommit(folder: string, rounds: RoundLine[]): void {
  const ids = new Set<unknown>(rounds.map((round) => round.round_id));
  const path = join(folder, FILES.rounds);
  if (ids.size > 0)
    replaceFile(
      path,
      bytesWhere(path, (line) => !ids.has(line.round_id)),
    );
}

/**
 * Moves the lines of uncommitted rounds to abandoned.jsonl, and returns how many there were. They are
 * synced there before they leave streams.jsonl, and never added twice, so a crash at any point is harmless.
 */
export function abandonUncommitted(folder: string): number {
  const committed = new Set<unknown>(readRounds(folder).map((round) => round.round_id));
  const [streams, abandoned] = [join(folder, FILES.streams), join(folder, FILES.abandoned)];
  const keyOf = (line: OwnLine["value"]): string => `${line.round_id} ${line.stream_index}`;
  const moved = new Set(Array.from(ownLines(abandoned), ({ value }) => keyOf(value)));
  let count = 0;
  withFile(abandoned, "a", 0o666, (fd) => {
    for (const { bytes, value } of ownLines(streams)) {
      if (committed.has(value.round_id)) continue;
      count++;
      if (!moved.has(keyOf(value))) writing(abandoned, () => writeFileSync(fd, bytes));
    }
    writing(abandoned, () => fsyncSync(fd));
  });
  if (count > 0)
    replaceFile(
      streams,
      bytesWhere(streams, (line) => committed.has(line.round_id)),
    );
  return count;
}

function writing(path: string, write: () => void): void {
  try {
    write();
  } catch (error) {
    throw writeFailure(path, error);
  }
}
