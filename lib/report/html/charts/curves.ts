import type { CellSummary } from "../../../analysis/cell-summary.js";
import { figure } from "../../../analysis/words.js";
import { unique } from "../../../util/collections.js";
import { unitsText } from "../../text/summary-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import type { Series } from "../legend.js";
import { axisTitle, boundsIn, type ChartedMetric, capitalized, valueLabel, withUnit } from "../metrics.js";
import { EXACT, extentOf, logarithmic, quantity, seriesChannel } from "./channels.js";
import {
  type Chart,
  type ChartRow,
  cellData,
  daggers,
  failureNote,
  inPanels,
  panelGrid,
  type Spec,
  TIP,
} from "./chart.js";

export interface CurveRow extends ChartRow {
  cell: CellSummary;
}

/** A cell as a point with its bar: to the bad tail of a figure that streams have, and otherwise the interval over rounds. */
export function pointOf(
  chosen: ChartedCells,
  cell: CellSummary,
  metric: ChartedMetric,
  own: Partial<ChartRow>,
): CurveRow {
  const value = metric.value(cell) as number;
  const tailName = metric.better === "lower" ? "p90" : "min";
  const tail = metric.distribution && cell[metric.distribution]?.[tailName];
  const { low, high } = tail === undefined ? boundsIn(cell, metric) : { low: value, high: tail };
  const interval = low !== null && high !== null ? [`95% interval ${figure(low)} to ${figure(high)}`] : [];
  return {
    cell,
    data: {
      ...cellData(cell),
      ...(tail === undefined ? { [metric.name]: value, low, high } : { p50: value, [tailName]: tail }),
      ...own.data,
    },
    look: { value, from: low, to: high, series: chosen.legend.series(cell).name, ...own.look },
    tip: [
      ...chosen.place(cell),
      `${valueLabel(metric)} ${withUnit(value, metric)}`,
      ...(tail === undefined ? interval : [`${tailName} ${figure(tail)}`]),
      ...(own.tip ?? []),
    ],
  };
}

type Channel = (field: string) => Spec;

/** What a chart of curves has of its own. */
interface CurveOptions {
  /** The field of the rows on the x axis. */
  against: { name: string; label: string; title: string };
  logX?: boolean;
  scale: "log" | "zero" | "free";
  /** Each panel has its own y scale. */
  ownScales?: boolean;
  lineColor?: string;
  /** They come before the note on the bars. */
  notes?: (string | false)[];
  overlay?(y: Spec, panels: number): Spec;
}

export function curveChart(
  chosen: ChartedCells,
  metric: ChartedMetric,
  points: CurveRow[],
  options: CurveOptions,
): Chart {
  const { against, logX = false, scale, ownScales = false, lineColor, notes = [], overlay } = options;
  const rows = withBarsCut(metric, points);
  const cells = rows.map(({ cell }) => cell);
  const panels = unique(rows.map(({ look }) => look.panel as string));
  const { columns, width, height } = panelGrid(panels.length);
  const [y, logY] = [valueAxis(metric, rows, scale), scale === "log"];
  const layer = curveLayers(chosen.legend.seriesAmong(cells), y, columns * width, lineColor);
  if (overlay) layer.push(overlay(y("value"), panels.length));
  const tried = unique(rows.map(({ data }) => data[against.name] as number)).sort((a, b) => a - b);
  const x = quantity(against.name, {
    scale: { type: logX ? "log" : "linear", zero: false, nice: false, padding: 18 },
    axis: { title: against.title, values: tried, format: EXACT, grid: false },
  });
  return {
    id: `${metric.name}-by-${against.name}`,
    title: `${capitalized(metric.label)} against ${against.label}`,
    notes: [
      panels.length === 1 && Boolean(panels[0]) && `${capitalized(panels[0] as string)}.`,
      ...notes,
      barNote(metric, rows),
      (logX || logY) && `Logarithmic ${logX && logY ? "axes" : logX ? "x axis" : "y axis"}.`,
      ownScales && panels.length > 1 && "Each panel has its own scale.",
      failureNote(cells),
    ],
    width: columns * width + 40,
    rows,
    view: inPanels({ width, height, encoding: { x }, layer }, panels, columns, ownScales ? "y" : undefined),
  };
}

const BAR_REACH = 1.5;

/** Cuts the intervals that would flatten their panel's curves: that of two rounds can be many times its estimate. */
function withBarsCut(metric: ChartedMetric, rows: CurveRow[]): CurveRow[] {
  if (metric.distribution) return rows;
  return rows.map((row) => {
    const { from, to, panel } = row.look as { from: number; to: number | null; panel: string };
    if (to === null) return row;
    const values = rows.filter(({ look }) => look.panel === panel).map(({ look }) => look.value as number);
    const [least, most] = extentOf(values);
    const bar = { from: Math.max(from, least / BAR_REACH), to: Math.min(to, most * BAR_REACH) };
    return { ...row, look: { ...row.look, ...bar, cut: bar.from > from || bar.to < to } };
  });
}

function barNote({ distribution, better }: ChartedMetric, rows: CurveRow[]): string | false {
  if (distribution)
    return `Points: median. Bars: ${better === "lower" ? "up to p90" : "down to the slowest stream"}.`;
  const cut = rows.some(({ look }) => look.cut) ? ", dashed where it goes further than drawn" : "";
  return (
    rows.some(({ look }) => look.to !== null) &&
    `Bars: 95% interval over ${unitsText(rows.map(({ cell }) => cell))}${cut}.`
  );
}

/** The y channel for any field of the rows. */
function valueAxis(metric: ChartedMetric, rows: ChartRow[], scale: CurveOptions["scale"]): Channel {
  const values = rows.flatMap(({ look }) => [look.value, look.from, look.to]) as (number | null)[];
  const channel =
    scale === "log"
      ? logarithmic(values, axisTitle(metric))
      : {
          scale: scale === "zero" ? { zero: true } : { zero: false, padding: 14, nice: false },
          axis: { title: axisTitle(metric), tickCount: 5 },
        };
  return (field) => quantity(field, channel);
}

/** Lines through the rows that share `line`, with bars and points. A row that is `hollow` gets an open point. */
function curveLayers(series: Series[], y: Channel, width: number, lineColor?: string): Spec[] {
  const [color, shape] = [seriesChannel(series, "color", width), seriesChannel(series, "shape", width)];
  const strokeDash = { expr: "datum.cut ? [3, 3] : null" };
  const point = { type: "point", filled: true, size: 70, opacity: 1 };
  return [
    {
      mark: { type: "line", strokeWidth: 1.6, aria: false, color: lineColor },
      encoding: { y: y("value"), detail: { field: "line" }, color: lineColor ? undefined : color },
    },
    {
      transform: [{ filter: "isValid(datum.to)" }],
      mark: { type: "rule", strokeWidth: 1.2, strokeDash, opacity: 0.7, aria: false },
      encoding: { y: y("from"), y2: { field: "to" }, color },
    },
    { mark: point, encoding: { y: y("value"), color, shape, ...TIP } },
    {
      transform: [{ filter: "datum.hollow" }],
      mark: { ...point, size: 28, color: "white", aria: false },
      encoding: { y: y("value"), shape },
    },
    daggers({ y: y("value") }),
  ];
}
