import { quantileSorted, quickselect } from "simple-statistics";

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

// One buffer serves every call. A fresh one for each round and figure costs more time and memory than the sums do.
let scratch = new Float64Array(1024);

/** Puts the known values of `items` at the start of `scratch`, and counts them. */
function gather<Item>(items: readonly Item[], numberOf: NumberOf<Item>): number {
  if (items.length > scratch.length) scratch = new Float64Array(items.length);
  let count = 0;
  for (const item of items) {
    const value = numberOf(item);
    if (Number.isFinite(value)) scratch[count++] = value as number;
  }
  return count;
}

/** Exact quantiles of the gathered values at ascending shares, interpolated linearly as NumPy's are. */
function select<Shares extends number[]>(count: number, ...shares: Shares) {
  let placed = isUniform(count) ? count : 0;
  function valueAt(rank: number): number {
    if (rank >= placed) quickselect(scratch as unknown as number[], rank, placed, count - 1);
    placed = Math.max(placed, rank + 1);
    return scratch[rank] as number;
  }
  return shares.map((share) => {
    const position = share * (count - 1);
    const below = valueAt(Math.floor(position));
    return below + (position % 1) * (valueAt(Math.ceil(position)) - below);
  }) as { [Index in keyof Shares]: number };
}

// Token counts are often all alike, and then they are in order already.
function isUniform(count: number): boolean {
  for (let index = 1; index < count; index++) if (scratch[index] !== scratch[0]) return false;
  return true;
}

/** NaN when no value is known. `numberOf` must not itself ask for a quantile. */
export function quantileOf<Item>(items: readonly Item[], numberOf: NumberOf<Item>, share: number): number {
  const count = gather(items, numberOf);
  return count === 0 ? Number.NaN : select(count, share)[0];
}

export const medianOf = <Item>(items: readonly Item[], numberOf: NumberOf<Item>): number =>
  quantileOf(items, numberOf, 0.5);

export function distributionOf<Item>(items: readonly Item[], numberOf: NumberOf<Item>): Distribution | null {
  const count = gather(items, numberOf);
  if (count === 0) return null;
  const [min, p25, p50, p75, p90, p95, p99, max] = select(count, 0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1);
  // Summing around the median keeps equal values exact: their mean is that value, their stdev 0.
  let [sum, squares] = [0, 0];
  for (let index = 0; index < count; index++) {
    const offset = (scratch[index] as number) - p50;
    sum += offset;
    squares += offset * offset;
  }
  const stdev = count > 1 ? Math.sqrt((squares - (sum * sum) / count) / (count - 1)) : null;
  return { count, min, p50, p90, p95, p99, max, mean: p50 + sum / count, stdev, iqr: p75 - p25 };
}

/** The known values of `items`, in ascending order. */
export function sortedValues<Item>(items: readonly Item[], numberOf: NumberOf<Item>): Float64Array {
  const count = gather(items, numberOf);
  return scratch.slice(0, count).sort();
}

/** Of values that are already in ascending order. NaN when there are none. */
export const quantile = (sorted: Float64Array, share: number): number =>
  sorted.length === 0 ? Number.NaN : quantileSorted(sorted as unknown as number[], share);

/** How many different values there are, and which of them occur more than once. They must be hashes. */
export function tallyHashes<Item>(items: readonly Item[], hashOf: NumberOf<Item>) {
  const count = gather(items, hashOf);
  // Open addressing in a typed array: a Set would take far more memory, and sorting far more time.
  const slots = new Float64Array(2 ** Math.ceil(Math.log2(1.5 * count + 1))).fill(Number.NaN);
  const mask = slots.length - 1;
  const tally = { count, distinct: 0, repeated: new Set<number>() };
  for (let index = 0; index < count; index++) {
    const hash = scratch[index] as number;
    let slot = hash & mask;
    while (slots[slot] !== hash && !Number.isNaN(slots[slot])) slot = (slot + 1) & mask;
    if (slots[slot] === hash) tally.repeated.add(hash);
    else tally.distinct++;
    slots[slot] = hash;
  }
  return tally;
}
