import { mainWorkload } from "../../../figures/cell-summary.js";
import type { CellSummary } from "../../../judge/cell.js";
import { groupBy, recordOf, unique } from "../../../util/collections.js";
import { printable } from "../../../util/terminal.js";
import { clip } from "../../../util/text.js";
import { capitalized, numeral, ratioText } from "../../../util/words.js";
import type { CellComparison, Comparison } from "../../comparison.js";
import { intervalText } from "../../text/comparison-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric, candidateOf, comparedIn, withUnit } from "../metrics.js";
import { logarithmic, quantity, rowAxis, seriesChannel, spansOver } from "./channels.js";
import { type Chart, type ChartRow, daggers, FAINT, failureNote, MUTED, type Spec, TIP } from "./chart.js";
import { inNumericOrder, panelGrid } from "./panels.js";

const MAX_ROWS_TOGETHER = 32;
/** The more a verdict says, the stronger its mark. */
const VERDICT_MARKS = {
  better: { shape: "triangle-up", size: 110, fillOpacity: 1 },
  worse: { shape: "triangle-down", size: 110, fillOpacity: 1 },
  equivalent: { shape: "square", size: 36, fillOpacity: 1 },
  unclear: { shape: "circle", size: 24, fillOpacity: 0 },
};

interface Entry {
  compared: CellComparison;
  cell: CellSummary;
}

/** Ratios to the baseline with their intervals. Many cells get a chart for each workload. */
export function comparisonCharts(chosen: ChartedCells, comparison: Comparison): Chart[] {
  const entries = comparison.cells.flatMap((compared): Entry[] => {
    const cell = chosen.find(candidateOf(compared));
    return cell && Object.values(compared.metrics).some(Boolean) ? [{ compared, cell }] : [];
  });
  if (entries.length === 0) return [];
  const order = inNumericOrder(entries.map(({ cell }) => chosen.workload(cell)));
  const placeOf = ([{ cell }]: [Entry, ...Entry[]]) => order.indexOf(chosen.workload(cell));
  const workloads = groupBy(entries, ({ cell }) => cell.cell).sort((a, b) => placeOf(a) - placeOf(b));
  if (entries.length <= MAX_ROWS_TOGETHER || workloads.length === 1)
    return [chartOf(chosen, comparison, workloads.flat(), "ratios")];
  const main = mainWorkload(entries.map(({ cell }) => cell))[0]?.cell;
  return workloads.map((group, index) => ({
    ...chartOf(chosen, comparison, group, `ratios-${index + 1}`),
    foldedAs: group[0].cell.cell === main ? undefined : `At ${chosen.workload(group[0].cell)}`,
  }));
}

function chartOf(chosen: ChartedCells, comparison: Comparison, entries: Entry[], id: string): Chart {
  const { threshold } = comparison;
  const baseline = (entries[0] as Entry).compared.baseline.label;
  const workloads = unique(entries.map(({ cell }) => chosen.workload(cell)));
  const nameOf = ({ cell, compared }: Entry) =>
    // An arm that is in several runs is compared as one.
    (compared.unit === "run"
      ? `${clip(printable(compared.candidate.label), 52)} (all runs)`
      : chosen.legend.name(cell)) + (workloads.length > 1 ? `, ${chosen.workload(cell)}` : "");
  const groups = CHARTED_METRICS.map((metric) => ({
    metric,
    rows: entries.flatMap((entry) => rowOf(chosen, entry, metric, nameOf(entry))),
  })).filter(({ rows }) => rows.length > 0);
  const axis = rowAxis(entries.map(nameOf), chosen.room, 28);
  const { columns, width, across } = panelGrid(groups.length, chosen.room, {
    margin: axis.margin,
    mostWidth: 240,
  });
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
    height: { step: axis.step },
    layer: layersOf(metric, rows, threshold, { y: axis.channel(index % columns === 0), color }),
  }));
  return {
    id,
    title: `Each arm against ${clip(printable(baseline), 60)}`,
    notes: [
      workloads.length === 1 && `${capitalized(workloads[0] as string)}.`,
      `Ratios over rounds, with their 95% intervals. Band: differences under ${numeral(100 * threshold)}%, which do not count.`,
      failureNote(entries.map(({ cell }) => cell)),
      entries.some(({ compared }) => compared.baseline.ok < compared.baseline.streams) &&
        "Some streams of the baseline failed.",
    ],
    width: across,
    rows: groups.flatMap(({ rows }) => rows),
    view: { concat: panels, columns, spacing: 18 },
  };
}

function rowOf(chosen: ChartedCells, entry: Entry, metric: ChartedMetric, row: string): ChartRow | [] {
  const { compared, cell } = entry;
  const result = comparedIn(compared, metric);
  if (!result) return [];
  const { ratio, low, high, verdict, baseline_figure: baseline, candidate_figure: candidate } = result;
  const { arm, simulated } = compared;
  const identity = { arm, cell: cell.cell, baseline_arm: compared.baseline.arm, simulated };
  const { ok, streams } = compared.candidate;
  return {
    data: { ...identity, metric: metric.name, ok, streams, baseline, candidate, ratio, low, high, verdict },
    look: { row, run_id: cell.run_id, series: chosen.legend.series(cell).name },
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
  const byVerdict = recordOf(["shape", "size", "fillOpacity"] as const, (property) => ({
    field: "verdict",
    type: "nominal",
    scale: {
      type: "ordinal",
      domain: Object.keys(VERDICT_MARKS),
      range: Object.values(VERDICT_MARKS).map((mark) => mark[property]),
    },
    legend: {
      title: null,
      symbolFillColor: MUTED,
      symbolStrokeColor: MUTED,
      symbolStrokeWidth: 1,
      columnPadding: 8,
    },
  }));
  const own = { filter: { field: "metric", equal: metric.name } };
  const band = { data: { values: [{ from: 1 - threshold, to: 1 + threshold, same: 1 }] } };
  return [
    {
      ...band,
      mark: { type: "rect", color: FAINT, aria: false },
      encoding: { x: x("from"), x2: { field: "to" } },
    },
    { ...band, mark: { type: "rule", color: MUTED, opacity: 0.4, aria: false }, encoding: { x: x("same") } },
    {
      transform: [own, { filter: "isValid(datum.low)" }],
      mark: { type: "rule", strokeWidth: { expr: "datum.verdict === 'unclear' ? 0.8 : 1.8" }, aria: false },
      encoding: { ...shared, x: x("low"), x2: { field: "high" } },
    },
    {
      transform: [own],
      mark: { type: "point", filled: true, strokeWidth: 1, opacity: 1 },
      encoding: { ...shared, stroke: shared.color, x: x("ratio"), ...byVerdict, ...TIP },
    },
    { transform: [own], layer: [daggers({ y: shared.y, x: x("ratio") }, { dx: 9, dy: -3 })] },
  ];
}
