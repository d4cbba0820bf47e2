import { type Comparison, comparisonOf, DEFAULT_THRESHOLD } from "../analysis/compare/comparison.js";
import { pairArms, pairRuns } from "../analysis/compare/pairs.js";
import type { ReadOptions } from "../records/read-json.js";
import { UsageError } from "../util/errors.js";
import { type ResultsInput, readAndAnalyze } from "./summarize.js";

export { formatComparison } from "../report/text/format-comparison.js";
export { type Comparison, DEFAULT_THRESHOLD };

export interface CompareOptions extends ReadOptions {
  /** The least difference that matters, as a share. 0.02 by default. */
  threshold?: number;
}

/** Compares every other arm with the arm named `baseline`, cell by cell. */
export function compare(
  results: ResultsInput,
  options: CompareOptions & { baseline: string },
): Promise<Comparison>;
/** Compares new results with old ones, cell by cell. */
export function compare(
  old: ResultsInput,
  recent: ResultsInput,
  options?: CompareOptions,
): Promise<Comparison>;
export async function compare(
  first: ResultsInput,
  second: ResultsInput | (CompareOptions & { baseline?: string }) = {},
  third: CompareOptions = {},
): Promise<Comparison> {
  if (isInput(second)) {
    const threshold = thresholdOf(third);
    const pairing = pairRuns(await readAndAnalyze(first, third), await readAndAnalyze(second, third));
    return comparisonOf(pairing, null, threshold);
  }
  const { baseline } = second;
  if (typeof baseline !== "string") throw new UsageError("Name a baseline arm, or give old and new results.");
  const threshold = thresholdOf(second);
  return comparisonOf(pairArms(await readAndAnalyze(first, second), baseline), baseline, threshold);
}

const isInput = (value: string | object): value is ResultsInput =>
  typeof value === "string" || Symbol.iterator in value || Symbol.asyncIterator in value;

function thresholdOf({ threshold = DEFAULT_THRESHOLD }: CompareOptions): number {
  if (typeof threshold === "number" && threshold >= 0 && threshold < 1) return threshold;
  throw new UsageError(`threshold is a share from 0 to below 1, such as 0.02 for 2%, not ${threshold}.`);
}
