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
