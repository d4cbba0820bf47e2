import { createRequire } from "node:module";

type BetaFunction = (a: number, b: number, x: number) => number;
// The package's ES module has to be awaited before use; its CommonJS build is ready at once.
const cephes: { incbet: BetaFunction; incbi: BetaFunction } = createRequire(import.meta.url)("cephes");

// Both go through the incomplete beta function, since Welch's degrees of freedom are not whole numbers.

/** The t that leaves `alpha` in the two tails together. */
export const criticalT = (alpha: number, df: number): number =>
  Math.sqrt(df / cephes.incbi(df / 2, 0.5, alpha) - df);

/** The probability of a t at least this far from zero, on either side. */
export const twoSidedP = (t: number, df: number): number => cephes.incbet(df / 2, 0.5, df / (df + t * t));
