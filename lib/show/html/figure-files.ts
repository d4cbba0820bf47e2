import type { Summary } from "../summary.js";
import { latexTable, latexText, withEngineNote } from "../text/latex.js";
import { joined, simulatedNotice } from "../text/layout.js";
import { cautionOf, selectionOf } from "../text/lead.js";
import { setupLine } from "../text/setup-line.js";
import { briefGrids } from "../text/summary-grids.js";
import { legend, workloadLine } from "../text/summary-sentences.js";
import type { DrawnChart } from "./draw.js";
import { withHeadingColumn } from "./summary-tables.js";

export const SPEC_ENDING = ".vl.json";

/** What `--figures` writes, by file name. Captions are always among them, so that none is left from an earlier export. */
export function figureFiles(summary: Summary, figures: DrawnChart[], methods: string): [string, string][] {
  const files = figures.flatMap(({ id, svg, csv, spec, caption }): [string, string][] => {
    const text = joined([caption, selectionOf(summary), setupLine(summary.setup)]);
    return [
      [`${id}.svg`, `${svg}\n`],
      [`${id}.csv`, csv],
      [`${id}${SPEC_ENDING}`, `${JSON.stringify(spec, null, 1)}\n`],
      [`${id}.caption.txt`, `${text}\n`],
      [`${id}.caption.tex`, withEngineNote(`\\caption{${latexText(text)}}\n`)],
    ];
  });
  if (summary.cells.length === 0) return files;
  return [
    ...files,
    ["table.tex", mainTable(summary)],
    ["methods.tex", withEngineNote(`${latexText(methods)}\n`)],
  ];
}

function mainTable(summary: Summary): string {
  const { cells } = summary;
  const grids = briefGrids(summary, cells, { narrow: false, pointsToFindings: false });
  const caption = [
    simulatedNotice(cells),
    selectionOf(summary),
    setupLine(summary.setup),
    workloadLine(cells),
    legend(grids, cells),
    cautionOf(summary),
  ];
  return latexTable(
    grids.map(withHeadingColumn),
    joined(caption),
    joined(["Continued.", simulatedNotice(cells)]),
  );
}
