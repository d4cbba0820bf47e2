import { quantileSorted } from "simple-statistics";

export interface Distribution {
  count: number;
  min: number;
  p50: number;
  p90: number;
  p95: number;
  p99: number;
  max: number;
  mean: number;
  /** The sample's; null for a single value. */
  stdev: number | null;
  iqr: number;
}

type NumberOf<Item> = (item: Item) => number | null | undefined;

/** NaN and infinities, which stand for unknown inside the analysis, as the null that stands for it outside. */
export const known = (value: number | null | undefined): number | null =>
  Number.isFinite(value) ? (value as number) : null;

/** The known values of `items`, in ascending order. */
export function sortedValues<Item>(items: readonly Item[], numberOf: NumberOf<Item>): Float64Array {
  const values = new Float64Array(items.length);
  let count = 0;
  for (const item of items) {
    const value = numberOf(item);
    if (Number.isFinite(value)) values[count++] = value as number;
  }
  return values.subarray(0, count).sort();
}

/** Interpolates linearly, as NumPy does. NaN when there are no values. */
export const quantile = (sorted: Float64Array, share: number): number =>
  sorted.length === 0 ? Number.NaN : quantileSorted(sorted as unknown as number[], share);

export const medianOf = <Item>(items: readonly Item[], numberOf: NumberOf<Item>): number =>
  quantile(sortedValues(items, numberOf), 0.5);

export function distributionOf<Item>(items: readonly Item[], numberOf: NumberOf<Item>): Distribution | null {
  const sorted = sortedValues(items, numberOf);
  const count = sorted.length;
  if (count === 0) return null;
  const p50 = quantile(sorted, 0.5);
  // Summing around the median keeps equal values exact: their mean is that value, their stdev 0.
  const mean = p50 + sorted.reduce((sum, value) => sum + (value - p50), 0) / count;
  const squares = sorted.reduce((sum, value) => sum + (value - mean) ** 2, 0);
  return {
    count,
    min: quantile(sorted, 0),
    p50,
    p90: quantile(sorted, 0.9),
    p95: quantile(sorted, 0.95),
    p99: quantile(sorted, 0.99),
    max: quantile(sorted, 1),
    mean,
    stdev: count > 1 ? Math.sqrt(squares / (count - 1)) : null,
    iqr: quantile(sorted, 0.75) - quantile(sorted, 0.25),
  };
}

/** The values that occur more than once in `sorted`. */
export function repeatedValues(sorted: Float64Array): Set<number> {
  return new Set(sorted.filter((value, index) => index > 0 && value === sorted[index - 1]));
}

export const distinctCount = (sorted: Float64Array): number =>
  sorted.reduce((count, value, index) => (index > 0 && value === sorted[index - 1] ? count : count + 1), 0);
