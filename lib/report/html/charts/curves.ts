import type { CellSummary } from "../../../analysis/cell-summary.js";
import { figure } from "../../../analysis/words.js";
import type { Series } from "../legend.js";
import type { ChartedMetric } from "../metrics.js";
import { axisTitle, boundsIn, valueLabel, withUnit } from "../metrics.js";
import type { Scene } from "../scene.js";
import type { ChartRow, Spec } from "./chart.js";
import { cellData, daggers, extentOf, logarithmic, quantity, seriesChannel, TIP } from "./chart.js";

/** A cell as a point with its bar: to the bad tail of a figure that streams have, and otherwise the interval over rounds. */
export function pointOf(scene: Scene, cell: CellSummary, metric: ChartedMetric): ChartRow {
  const value = metric.value(cell) as number;
  const tailName = metric.better === "lower" ? "p90" : "min";
  const tail = metric.distribution && cell[metric.distribution]?.[tailName];
  const { low, high } = tail === undefined ? boundsIn(cell, metric) : { low: value, high: tail };
  const interval = low !== null && high !== null ? [`95% interval ${figure(low)} to ${figure(high)}`] : [];
  return {
    data: {
      ...cellData(cell),
      ...(tail === undefined ? { [metric.name]: value, low, high } : { p50: value, [tailName]: tail }),
    },
    look: { value, from: low, to: high, series: scene.legend.series(cell).name },
    tip: [
      ...scene.place(cell),
      `${valueLabel(metric)} ${withUnit(value, metric)}`,
      ...(tail === undefined ? interval : [`${tailName} ${figure(tail)}`]),
    ],
  };
}

const BAR_REACH = 1.5;

/** Cuts the intervals that would flatten their panel's curves: that of two rounds can be many times its estimate. */
export function withBarsCut<Point extends ChartRow>(metric: ChartedMetric, rows: Point[]): Point[] {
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

export function barNote({ distribution, better }: ChartedMetric, rows: ChartRow[]): string | false {
  if (distribution)
    return `Points: median. Bars: ${better === "lower" ? "up to p90" : "down to the slowest stream"}.`;
  const cut = rows.some(({ look }) => look.cut) ? ", dashed where it goes further than drawn" : "";
  return rows.some(({ look }) => look.to !== null) && `Bars: 95% interval over rounds${cut}.`;
}

/** The y channel for any field of the rows. */
export function valueAxis(
  metric: ChartedMetric,
  rows: ChartRow[],
  scale: "log" | "zero" | "free",
): (field: string) => Spec {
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
export function curveLayers(
  series: Series[],
  y: (field: string) => Spec,
  width: number,
  lineColor?: string,
): Spec[] {
  const [color, shape] = [seriesChannel(series, "color", width), seriesChannel(series, "shape", width)];
  const point = { type: "point", filled: true, size: 70, opacity: 1 };
  return [
    {
      mark: { type: "line", strokeWidth: 1.6, aria: false, color: lineColor },
      encoding: { y: y("value"), detail: { field: "line" }, color: lineColor ? undefined : color },
    },
    {
      transform: [{ filter: "isValid(datum.to)" }],
      mark: {
        type: "rule",
        strokeWidth: 1.2,
        strokeDash: { expr: "datum.cut ? [3, 3] : null" },
        opacity: 0.7,
        aria: false,
      },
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
