import type { Summary } from "../analysis/analyze.js";
import { findingLines, findingsMarkdown } from "./findings-text.js";
import { formatter } from "./format.js";
import { drawGrid } from "./grid.js";
import { escapeMarkdown, markdownTable } from "./markdown.js";
import { summaryCsv } from "./summary-csv.js";
import { summaryGrids } from "./summary-grids.js";
import { legend, simulatedNotice, summarySections, workloadLine } from "./summary-sentences.js";
import { type Paint, wrap } from "./terminal.js";

const preamble = ({ cells }: Summary): string =>
  cells.length > 0 ? workloadLine(cells) : "No stream was measured.";

function table(summary: Summary, paint: Paint): string[][] {
  const notice = simulatedNotice(summary);
  const grids = summaryGrids(summary, true);
  const drawn = grids.map((grid) => drawGrid(grid, paint));
  const key = legend(grids);
  if (key) drawn.at(-1)?.push(...wrap(key).map((line) => paint("dim", line)));
  return [
    [...(notice ? [paint("yellow", notice)] : []), ...wrap(preamble(summary))],
    ...drawn,
    ...summarySections(summary).map(({ title, sentences }) => [
      ...wrap(title).map((line) => paint("bold", line)),
      ...sentences.flatMap((sentence) => wrap(sentence, "    ", "  ")),
    ]),
    findingLines(summary.findings, paint),
  ];
}

function md(summary: Summary): string[] {
  const notice = simulatedNotice(summary);
  const grids = summaryGrids(summary, false);
  return [
    notice ? `**${escapeMarkdown(notice)}**` : "",
    escapeMarkdown(preamble(summary)),
    ...grids.map(markdownTable),
    escapeMarkdown(legend(grids)),
    ...summarySections(summary).flatMap(({ title, sentences }) => [
      `**${escapeMarkdown(title)}**`,
      sentences.map((sentence) => `- ${escapeMarkdown(sentence)}`).join("\n"),
    ]),
    ...findingsMarkdown(summary.findings),
  ];
}

/** A summary as a table within 100 columns, JSON, CSV or Markdown. */
export const formatSummary = formatter<Summary>({ table, md, csv: summaryCsv });
