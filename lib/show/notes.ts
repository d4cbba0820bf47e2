import { cutOffShare, hasOwnLengths, MOST_CUT_OFF } from "../figures/answers.js";
import { ALPHA } from "../figures/intervals.js";
import { HEADLINE_NAMES } from "../figures/table.js";
import type { JudgedCell } from "../judge/cell.js";
import type { Ratio } from "../judge/claims.js";
import { failedMore, type Obstacle, obstacleBy, RULES, scopeOf } from "../judge/comparability.js";
import { type JudgedPair, LOOKS } from "../judge/compare/judge-pair.js";
import type { Pair } from "../judge/compare/pairs.js";
import { START_SPREAD, TAIL_START_SPREAD } from "../judge/effect.js";
import { bestLevelOf } from "../judge/history.js";
import { workOf } from "../judge/work.js";
import { isWindowed } from "../read/windows.js";
import { groupBy, sumOf } from "../util/collections.js";
import { listed, numeral, percent } from "../util/words.js";
import type { Labels } from "./labels.js";
import { quotedName } from "./shown.js";

/** A limit on what a cell's comparison shows. */
export interface Note {
  code: keyof typeof MESSAGES | Obstacle["code"] | "earlier_level";
  message: string;
}

const MESSAGES = {
  more_failures:
    "The candidate failed more often than the baseline, so its surviving streams cannot make it better or equivalent.",
  crashed:
    "The candidate's server stopped answering more often than the baseline's. That is a regression, even where the rounds were redone.",
  bad_audio:
    "The candidate's audio failed its checks more often than the baseline's. That is a regression, whatever its speed.",
  worse_by_far:
    "The rounds are too few and uneven for the interval to show it, but each was worse than the baseline's, and by far on the whole. That is a regression.",
  imported:
    "A side was imported from another tool, so nothing checks its client, its token counts or its prompts' use of the cache.",
  no_figures: "A side has no whole round with a successful stream, so there is nothing to compare.",
  empty_round: "A round had no success, and a throughput of 0 has no ratio.",
  one_round: "A side has only one round, which gives no interval. Run with repeats: 5 or more.",
  one_start: "A side has had only one of its server_starts, which gives no interval. Resume the run.",
  start_to_start: `The sides come from different runs, server starts or model loads, and have too few to show how those vary. The intervals allow ${percent(START_SPREAD)} a start, and ${percent(TAIL_START_SPREAD)} for tails. To measure it, set server_starts: 3 on servers that streambench starts, or make four runs a side.`,
  not_in_turns:
    "The sides' starts ran in separate launches, not in turns, so a drift of the machine between them would pass for an effect.",
  unknown_starts:
    "The lines do not tell whether both sides ran on one start of a server, and the intervals leave out start-to-start variation.",
  one_run: "One side has a single run, which is taken to vary as the other side's runs do.",
  two_stage:
    "Rounds were added until a precision was reached, so the intervals are no narrower than the first rounds' spread makes them. Pairs use only the rounds that both sides have.",
  sending_window:
    "A closed loop is judged while it was sending: without the drain, or the waits of its opening burst. The summary's totals and quantiles hold both.",
  offered_load:
    "Under a rate that both sides keep up with, total throughput is the offered load, and is not judged.",
  answers_cut_off: `The limit cut off over ${percent(MOST_CUT_OFF)} of a side's answers, so there is no verdict by whole answers. Raise max_tokens.`,
  history: `The baseline is a history of runs. Each figure is judged against its best level there, and as a gate on it is passed many times, a regression must be significant at ${numeral((100 * ALPHA) / LOOKS)}%.`,
  flawed_runs:
    "Runs of the history with more failures, a finding that flatters them or lighter work are left out of it.",
  many_tests:
    "Each interval stands alone, while a verdict allows for all of a cell's figures. So an interval may exclude 1 by chance.",
};

export function notesOf(pair: JudgedPair, labels: Labels): Note[] {
  const metrics = Object.values(pair.metrics).filter((metric) => metric !== null);
  const effects = pair.claims.map(({ estimates }) => (estimates[0] as Ratio).effect);
  const sides = [pair.baseline.cells, pair.candidate.cells];
  const hasInterval = metrics.some(({ low }) => low !== null);
  const empty = sides.some((cells) => sumOf(cells, (cell) => cell.okRows.length) === 0);
  const hasFloor = effects.some(({ startError }) => startError > 0);
  const byRun = effects[0]?.unit === "run";
  const byStart = effects[0]?.unit === "start";
  const launches = sides.map((cells) => cells.flatMap(({ rounds }) => rounds.map(({ launch }) => launch)));
  const doubts = metrics.map(({ unclear_because }) => unclear_because);
  const applies: Record<keyof typeof MESSAGES, boolean> = {
    more_failures:
      !!failedMore(workOf(pair.candidate.cells), workOf(pair.baseline.cells)) ||
      pair.shares.failed?.verdict === "worse",
    crashed: pair.crashed,
    bad_audio: pair.shares.bad_audio?.regression === true,
    worse_by_far: metrics.some(({ regression, p_all }) => regression && (p_all as number) >= ALPHA),
    imported: sides.flat().some(({ source }) => source),
    no_figures: empty,
    empty_round: !empty && sides.flat().some((cell) => cell.rounds.some(({ okRows }) => okRows.length === 0)),
    one_round: metrics.length > 0 && !hasInterval && !byStart,
    one_start: metrics.length > 0 && !hasInterval && byStart,
    start_to_start: hasFloor,
    not_in_turns: byStart && !launches[0]?.some((launch) => launches[1]?.includes(launch)),
    unknown_starts:
      hasInterval && !hasFloor && !byRun && !byStart && sides.flat().some(({ run_id }) => run_id === null),
    one_run: hasInterval && byRun && !pair.history && sides.some(({ length }) => length === 1),
    two_stage:
      hasInterval && !byRun && sides.flat().some(({ summary }) => summary.sampling.rule === "two_stage"),
    sending_window: sides.flat().every(isWindowed),
    offered_load: doubts.includes("offered_load"),
    answers_cut_off:
      sides.flat().every(hasOwnLengths) && sides.flat().some((cell) => cutOffShare(cell) > MOST_CUT_OFF),
    history: !!pair.history,
    flawed_runs: !!pair.history?.leftOut,
    many_tests: doubts.includes("many_tests"),
  };
  const codes = Object.keys(applies) as (keyof typeof MESSAGES)[];
  const fixed = codes.filter((code) => applies[code]).map((code) => ({ code, message: MESSAGES[code] }));
  return empty ? fixed : [...fixed, ...levelNotes(pair, labels), ...obstacleNotes(pair)];
}

/** Where a figure is worse than a level that the history had already left. */
function levelNotes({ history, baseline, metrics }: JudgedPair, labels: Labels): Note[] {
  const left = (history ? HEADLINE_NAMES : []).flatMap((name) => {
    const last = bestLevelOf(baseline.cells, name).at(-1) as JudgedCell;
    const next = baseline.cells[baseline.cells.indexOf(last) + 1];
    return next && metrics[name]?.verdict === "worse" ? { name, next } : [];
  });
  return groupBy(left, ({ next }) => next.run_id).map((own) => ({
    code: "earlier_level",
    message: `The level of ${listed(own.map(({ name }) => quotedName(name, own[0].next.speech)))} is that from before the run of ${labels.run(own[0].next)}. To accept the slowdown, move the runs from before it out of the folder.`,
  }));
}

function obstacleNotes(pair: Pair): Note[] {
  const rules = RULES.filter(({ code, kind }) => code !== "offered_load" && kind !== "heavier");
  return rules.flatMap((rule) => {
    const isTold = rule.kind === "mutual" ? ["baseline"] : rule.code === "more_failures" ? ["candidate"] : [];
    return (["candidate", "baseline"] as const)
      .filter((side) => !isTold.includes(side))
      .flatMap((side) => {
        const other = pair[side === "baseline" ? "candidate" : "baseline"];
        const obstacle = obstacleBy(rule, workOf(pair[side].cells), workOf(other.cells), null);
        const outcome = rule.kind === "mutual" ? "neither is" : "it is not";
        const scope = scopeOf(rule, pair[side].cells[0]);
        return obstacle
          ? {
              code: obstacle.code,
              message: `The ${side} ${obstacle.reason}, so ${outcome} called better${scope}.`,
            }
          : [];
      });
  });
}
