/** As `Map.groupBy`, which Node 20 lacks. */
export function groupMap<Item, Key>(
  items: Iterable<Item>,
  keyOf: (item: Item) => Key,
): Map<Key, [Item, ...Item[]]> {
  const groups = new Map<Key, [Item, ...Item[]]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    // Pushing to an empty array reserves room for 17, which is a waste on a million groups of one.
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** The value under `key`, which `make` supplies the first time. */
export function ensure<Key, Value>(map: Map<Key, Value>, key: Key, make: () => Value): Value {
  return map.get(key) ?? (map.set(key, make()).get(key) as Value);
}

/** `make`, which runs once for each object. */
export function memo<Key extends object, Value>(make: (key: Key) => Value): (key: Key) => Value {
  const made = new WeakMap<Key, Value>();
  return (key) => (made.has(key) ? made.get(key) : made.set(key, make(key)).get(key)) as Value;
}

/** Items with the same key, in the order in which each key first appears. */
export const groupBy = <Item>(items: Iterable<Item>, keyOf: (item: Item) => unknown) => [
  ...groupMap(items, keyOf).values(),
];

/** An object with a value for each name. */
export const recordOf = <Name extends string, Value>(names: readonly Name[], make: (name: Name) => Value) =>
  Object.fromEntries(names.map((name) => [name, make(name)])) as Record<Name, Value>;

export const keyOf = (...parts: unknown[]): string => JSON.stringify(parts);

export const unique = <Item>(items: Iterable<Item>): Item[] => [...new Set(items)];

export function sumOf<Item>(items: readonly Item[], numberOf: (item: Item) => number): number {
  let total = 0;
  for (const item of items) total += numberOf(item);
  return total;
}

export const countOf = <Item>(items: readonly Item[], test: (item: Item) => boolean): number =>
  items.reduce((count, item) => (test(item) ? count + 1 : count), 0);

/** How often each item occurs, in the order in which each first appears. */
export const tally = <Item>(items: Item[]): [Item, number][] =>
  groupBy(items, (item) => item).map((same) => [same[0], same.length]);

/** The first item with the highest score. Items whose score is null or NaN do not compete. */
export function bestBy<Item>(
  items: Iterable<Item>,
  scoreOf: (item: Item) => number | null,
): Item | undefined {
  let best: Item | undefined;
  let highest = Number.NEGATIVE_INFINITY;
  for (const item of items) {
    const score = scoreOf(item);
    if (score !== null && score > highest) [best, highest] = [item, score];
  }
  return best;
}

export const joinRows = (parts: { rows: number[] }[]): number[] => joinLists(parts.map((part) => part.rows));

/** As `Array.flat`, which is slow on a million numbers. */
export function joinLists(lists: number[][]): number[] {
  const rows = new Array<number>(sumOf(lists, (list) => list.length));
  let count = 0;
  for (const list of lists) for (const row of list) rows[count++] = row;
  return rows;
}

/** The highest of the items' numbers, and 0 if none is higher. `Math.max` cannot take a long list. */
export const maxOf = <Item>(items: readonly Item[], numberOf: (item: Item) => number): number =>
  items.reduce((most, item) => Math.max(most, numberOf(item)), 0);

/** The first index that passes a test which all later ones pass too, or `length`. */
export function firstPassing(length: number, passes: (at: number) => boolean): number {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** At most `count` items at even steps, with the first and the last. */
export function thinned<Item>(items: Item[], count: number): Item[] {
  if (items.length <= count) return items;
  const step = (items.length - 1) / Math.max(1, count - 1);
  return Array.from({ length: count }, (_, index) => items[Math.round(index * step)] as Item);
}
