import { ensure, maxOf } from "../util/collections.js";
import { UNKNOWN } from "../util/distribution.js";
import { GapHistogram } from "../util/gap-histogram.js";
import type { ReadOptions } from "../util/read-json.js";
import { type ReadChunks, readChunks } from "./read-chunks.js";
import type { Chunks, MeasuredCell, MeasuredRound } from "./run.js";
import { isInWaves } from "./settings.js";
import type { StreamTable } from "./stream-table.js";
import { steadyWindow } from "./windows.js";

/** A stall is at least this long, and this many of the stream's usual gaps. */
const [STALL_MS, STALL_GAPS] = [250, 10];
/** Under this median gap, chunks come in bursts, and the gaps between those are the usual ones. */
const BURST_MS = 1;

/** The shortest gap that is a stall of this stream, given its longest. The client's own worst delay is not the server's. */
function stallLimitMs(
  { numbers }: StreamTable,
  round: MeasuredRound,
  row: number,
  longestMs: number,
): number {
  if (!(longestMs >= STALL_MS)) return STALL_MS;
  const median = numbers.itl_p50_ms.at(row);
  const windowMs = 1000 * (numbers.t_last_token.at(row) - numbers.t_first_token.at(row));
  const otherGaps = (numbers.reads.at(row) || numbers.chunks.at(row)) - 2;
  // Bursts that come in packets of their own show only in that long gaps are the rule.
  const isRegular = median < BURST_MS && numbers.itl_p99_ms.at(row) > 0.8 * longestMs;
  if (!(otherGaps > 0) || isRegular) return Number.POSITIVE_INFINITY;
  const usual = median >= BURST_MS ? median : (2 * (windowMs - longestMs)) / otherGaps;
  return Math.max(STALL_MS, STALL_GAPS * usual) + (round.line?.loop_lag_max_ms ?? 0);
}

interface Place {
  cell: MeasuredCell;
  round: MeasuredRound;
  /** By stream_index, the ok rows that have had no line yet. */
  waiting?: Map<number, number>;
  window?: ReturnType<typeof steadyWindow>;
}

/** Reduces the `chunks.jsonl` files to what each cell needs of them. A line that is given twice counts once. */
export async function readChunksOf(
  cells: MeasuredCell[],
  paths: string[],
  options: ReadOptions,
): Promise<Map<MeasuredCell, Chunks>> {
  const found = new Map<MeasuredCell, Chunks & { streams: number }>();
  if (paths.length === 0) return found;
  const places = new Map<string | null, Place>();
  for (const cell of cells.filter(({ settings, speech }) => !speech && settings.stream !== false))
    for (const round of cell.rounds) places.set(round.id, { cell, round });

  function take({ round_id, stream_index, t_ms, tokens }: ReadChunks): void {
    const place = places.get(round_id);
    if (!place) return;
    const { cell, round } = place;
    const { numbers } = cell.table;
    place.waiting ??= new Map(round.okRows.map((each) => [numbers.stream_index.at(each), each]));
    const row = place.waiting.get(stream_index);
    if (row === undefined) return;
    place.waiting.delete(stream_index);
    if (place.waiting.size === 0) places.delete(round_id);

    const chunks = ensure(found, cell, () => ({
      streams: 0,
      isWhole: false,
      gaps: new GapHistogram(),
      steadyTokens: 0,
      sentShares: new Map(),
      stalls: new Map(),
    }));
    chunks.isWhole = ++chunks.streams === cell.okRows.length;
    // A server holds back at least a tool call's opening, so such gaps are not the model's.
    const longest = numbers.tool_calls.at(row) > 0 ? 0 : chunks.gaps.add(t_ms);
    const limit = stallLimitMs(cell.table, round, row, longest);
    for (let at = 1; longest >= limit && at < t_ms.length; at++) {
      const gap = [t_ms[at - 1], t_ms[at]] as [number, number];
      if (gap[1] - gap[0] >= limit) ensure(chunks.stalls, row, () => []).push(gap);
    }
    if (isInWaves(cell.settings)) return;
    place.window ??= steadyWindow(round, cell);
    const [from, to] = [place.window.start, place.window.end].map(
      (t) => 1000 * (t - numbers.t_send.at(row)),
    ) as [number, number];
    const each = numbers.completion_tokens.at(row) / t_ms.length;
    let [sent, all] = [0, 0];
    for (let at = 0; at < t_ms.length; at++) {
      const [t, count] = [t_ms[at] as number, tokens ? (tokens[at] as number) : each];
      if (t > from && t <= to) chunks.steadyTokens += count;
      if (t <= to) sent += count;
      all += count;
    }
    if (sent < all && cell.settings.load === "closed") chunks.sentShares.set(row, sent / all);
  }
  for (const path of paths) await readChunks(path, take, options);
  return found;
}

/** By row, the longest stall of each ok stream that had one. Without chunk times, its line tells. */
export function longestStalls({ chunks, table, rounds, speech }: MeasuredCell): Map<number, number> {
  const longest = new Map<number, number>();
  for (const round of speech || table.numbers.itl_max_ms.read === UNKNOWN ? [] : rounds) {
    for (const row of round.okRows) {
      const ms = table.numbers.itl_max_ms.at(row);
      if (ms >= stallLimitMs(table, round, row, ms)) longest.set(row, ms);
    }
  }
  for (const [row, gaps] of chunks?.stalls ?? [])
    longest.set(
      row,
      maxOf(gaps, ([from, to]) => to - from),
    );
  return longest;
}
