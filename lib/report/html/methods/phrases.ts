import type { CellSummary } from "../../../analysis/cell-summary.js";
import { unique } from "../../../analysis/collections.js";
import { listed } from "../../../analysis/words.js";

export type Sentence = string | false;

/** The distinct known values, with numbers in ascending order. */
export function valuesOf<Item>(items: Item[], read: (item: Item) => unknown): string[] {
  const values = unique(items.map(read)).filter(
    (value) => value !== null && value !== undefined && value !== "",
  );
  if (!values.every((value) => typeof value === "number")) return values.map(String);
  return values
    .sort((a, b) => a - b)
    .map((value) => value.toLocaleString("en-US", { maximumFractionDigits: 6 }));
}

export const settingValues = (cells: CellSummary[], name: keyof CellSummary): string[] =>
  valuesOf(cells, (cell) => cell[name]);

/** The phrase for a list of values, or nothing when none was recorded. */
export const told = (values: string[], phrase: (list: string) => string = String): Sentence =>
  values.length > 0 && phrase(listed(values, 12));
