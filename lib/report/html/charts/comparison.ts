import { type CellSummary, mainWorkload } from "../../../analysis/cell-summary.js";
import type { CellComparison, Comparison } from "../../../analysis/compare/comparison.js";
import { numeral, ratioText } from "../../../analysis/words.js";
import { groupBy, unique } from "../../../util/collections.js";
import { printable } from "../../../util/terminal.js";
import { clip } from "../../../util/text.js";
import { intervalText } from "../../text/comparison-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric, capitalized, comparedIn, withUnit } from "../metrics.js";
import { logarithmic, quantity, rowAxis, rowStep, seriesChannel, spansOver } from "./channels.js";
import { type Chart, type ChartRow, daggers, failureNote, MUTED, type Spec, TIP } from "./chart.js";

const MAX_ROWS_TOGETHER = 32;
const VERDICT_SHAPES = {
  better: "triangle-up",
  worse: "triangle-down",
  equivalent: "square",
  unclear: "circle",
};

interface Entry {
  compared: CellComparison;
  cell: CellSummary;
}

/** Ratios to the baseline with their intervals. Many cells get a chart for each workload. */
export function comparisonCharts(chosen: ChartedCells, comparison: Comparison): Chart[] {
  const entries = comparison.cells.flatMap((compared): Entry[] => {
    const cell = chosen.find({ ...compared, run_id: compared.candidate.run_ids[0] ?? null })?.summary;
    return cell && Object.values(compared.metrics).some(Boolean) ? [{ compared, cell }] : [];
  });
  if (entries.length === 0) return [];
  const workloads = groupBy(entries, ({ cell }) => cell.cell);
  if (entries.length <= MAX_ROWS_TOGETHER || workloads.length === 1)
    return [chartOf(chosen, comparison, workloads.flat(), "ratios")];
  const main = mainWorkload(entries.map(({ cell }) => cell))[0]?.cell;
  return workloads.map((group, index) => ({
    ...chartOf(chosen, comparison, group, `ratios-${index + 1}`),
    foldedAs: group[0].cell.cell === main ? undefined : `At ${chosen.workload(group[0].cell)}`,
  }));
}

function chartOf(chosen: ChartedCells, comparison: Comparison, entries: Entry[], id: string): Chart {
  const { baseline, threshold } = comparison;
  const workloads = unique(entries.map(({ cell }) => chosen.workload(cell)));
  const nameOf = ({ cell, compared }: Entry) =>
    // An arm that is in several runs is compared as one.
    (compared.unit === "run" ? `${clip(printable(cell.arm), 52)} (all runs)` : chosen.legend.name(cell)) +
    (workloads.length > 1 ? `, ${chosen.workload(cell)}` : "");
  const groups = CHARTED_METRICS.map((metric) => ({
    metric,
    rows: entries.flatMap((entry) => rowOf(chosen, entry, metric, nameOf(entry))),
  })).filter(({ rows }) => rows.length > 0);
  const names = entries.map(nameOf);
  const width = Math.min(240, Math.round(760 / groups.length));
  const color = seriesChannel(chosen.legend.seriesAmong(entries.map(({ cell }) => cell)), "color");
  const panels = groups.map(({ metric, rows }, index) => ({
    title: {
      text: capitalized(metric.label),
      subtitle: `${metric.better} is better`,
      anchor: "middle",
      frame: "group",
      fontSize: 11,
      offset: 6,
      subtitleFontSize: 10,
      subtitlePadding: 2,
    },
    width,
    height: { step: Math.min(28, rowStep(names.length)) },
    layer: layersOf(metric, rows, threshold, { y: rowAxis(names, index === 0), color }),
  }));
  return {
    id,
    title: `Each arm against ${clip(printable(baseline ?? ""), 60)}`,
    notes: [
      workloads.length === 1 && `${capitalized(workloads[0] as string)}.`,
      `Ratios with their 95% intervals. Band: differences under ${numeral(100 * threshold)}%, which do not count.`,
      failureNote(entries.map(({ cell }) => cell)),
      entries.some(({ compared }) => compared.baseline.ok < compared.baseline.streams) &&
        "Some streams of the baseline failed.",
    ],
    width: groups.length * width + 100,
    rows: groups.flatMap(({ rows }) => rows),
    view: { hconcat: panels, spacing: 22 },
  };
}

function rowOf(chosen: ChartedCells, entry: Entry, metric: ChartedMetric, row: string): ChartRow | [] {
  const { compared, cell } = entry;
  const result = comparedIn(compared, metric);
  if (!result) return [];
  const { baseline, candidate, ratio, low, high, verdict } = result;
  const { arm, simulated } = compared;
  const identity = { arm, cell: cell.cell, baseline_arm: compared.baseline.arm, simulated };
  const { ok, streams } = compared.candidate;
  return {
    data: { ...identity, metric: metric.name, ok, streams, baseline, candidate, ratio, low, high, verdict },
    look: { row, series: chosen.legend.series(cell).name },
    tip: [
      row,
      `${withUnit(candidate, metric)} against ${withUnit(baseline, metric)}`,
      `ratio ${ratioText(ratio)} (${intervalText(result) ?? "no interval"}): ${verdict}`,
    ],
  };
}

function layersOf(metric: ChartedMetric, rows: ChartRow[], threshold: number, shared: Spec): Spec[] {
  const values = [1, ...rows.flatMap(({ data }) => [data.ratio, data.low, data.high])] as (number | null)[];
  const channel = spansOver(values, 8)
    ? logarithmic(values, "Ratio (logarithmic)", 4)
    : { scale: { zero: false, nice: false, padding: 10 }, axis: { title: "Ratio", tickCount: 4 } };
  const x = (field: string) => quantity(field, channel);
  const shape = {
    field: "verdict",
    type: "nominal",
    scale: { domain: Object.keys(VERDICT_SHAPES), range: Object.values(VERDICT_SHAPES) },
    legend: { title: null, symbolFillColor: MUTED },
  };
  const own = { filter: { field: "metric", equal: metric.name } };
  const band = { data: { values: [{ from: 1 - threshold, to: 1 + threshold, same: 1 }] } };
  return [
    {
      ...band,
      mark: { type: "rect", color: "#e4e8ec", aria: false },
      encoding: { x: x("from"), x2: { field: "to" } },
    },
    { ...band, mark: { type: "rule", color: MUTED, aria: false }, encoding: { x: x("same") } },
    {
      transform: [own, { filter: "isValid(datum.low)" }],
      mark: { type: "rule", strokeWidth: 1.5, aria: false },
      encoding: { ...shared, x: x("low"), x2: { field: "high" } },
    },
    {
      transform: [own],
      mark: { type: "point", filled: true, size: 55, opacity: 1 },
      encoding: { ...shared, x: x("ratio"), shape, ...TIP },
    },
    { transform: [own], layer: [daggers({ y: shared.y, x: x("ratio") }, { dx: 9, dy: -3 })] },
  ];
}
