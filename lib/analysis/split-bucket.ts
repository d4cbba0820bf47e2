import { ensure } from "./collections.js";
import type { Bucket } from "./dataset.js";
import type { StreamTable } from "./stream-table.js";

export interface SplitBucket {
  rounds: number[][];
  /** Rows that repeat an earlier line. */
  duplicates: number[];
}

// A wave's sends are milliseconds apart, so one this far outside a round belongs to another.
const ROUND_MARGIN_S = 1;

/** Tells apart the rounds that joined files put under one `repeat`, and finds lines that were given twice. */
export function splitBucket({ rows, id }: Bucket, table: StreamTable): SplitBucket {
  const { stream_index: indices, t_send: sends } = table.numbers;
  const split: SplitBucket = { rounds: [], duplicates: [] };
  const sendsByIndex = new Map<number, Set<number>>();
  const distinct = new Set(rows.map(indices.read)).size === rows.length;
  if (distinct && id !== null) return { rounds: [rows], duplicates: [] };
  let open = { rows: [] as number[], indices: new Set<number>(), start: 0, end: 0 };
  for (const row of rows) {
    const [index, send] = [indices.at(row), sends.at(row)];
    const indexed = !Number.isNaN(index);
    if (indexed && !distinct) {
      const seen = ensure(sendsByIndex, index, () => new Set<number>());
      if (seen.size === seen.add(send).size) {
        split.duplicates.push(row);
        continue;
      }
    }
    const resumed = id === null && row - 1 !== open.rows.at(-1);
    const distant = send < open.start - ROUND_MARGIN_S || send > open.end + ROUND_MARGIN_S;
    if (open.rows.length === 0 || (indexed && open.indices.has(index)) || (resumed && distant)) {
      open = { rows: [], indices: new Set(), start: send, end: send };
      split.rounds.push(open.rows);
    }
    open.rows.push(row);
    open.indices.add(index);
    open.start = Math.min(open.start, send);
    open.end = Math.max(open.end, table.endOf(row));
  }
  return split;
}
