import { mean } from "simple-statistics";
import { type ComparedName, metricOf } from "../../schema/metrics.js";
import { bestBy } from "../../util/collections.js";
import type { SummarizedCell } from "../cell-summary.js";
import { medianOf } from "../distribution.js";
import { ALPHA, criticalT, logsOf, withFloor } from "../intervals.js";
import { kindsOfWork, type Obstacle, obstacleBy, RULES } from "./comparability.js";
import { effectOf } from "./effect.js";
import { workOf } from "./work.js";

/** A cell against the one that measured best: 1 is as good, and less is worse, whichever way the figure runs. */
export interface Standing {
  cell: SummarizedCell;
  /** The geometric mean of its rounds. */
  value: number;
  low: number;
  high: number;
}

export interface Ranking {
  /** Of the cells that compare, best first. */
  standings: Standing[];
  /** Those that cannot be told from the best, which is among them 19 times in 20. */
  leaders: SummarizedCell[];
  /** Every standing rests on an interval. If not, its bounds are only its estimate, give or take 2%. */
  hasIntervals: boolean;
  barred: { cell: SummarizedCell; obstacle: Obstacle; isMutual: boolean }[];
}

const WITHOUT_INTERVAL = 0.02;
/** A page names leaders by several figures, so even two cells get less than the whole 5%. */
const MOST_ALPHA = 0.015;

/** The geometric mean of the rounds that conclusions rest on. */
export function judgedValue(cell: SummarizedCell, metric: ComparedName): number | null {
  const logs = logsOf(cell.judgedValues[metric]);
  return logs && Math.exp(mean(logs));
}

/** The one way to name the best: multiple comparisons with the cell that measured best, among those that compare. */
export function rank(cells: SummarizedCell[], metric: ComparedName): Ranking {
  const sign = metricOf(metric).better === "higher" ? 1 : -1;
  const valueIn = (cell: SummarizedCell) => judgedValue(cell, metric) as number;
  const measured = cells.filter((cell) => valueIn(cell) !== null);
  const { rivals, barred } = sortOut(measured, metric);
  const best = bestBy(rivals, (cell) => sign * valueIn(cell));
  // What is left is no leader if one that was left out is ahead by more than its lighter work could account for.
  const isOutrun = barred.some(
    ({ cell, obstacle }) =>
      best &&
      obstacle.code === "unequal_work" &&
      sign * Math.log(valueIn(cell) / valueIn(best)) > obstacle.explains,
  );
  if (!best || isOutrun) return { standings: [], leaders: [], hasIntervals: false, barred };
  const others = rivals.filter((cell) => cell !== best);
  const effects = others.flatMap((cell) => effectOf([best], [cell], metric) ?? []);
  const alpha = Math.min(MOST_ALPHA, ALPHA / others.length);
  // Three rounds say little about one pair's spread, so the other pairs lend theirs.
  const usual = medianOf(effects, ({ error }) => error);
  const lent = medianOf(effects, ({ df }) => df) * (effects.length - 1) * 0.5;
  const standings = effects.map((own, index): Standing => {
    const { value, error, df } = withFloor(own, usual, lent);
    const reach = error === null ? WITHOUT_INTERVAL : criticalT(alpha, df) * error;
    const cell = others[index] as SummarizedCell;
    return {
      cell,
      value: valueIn(cell),
      low: Math.exp(sign * value - reach),
      high: Math.exp(sign * value + reach),
    };
  });
  standings
    .sort((a, b) => sign * (b.value - a.value))
    .unshift({ cell: best, value: valueIn(best), low: 1, high: 1 });
  return {
    standings,
    // Stamps are rounded, so equal cells may differ in their last digits with no spread at all.
    leaders: standings.filter(({ high }) => high > 0.9999).map(({ cell }) => cell),
    hasIntervals: effects.every(({ error }) => error !== null),
    barred,
  };
}

/** Parts the cells that compare in a figure from those that a rule bars. */
export function sortOut(cells: SummarizedCell[], metric: ComparedName, rules = RULES) {
  let rivals = cells;
  let kinds = kindsOfWork(rivals);
  const barred: Ranking["barred"] = [];
  for (const rule of rules.filter(({ isPartial }) => !isPartial)) {
    const out = rivals.flatMap((cell) => {
      const [obstacle] = kinds.flatMap((other) => obstacleBy(rule, workOf([cell]), other, metric) ?? []);
      return obstacle ? { cell, obstacle, isMutual: rule.isMutual === true } : [];
    });
    if (out.length === 0) continue;
    barred.push(...out);
    const gone = new Set(out.map(({ cell }) => cell));
    rivals = rivals.filter((cell) => !gone.has(cell));
    kinds = kindsOfWork(rivals);
  }
  return { rivals, barred };
}
