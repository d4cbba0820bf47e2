import { countOf } from "../util/collections.js";
import type { CellSummary } from "./cell.js";
import { outsideSearches, type Search } from "./searches.js";

/** How many cells miss their SLO by the estimate, and how many cannot be held to it. A search misses if all its levels do. */
export function sloOutcome({
  cells,
  searches,
}: {
  cells: CellSummary[];
  searches: Search[];
}): Record<"missed" | "unjudged", number> {
  const outcomes = [
    ...outsideSearches(cells, searches).map(({ goodput }) => goodput?.meets_slo ?? null),
    ...searches.map(({ probes }) => {
      const judged = probes.flatMap(({ meets_slo }) => meets_slo ?? []);
      return judged.length > 0 ? judged.includes(true) : null;
    }),
  ];
  return {
    missed: countOf(outcomes, (meets) => meets === false),
    unjudged: countOf(outcomes, (meets) => meets === null),
  };
}
