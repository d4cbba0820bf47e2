import { mean } from "simple-statistics";
import { type ComparedName, metricOf } from "../../schema/metrics.js";
import { type Obstacle, obstacleTo } from "../conclusions/comparability.js";
import type { Effect } from "../conclusions/effect.js";
import { ALPHA, boundsOf, criticalT, pValueOf } from "../intervals.js";
import type { Pair } from "./pairs.js";
import type { ShareTest } from "./share-tests.js";

export type Verdict = "better" | "worse" | "equivalent" | "unclear";

/** Why a verdict is `unclear`. `many_tests` and `under_threshold` go with an interval that excludes 1. */
export type Doubt =
  Obstacle["code"] | "no_interval" | "under_threshold" | "many_tests" | "few_starts" | "noise";

/** A p-value after Holm's correction within the cell, and after that across all cells. */
export interface Adjusted {
  p_cell: number | null;
  p_all: number | null;
}

export interface MetricComparison extends Adjusted {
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
  p: number | null;
  /** `worse`, also by `p_all`. */
  regression: boolean;
  paired_by: Effect["pairedBy"];
  unclear_because: Doubt | null;
}

export interface ShareComparison extends ShareTest, Adjusted {
  /** Null where the shares differ by no more than the margin. */
  verdict: Verdict | null;
  regression: boolean;
}

interface Judging extends Adjusted {
  threshold: number;
  /** The level at which this figure is tested, if no other is significant. */
  alpha: number;
}

export const MAX_REPEATS = 1000;
/** Tails are noisier, and a change in one matters only when it is larger. */
const TAIL_THRESHOLD = 0.1;
// The normal quantile of 0.8: so many repeats settle the matter four times in five.
const POWER_Z = 0.8416;

const thresholdFor = (metric: ComparedName, threshold: number): number =>
  metricOf(metric).shape === "tail" ? Math.max(threshold, TAIL_THRESHOLD) : threshold;

/** The candidate's lead as a logarithm, which is negative where it is behind. */
export const leadOf = (metric: ComparedName, log: number): number =>
  metricOf(metric).better === "higher" ? log : -log;

/** What keeps the measured difference from counting. The candidate is spared a loss only if that could be the cause. */
export function obstacleIn(
  { baseline, candidate }: Pair,
  metric: ComparedName,
  effect: Effect,
  threshold: number,
) {
  const lead = leadOf(metric, effect.value);
  const inWayOfGain = obstacleTo(candidate.cells, baseline.cells, metric, Math.max(0, lead));
  const inWayOfLoss = obstacleTo(baseline.cells, candidate.cells, metric, Math.max(0, -lead), true);
  if (!reaches(effect, thresholdFor(metric, threshold))) return inWayOfGain ?? inWayOfLoss;
  return lead > 0 ? inWayOfGain : inWayOfLoss;
}

export function judge(
  metric: ComparedName,
  effect: Effect,
  obstacle: Obstacle | null,
  given: Judging,
): MetricComparison {
  const judging = { ...given, threshold: thresholdFor(metric, given.threshold) };
  const { p_cell, p_all } = judging;
  const [low, high] = boundsOf(effect);
  const verdict = obstacle ? "unclear" : verdictOf(metric, effect, judging);
  const repeats_needed = verdict === "unclear" && !obstacle ? repeatsNeeded(effect, judging) : null;
  return {
    baseline: Math.exp(mean(effect.baseline)),
    candidate: Math.exp(mean(effect.candidate)),
    ratio: Math.exp(effect.value),
    low,
    high,
    verdict,
    repeats_needed,
    paired: effect.pairedBy !== null,
    baseline_n: effect.baseline.length,
    candidate_n: effect.candidate.length,
    p: pValueOf(effect),
    p_cell,
    p_all,
    regression: verdict === "worse" && p_all !== null && p_all < ALPHA,
    paired_by: effect.pairedBy,
    unclear_because:
      verdict === "unclear" ? (obstacle?.code ?? doubtOf(effect, judging, repeats_needed)) : null,
  };
}

/** `isBarred` says whether an obstacle keeps that verdict from counting. */
export function judgeShare(
  test: ShareTest,
  adjusted: Adjusted,
  isBarred: (verdict: Verdict) => boolean,
): ShareComparison {
  const plain = test.candidate > test.baseline ? "worse" : "better";
  const { p_cell, p_all } = adjusted;
  const verdict = p_cell === null ? null : p_cell < ALPHA && !isBarred(plain) ? plain : "unclear";
  return { ...test, ...adjusted, verdict, regression: verdict === "worse" && (p_all as number) < ALPHA };
}

const reaches = (effect: Effect, threshold: number): boolean =>
  Math.abs(Math.expm1(effect.value)) >= threshold;

function verdictOf(metric: ComparedName, effect: Effect, { threshold, p_cell }: Judging): Verdict {
  const [low, high] = boundsOf(effect);
  if (low === null || p_cell === null) return "unclear";
  if (low >= 1 - threshold && high <= 1 + threshold) return "equivalent";
  if (p_cell >= ALPHA || !reaches(effect, threshold)) return "unclear";
  return leadOf(metric, effect.value) > 0 ? "better" : "worse";
}

function doubtOf(effect: Effect, { threshold }: Judging, repeats: number | null): Doubt {
  const [low, high] = boundsOf(effect);
  if (low === null) return "no_interval";
  if (low > 1 || high < 1) return reaches(effect, threshold) ? "many_tests" : "under_threshold";
  return repeats === null && effect.startError > 0 ? "few_starts" : "noise";
}

function repeatsNeeded(effect: Effect, { threshold, alpha: level }: Judging): number | null {
  if (effect.error === null) return null;
  const have = 2 / (1 / effect.baseline.length + 1 / effect.candidate.length);
  // More runs are more starts, and more rounds are not.
  const fixed = effect.unit === "run" ? 0 : effect.startError;
  const variance = Math.max(0, effect.error ** 2 - fixed ** 2) * have;
  // A difference must clear zero; a likeness must fit between the estimate and the threshold.
  const [room, alpha] = reaches(effect, threshold)
    ? [Math.abs(effect.value), level]
    : [Math.min(Math.log1p(threshold) - effect.value, effect.value - Math.log1p(-threshold)), ALPHA];
  // t is never below the normal's 1.96, which gives the count to start from.
  const spare = (room / (1.96 + POWER_Z)) ** 2 - fixed ** 2;
  const isEnough = (count: number) => {
    const df = effect.pairedBy ? count - 1 : 2 * (count - 1);
    return (criticalT(alpha, df) + POWER_Z) * Math.sqrt(variance / count + fixed ** 2) <= room;
  };
  if (spare <= 0 || !isEnough(MAX_REPEATS)) return null;
  let count = Math.max(Math.floor(have) + 1, Math.floor(variance / spare));
  while (!isEnough(count)) count++;
  return count;
}
