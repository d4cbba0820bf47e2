import { type ComparedName, figureOf } from "../../figures/table.js";
import { SHARES } from "../../judge/compare/share-tests.js";
import type { Doubt, MetricComparison } from "../../judge/compare/verdict.js";
import { unique } from "../../util/collections.js";
import type { Style } from "../../util/terminal.js";
import { figure, listed, numeral, percent, ratioText } from "../../util/words.js";
import type { CellComparison, Comparison } from "../comparison.js";
import {
  againstOf,
  cellTitle,
  comparisonLead,
  comparisonSections,
  conclusion,
  intervalText,
  preamble,
  toldShares,
} from "./comparison-sentences.js";
import { type CsvRow, toCsv } from "./csv.js";
import { formatter } from "./format.js";
import type { GridColumn, GridRow } from "./grid.js";
import { joined, type Layout, simulatedNotice } from "./layout.js";
import { setupLine } from "./setup-line.js";

const VERDICT_STYLES: Record<string, Style> = { better: "green", worse: "red", unclear: "dim" };
const COLUMNS: GridColumn[] = [
  { title: "", align: "left" },
  ...["baseline", "candidate", "ratio", "95% interval"].map((title) => ({ title, align: "right" as const })),
  { title: "verdict", align: "left" },
];

const metricsOf = ({ metrics }: CellComparison) =>
  Object.entries(metrics).filter(([, metric]) => metric) as [ComparedName, MetricComparison][];

const DOUBTS: Record<Exclude<Doubt, "no_interval">, string> = {
  noise: "within the rounds' spread",
  under_threshold: "under the threshold",
  many_tests: "one of several tests",
  few_starts: "needs more server starts",
  simulated: "simulated against real",
  bad_figures: "see the findings",
  more_failures: "unequal failures",
  overloaded: "overloaded",
  unequal_work: "unequal work",
  offered_load: "it is the offered load",
};

function verdictText(
  { verdict, unclear_because: doubt }: MetricComparison,
  { unit }: CellComparison,
): string {
  if (doubt === null) return verdict;
  return `unclear: ${doubt === "no_interval" ? `one ${unit} gives no interval` : DOUBTS[doubt]}`;
}

// A share is often 0, which has no ratio.
function shareRows(cell: CellComparison): GridRow[] {
  const crashes = [cell.baseline.crashes, cell.candidate.crashes];
  const crashed = cell.notes.some(({ code }) => code === "crashed");
  const rows = [
    ...toldShares(cell).map(({ name, baseline, candidate, verdict }) => [
      SHARES[name].label,
      percent(baseline),
      percent(candidate),
      verdict ?? "",
    ]),
    ...(crashes.some(Boolean) ? [["crashes", ...crashes.map(numeral), crashed ? "worse" : ""]] : []),
  ] as [string, string, string, string][];
  return rows.map(([label, before, after, verdict]) => ({
    texts: [`  ${label}`, before, after, "", "", verdict],
    styles: [...new Array(5), VERDICT_STYLES[verdict]],
  }));
}

function rowsOf(cell: CellComparison, heading: string): GridRow[] {
  const { baseline, candidate } = cell;
  const rows = metricsOf(cell).map(([name, metric]): GridRow => {
    const figures = [
      figure(metric.baseline_figure),
      figure(metric.candidate_figure),
      ratioText(metric.ratio),
    ];
    const label = `  ${figureOf(name, cell.speech).compared}`;
    const texts = [label, ...figures, intervalText(metric) ?? "-", verdictText(metric, cell)];
    return { texts, styles: [...new Array(texts.length - 1), VERDICT_STYLES[metric.verdict]] };
  });
  const counts = [baseline, candidate].map(({ ok, streams }) => `${ok}/${streams}`);
  return [{ heading, texts: ["  ok/total", ...counts, "", "", ""] }, ...rows, ...shareRows(cell)];
}

function headingOf(cell: CellComparison, { by }: Comparison): string {
  const metric = metricsOf(cell)[0]?.[1];
  const namesBaseline =
    (by !== null && cell.arm !== cell.baseline.arm) || (cell.baseline.simulated && !cell.candidate.simulated);
  const title = cellTitle(cell) + (namesBaseline ? ` against ${againstOf(cell)}` : "");
  if (!metric) return title;
  // Each figure has a level of its own there.
  if (cell.notes.some(({ code }) => code === "history"))
    return `${title} (a history of ${cell.baseline.run_ids.length} runs)`;
  const { paired_by, baseline_n, candidate_n } = metric;
  const how = paired_by === "prompt" || paired_by === "arrivals" ? `, by ${paired_by}` : "";
  const basis = paired_by
    ? `${baseline_n} paired ${cell.unit}s${how}`
    : `${cell.unit}s: ${baseline_n} and ${candidate_n}`;
  return `${title} (${basis})`;
}

function legendOf({ cells }: Comparison): string {
  const units = unique(cells.map(({ unit }) => `${unit}s`));
  return joined([
    `A ratio is estimated over ${listed(units)}, so it can differ from that of the two figures.`,
    units.includes("runs") && "The figures of several runs are geometric means.",
  ]);
}

function blocksOf(comparison: Comparison, layout: Layout): string[] {
  const rows = comparison.cells.flatMap((cell) => rowsOf(cell, headingOf(cell, comparison)));
  return [
    layout.opening(simulatedNotice(comparison.cells), comparisonLead(comparison), [
      setupLine(comparison.setup),
      preamble(comparison),
    ]),
    layout.grids([{ columns: COLUMNS, rows }], legendOf(comparison)),
    ...comparisonSections(comparison).map(layout.section),
    layout.conclusion(conclusion(comparison), comparison.regressions > 0 ? "red" : "bold"),
  ];
}

// A cell with no figures keeps a row, so that it cannot go unnoticed.
function csv({ cells }: Comparison): string {
  const rows = cells.flatMap((cell) => {
    const { arm, baseline, candidate, unit, simulated, same_output } = cell;
    const figures = [
      ...metricsOf(cell).map(([metric, values]) => ({ metric, ...values })),
      ...toldShares(cell).map(({ name, ...values }) => ({ metric: `${name}_share`, ...values })),
    ];
    const own: CsvRow[] = figures.length > 0 ? figures : [{ metric: null }];
    // Later columns go last, for programs that count them.
    return own.map(({ baseline_figure, candidate_figure, ...values }) => ({
      arm,
      cell: cell.cell,
      baseline_arm: baseline.arm,
      ...values,
      cell_regression: cell.regression,
      unit,
      baseline_ok: baseline.ok,
      baseline_streams: baseline.streams,
      candidate_ok: candidate.ok,
      candidate_streams: candidate.streams,
      baseline_stalled_share: baseline.stalled_share,
      candidate_stalled_share: candidate.stalled_share,
      simulated,
      same_output,
      differences: cell.differences.map(({ field }) => field).join(" "),
      notes: cell.notes.map(({ code }) => code).join(" "),
      cell_inconclusive: cell.inconclusive,
      baseline_figure,
      candidate_figure,
    }));
  });
  return toCsv(rows, "arm cell baseline_arm metric baseline candidate ratio low high verdict".split(" "));
}

/** A comparison as a table within 100 columns, JSON, CSV or Markdown. */
export const formatComparison = formatter(blocksOf, csv);
