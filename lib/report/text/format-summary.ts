import type { Summary } from "../../analysis/analyze.js";
import { type Paint, wrap } from "../../util/terminal.js";
import { findingLines, findingsMarkdown } from "./findings-text.js";
import { formatter } from "./format.js";
import { drawGrid } from "./grid.js";
import { escapeMarkdown, markdownTable } from "./markdown.js";
import { openingLines, openingMarkdown, sectionLines, sectionMarkdown } from "./sections.js";
import { summaryCsv } from "./summary-csv.js";
import { summaryGrids } from "./summary-grids.js";
import { legend, summarySections, workloadLine } from "./summary-sentences.js";

const preamble = ({ cells }: Summary): string =>
  cells.length > 0 ? workloadLine(cells) : "No stream was measured.";

function table(summary: Summary, paint: Paint): string[][] {
  const grids = summaryGrids(summary, true);
  const drawn = grids.map((grid) => drawGrid(grid, paint));
  const key = legend(grids);
  if (key) drawn.at(-1)?.push(...wrap(key).map((line) => paint("dim", line)));
  return [
    openingLines(summary.cells, preamble(summary), paint),
    ...drawn,
    ...summarySections(summary).map((section) => sectionLines(section, paint)),
    findingLines(summary.findings, paint),
  ];
}

function md(summary: Summary): string[] {
  const grids = summaryGrids(summary, false);
  return [
    ...openingMarkdown(summary.cells, preamble(summary)),
    ...grids.map(markdownTable),
    escapeMarkdown(legend(grids)),
    ...summarySections(summary).flatMap(sectionMarkdown),
    ...findingsMarkdown(summary.findings),
  ];
}

/** A summary as a table within 100 columns, JSON, CSV or Markdown. */
export const formatSummary = formatter<Summary>({ table, md, csv: summaryCsv });
