import type { Summary } from "../../analysis/analyze.js";
import { type CellSummary, isOverloaded } from "../../analysis/cell-summary.js";
import {
  type Capacity,
  type Goodput,
  isHeldBack,
  keyOfCurve,
  loadCurves,
} from "../../analysis/conclusions/capacity.js";
import { sloText } from "../../analysis/conclusions/search-words.js";
import { type CellRef, cellFinder, type Labels } from "../../analysis/labels.js";
import { isOpenLoop, loadOf } from "../../analysis/settings.js";
import { figure, listed, numeral, percent } from "../../analysis/words.js";
import { groupBy, keyOf, maxOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { joined, type Section } from "./layout.js";

export function sloSections({ goodput, cells }: Summary, labels: Labels): Section[] {
  if (!goodput) return [];
  const judged = cells.filter((cell) => cell.goodput);
  const objectives = unique(judged.map((cell) => sloText(cell.goodput?.slo ?? {}, cell.speech)));
  const curves = loadCurves(judged);
  const varying = new Set<string>(labels.varying);
  const answers = goodput.capacity.map((arm) => {
    const curve = curves.get(keyOfCurve(arm, arm.workload)) as CellSummary[];
    const where = arm.workload.split(",").filter((part) => varying.has(part.split("=")[0] as string));
    return {
      arm,
      hasLevel: curve.some((cell) => loadOf(cell) > 0),
      bestShare: maxOf(curve, (cell) => cell.goodput?.share ?? 0),
      where: where.length > 0 ? ` (${where.join(" ")})` : "",
      ...capacityAnswer(arm, curve, goodput, varying.has("load")),
    };
  });
  // A load that can show no capacity must not take the opening from one that does.
  answers.sort((a, b) => Number(b.hasLevel) - Number(a.hasLevel));
  const capacities = groupBy(answers, ({ where, claim, doubt }) => keyOf(where, claim, doubt)).map(
    (alike) => {
      const { where, claim, doubt } = alike[0];
      const best = maxOf(alike, ({ bestShare }) => bestShare);
      return joined([
        `${claim}${where}: ${labels.arms(alike.map(({ arm }) => arm))}.`,
        doubt,
        best < goodput.required_share && `At best, ${percent(best)} of streams were good.`,
      ]);
    },
  );
  const cellOf = cellFinder(cells);
  const nameOf = (cell: CellRef) => labels.cell(cellOf(cell));
  const thriftiest = goodput.most_efficient.map((best) =>
    joined([
      `Least energy measured while meeting it: ${nameOf(best)}, ${figure(best.j_per_token)} J/token.`,
      best.tied_with.length > 0 && `It cannot be told from ${listed(best.tied_with.map(nameOf))}.`,
      !best.has_intervals && "One round gives no interval, so that may be chance.",
    ]),
  );
  const title = `SLO: ${objectives.join(", or ")}, asked of ${percent(goodput.required_share)} of streams`;
  return [{ title, sentences: [...capacities, ...thriftiest] }];
}

function capacityAnswer(
  arm: Capacity,
  curve: CellSummary[],
  { required_share }: Goodput,
  namesLoad: boolean,
): { claim: string; doubt: string } {
  const { shown_load: shown, at_least, also_met } = arm;
  const highest = arm.highest_concurrency ?? arm.highest_rate ?? arm.highest_speedup;
  const { rate, speedup, by_turn } = curve[0] as CellSummary;
  function load(...values: number[]): string {
    const list = listed(values.map(numeral));
    return rate === null
      ? `${speedup === null ? "concurrency" : "speedup"} ${list}`
      : `${list} ${by_turn ? "sessions" : "requests"}/s`;
  }
  const above = curve.filter((cell) => loadOf(cell) > (highest ?? 0));
  const [next] = above;
  const missed = above.find(({ goodput }) => !goodput?.meets_slo);
  const missAt = (cell: CellSummary) => `${missOf(cell)} at ${load(loadOf(cell))}`;
  const miss =
    next && missAt(next) + (missed && missed !== next ? `, and ${missAt(missed).toLowerCase()}` : "");
  const beyond = also_met.length > 0 && `${miss}, though not at ${load(...also_met)}`;
  if (highest === null && at_least)
    return {
      claim: namesLoad ? "Not missed" : `Not missed under ${curve[0]?.load ?? "an unknown load"}`,
      doubt: "That load is no steady rate or concurrency, so it shows no capacity.",
    };
  if (highest === null)
    return {
      claim: beyond || (next?.goodput?.meets_slo && miss) || "Met at no load that was tried",
      doubt: "",
    };
  const top = curve.find((cell) => loadOf(cell) === highest) as CellSummary;
  const low = top.goodput?.share_low ?? 0;
  const after = (beyond || (next && missOf(next) !== "Missed")) && `${beyond || miss}.`;
  const reach = at_least ? `at least ${load(highest)}, the highest measured` : load(highest);
  if (shown === highest) return { claim: `Met up to ${reach}, with 95% confidence`, doubt: after || "" };
  const isUnsettled = top.backlog ? top.backlog.trend !== "steady" : isOpenLoop(top);
  const ofRounds = isUnsettled
    ? "The rounds there do not show that the server keeps up for long. Raise duration_s."
    : "The rounds there are too few, or too near the limit, to show that others would meet it. Raise repeats.";
  const { streams = 0, left_out = 0 } = top.goodput ?? {};
  const ofStreams =
    left_out > 0 && streams < required_share * (top.streams + left_out)
      ? `The tool that measured it cut off or did not save ${plural(left_out, "request")} there, which may have missed.`
      : `${plural(top.streams, "stream")} there show only that ${Math.floor(100 * low)}% or more would be good. Raise repeats or duration_s.`;
  const why = low < required_share ? ofStreams : ofRounds;
  return {
    claim:
      shown === null
        ? `Not missed up to ${reach}, but not proven`
        : `Met up to ${load(shown)} with 95% confidence, and not missed up to ${reach}`,
    doubt: joined([why, after ?? false]),
  };
}

function missOf(cell: CellSummary): string {
  if (isOverloaded(cell)) return "Overloaded";
  if (!cell.goodput?.meets_slo) return "Missed";
  return isHeldBack(cell) ? "Perhaps held back by the tool's cap" : "Perhaps overloaded";
}
