import { figureOf, mainFigures } from "../../figures/table.js";
import type { CellSummary } from "../../judge/cell.js";
import type { Fall, Trial } from "../../judge/limit-trial.js";
import { outsideSearches, type Search, type SearchProbe } from "../../judge/searches.js";
import { REQUIRED_SHARE } from "../../judge/slo.js";
import { cellFinder, keyOfCell } from "../../read/run.js";
import { isLoad } from "../../schema/search.js";
import { groupBy } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { figure, listed, numeral, percent } from "../../util/words.js";
import { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { joined, type Section } from "./layout.js";
import { levelText, limitsText } from "./search-words.js";
import { whyNotShown } from "./slo-sentences.js";

const TITLES = {
  rate: "The highest rate",
  concurrency: "The highest concurrency",
  power_cap_w: "The most efficient power cap",
  clock_mhz: "The most efficient clock",
};

/** Each search with the cell that stands for its workload, and the words that tell it from the others. */
export function namedSearches({
  searches,
  cells,
}: Summary): { search: Search; cell?: CellSummary; name: string }[] {
  const byKey = new Map(cells.map((cell) => [keyOfCell(cell), cell]));
  const firsts = searches.map((search) => {
    const cell = search.probes.map((probe) => byKey.get(keyOfCell(probe))).find(Boolean);
    return { search, cell, label: { ...cell, ...search, [search.over]: null } };
  });
  const labels = new Labels(firsts.map(({ label }) => label));
  const marks = new Labels(cells);
  return firsts.map(({ search, cell, label }) => ({
    search,
    cell,
    name: joined([labels.unmarked(label) + marks.mark(cell ?? label), labels.workload(label)], " at "),
  }));
}

/** The results hold nothing but one search, so its answer needs no name. */
const isAlone = ({ searches, cells }: Summary): boolean =>
  searches.length === 1 && outsideSearches(cells, searches).length === 0;

/** A section for each question, with each arm's answer. */
export function searchSections(summary: Summary): Section[] {
  const answers = namedSearches(summary).map(({ search, cell, name }) => ({
    title: `${TITLES[search.over]} ${limitsText(search, cell?.speech)}${search.slo ? `, asked of ${percent(REQUIRED_SHARE)} of streams` : ""}`,
    sentence: `${isAlone(summary) ? "" : `${name}: `}${(search.status === "unfinished" ? unfinished : search.obstacle ? voidAnswer : isLoad(search.over) ? loadAnswer : limitAnswer)(search, cell, summary.cells)}`,
  }));
  return groupBy(answers, ({ title }) => title).map((own) => ({
    title: own[0].title,
    sentences: own.map(({ sentence }) => sentence),
    isInLead: true,
  }));
}

/** Each search's answer, whole: it is what the run was for. */
export const searchLead = (summary: Summary): string[] =>
  searchSections(summary).flatMap(({ title, sentences }) =>
    isAlone(summary) ? `${title}: ${sentences[0]}` : [`${title}:`, ...sentences],
  );

function unfinished({ rounds, decisions }: Search): string {
  const last = decisions.findLast(({ stage }) => stage !== "done");
  return `the search has not ended, and has no answer after ${plural(rounds, "round")}. Its last step was to ${last?.stage}: ${last?.reason}.`;
}

const probeAt = ({ probes }: Search, level: number | null): SearchProbe | undefined =>
  probes.find((probe) => probe.level === level);

function missOf({ trend, share, crashes }: SearchProbe, misses = "does not"): string {
  if (crashes > 1) return "crashes the server";
  if (trend === "growing") return "overloads the server";
  return `${misses}, with ${percent(share ?? 0)} good streams`;
}

/** What keeps the table from showing that the best level meets the SLO. */
function doubtOf(search: Search, cells: CellSummary[]): string | false {
  const probe = search.best !== null && probeAt(search, search.best);
  const cell = probe && cellFinder(cells)(probe);
  return !!cell && cell.goodput?.shown === false && whyNotShown(cell);
}

function voidAnswer({ over, obstacle }: Search): string {
  const { level, reason } = obstacle as NonNullable<Search["obstacle"]>;
  return `there is no answer, as ${level === null ? "the card when left alone" : levelText(over, level)} ${reason}. See the findings.`;
}

/** An easier SLO does nothing for streams that fail. */
function remedyAtLeast({ from, over, probes: [least] }: Search, cells: CellSummary[]): string {
  const cell = least && cells.find((each) => keyOfCell(each) === keyOfCell(least));
  if (least?.crashes || (cell && cell.failed > (1 - REQUIRED_SHARE) * cell.streams))
    return "Its streams failed there: see the findings.";
  return `${from > 1 || over === "rate" ? "Lower search.from, or ease" : "Ease"} the slo.`;
}

function loadAnswer(search: Search, cell: CellSummary | undefined, cells: CellSummary[]): string {
  const { status, best, lowest_failed, also_met, over, to } = search;
  const load = (level: number): string => levelText(over, level, cell?.by_turn ? "sessions" : "requests");
  const failedAs = (misses?: string): string | false =>
    lowest_failed !== null &&
    `${load(lowest_failed)} ${missOf(probeAt(search, lowest_failed) as SearchProbe, misses)}`;
  const failed = failedAs(best === null ? "misses it" : undefined);
  const met = best === null ? "no load is shown to meet it" : `${load(best)} meets it`;
  const answers: Partial<Record<Search["status"], string>> = {
    found:
      over === "concurrency" && lowest_failed === (best ?? 0) + 1
        ? `${met}, and ${failed}.`
        : `${met}, and ${failed}, so the highest lies from ${numeral(best ?? 0)} to ${numeral(lowest_failed ?? 0)}.`,
    borderline: `${load(best ?? 0)} meets it so far, and ${failed}.`,
    nothing_passed: `nothing passed: even ${failedAs("misses it")}. ${remedyAtLeast(search, cells)}`,
    unstable: `the server is unstable: ${met}. It crashed twice under ${load(lowest_failed ?? 0)}, yet got through higher loads, so the load may not be the cause. See its output in servers/.`,
    nothing_failed: `nothing failed: ${met}, ${best === to ? "which is the upper bound" : `and ${load(to as number)}, the upper bound, may`}. The highest may lie beyond, so raise search.to in a new run.`,
    not_monotone: `the results are not monotone: ${met}${best === null ? " below" : ","} and ${failed}, yet ${listed(also_met.map(load))} met it again. Look at the findings, and measure a list of loads.`,
    unconfirmed: `${met}, and ${failed || "none is shown to miss it"}. The rounds ran out; raise max_repeats and resume, or use a longer duration_s.`,
  };
  const { trend, share } = probeAt(search, lowest_failed) ?? {};
  const mayYetSettle =
    best !== null &&
    trend === "growing" &&
    (share ?? 0) >= REQUIRED_SHARE &&
    "A batch that is slow to settle looks like that too, so it may lie up to a tenth higher; a longer duration_s would tell.";
  return joined([answers[status] as string, mayYetSettle, doubtOf(search, cells)]);
}

const points = (share: number): string => (100 * share).toFixed(1);

/** "4.4% less throughput (2.6 to 6.2%)". */
function fallText({ estimate, low, high }: Fall, less: string, more: string): string {
  const [from, to] = estimate < 0 ? [-high, -low] : [low, high];
  return `${points(Math.abs(estimate))}% ${estimate < 0 ? more : less} (${points(from)} to ${points(to)}%)`;
}

function limitAnswer(search: Search, cell: CellSummary | undefined, cells: CellSummary[]): string {
  const { status, over, from, free_level, trial, slo, max_slowdown } = search;
  const [kind, speech] = [over === "power_cap_w" ? "cap" : "clock", cell?.speech === true];
  const uncapped = over === "power_cap_w" ? "without a cap" : "without a lock";
  if (status === "cannot_bind")
    return `no ${kind} can bind: the card reaches only ${levelText(over, Math.round(free_level as number))}, and the search begins at ${levelText(over, from)}. ${over === "power_cap_w" ? "Try search: clock_mhz, or more load." : "Lower search.from."}`;
  if (status === "nothing_passed" && probeAt(search, null)?.meets_slo === false)
    return `nothing passed: the SLO is missed even ${uncapped}. Lower the load, or ease the slo.`;
  if (!trial)
    return `there is no answer, as ${search.decisions.at(-1)?.stage === "done" && search.probes.length === 1 ? search.decisions.at(-1)?.reason : "the fresh rounds give no sound energy figure"}. It needs power readings, and rounds of some seconds.`;

  const { level, energy, saving, slowdown, obstacle }: Trial = trial;
  const probe = probeAt(search, level) as SearchProbe;
  const speed = figureOf(slowdown.figure, speech);
  const measured =
    `${levelText(over, level)} takes ${figure(energy)} ${figureOf(mainFigures({ speech }).energy).unit}, ${fallText(saving, "less", "more")} than ${uncapped}, ` +
    `and is ${fallText(slowdown, "slower", "faster")} in ${speed.label}${slo ? `, with ${percent(probe.share ?? 0)} good streams` : ""}`;
  const isNearLimit = max_slowdown !== null && slowdown.high > max_slowdown;
  const answers: Partial<Record<Search["status"], string>> = {
    found: `${measured}.`,
    borderline: joined([
      `${measured}.`,
      isNearLimit && `That is not shown to be within ${numeral(100 * (max_slowdown ?? 0))}%, nor beyond it.`,
      isNearLimit && "A new run with more repeats or longer rounds would tell.",
      !isNearLimit && "It is not shown to meet the SLO.",
    ]),
    no_gain: `no ${kind} is shown to save energy: ${measured}.`,
    nothing_passed: `nothing passed: even ${measured}.`,
    unconfirmed: obstacle
      ? `no ${kind} is named, as ${levelText(over, level)} ${obstacle}.`
      : `no ${kind} is named, as the last that was tried broke the limits: ${measured}.`,
  };
  const cost = !obstacle && trial.cost_saving;
  const winner =
    cost &&
    (cost.low > 0
      ? `the ${kind} wins`
      : cost.high < 0
        ? `the card ${uncapped} wins`
        : "neither is shown to win");
  return joined([
    answers[status] as string,
    cost && `In money ${winner}: a token under the ${kind} costs ${fallText(cost, "less", "more")}.`,
    doubtOf(search, cells),
  ]);
}
