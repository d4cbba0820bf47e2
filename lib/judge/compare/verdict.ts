import { mean } from "simple-statistics";
import { quotedValue } from "../../figures/cell-summary.js";
import { ALPHA, pValueOf } from "../../figures/intervals.js";
import { type ComparedName, figureOf, HEADLINE_NAMES, signOf } from "../../figures/table.js";
import type { Claim, Ratio } from "../claims.js";
import type { Obstacle } from "../comparability.js";
import type { Effect } from "../effect.js";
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
  paired: boolean;
  baseline_n: number;
  candidate_n: number;
  p: number | null;
  /** `worse`, also by `p_all`; or worse by far in every round. */
  regression: boolean;
  paired_by: Effect["pairedBy"];
  unclear_because: Doubt | null;
  /** As the summary has them. Where runs are the units, there is no such figure, and these are the geometric means. */
  baseline_figure: number;
  candidate_figure: number;
}

export interface ShareComparison extends ShareTest, Adjusted {
  /** Null where the shares differ by no more than the margin. */
  verdict: Verdict | null;
  regression: boolean;
}

/** Tails are noisier, and a change in one matters only when it is larger. */
const TAIL_THRESHOLD = 0.1;

export const thresholdFor = (name: ComparedName, threshold: number): number =>
  figureOf(name).shape === "tail" ? Math.max(threshold, TAIL_THRESHOLD) : threshold;

/** Chance all but never makes a figure so many times worse. */
const BY_FAR = 3;

/** A few uneven rounds have a wide interval, even where each of them is worse than any of the baseline's. */
function isWorseByFar({ figure, estimates }: Claim<"verdict">): boolean {
  const [{ effect }] = estimates as [Ratio];
  const scoresOf = (logs: number[]) => logs.map((log) => signOf(figure) * log);
  const [before, after] = [scoresOf(effect.baseline), scoresOf(effect.candidate)];
  const isEveryRound = after.every((score, at) =>
    (effect.pairedBy ? [before[at] as number] : before).every((other) => score < other),
  );
  return (
    HEADLINE_NAMES.includes(figure) &&
    effect.error !== null &&
    signOf(figure) * effect.value <= -Math.log(BY_FAR) &&
    isEveryRound
  );
}

export function metricComparison(
  claim: Claim<"verdict">,
  { p_cell, p_all }: Adjusted,
  least: number,
): MetricComparison {
  const [[{ effect, low, high }], [barred]] = [claim.estimates as [Ratio], claim.barred];
  const threshold = thresholdFor(claim.figure, least);
  const counts = Math.abs(Math.expm1(effect.value)) >= threshold;
  const isByFar = !barred && isWorseByFar(claim);
  function verdictOf(): [Verdict, Doubt?] {
    if (barred) return ["unclear", barred.obstacle.code];
    if (low === null || high === null || p_cell === null) return ["unclear", "no_interval"];
    if (low >= 1 - threshold && high <= 1 + threshold) return ["equivalent"];
    if (isByFar || (p_cell < ALPHA && counts))
      return [signOf(claim.figure) * effect.value > 0 ? "better" : "worse"];
    if (low > 1 || high < 1) return ["unclear", counts ? "many_tests" : "under_threshold"];
    return ["unclear", effect.startError ** 2 > (effect.error as number) ** 2 / 2 ? "few_starts" : "noise"];
  }
  const [verdict, doubt = null] = verdictOf();
  const [baseline, candidate] = [Math.exp(mean(effect.baseline)), Math.exp(mean(effect.candidate))];
  const [before, after] =
    effect.unit === "run" ? [] : claim.cells.map(({ summary }) => quotedValue(summary, claim.figure));
  return {
    baseline,
    candidate,
    ratio: Math.exp(effect.value),
    low,
    high,
    verdict,
    paired: effect.pairedBy !== null,
    baseline_n: effect.baseline.length,
    candidate_n: effect.candidate.length,
    p: pValueOf(effect),
    p_cell,
    p_all,
    regression: verdict === "worse" && (isByFar || (p_all as number) < ALPHA),
    paired_by: effect.pairedBy,
    unclear_because: doubt,
    baseline_figure: before ?? baseline,
    candidate_figure: after ?? candidate,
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
