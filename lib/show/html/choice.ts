import { quote } from "shlex";
import type { CellSummary } from "../../judge/cell.js";
import { outsideSearches, withWholeSearches } from "../../judge/searches.js";
import { keyOfCell } from "../../read/run.js";
import { settingEntries, WORKLOAD_NAMES } from "../../read/settings.js";
import { groupBy, unique } from "../../util/collections.js";
import type { Summary } from "../summary.js";
import { inNumericOrder } from "./charts/panels.js";
import { labelsOf } from "./legend.js";

/** What a reader can choose by: `arm`, `run`, or a setting. */
export interface Facet {
  name: string;
  options: { value: string; label: string }[];
}

/** By facet, the values that are chosen. A facet with none leaves nothing out. */
export type Choice = Map<string, string[]>;

const textIn = (cell: CellSummary, name: string): string =>
  String(cell[name === "run" ? "run_id" : (name as keyof CellSummary)] ?? null);

/** The arms, the settings that group them, the workload's settings, and a history's runs. A search's levels are not to choose from. */
export function facetsOf(summary: Summary): Facet[] {
  const { cells, searches, histories } = summary;
  const labels = labelsOf(cells);
  const arms = groupBy(cells, ({ arm }) => arm).map(([cell]) => cell);
  const gridded = outsideSearches(cells, searches);
  const names = unique(arms.flatMap((cell) => settingEntries(cell).map(([name]) => name)));
  const settings = names.flatMap((name): Facet[] => {
    const among = searches.some(({ over }) => over === name) ? gridded : cells;
    const given = unique(among.map((cell) => textIn(cell, name)));
    const values = given.some((value) => /^\d/.test(value)) ? inNumericOrder(given) : given;
    const isOfWorkload = WORKLOAD_NAMES.some((each) => each === name);
    const options = values.map((value) => ({ value, label: value === "null" ? "none" : value }));
    return isOfWorkload || 2 * values.length <= arms.length ? [{ name, options }] : [];
  });
  const options = arms.map((cell) => ({ value: cell.arm, label: labels.bare(cell) + labels.mark(cell) }));
  const runs = groupBy(histories.length > 0 ? cells : [], ({ run_id }) => run_id)
    .map(([cell]) => ({ value: textIn(cell, "run"), label: labels.run(cell) }))
    .sort((a, b) => a.label.localeCompare(b.label));
  const facets = [{ name: "arm", options }, ...settings, { name: "run", options: runs }];
  return facets.filter((facet) => facet.options.length > 1);
}

/** As under `--only`, values of one facet add up, facets narrow each other, and a search is kept whole. */
export function cellsOf({ cells, searches }: Summary, choice: Choice): CellSummary[] {
  const matches = (cell: CellSummary) =>
    [...choice].every(([name, values]) => values.includes(textIn(cell, name)));
  const keys = withWholeSearches(cells.filter(matches), searches);
  return cells.filter((cell) => keys.has(keyOfCell(cell)));
}

/** The flag that makes the same choice, ready for a shell. */
export function onlyFlag(choice: Choice): string {
  const terms = [...choice].flatMap(([name, values]) =>
    values.map((value) => (name === "arm" ? "" : `${name}=`) + value.replace(/[\\*?[\]{}(),!|"]/g, "\\$&")),
  );
  return `--only=${quote(terms.join(","))}`;
}
