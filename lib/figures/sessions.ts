import { type MeasuredCell, type MeasuredRound, skippedIn } from "../read/run.js";
import { countOf, firstPassing, groupBy, sumOf } from "../util/collections.js";
import { distributionOf, known, medianOf, quantileOf, UNKNOWN } from "../util/distribution.js";
import { judgedRows } from "./figure.js";

/** The rows of each conversation or agent. */
export const sessionsIn = ({ table }: MeasuredCell, rows: number[]): number[][] =>
  table.sessionHash.read === UNKNOWN
    ? []
    : groupBy(
        rows.filter((row) => table.sessionHash.at(row) >= 0),
        table.sessionHash.read,
      );

/** From its first send to its last token, pauses included. NaN unless every one of its requests was sent and succeeded. */
function taskSeconds({ table }: MeasuredCell, rows: number[]): number {
  const { turns, t_send } = table.numbers;
  if (rows.length !== turns.at(rows[0] as number) || !rows.every(table.isOk)) return Number.NaN;
  return quantileOf(rows, table.endOf, 1) - quantileOf(rows, t_send.read, 0);
}

const tasksIn = (cell: MeasuredCell, rows: number[]): number[] =>
  sessionsIn(cell, rows).map((own) => taskSeconds(cell, own));

export const wholeSessions = (cell: MeasuredCell): number =>
  countOf(tasksIn(cell, cell.rows), Number.isFinite);

/** The sessions that were live at a request's send, on average. With no end of its own, a round of a file's sessions drains. */
export function liveSessions(cell: MeasuredCell): number {
  const { table, rounds, rows, settings } = cell;
  const all = sumOf(rounds, (round) => {
    const ends = Float64Array.from(sessionsIn(cell, round.rows), (own) =>
      quantileOf(own, table.endOf, 1),
    ).sort();
    const endedBy = (t: number) => firstPassing(ends.length, (at) => (ends[at] as number) > t);
    return sumOf(round.rows, (row) =>
      Math.min(settings.concurrency ?? 0, Math.max(1, ends.length - endedBy(table.numbers.t_send.at(row)))),
    );
  });
  return all / rows.length;
}

const hasSessions = ({ table, rows }: MeasuredCell): boolean => table.sessionHash.at(rows[0] ?? 0) >= 0;

export const taskTime = {
  shape: "sessions",
  value: (cell: MeasuredCell) => distributionOf(tasksIn(cell, cell.rows), Number),
  ofRound(cell: MeasuredCell) {
    // The sessions that a deadline or a failure leaves whole are the short ones, and more of them in a faster arm.
    const areWhole = tasksIn(cell, cell.rows).every(Number.isFinite) && !cell.rounds.some(skippedIn);
    return (round: MeasuredRound) => (areWhole ? medianOf(tasksIn(cell, round.rows), Number) : Number.NaN);
  },
} as const;

/** All output over the time that its requests took, waits for the first token included. */
function userRate(cell: MeasuredCell, okRows: number[]): number {
  const { completion_tokens, total_s } = cell.table.numbers;
  return hasSessions(cell) ? sumOf(okRows, completion_tokens.read) / sumOf(okRows, total_s.read) : Number.NaN;
}

export const userSpeed = {
  shape: "sessions",
  value: (cell: MeasuredCell) => known(userRate(cell, cell.okRows)),
  ofRound(cell: MeasuredCell) {
    const rowsOf = judgedRows(cell);
    return (round: MeasuredRound) => userRate(cell, rowsOf(round));
  },
} as const;
