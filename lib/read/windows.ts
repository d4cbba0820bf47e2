import { countOf, sumOf } from "../util/collections.js";
import { medianOf, quantileOf, UNKNOWN } from "../util/distribution.js";
import type { MeasuredCell, MeasuredRound, Span, Stretch } from "./run.js";
import { type CellSettings, replaysSessions } from "./settings.js";
import type { StreamTable } from "./stream-table.js";

const LOCKSTEP_SHARE = 0.1;

/**
 * A closed loop's round up to its last send, after which the server runs ever emptier. Null where that is under
 * half of `duration_s`, which makes the round little more than a wave.
 */
export function sendingWindow(
  settings: CellSettings,
  table: StreamTable,
  { rows, start }: Span,
): Stretch | null {
  // A file's sessions open with no burst, and stop at the deadline or are the same work in every arm.
  if (settings.load !== "closed" || replaysSessions(settings) || rows.length <= (settings.concurrency ?? 0))
    return null;
  const end = quantileOf(rows, table.sessionStart, 1);
  return end > start && end - start >= (settings.duration_s ?? 0) / 2 ? { start, end } : null;
}

/** It is a closed loop whose every round has a sending window. Its estimates then rest on those alone. */
export const isWindowed = ({ rounds }: MeasuredCell): boolean =>
  rounds.length > 0 && rounds.every(({ sending }) => sending);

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

/** How long a usual session lasts, pauses included. */
export function sessionSeconds({ table: { numbers } }: MeasuredCell, okRows: number[]): number {
  const { total_s, turn } = numbers;
  const later = turn.read === UNKNOWN ? 0 : countOf(okRows, (row) => turn.at(row) > 0);
  if (later === 0) return medianOf(okRows, total_s.read);
  const pauseS = (row: number) => (turn.at(row) > 0 && numbers.think_time_s.at(row)) || 0;
  return sumOf(okRows, (row) => total_s.at(row) + pauseS(row)) / (okRows.length - later);
}
