import { COMPARED_NAMES, figureOf } from "../../figures/table.js";
import { SHARES } from "../../judge/compare/share-tests.js";
import { keyOfCell } from "../../read/run.js";
import { ratioText } from "../../util/words.js";
import type { Comparison } from "../comparison.js";
import type { Summary } from "../summary.js";
import { cellTitle, intervalText, toldShares } from "../text/comparison-sentences.js";
import type { Grid, GridColumn, GridRow } from "../text/grid.js";
import { summaryGrids } from "../text/summary-grids.js";
import { legend } from "../text/summary-sentences.js";
import { html, type Markup } from "./markup.js";
import { CHARTED_METRICS, candidateOf, comparedIn } from "./metrics.js";
import { type Table, table } from "./table.js";

/** The tables that `summarize` prints. */
export function summaryTables(summary: Summary): Markup {
  const grids = summaryGrids(summary, false).map(withHeadingColumn);
  return html`${grids.map((grid) => tableOf(grid, summary))}<p class="remark">${legend(grids, summary.cells)}<span class="live"> Click a heading to sort, and an arm to see its rounds.</span></p>`;
}

/** Where rows can be sorted, or must all be alike, each needs the heading that it stood under. */
export function withHeadingColumn({ columns, rows }: Grid): Grid {
  if (rows.every(({ heading }) => heading === undefined)) return { columns, rows };
  let latest = "";
  const named = rows.map(({ heading, texts, cell }) => {
    latest = heading ?? latest;
    return { cell, texts: [latest, ...texts] };
  });
  return { columns: [{ title: "cell", align: "left" }, ...columns], rows: named };
}

export function comparisonTable({ cells }: Comparison, summary: Summary): Markup {
  const metrics = CHARTED_METRICS.filter((metric) => cells.some((cell) => comparedIn(cell, metric)));
  const columns = metrics.flatMap(({ label: group }): Table["columns"] => [
    { group, title: "ratio", align: "right", opensLine: true },
    { group, title: "95% interval", align: "right" },
    { group, title: "verdict", align: "left" },
  ]);
  const rows = cells.map((cell): GridRow => {
    const figures = metrics.flatMap((metric) => {
      const result = comparedIn(cell, metric);
      return result
        ? [ratioText(result.ratio), intervalText(result) ?? "-", result.verdict]
        : ["-", "-", "-"];
    });
    const others = [
      ...COMPARED_NAMES.filter((name) => figureOf(name).shape === "tail").map((name) => [
        figureOf(name, cell.speech).compared,
        cell.metrics[name]?.verdict,
      ]),
      ...toldShares(cell).map(({ name, verdict }) => [SHARES[name].label, verdict]),
    ].flatMap(([label, verdict]) =>
      verdict === "better" || verdict === "worse" ? `${label}: ${verdict}` : [],
    );
    const name = cellTitle(cell);
    return {
      cell: candidateOf(cell),
      texts: [name, `${cell.candidate.ok}/${cell.candidate.streams}`, ...figures, others.join(", ") || "-"],
    };
  });
  const leading: GridColumn[] = [
    { title: "arm", align: "left" },
    { title: "ok/total", align: "right" },
  ];
  return tableOf(
    { columns: [...leading, ...columns, { title: "tails and shares", align: "left" }], rows },
    summary,
  );
}

function tableOf({ columns, rows }: Table, { cells }: Summary): Markup {
  const places = new Map(cells.map((cell, at) => [keyOfCell(cell), at]));
  return table({
    columns,
    rows: rows.map((row) => ({ ...row, place: row.cell && places.get(keyOfCell(row.cell)) })),
  });
}
