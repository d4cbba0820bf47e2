import type { MeasuredCell, MeasuredRound } from "../read/run.js";
import { countOf, sumOf } from "../util/collections.js";
import { known } from "../util/distribution.js";
import { perMillion } from "./cost.js";
import { field, perOutput } from "./figure.js";

/** With more answers cut off, those that are left are the short ones. */
export const MOST_CUT_OFF = 0.05;

type Among = (row: number) => boolean;
type Amount = (cell: MeasuredCell, rows: number[], perToken: number) => number;

/** The model ended it. */
export function isFinished({ table }: MeasuredCell, row: number): boolean {
  const reason = table.texts.finish_reason.at(row);
  return !!reason && reason !== "length";
}

export const cutOffShare = (cell: MeasuredCell): number =>
  countOf(cell.okRows, (row) => cell.table.texts.finish_reason.at(row) === "length") / cell.okRows.length;

/** Its user asked for answers of their own length. A server that cannot force one has them by default, unasked. */
export const hasOwnLengths = ({ record }: MeasuredCell): boolean => record?.settings.ignore_eos === false;

const energy = perOutput("j_per_token", field("completion_tokens"));
const meanOf =
  (name: "completion_tokens" | "total_s"): Amount =>
  ({ table }, rows) =>
    sumOf(rows, table.numbers[name].read) / rows.length;

/** A mean over the finished answers, as costs add up. */
function perAnswer(amount: Amount, ofToken: typeof energy | typeof perMillion = energy) {
  const finished = (cell: MeasuredCell, rows: number[]) => rows.filter((row) => isFinished(cell, row));
  return {
    shape: "answer",
    of: "text",
    within: "per_answer",
    isDerived: true,
    when: "own_lengths",
    value: (cell: MeasuredCell) =>
      known(amount(cell, finished(cell, cell.okRows), ofToken.value(cell) ?? Number.NaN)),
    ofRound(cell: MeasuredCell, among: Among = () => true) {
      if (!hasOwnLengths(cell) || cutOffShare(cell) > MOST_CUT_OFF) return () => Number.NaN;
      // All of a closed loop's, as those that its end overtook are the long ones.
      const perToken = ofToken.ofRound(cell);
      return (round: MeasuredRound) =>
        amount(cell, finished(cell, round.okRows).filter(among), perToken(round));
    },
  } as const;
}

export const answerTokens = perAnswer(meanOf("completion_tokens"));
export const answerSeconds = perAnswer(meanOf("total_s"));
/** Streams share the card, so a round's energy and cost are shared out by their tokens. */
const byTokens: Amount = (cell, rows, perToken) =>
  perToken * meanOf("completion_tokens")(cell, rows, perToken);
export const answerJoules = perAnswer(byTokens);
export const thousandAnswersCost = perAnswer(
  (cell, rows, each) => byTokens(cell, rows, each / 1000),
  perMillion,
);
