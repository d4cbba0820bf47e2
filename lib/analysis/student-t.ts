import cdf from "@stdlib/stats-base-dists-t-cdf";
import quantile from "@stdlib/stats-base-dists-t-quantile";

/** The t that leaves `alpha` in the two tails together. */
export const criticalT = (alpha: number, df: number): number => quantile(1 - alpha / 2, df);

/** The probability of a t at least this far from zero, on either side. */
export const twoSidedP = (t: number, df: number): number => 2 * cdf(-Math.abs(t), df);
