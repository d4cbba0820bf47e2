import { MOST_CUT_OFF } from "../../figures/answers.js";
import type { CellSummary } from "../../judge/cell.js";
import type { Cost } from "../../judge/cheapest.js";
import { type CellRef, cellFinder } from "../../read/run.js";
import { LOAD_LEVELS } from "../../read/settings.js";
import { bestBy, groupBy, unique } from "../../util/collections.js";
import { dollars, listed, marginText, percent } from "../../util/words.js";
import type { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { joined, type Section } from "./layout.js";
import { leadText } from "./leader-sentences.js";

const LACKS = {
  gpu_count: "the number of its cards is unknown. Set gpu_count, or 0 for a machine without any",
  power: "the power of all its cards was not measured. Leave out per_kwh, or add a meter",
};

/** What a cell's energy is that of. A card's sensor leaves out the rest of the machine. */
export const powerScopes = (cells: CellSummary[]): string =>
  listed(unique(cells.flatMap(({ power }) => (power ? (power.scope ?? "the GPU boards alone") : []))));

function cheapestSentence(answer: Cost["cheapest"][number], { cells }: Summary, labels: Labels): string {
  const { leaders, runner_up, value, half_width, left_out, under_slo, has_intervals } = answer;
  const cellOf = cellFinder(cells);
  const nameOf = (ref: CellRef) =>
    joined(
      [labels.arm(ref), labels.workload(cellOf(ref), unique([...labels.varying, ...LOAD_LEVELS]))],
      " at ",
    );
  const [best, ...tied] = leaders;
  const leftOut = left_out[0] && `${labels.arm(left_out[0])} ${left_out[0].reason}`;
  if (!best) return `No arm is named cheapest, as ${leftOut}.`;
  const [cost, within] = [
    `${dollars(value as number)} ${answer.metric === "answer_cost" ? "a thousand answers" : "a million output tokens"}`,
    under_slo ? " within the SLO" : "",
  ];
  const own = cellOf(best);
  return joined([
    runner_up
      ? `${nameOf(best)} ${has_intervals && tied.length === 0 ? "is" : "measured"} the cheapest${within}: ${cost}, against ${dollars(runner_up.value)} for ${nameOf(runner_up)}, ${leadText(answer)}.`
      : `${nameOf(best)} costs ${cost}${half_width === null ? "" : ` ${marginText(half_width)}`}${within}.`,
    tied.length > 0 && `It cannot be told from ${labels.arms(tied)}.`,
    under_slo && !own.goodput?.shown && "That it meets the SLO is not proven.",
    !!leftOut && `Left out: ${leftOut}.`,
    own.price?.per_kwh !== undefined && `The energy in that is of ${powerScopes([own])}.`,
  ]);
}

const unknownSentences = ({ cost }: Summary, labels: Labels): string[] =>
  groupBy(cost?.unknown ?? [], ({ lacks }) => lacks).map(
    (own) => `${labels.arms(own)} has no cost, as ${LACKS[own[0].lacks]}.`,
  );

const MAX_TOLD = 2;

export function costLead(summary: Summary, labels: Labels): string[] {
  // A lone sweep says which of its caps is cheapest.
  const isTold = summary.sweeps.some(
    ({ arms, cheapest_caps_w }) =>
      cheapest_caps_w.length > 0 && summary.cells.every(({ arm, slo }) => arms.includes(arm) && !slo),
  );
  const answers = isTold ? [] : (summary.cost?.cheapest.slice(0, MAX_TOLD) ?? []);
  return [
    ...answers.map((answer) => cheapestSentence(answer, summary, labels)),
    ...unknownSentences(summary, labels),
  ];
}

export function costSections(summary: Summary, labels: Labels): Section[] {
  const sentences = summary.cost?.cheapest.map((answer) => cheapestSentence(answer, summary, labels)) ?? [];
  return sentences.length > MAX_TOLD ? [{ title: "Cost", sentences }] : [];
}

/** Where the limit cut off every answer, the arms did equal work, and nothing is amiss. */
export function cutOffLead({ cells }: Summary, labels: Labels): string | false {
  const asked = cells.filter(({ per_answer }) => per_answer?.own_lengths);
  const cut = asked.filter(({ per_answer }) => Number(per_answer?.cut_off_share) > MOST_CUT_OFF);
  const worst = bestBy(cut, ({ per_answer }) => per_answer?.cut_off_share ?? 0);
  return (
    !!worst &&
    asked.some(({ per_answer }) => per_answer?.tokens) &&
    `There is no verdict by whole answers, as the limit cut off ${cut.length > 1 ? "up to " : ""}${percent(worst.per_answer?.cut_off_share as number)} of those of ${labels.arms(cut)}. Raise max_tokens.`
  );
}
