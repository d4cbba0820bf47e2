import { ensure, groupBy } from "./collections.js";
import type { Bucket } from "./dataset.js";
import type { StreamTable } from "./stream-table.js";

export interface SplitBucket {
  rounds: number[][];
  /** Rows that repeat an earlier line. */
  duplicates: number[];
}

// A wave's sends are milliseconds apart, so one this long after all else has ended belongs to another.
const ROUND_GAP_S = 1;

/** Tells apart the rounds that joined files put under one `repeat`, and finds lines that were given twice. */
export function splitBucket({ rows }: Bucket, table: StreamTable, concurrency: number | null): SplitBucket {
  const { stream_index: indices, t_send: sends } = table.numbers;
  if (new Set(rows.map(indices.read)).size === rows.length) return { rounds: [rows], duplicates: [] };
  const sendsByIndex = new Map<number, Set<number>>();
  const [fresh, duplicates]: [number[], number[]] = [[], []];
  for (const row of rows) {
    const seen = ensure(sendsByIndex, indices.at(row), () => new Set<number>());
    const identifiable = !Number.isNaN(indices.at(row) + sends.at(row));
    (identifiable && seen.has(sends.at(row)) ? duplicates : fresh).push(row);
    seen.add(sends.at(row));
  }
  // Time goes first, or a wave that was cut short would be made whole with the next file's lines.
  const timed = (concurrency ?? 0) > 1 && !fresh.some((row) => Number.isNaN(sends.at(row)));
  const stretches = timed ? splitByTime(fresh, table) : [fresh];
  return { rounds: stretches.flatMap((stretch) => splitByIndex(stretch, table)), duplicates };
}

/** Keeps the order of the file, both within the stretches and among them. */
function splitByTime(rows: number[], table: StreamTable): number[][] {
  const sentAt = table.numbers.t_send.read;
  const stretchOf = new Map<number, number>();
  let [stretch, end] = [0, Number.NEGATIVE_INFINITY];
  for (const row of rows.toSorted((a, b) => sentAt(a) - sentAt(b))) {
    if (sentAt(row) > end + ROUND_GAP_S) stretch++;
    stretchOf.set(row, stretch);
    end = Math.max(end, table.endOf(row));
  }
  return groupBy(rows, (row) => stretchOf.get(row));
}

function splitByIndex(rows: number[], table: StreamTable): number[][] {
  const rounds: number[][] = [];
  const seen = new Set<number>();
  for (const row of rows) {
    const index = table.numbers.stream_index.at(row);
    if (rounds.length === 0 || seen.has(index)) {
      rounds.push([]);
      seen.clear();
    }
    rounds.at(-1)?.push(row);
    if (index >= 0) seen.add(index);
  }
  return rounds;
}
