import { shareOf } from "../figures/shares.js";
import { confirmedOutcome, isMet, type Probe } from "../judge/probes.js";
import { REQUIRED_SHARE } from "../judge/slo.js";
import { FATAL_CRASHES } from "../schema/search.js";
import { sumOf } from "../util/collections.js";

export type Load = Probe & { level: number };

/** Where a search's loads begin to miss the SLO. */
export interface Edge {
  level: number;
  /** The lowest load that misses and is not contradicted, and the one under it. */
  above: Load | undefined;
  below: Load | undefined;
  /** The loads that have a say. */
  loads: Load[];
}

/** A load that meets the SLO this far above one that does not is no mere noise around the edge. */
export const BEYOND = 1.2;
/** How far the edge may differ from round to round. The fit tries each at each load, in steps of 1%. */
const [SPREADS, GRID_STEP] = [[0.01, 0.02, 0.04, 0.08], 0.01];
/** The chance that a round goes wrong, or right, whatever its load. */
const FLUKE = 0.02;
/** A share of misses tells more than a yes or no, so a round counts for so many of those. */
const ROUND_WEIGHT = 1.5;
/** The edge is thought to lie within this much of a search's start, half of the time. */
const START_ERROR = 0.1;

export const meets = (load: Load): boolean => isMet(load.tests.all) && confirmedOutcome(load) !== "fail";

export const isContradicted = (load: Load, loads: Load[]): boolean =>
  !meets(load) && loads.some((other) => other.level > BEYOND * load.level && meets(other));

/** 1 without a miss, a half where just as many streams miss as may, and 0 for an overload. */
function scoreOf({ tests: { all }, crashes }: Load): number {
  if (!all || crashes >= FATAL_CRASHES || all.trend === "growing") return 0;
  const misses = (1 - shareOf(all.share)) / (1 - REQUIRED_SHARE);
  return (all.trend === "doubtful" ? 0.4 : 1) / (1 + misses ** 1.5);
}

/**
 * Fits a logistic curve to all rounds, so that no unlucky one can steer, and gives the posterior's median. `start` is
 * the middle of a Cauchy prior. Whatever lies well above a load that has surely failed has no say.
 */
export function edgeOf(all: Load[], start?: number): Edge {
  const failed = all.find(({ tests, crashes }) => tests.all?.outcome === "fail" || crashes >= FATAL_CRASHES);
  const loads = all.filter(({ level }) => !failed || level <= BEYOND * failed.level);
  const above = loads.find((load) => !meets(load) && !isContradicted(load, loads));
  const below = loads.findLast(({ level }) => !above || level < above.level);

  const points = loads.map((load) => ({
    x: Math.log(load.level),
    score: scoreOf(load),
    weight: ROUND_WEIGHT * (load.tests.all?.rounds ?? 1),
  }));
  function posterior(edge: number, spread: number): number {
    const logLikelihood = sumOf(points, ({ x, score, weight }) => {
      const chance = FLUKE + (1 - 2 * FLUKE) / (1 + Math.exp((x - edge) / spread));
      return weight * (score * Math.log(chance) + (1 - score) * Math.log(1 - chance));
    });
    return Math.exp(logLikelihood) / (start ? 1 + ((edge - Math.log(start)) / START_ERROR) ** 2 : 1);
  }
  const turns = [above, loads.findLast(meets)].flatMap((load) => (load ? Math.log(load.level) : []));
  const [least, most] = [Math.min(...turns) - Math.LN2, Math.max(...turns) + Math.LN2];
  const edges = Array.from({ length: (most - least) / GRID_STEP }, (_, at) => least + at * GRID_STEP);
  const fits = edges.map((edge) => ({ edge, weight: sumOf(SPREADS, (spread) => posterior(edge, spread)) }));
  const total = sumOf(fits, ({ weight }) => weight);
  let sum = 0;
  const median = fits.find(({ weight }) => {
    sum += weight;
    return sum >= total / 2;
  });
  return { level: Math.exp(median?.edge ?? least), above, below, loads };
}
