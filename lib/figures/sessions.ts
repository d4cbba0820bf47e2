import { type MeasuredCell, type MeasuredRound, skippedIn } from "../read/run.js";
import { countOf, groupBy, sumOf } from "../util/collections.js";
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

const hasSessions = ({ table, rows }: MeasuredCell): boolean => table.sessionHash.at(rows[0] ?? 0) >= 0;

export const taskTime = {
  shape: "sessions",
  value: (cell: MeasuredCell) => distributionOf(tasksIn(cell, cell.rows), Number),
  ofRound: (cell: MeasuredCell) => (round: MeasuredRound) => {
    const tasks = tasksIn(cell, round.rows);
    // The sessions that a deadline leaves whole are the short ones, and more of them in a faster arm.
    return tasks.every(Number.isFinite) && skippedIn(round) === 0 ? medianOf(tasks, Number) : Number.NaN;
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
