import { mean } from "simple-statistics";
import { type Course, courseOf, levelsOf } from "../figures/change-points.js";
import type { Estimate } from "../figures/estimate.js";
import { ALPHA } from "../figures/intervals.js";
import { type ComparedName, HEADLINE_NAMES, signOf } from "../figures/table.js";
import { bestBy, groupBy, keyOf, sumOf } from "../util/collections.js";
import { medianOf } from "../util/distribution.js";
import type { Cells, JudgedCell } from "./cell.js";
import { kindsOfWork, obstacleBy, RULES } from "./comparability.js";
import { startSpreadOf } from "./effect.js";
import { workOf } from "./work.js";

export interface Change {
  figure: ComparedName;
  kind: "step" | "drift";
  /** The first run at the new level, or about the first of a drift. */
  run_id: string | null;
  /** The new level over the one before; of a drift, each run over the one before. */
  ratio: number;
  is_worse: boolean;
}

/** One arm under one workload, over the runs that have it. */
export interface History {
  arm: string;
  cell: string;
  /** The oldest first. */
  run_ids: (string | null)[];
  changes: Change[];
  /** By figure, the level that was fitted for each run; null where the run lacks it. */
  levels: Partial<Record<ComparedName, (number | null)[]>>;
  /** Runs that are in no level, as they had a fault or lighter work. */
  left_out: number;
}

/** Two runs are for `compare`. */
const LEAST_RUNS = 3;
/** As by default in `compare`, a smaller change does not count. */
const LEAST_CHANGE = 0.02;
/** TTFT, decode speed and throughput. */
const HEADLINE_TESTS = 3;

/** Null unless each tells when it began. */
export function inTimeOrder(cells: JudgedCell[]): Cells | null {
  const startOf = ({ summary }: JudgedCell) => summary.started_at ?? "";
  return cells.every(startOf)
    ? (cells.toSorted((a, b) => startOf(a).localeCompare(startOf(b))) as Cells)
    : null;
}

/**
 * Without the runs that have a fault which another lacks, or did less work than the latest. Such a night would pass for a
 * good level, or make failures look usual. All of them, if none is left.
 */
export function soundRuns(runs: Cells, latest: JudgedCell): Cells {
  const kinds = kindsOfWork([...runs, latest]);
  const figure = latest.estimates.answer_s ? "answer_s" : null;
  const isFlawed = (run: JudgedCell) =>
    RULES.some((rule) =>
      (rule.kind === "fault" ? kinds : rule.kind === "lighter" ? [workOf([latest])] : []).some((other) =>
        obstacleBy(rule, workOf([run]), other, figure),
      ),
    );
  const sound = runs.filter((run) => !isFlawed(run));
  return sound.length > 0 ? (sound as Cells) : runs;
}

const logOf = ({ estimates }: JudgedCell, name: ComparedName): number => (estimates[name] as Estimate).value;

/** `tests` series share the chance of a false change. */
function courseIn(runs: JudgedCell[], name: ComparedName, tests: number): Course & { spread: number } {
  const spread = Math.hypot(
    startSpreadOf(name),
    medianOf(runs, ({ estimates }) => estimates[name]?.error) || 0,
  );
  const logs = runs.map((run) => logOf(run, name));
  return { ...courseOf(logs, spread, ALPHA / tests), spread };
}

export function historiesOf(cells: JudgedCell[]): History[] {
  const all = groupBy(cells, ({ arm, cell, simulated }) => keyOf(arm, cell, simulated))
    .flatMap((runs) => (runs.length >= LEAST_RUNS ? [inTimeOrder(runs)] : []))
    .filter((runs) => runs !== null);
  const screened = all.map((runs) => {
    const sound = soundRuns(runs, runs.at(-1) as JudgedCell);
    const figures = [...HEADLINE_NAMES, "answer_s" as const]
      .map((name) => ({ name, known: sound.filter(({ estimates }) => estimates[name]) }))
      .filter(({ known }) => known.length >= LEAST_RUNS);
    return { runs, sound, figures };
  });
  const tests = sumOf(screened, ({ figures }) => figures.length);
  return screened.map(({ runs, sound, figures }) => {
    const series = figures.map((own) => ({ ...own, course: courseIn(own.known, own.name, tests) }));
    const levels = series.map(({ name, known, course }) => [
      name,
      runs.map((run) => Math.exp(course.fitted[known.indexOf(run)] ?? Number.NaN) || null),
    ]);
    return {
      arm: runs[0].arm,
      cell: runs[0].cell,
      run_ids: runs.map(({ run_id }) => run_id),
      changes: series.flatMap(({ name, known, course }) => changesIn(known, name, course)),
      levels: Object.fromEntries(levels),
      left_out: runs.length - sound.length,
    };
  });
}

function changesIn(runs: JudgedCell[], figure: ComparedName, { starts, slope, fitted }: Course): Change[] {
  return starts.flatMap((at) => {
    const before = fitted[at - 1] as number;
    if (Math.abs((fitted.at(slope === null ? at : -1) as number) - before) < LEAST_CHANGE) return [];
    const change = (fitted[at] as number) - before;
    return {
      figure,
      kind: slope === null ? "step" : "drift",
      run_id: (runs[at] as JudgedCell).run_id,
      ratio: Math.exp(change),
      is_worse: signOf(figure) * change < 0,
    };
  });
}

/**
 * Of a history's runs, those at its best level in a figure. So a slowdown never becomes the baseline or widens its spread,
 * and an improvement does. One good run is no level, unless it is the first.
 */
export function bestLevelOf(history: Cells, name: ComparedName): Cells {
  const runs = history.filter(({ estimates }) => estimates[name]);
  if (runs.length < 2) return history;
  const { starts, slope, spread } = courseIn(runs, name, HEADLINE_TESTS);
  const parts = slope === null ? levelsOf(runs, starts) : [runs.slice(0, starts[0]), runs.slice(-2)];
  const levels = parts.filter(({ length }, at) => length > 1 || at === 0);
  const scoreOf = (level: JudgedCell[]) => signOf(name) * mean(level.map((run) => logOf(run, name)));
  const best = bestBy(levels, scoreOf) as JudgedCell[];
  const isAsGood = (level: JudgedCell[]) =>
    scoreOf(best) - scoreOf(level) < 2 * spread * Math.sqrt(1 / best.length + 1 / level.length);
  return levels.filter(isAsGood).flat() as Cells;
}
