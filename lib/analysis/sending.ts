import { countOf, sumOf } from "../util/collections.js";
import type { MeasuredCell } from "./cell.js";
import { UNKNOWN } from "./dataset/column.js";
import { medianOf, quantileOf } from "./distribution.js";
import type { MeasuredRound, Span } from "./rounds.js";

/**
 * A closed loop's round up to its last send, after which the server runs ever emptier. Null where that is under
 * half of `duration_s`, which makes the round little more than a wave.
 */
export function sendingWindow(
  { table, settings }: MeasuredCell,
  { rows, spans }: MeasuredRound,
): Span | null {
  if (settings.load !== "closed" || rows.length <= (settings.concurrency ?? 0)) return null;
  const [{ start }, end] = [spans[0] as Span, quantileOf(rows, table.sessionStart, 1)];
  return end > start && end - start >= (settings.duration_s ?? 0) / 2 ? { start, end, rows } : null;
}

/** The ok streams whose wait is the closed loop's own: not those of its opening burst, which all came at once. */
export function laterRows(cell: MeasuredCell, round: MeasuredRound): number[] {
  const { stream_index } = cell.table.numbers;
  const later =
    sendingWindow(cell, round) &&
    round.okRows.filter((row) => stream_index.at(row) >= (cell.settings.concurrency ?? 0));
  return later?.length ? later : round.okRows;
}

/** How much of the round's output came within the window. */
export function amountSent(
  cell: MeasuredCell,
  round: MeasuredRound,
  { end }: Span,
  amountOf: (row: number) => number,
): number {
  const shares = cell.chunks?.streams === cell.okRows.length ? cell.chunks.sentShares : null;
  const last = cell.table.numbers.t_last_token.read;
  const first = cell.table.outputStart;
  const ended = round.okRows.filter((row) => last(row) <= end);
  const open = round.okRows.filter((row) => last(row) > end && first(row) < end);
  const whole = sumOf(ended, amountOf);
  if (shares) return whole + sumOf(open, (row) => amountOf(row) * (shares.get(row) ?? 0));
  // An open stream speeds up in the drain, so an even spread gives it too much. The ended ones show the pace before.
  const evenly = sumOf(open, (row) => (amountOf(row) * (end - first(row))) / (last(row) - first(row)));
  const pace = whole / sumOf(ended, (row) => last(row) - first(row));
  const paced = sumOf(open, (row) => Math.min(amountOf(row), pace * (end - first(row))));
  return whole + Math.min(evenly, paced || evenly);
}

/** How long a usual session lasts, pauses included. */
export function sessionSeconds({ table: { numbers }, settings }: MeasuredCell, okRows: number[]): number {
  const { total_s, turn } = numbers;
  const later = turn.read === UNKNOWN ? 0 : countOf(okRows, (row) => turn.at(row) > 0);
  if (later === 0) return medianOf(okRows, total_s.read);
  return (sumOf(okRows, total_s.read) + later * (settings.think_time_s ?? 0)) / (okRows.length - later);
}
