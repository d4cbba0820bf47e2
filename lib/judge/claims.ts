import { isOverloaded } from "../figures/cell-summary.js";
import type { Estimate } from "../figures/estimate.js";
import { ALPHA, boundsOf, withFloor } from "../figures/intervals.js";
import { type ComparedName, signOf } from "../figures/table.js";
import { medianOf } from "../util/distribution.js";
import { listed } from "../util/words.js";
import type { Cells, JudgedCell } from "./cell.js";
import { barring, kindsOfWork, type Obstacle, obstacleBy, obstacleTo, RULES } from "./comparability.js";
import { type Effect, effectOf } from "./effect.js";
import { type Work, workOf } from "./work.js";

/** A cell that a claim leaves out, and why. */
export interface Barred {
  cell: JudgedCell;
  obstacle: Obstacle;
}

/** One cell's figure over another's, with the interval that was used to judge it. */
export interface Ratio {
  effect: Effect;
  low: number | null;
  high: number | null;
}

/** What the data show of a figure. Every lead, verdict, trade and best cap is one of these. */
export interface Claim<Kind extends "lead" | "verdict"> {
  kind: Kind;
  figure: ComparedName;
  /** Of a lead, the cells that compare, best first. Of a verdict, the baseline and the candidate. */
  cells: JudgedCell[];
  /** Each later cell against the first. */
  estimates: Ratio[];
  /** Of a verdict, the side whose lead does not count, if any. */
  barred: Barred[];
}

/** Null when a side has no estimate. With the `threshold` of a gate, a loss is excused only by what could have caused it. */
export function verdictOn(
  baseline: Cells,
  candidate: Cells,
  figure: ComparedName,
  threshold?: number,
): Claim<"verdict"> | null {
  const effect = effectOf(baseline, candidate, figure);
  if (!effect) return null;
  const lead = signOf(figure) * effect.value;
  // Within the threshold the claim is that they are alike, which an obstacle on either side spoils.
  const isAlike = Math.abs(Math.expm1(effect.value)) < (threshold ?? 0);
  const inWay = [
    {
      cell: candidate[0],
      obstacle: (lead >= 0 || isAlike) && obstacleTo(candidate, baseline, figure, Math.max(0, lead)),
    },
    {
      cell: baseline[0],
      obstacle:
        (lead < 0 || isAlike) &&
        obstacleTo(baseline, candidate, figure, Math.max(0, -lead), threshold !== undefined),
    },
  ];
  const [low, high] = boundsOf(effect);
  return {
    kind: "verdict",
    figure,
    cells: [baseline[0], candidate[0]],
    estimates: [{ effect, low, high }],
    barred: inWay.filter((each): each is Barred => Boolean(each.obstacle)),
  };
}

/** A page names leaders by three figures, so even two cells share the chance of a false claim. */
const LEAST_TESTS = 3;
/** Without intervals, cells within this share of the best are not told from it. */
const WITHOUT_INTERVAL = 0.02;

/** The one way to name the best: multiple comparisons with the cell that measured best, among those that compare. */
export function leadIn(cells: JudgedCell[], figure: ComparedName): Claim<"lead"> {
  const scoreOf = ({ estimates }: JudgedCell) => signOf(figure) * (estimates[figure] as Estimate).value;
  const { rivals, barred } = sortOut(
    cells.filter(({ estimates }) => estimates[figure]),
    [figure],
  );
  const [best, ...others] = rivals.sort((a, b) => scoreOf(b) - scoreOf(a));
  // The best of the rest is no leader behind a cell that is further ahead than its lighter work explains.
  const isOutrun = ({ cell, obstacle }: Barred) =>
    obstacle.code === "unequal_work" && scoreOf(cell) - scoreOf(best as JudgedCell) > obstacle.explains;
  if (!best || barred.some(isOutrun)) return { kind: "lead", figure, cells: [], estimates: [], barred };
  const effects = others.flatMap((cell) => effectOf([best], [cell], figure) ?? []);
  // Arms that got other prompts have no answers in common.
  if (effects.length < others.length) return { kind: "lead", figure, cells: [], estimates: [], barred };
  // Three rounds say little about one pair's spread, so the other pairs lend theirs.
  const usual = medianOf(effects, ({ error }) => error);
  const lent = medianOf(effects, ({ df }) => df) * (effects.length - 1) * 0.5;
  const estimates = effects.map((own): Ratio => {
    const effect = { ...own, ...withFloor(own, usual, lent) };
    const [low, high] = boundsOf(effect, ALPHA / Math.max(LEAST_TESTS, others.length));
    return { effect, low, high };
  });
  return { kind: "lead", figure, cells: [best, ...others], estimates, barred };
}

/** How near the best each cell of a lead may be, at least and at most: 1 is as good, whichever way the figure runs. */
export function standingsIn({
  figure,
  cells,
  estimates,
}: Claim<"lead">): { cell: JudgedCell; low: number; high: number }[] {
  return cells.map((cell, at) => {
    const ratio = estimates[at - 1];
    if (!ratio) return { cell, low: 1, high: 1 };
    const bounds = [ratio.low, ratio.high].map(
      (bound, side) =>
        (bound ?? Math.exp(ratio.effect.value + (side ? 1 : -1) * WITHOUT_INTERVAL)) ** signOf(figure),
    );
    return { cell, low: Math.min(...bounds), high: Math.max(...bounds) };
  });
}

/** Those that cannot be told from the best, which is among them 19 times in 20. Stamps are rounded, hence not quite 1. */
export const leadersOf = (lead: Claim<"lead">): JudgedCell[] =>
  standingsIn(lead).flatMap(({ cell, high }) => (high > 0.9999 ? cell : []));

export const hasIntervals = ({ estimates }: Claim<"lead">): boolean =>
  estimates.every(({ low }) => low !== null);

/**
 * Parts the cells that compare in these figures from the rest. Those with a fault go first, and then those with
 * lighter work, so that a broken arm does not spoil the comparison of the others.
 */
function sortOut(
  cells: JudgedCell[],
  figures: ComparedName[],
  rules = RULES,
): { rivals: JudgedCell[]; barred: Barred[] } {
  let rivals = cells;
  const barred: Barred[] = [];
  for (const kind of ["fault", "lighter", "mutual"] as const) {
    const kinds = kindsOfWork(rivals);
    const own = rules.filter((rule) => rule.kind === kind);
    rivals = rivals.filter((cell) => {
      const work = workOf([cell]);
      const [obstacle] = [
        ...own.flatMap((rule) =>
          figures.flatMap((name) => kinds.flatMap((other) => obstacleBy(rule, work, other, name) ?? [])),
        ),
        ...(kind === "fault" ? kinds.flatMap((other) => handicapOf(work, other) ?? []) : []),
      ];
      if (obstacle) barred.push({ cell, obstacle });
      return !obstacle;
    });
  }
  return { rivals, barred };
}

/** A cell that may not be called worse cannot be ranked either. */
function handicapOf(work: Work, other: Work): Obstacle | null {
  const codes = barring(work, other, "loss");
  return codes.length > 0
    ? { code: "bad_figures", reason: `has ${listed(codes)}`, explains: Number.POSITIVE_INFINITY }
    : null;
}

/** The cells that do not compare with the others in both figures of a frontier. */
export function barredFromFrontier(cells: JudgedCell[], figures: ComparedName[]): Barred[] {
  // Under a rate the total is the offered load, and here that is the very thing to plot.
  const rules = RULES.filter(({ code }) => code !== "offered_load");
  const steady = cells.filter(({ summary }) => !isOverloaded(summary));
  return sortOut(steady, figures, rules).barred;
}
