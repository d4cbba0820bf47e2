import { mean } from "simple-statistics";
import { type ComparedName, metricOf } from "../../schema/metrics.js";
import { ALPHA, boundsOf, criticalT, pValueOf } from "../intervals.js";
import type { Effect } from "./effect.js";

export type Verdict = "better" | "worse" | "equivalent" | "unclear";

export interface MetricComparison {
  /** Geometric means over the units. */
  baseline: number;
  candidate: number;
  /** Candidate over baseline, and its 95% interval. */
  ratio: number;
  low: number | null;
  high: number | null;
  verdict: Verdict;
  /** Of `unclear`: the units a side that would settle it, if the estimate holds. */
  repeats_needed: number | null;
  paired: boolean;
  baseline_n: number;
  candidate_n: number;
  /** As it is; after Holm's correction within the cell; and after that across all cells. */
  p: number | null;
  p_cell: number | null;
  p_all: number | null;
  /** `worse`, also by `p_all`. */
  regression: boolean;
}

interface Judging {
  threshold: number;
  p_cell: number | null;
  p_all: number | null;
  /** How many figures the cell tests. */
  tests: number;
  /** The candidate failed more often, so that its surviving streams cannot speak for it. */
  survivorsOnly: boolean;
}

export const MAX_REPEATS = 1000;
// The normal quantile of 0.8: so many repeats settle the matter four times in five.
const POWER_Z = 0.8416;

export function judge(metric: ComparedName, effect: Effect, judging: Judging): MetricComparison {
  const { p_cell, p_all, survivorsOnly } = judging;
  const [low, high] = boundsOf(effect);
  const plain = verdictOf(metric, effect, judging);
  const verdict = survivorsOnly && plain !== "worse" ? "unclear" : plain;
  return {
    baseline: Math.exp(mean(effect.baseline)),
    candidate: Math.exp(mean(effect.candidate)),
    ratio: Math.exp(effect.value),
    low,
    high,
    verdict,
    repeats_needed: plain === "unclear" ? repeatsNeeded(effect, judging) : null,
    paired: effect.paired,
    baseline_n: effect.baseline.length,
    candidate_n: effect.candidate.length,
    p: pValueOf(effect),
    p_cell,
    p_all,
    regression: verdict === "worse" && p_all !== null && p_all < ALPHA,
  };
}

const reaches = (effect: Effect, threshold: number): boolean =>
  Math.abs(Math.expm1(effect.value)) >= threshold;

function verdictOf(metric: ComparedName, effect: Effect, { threshold, p_cell }: Judging): Verdict {
  const [low, high] = boundsOf(effect);
  if (low === null || p_cell === null) return "unclear";
  if (low >= 1 - threshold && high <= 1 + threshold) return "equivalent";
  if (p_cell >= ALPHA || !reaches(effect, threshold)) return "unclear";
  return effect.value > 0 === (metricOf(metric).better === "higher") ? "better" : "worse";
}

function repeatsNeeded(effect: Effect, { threshold, tests }: Judging): number | null {
  if (effect.error === null) return null;
  const have = 2 / (1 / effect.baseline.length + 1 / effect.candidate.length);
  const spread = effect.error * Math.sqrt(have);
  // A difference must clear zero; a likeness must fit between the estimate and the threshold.
  const [room, alpha] = reaches(effect, threshold)
    ? [Math.abs(effect.value), ALPHA / tests]
    : [Math.min(Math.log1p(threshold) - effect.value, effect.value - Math.log1p(-threshold)), ALPHA];
  // t is never below the normal's 1.96, which gives the count to start from.
  const least = Math.floor((((1.96 + POWER_Z) * spread) / room) ** 2);
  for (let count = Math.max(Math.floor(have) + 1, least); count <= MAX_REPEATS; count++) {
    const df = effect.paired ? count - 1 : 2 * (count - 1);
    if (((criticalT(alpha, df) + POWER_Z) * spread) / Math.sqrt(count) <= room) return count;
  }
  return null;
}
