import type { Backlog } from "../figures/backlog.js";
import { shareOf } from "../figures/shares.js";
import { mainFigures } from "../figures/table.js";
import { type CellRef, keyOfCell } from "../read/run.js";
import type { RunFile } from "../schema/run-file.js";
import { type Decision, FATAL_CRASHES, isLoad, type SearchRecord } from "../schema/search.js";
import { groupBy, keyOf, sumOf } from "../util/collections.js";
import { known } from "../util/distribution.js";
import { whyVoid } from "./capacity.js";
import type { JudgedCell } from "./cell.js";
import { ladderOf, lastTried, type Trial, trialOf, uncappedLevel } from "./limit-trial.js";
import {
  confirmedOutcome,
  deciding,
  isMet,
  isShown,
  lacksFigure,
  missesSlo,
  type Probe,
  probesOf,
  roundsIn,
} from "./probes.js";
import type { Outcome } from "./slo.js";

export interface SearchProbe extends CellRef {
  /** Null is the card as it was found. */
  level: number | null;
  /** Its rounds were shorter than the search's. They only steered it, and make no cell of the summary. */
  short: boolean;
  rounds: number;
  /** Those of them that were run to confirm. The next five figures are theirs, where there are any. */
  fresh_rounds: number;
  /** Under an SLO, and otherwise null: what fresh rounds showed, and whether it was met by the estimate. */
  outcome: Outcome | null;
  meets_slo: boolean | null;
  share: number | null;
  share_low: number | null;
  trend: Backlog["trend"] | null;
  crashes: number;
}

export type SearchStatus =
  | "found"
  | "unfinished"
  | "unconfirmed"
  | "nothing_passed"
  | "borderline"
  // Of a load.
  | "nothing_failed"
  | "not_monotone"
  | "unstable"
  // Of a cap or a clock.
  | "no_gain"
  | "cannot_bind"
  | "no_energy";

interface Answer {
  status: SearchStatus;
  /** The highest load that is shown to meet the SLO, or the cap or clock to set. */
  best: number | null;
  /** Of a load: the lowest that is shown to miss it, and any above that one which met it. */
  lowest_failed: number | null;
  also_met: number[];
  /** Of a cap or a clock: the most that the card reached by itself, and the last level that was held against that. */
  free_level: number | null;
  trial: Trial | null;
  /** Where the result at some level says nothing of the server's capacity: that level, and why. */
  obstacle: { level: number | null; reason: string } | null;
}

/** A search's question and its answer. `arm` and `cell` are those of its first probe. */
export interface Search
  extends CellRef,
    Answer,
    Pick<SearchRecord, "over" | "from" | "to" | "slo" | "max_slowdown"> {
  rounds: number;
  probes: SearchProbe[];
  decisions: Decision[];
}

const NO_ANSWER = {
  best: null,
  lowest_failed: null,
  also_met: [],
  free_level: null,
  trial: null,
  obstacle: null,
};

export function searchesOf(runs: RunFile[], cells: JudgedCell[]): Search[] {
  const all = runs.flatMap((run) => run.searches.map((search) => ({ run, search })));
  // A copy of a run's folder tells of the same search again.
  return groupBy(all, ({ run, search }) => keyOf(run.run_id, search.arm, search.cell)).map(
    ([{ run, search }]) => {
      const { arm, cell, over, from, to, slo, max_slowdown, decisions } = search;
      const probes = probesOf(search, run, cells);
      const isWhole = probes.every(
        ({ asked, parts, crashes }) => roundsIn(parts.all) >= asked.all || crashes >= FATAL_CRASHES,
      );
      const answer: Answer =
        decisions.at(-1)?.stage === "done" && isWhole
          ? answerOf(search, probes)
          : { status: "unfinished", ...NO_ANSWER };
      return {
        run_id: run.run_id,
        arm,
        cell,
        over,
        ...answer,
        from,
        to,
        slo,
        max_slowdown,
        rounds: sumOf(probes, ({ parts }) => roundsIn(parts.all)),
        probes: probes.map((probe) => probeSummary(probe, run.run_id)),
        decisions,
      };
    },
  );
}

/** A search has its own answer, and its probes are no grid: they were picked by how others came out. */
export function outsideSearches<Cell extends CellRef>(cells: Cell[], searches: Search[]): Cell[] {
  const probed = new Set(searches.flatMap(({ probes }) => probes.map(keyOfCell)));
  return probed.size > 0 ? cells.filter((cell) => !probed.has(keyOfCell(cell))) : cells;
}

type Probed = { probes: (CellRef & { short?: boolean })[] }[];

/** The cells' keys, with those of all probes of any search that has one of them: its answer rests on them all. */
export function withWholeSearches(cells: CellRef[], searches: Probed): Set<string> {
  const keys = new Set(cells.map(keyOfCell));
  for (const own of searches.map(({ probes }) => probes.map(keyOfCell)))
    if (own.some((key) => keys.has(key))) for (const key of own) keys.add(key);
  return keys;
}

export const shortProbeKeys = (searches: Probed): Set<string> =>
  new Set(searches.flatMap(({ probes }) => probes.filter(({ short }) => short).map(keyOfCell)));

function probeSummary(probe: Probe, run_id: string): SearchProbe {
  const { level, arm, key, isShort, parts, tests, crashes } = probe;
  const test = tests.confirm ?? tests.all;
  return {
    run_id,
    arm,
    cell: key,
    level,
    short: isShort,
    rounds: roundsIn(parts.all),
    fresh_rounds: roundsIn(parts.confirm),
    outcome: tests.confirm || crashes >= FATAL_CRASHES ? confirmedOutcome(probe) : null,
    meets_slo: isShort ? null : test && isMet(test),
    share: known(test && shareOf(test.share)),
    share_low: test?.shareLow ?? null,
    trend: test?.trend ?? null,
    crashes,
  };
}

const unconfirmed = ({ level }: Probe, reason: string): Answer => ({
  status: "unconfirmed",
  ...NO_ANSWER,
  obstacle: { level, reason },
});

function answerOf(search: SearchRecord, probes: Probe[]): Answer {
  const lacking = probes.find((probe) => lacksFigure(probe, search));
  if (lacking) return unconfirmed(lacking, "has no figure to hold against the SLO");
  return (isLoad(search.over) ? loadAnswer : limitAnswer)(search, deciding(probes));
}

function loadAnswer({ from, to }: SearchRecord, probes: Probe[]): Answer {
  const levels = (outcome: Outcome) =>
    probes.filter((probe) => confirmedOutcome(probe) === outcome).map(({ level }) => level as number);
  const [lowest_failed = null] = levels("fail");
  const also_met = levels("pass").filter((level) => level > (lowest_failed ?? Number.POSITIVE_INFINITY));
  const best = levels("pass").findLast((level) => !also_met.includes(level)) ?? null;
  // The answer rests on its two ends. Where none is confirmed, the lowest miss stands for the upper one.
  const passed = probes.find(({ level }) => level === best);
  const missed = probes.find(({ level, tests }) =>
    lowest_failed ? level === lowest_failed : tests.all?.meets === false,
  );
  for (const end of [passed, missed]) {
    const lower = probes.slice(0, probes.indexOf(end as Probe)).flatMap(({ cell }) => cell ?? []);
    const reason = end?.cell && whyVoid(end.cell, lower, end === passed);
    if (reason) return unconfirmed(end as Probe, reason);
  }
  const failedAt = probes.findIndex(({ level }) => level === lowest_failed);
  const isUnstable =
    (probes[failedAt]?.crashes ?? 0) >= FATAL_CRASHES &&
    probes.slice(failedAt + 1).some(({ parts }) => parts.all?.okRows.length);
  const statuses: [unknown, SearchStatus][] = [
    [isUnstable, "unstable"],
    [also_met.length > 0, "not_monotone"],
    [passed && lowest_failed, passed && isShown(passed) ? "found" : "borderline"],
    [lowest_failed === from, "nothing_passed"],
    [
      best && (best === to || (probes.at(-1)?.level === to && isMet(probes.at(-1)?.tests.all ?? null))),
      "nothing_failed",
    ],
  ];
  return {
    status: statuses.find(([holds]) => holds)?.[1] ?? "unconfirmed",
    ...NO_ANSWER,
    best,
    lowest_failed,
    also_met,
  };
}

function limitAnswer(search: SearchRecord, probes: Probe[]): Answer {
  const uncapped = probes.at(-1) as Probe;
  const free_level = uncappedLevel(search, uncapped.cell);
  const tried = lastTried(search, probes);
  const trial = (tried && trialOf(search, tried, uncapped)) ?? null;
  const hasEnergy = uncapped.cell?.estimates[mainFigures(uncapped.cell).energy];
  const isBroken = trial?.limits === "broken";
  const isHighest = tried?.level === ladderOf(search, free_level).at(-1);
  const statuses: [unknown, SearchStatus][] = [
    [
      tried ? isBroken && (isHighest || missesSlo(uncapped)) : !!uncapped.tests.all?.isGrossMiss,
      "nothing_passed",
    ],
    [!tried && hasEnergy && free_level && ladderOf(search, free_level).length === 0, "cannot_bind"],
    [!trial, "no_energy"],
    [isBroken || trial?.obstacle, "unconfirmed"],
    [trial && trial.saving.low <= 0, "no_gain"],
    [trial?.limits === "unclear", "borderline"],
  ];
  const status = statuses.find(([holds]) => holds)?.[1] ?? "found";
  const best = status === "found" || status === "borderline" ? (trial as Trial).level : null;
  return { status, ...NO_ANSWER, best, free_level, trial };
}
