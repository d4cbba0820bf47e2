import type { ReadChunks } from "../records/read-chunks.js";
import { ensure, maxOf } from "../util/collections.js";
import type { MeasuredCell } from "./cell.js";
import { UNKNOWN } from "./dataset/column.js";
import type { StreamTable } from "./dataset/stream-table.js";
import { quantileOf } from "./distribution.js";
import { GapHistogram } from "./gap-histogram.js";
import type { MeasuredRound } from "./rounds.js";
import { sessionSeconds } from "./sending.js";
import { isInWaves } from "./settings.js";

/** A stall is at least this long, and this many of the stream's usual gaps. */
const [STALL_MS, STALL_GAPS] = [250, 10];
/** Under this median gap, chunks come in bursts, and the gaps between those are the usual ones. */
const BURST_MS = 1;
const LOCKSTEP_SHARE = 0.1;

/** What `chunks.jsonl` tells of a cell's ok streams. */
export interface ChunkFigures {
  /** The streams that it has a line for. */
  streams: number;
  gaps: GapHistogram;
  /** The tokens that arrived in their rounds' steady windows. */
  steadyTokens: number;
  /** By row, of a closed loop's streams that outlasted the last send: the share of their output that came before it. */
  sentShares: Map<number, number>;
  /** By row: each stall's start and end, in milliseconds after the send. */
  stalls: Map<number, [number, number][]>;
}

/** A cell's figures count only if they cover all of its streams. */
export const wholeChunkFigures = ({ chunks, okRows }: MeasuredCell): ChunkFigures | null =>
  chunks?.streams === okRows.length ? chunks : null;

/** Between ramp-up and drain: from one median stream's time after the round's first send, to its last send. */
export function steadyWindow(round: MeasuredRound, cell: MeasuredCell) {
  const [{ rows, okRows }, { numbers, sessionStart }] = [round, cell.table];
  // A round with no success has no ramp-up to leave out, and all its time counts.
  const lifetime = okRows.length > 0 ? sessionSeconds(cell, okRows) : 0;
  const rampEnd = quantileOf(rows, numbers.t_send.read, 0) + lifetime;
  // Streams in lockstep end, and are replaced, all around that time. The window must not begin in their midst.
  const lastOfThem = (row: number) =>
    numbers.t_send.at(row) <= rampEnd + LOCKSTEP_SHARE * lifetime ? numbers.t_send.at(row) : null;
  const start = Math.max(rampEnd, quantileOf(rows, lastOfThem, 1));
  return { lifetime, start, end: quantileOf(rows, sessionStart, 1) };
}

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

/** Makes the function that adds a line of `chunks.jsonl` to its cell. A line that is given twice counts once. */
export function chunkTaker(cells: MeasuredCell[]): (line: ReadChunks) => void {
  const places = new Map<string | null, Place>();
  for (const cell of cells.filter(({ speech, settings }) => !speech && settings.stream !== false))
    for (const round of cell.rounds) places.set(round.id, { cell, round });
  return ({ round_id, stream_index, t_ms, tokens }) => {
    const place = places.get(round_id);
    if (!place) return;
    const { cell, round } = place;
    const { numbers } = cell.table;
    place.waiting ??= new Map(round.okRows.map((each) => [numbers.stream_index.at(each), each]));
    const row = place.waiting.get(stream_index);
    if (row === undefined) return;
    place.waiting.delete(stream_index);
    if (place.waiting.size === 0) places.delete(round_id);

    cell.chunks ??= {
      streams: 0,
      gaps: new GapHistogram(),
      steadyTokens: 0,
      sentShares: new Map(),
      stalls: new Map(),
    };
    cell.chunks.streams++;
    const longest = cell.chunks.gaps.add(t_ms);
    const limit = stallLimitMs(cell.table, round, row, longest);
    for (let at = 1; longest >= limit && at < t_ms.length; at++) {
      const gap = [t_ms[at - 1], t_ms[at]] as [number, number];
      if (gap[1] - gap[0] >= limit) ensure(cell.chunks.stalls, row, () => []).push(gap);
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
      if (t > from && t <= to) cell.chunks.steadyTokens += count;
      if (t <= to) sent += count;
      all += count;
    }
    if (sent < all && cell.settings.load === "closed") cell.chunks.sentShares.set(row, sent / all);
  };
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
