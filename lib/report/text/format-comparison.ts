import type { CellComparison, Comparison } from "../../analysis/compare/comparison.js";
import { MAX_REPEATS, type MetricComparison } from "../../analysis/compare/verdict.js";
import { figure, numeral, percent, ratioText } from "../../analysis/words.js";
import { type ComparedName, metricOf } from "../../schema/metrics.js";
import type { Style } from "../../util/terminal.js";
import { cellTitle, comparisonSections, conclusion, intervalText, preamble } from "./comparison-sentences.js";
import { toCsv } from "./csv.js";
import { formatter } from "./format.js";
import type { GridColumn, GridRow } from "./grid.js";
import { type Layout, simulatedNotice } from "./layout.js";

const VERDICT_STYLES: Record<string, Style> = { better: "green", worse: "red", unclear: "dim" };
const COLUMNS: GridColumn[] = [
  { title: "", align: "left" },
  ...["baseline", "candidate", "ratio", "95% interval"].map((title) => ({ title, align: "right" as const })),
  { title: "verdict", align: "left" },
];

const metricsOf = ({ metrics }: CellComparison) =>
  Object.entries(metrics).filter(([, metric]) => metric) as [ComparedName, MetricComparison][];

function verdictText(
  { verdict, repeats_needed, low }: MetricComparison,
  { unit, notes }: CellComparison,
): string {
  if (verdict !== "unclear") return verdict;
  if (low === null) return `unclear: one ${unit} gives no interval`;
  if (notes.some(({ code }) => code === "more_failures")) return "unclear: more streams failed";
  const units = unit === "run" ? "runs" : "repeats";
  return `unclear: needs ${repeats_needed === null ? `over ${numeral(MAX_REPEATS)}` : `about ${repeats_needed}`} ${units}`;
}

// A share is often 0, which has no ratio, so it is shown and not judged.
function stallRows({ baseline, candidate }: CellComparison): GridRow[] {
  const shares = [baseline, candidate].map(({ stalled_share: share }) =>
    share === null ? "-" : percent(share),
  );
  return shares.every((share) => share === "-") ? [] : [{ texts: ["  stalled", ...shares, "", "", ""] }];
}

function rowsOf(cell: CellComparison, heading: string): GridRow[] {
  const { baseline, candidate } = cell;
  const rows = metricsOf(cell).map(([name, metric]): GridRow => {
    const figures = [figure(metric.baseline), figure(metric.candidate), ratioText(metric.ratio)];
    const label = `  ${metricOf(name, cell.speech).compared}`;
    const texts = [label, ...figures, intervalText(metric) ?? "-", verdictText(metric, cell)];
    return { texts, styles: [...new Array(texts.length - 1), VERDICT_STYLES[metric.verdict]] };
  });
  const counts = [baseline, candidate].map(({ ok, streams }) => `${ok}/${streams}`);
  return [{ heading, texts: ["  ok/total", ...counts, "", "", ""] }, ...rows, ...stallRows(cell)];
}

function headingOf(cell: CellComparison, { cells }: Comparison): string {
  const metric = metricsOf(cell)[0]?.[1];
  const mark = cell.simulated && cells.some((each) => !each.simulated) ? " [simulated]" : "";
  if (!metric) return cellTitle(cell) + mark;
  const { paired, baseline_n, candidate_n } = metric;
  const basis = paired
    ? `${baseline_n} paired ${cell.unit}s`
    : `${cell.unit}s: ${baseline_n} and ${candidate_n}`;
  return `${cellTitle(cell)}${mark} (${basis})`;
}

function blocksOf(comparison: Comparison, layout: Layout): string[] {
  const rows = comparison.cells.flatMap((cell) => rowsOf(cell, headingOf(cell, comparison)));
  return [
    layout.opening(simulatedNotice(comparison.cells), preamble(comparison)),
    layout.grids([{ columns: COLUMNS, rows }], ""),
    ...comparisonSections(comparison).map(layout.section),
    layout.conclusion(conclusion(comparison), comparison.regressions > 0 ? "red" : "bold"),
  ];
}

// A cell with no figures keeps a row, so that it cannot go unnoticed.
function csv({ cells }: Comparison): string {
  const rows = cells.flatMap((cell) => {
    const { arm, baseline, candidate, unit, simulated, same_output } = cell;
    const figures = metricsOf(cell).map(([metric, values]) => ({ metric, ...values }));
    return (figures.length > 0 ? figures : [{ metric: null }]).map((values) => ({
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
    }));
  });
  return toCsv(rows, "arm cell baseline_arm metric baseline candidate ratio low high verdict".split(" "));
}

/** A comparison as a table within 100 columns, JSON, CSV or Markdown. */
export const formatComparison = formatter(blocksOf, csv);
