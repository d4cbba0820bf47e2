import { mean, quantile, sampleStandardDeviation } from "simple-statistics";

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

// One array serves every call. A fresh one for each figure of a large cell would raise the peak of memory.
const scratch: number[] = [];

/** The known values of `items`, which last until the next call. `numberOf` must not itself ask for a quantile. */
function knownValues<Item>(items: readonly Item[], numberOf: NumberOf<Item>): number[] {
  let count = 0;
  for (const item of items) {
    const value = numberOf(item);
    if (Number.isFinite(value)) scratch[count++] = value as number;
  }
  if (count === 0) return [];
  scratch.length = count;
  return scratch;
}

/** Exact, and interpolated linearly as NumPy's is. NaN when no value is known. */
export function quantileOf<Item>(items: readonly Item[], numberOf: NumberOf<Item>, share: number): number {
  const values = knownValues(items, numberOf);
  return values.length === 0 ? Number.NaN : quantile(values, share);
}

export const medianOf = <Item>(items: readonly Item[], numberOf: NumberOf<Item>): number =>
  quantileOf(items, numberOf, 0.5);

export function distributionOf<Item>(items: readonly Item[], numberOf: NumberOf<Item>): Distribution | null {
  const values = knownValues(items, numberOf);
  const count = values.length;
  if (count === 0) return null;
  const shares = [0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1];
  const [min = 0, p25 = 0, p50 = 0, p75 = 0, p90 = 0, p95 = 0, p99 = 0, max = 0] = quantile(values, shares);
  // Working around the median keeps equal values exact: their mean is that value, their stdev 0.
  for (let index = 0; index < count; index++) values[index] = (values[index] as number) - p50;
  const stdev = count > 1 ? sampleStandardDeviation(values) : null;
  return { count, min, p50, p90, p95, p99, max, mean: p50 + mean(values), stdev, iqr: p75 - p25 };
}

/** How many different values there are, and which of them occur more than once. They must be hashes. */
export function tallyHashes(rows: number[], hashOf: (row: number) => number) {
  // Open addressing in a typed array: a Set would take far more memory, and sorting far more time.
  const slots = new Float64Array(2 ** Math.ceil(Math.log2(1.5 * rows.length + 1))).fill(Number.NaN);
  const mask = slots.length - 1;
  const tally = { count: 0, distinct: 0, repeated: new Set<number>() };
  for (const row of rows) {
    const hash = hashOf(row);
    if (Number.isNaN(hash)) continue;
    tally.count++;
    let slot = hash & mask;
    while (slots[slot] !== hash && !Number.isNaN(slots[slot])) slot = (slot + 1) & mask;
    if (slots[slot] === hash) tally.repeated.add(hash);
    else tally.distinct++;
    slots[slot] = hash;
  }
  return tally;
}
