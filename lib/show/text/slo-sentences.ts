import { mainWorkload } from "../../figures/cell-summary.js";
import type { Capacity, Goodput, Load } from "../../judge/capacity.js";
import type { CellSummary } from "../../judge/cell.js";
import { REQUIRED_SHARE } from "../../judge/slo.js";
import { type CellRef, cellFinder, keyOfCell } from "../../read/run.js";
import { isOpenLoop, LOAD_LEVELS, loadOf, replaysSessions } from "../../read/settings.js";
import { groupBy, keyOf, maxOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { figure, listed, numeral, percent } from "../../util/words.js";
import type { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { joined, type Section } from "./layout.js";
import { sloText } from "./search-words.js";

const MISSES: Record<Load["outcome"], string> = {
  met: "Met",
  missed: "Missed",
  overloaded: "Overloaded",
  doubtful: "Perhaps overloaded",
  held_back: "Perhaps held back by the tool's cap",
  void: "No answer",
};

/** Arms with one answer under one workload. */
interface Answer {
  arms: Capacity[];
  workload: string;
  claim: string;
  /** Why the next load gives no answer, if that is what ends the claim. */
  cause: string;
  doubt: string;
}

function objectiveOf({ goodput, cells }: Summary): string {
  const objectives = unique(
    cells.flatMap((cell) => (cell.goodput ? sloText(cell.goodput.slo, cell.speech) : [])),
  );
  return `SLO: ${objectives.join(", or ")}, asked of ${percent((goodput as Goodput).required_share)} of streams`;
}

function answersOf({ goodput, cells }: Summary, labels: Labels): Answer[] {
  const cellOf = cellFinder(cells);
  const others = labels.varying.filter(
    (name) =>
      !LOAD_LEVELS.some((level) => level === name) || (name === "speedup" && cells.some(replaysSessions)),
  );
  const answers = (goodput?.capacity ?? []).map((arm) => ({
    arm,
    workload: labels.workload(cellOf(arm.loads[0] as Load), others),
    ...capacityAnswer(arm, cellOf, others.includes("load")),
  }));
  // A load that can show no capacity must not take the opening from one that does.
  const hasLevel = ({ arm }: (typeof answers)[number]) => Number(arm.loads.some(({ load }) => load > 0));
  answers.sort((a, b) => hasLevel(b) - hasLevel(a));
  return groupBy(answers, ({ workload, claim, cause, doubt }) => keyOf(workload, claim, cause, doubt)).map(
    (alike) => ({
      ...alike[0],
      arms: alike.map(({ arm }) => arm),
    }),
  );
}

const claimText = ({ claim, cause, workload, arms }: Answer, labels: Labels): string =>
  joined([`${claim}${workload && ` (${workload})`}: ${labels.arms(arms)}.`, cause]);

const MAX_TOLD = 3;

/** The capacities under the main workload, without their reasons. */
export function sloLead(summary: Summary, labels: Labels): string[] {
  if (!summary.goodput) return [];
  const answers = answersOf(summary, labels);
  const judged = summary.cells.filter((cell) => cell.goodput && loadOf(cell) > 0);
  const main = new Set(mainWorkload(judged).map(keyOfCell));
  const { workload } =
    answers.find(({ arms }) => arms.some(({ loads }) => loads.some((load) => main.has(keyOfCell(load))))) ??
    (answers[0] as Answer);
  const told = answers.filter((answer) => answer.workload === workload).slice(0, MAX_TOLD);
  const rest = answers.length - told.length;
  return [
    joined([
      `${objectiveOf(summary)}.`,
      ...told.map((answer) => claimText(answer, labels)),
      rest > 0 && `The full summary has ${numeral(rest)} more.`,
    ]),
  ];
}

export function sloSections(summary: Summary, labels: Labels): Section[] {
  const { goodput, cells } = summary;
  if (!goodput) return [];
  const cellOf = cellFinder(cells);
  const capacities = answersOf(summary, labels).map((answer) => {
    const best = maxOf(
      answer.arms.flatMap(({ loads }) => loads),
      (load) => cellOf(load).goodput?.share ?? 0,
    );
    return joined([
      claimText(answer, labels),
      answer.doubt,
      best < goodput.required_share && `At best, ${percent(best)} of streams were good.`,
    ]);
  });
  const nameOf = (cell: CellRef) => labels.cell(cellOf(cell));
  const thriftiest = goodput.most_efficient.map((best) =>
    joined([
      `Least energy measured while meeting it: ${nameOf(best)}, ${figure(best.j_per_token)} J/token.`,
      best.tied_with.length > 0 && `It cannot be told from ${listed(best.tied_with.map(nameOf))}.`,
      !best.has_intervals && "One round gives no interval, so that may be chance.",
    ]),
  );
  return [{ title: objectiveOf(summary), sentences: [...capacities, ...thriftiest] }];
}

function capacityAnswer(
  arm: Capacity,
  cellOf: (ref: CellRef) => CellSummary,
  namesLoad: boolean,
): Pick<Answer, "claim" | "cause" | "doubt"> {
  const { shown_load: shown, at_least, also_met, loads } = arm;
  const highest = arm.highest_concurrency ?? arm.highest_rate ?? arm.highest_speedup;
  const own = cellOf((loads.find(({ outcome }) => outcome === "met") ?? loads[0]) as Load);
  function load(...values: number[]): string {
    const list = listed(values.map(numeral));
    if (own.concurrency !== null || own.speedup !== null)
      return `${own.concurrency === null ? "speedup" : "concurrency"} ${list}`;
    return `${list} ${own.by_turn ? "sessions" : "requests"}/s`;
  }
  const above = loads.filter((each) => each.load > (highest ?? 0));
  const [next] = above;
  const missed = above.find(({ outcome }) => outcome === "missed" || outcome === "overloaded");
  const missAt = (each: Load) =>
    `${MISSES[each.outcome]} at ${load(each.load)}${each.reason ? `, which ${each.reason}` : ""}`;
  const miss =
    next && missAt(next) + (missed && missed !== next ? `, and ${missAt(missed).toLowerCase()}` : "");
  const beyond = also_met.length > 0 && `${miss}, though ${missed ? "not" : "met"} at ${load(...also_met)}`;
  if (highest === null && at_least)
    return {
      claim: namesLoad ? "Not missed" : `Not missed under ${own.load ?? "an unknown load"}`,
      cause: "",
      doubt: "That load is no steady rate or concurrency, so it shows no capacity.",
    };
  if (highest === null)
    return {
      claim:
        beyond ||
        (next && !["missed", "overloaded"].includes(next.outcome) && miss) ||
        "Met at no load that was tried",
      cause: "",
      doubt: "",
    };
  const told = beyond || (next && next.outcome !== "missed") ? `${beyond || miss}.` : "";
  const [cause, after] = next?.outcome === "void" ? [told, ""] : ["", told];
  const upTo = at_least
    ? `at least ${load(highest)}, the highest measured`
    : `${cause && "at least "}${load(highest)}`;
  if (shown === highest) return { claim: `Met up to ${upTo}, with 95% confidence`, cause, doubt: after };
  return {
    claim:
      shown === null
        ? `Not missed up to ${upTo}, but not proven`
        : `Met up to ${load(shown)} with 95% confidence, and not missed up to ${upTo}`,
    cause,
    doubt: joined([whyNotShown(cellOf(loads.find((each) => each.load === highest) as Load)), after]),
  };
}

/** Of a cell that meets the SLO. */
export function whyNotShown(cell: CellSummary): string {
  const { share_low: low = 0, streams = 0, left_out = 0 } = cell.goodput ?? {};
  if (left_out > 0 && streams < REQUIRED_SHARE * (cell.streams + left_out))
    return `The tool that measured it cut off or did not save ${plural(left_out, "request")} there, which may have missed.`;
  if (low < REQUIRED_SHARE)
    return `${plural(cell.streams, "stream")} there show only that ${Math.floor(100 * low)}% or more would be good. Raise repeats or duration_s.`;
  return (cell.backlog ? cell.backlog.trend !== "steady" : isOpenLoop(cell))
    ? "The rounds there do not show that the server keeps up for long. Raise duration_s."
    : "The rounds there are too few, or too near the limit, to show that others would meet it. Raise repeats.";
}
