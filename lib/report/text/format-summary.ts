import type { Summary } from "../../analysis/analyze.js";
import { formatter } from "./format.js";
import { simulatedNotice } from "./layout.js";
import { summaryCsv } from "./summary-csv.js";
import { summaryGrids } from "./summary-grids.js";
import { legend, summarySections, workloadLine } from "./summary-sentences.js";

/** A summary as a table within 100 columns, JSON, CSV or Markdown. */
export const formatSummary = formatter((summary: Summary, layout) => {
  const { cells, findings } = summary;
  const grids = summaryGrids(summary, layout.narrow);
  return [
    layout.opening(
      simulatedNotice(cells),
      cells.length > 0 ? workloadLine(cells) : "No stream was measured.",
    ),
    layout.grids(grids, legend(grids)),
    ...summarySections(summary).map(layout.section),
    findings.length > 0 && layout.findings(findings),
  ];
}, summaryCsv);
