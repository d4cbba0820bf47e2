import type { CellSummary } from "../../../judge/cell.js";
import { countOf, groupBy, keyOf, unique } from "../../../util/collections.js";
import { capitalized, figure } from "../../../util/words.js";
import { unitsText } from "../../text/summary-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { DASHES, type Series } from "../legend.js";
import { axisTitle, boundsIn, type ChartedMetric, valueLabel, withUnit } from "../metrics.js";
import { EXACT, extentOf, logarithmic, quantity, seriesChannel } from "./channels.js";
import { type Chart, type ChartRow, cellData, daggers, failureNote, type Spec, TIP } from "./chart.js";
import { inPanels, panelGrid, panelsOf } from "./panels.js";
import { sloLine } from "./slo.js";

export interface CurveRow extends ChartRow {
  cell: CellSummary;
}

export const MISSED_NOTE = "Open point: the cell missed the SLO.";

/** A cell as a point with its 95% interval. Its tail is for the CSV and the tooltip. */
export function pointOf(
  chosen: ChartedCells,
  cell: CellSummary,
  metric: ChartedMetric,
  own: Partial<ChartRow>,
  { low, high } = boundsIn(cell, metric),
): CurveRow {
  const value = metric.value(cell) as number;
  const { name, color } = chosen.legend.series(cell);
  const tailName = metric.better === "lower" ? "p90" : "min";
  const tail = metric.distribution && cell[metric.distribution]?.[tailName];
  const interval = low !== null && high !== null ? ` (95% interval ${figure(low)} to ${figure(high)})` : "";
  return {
    cell,
    data: {
      ...cellData(cell),
      ...(tail === undefined
        ? { [metric.name]: value, low, high, ...own.data }
        : { p50: value, [tailName]: tail, ...own.data, low, high }),
    },
    look: { value, from: low, to: high, series: name, color, ...own.look },
    tip: [
      ...chosen.place(cell),
      `${valueLabel(metric)} ${withUnit(value, metric)}${interval}`,
      ...(tail === undefined ? [] : [`${tailName} ${figure(tail)}`]),
      ...(own.tip ?? []),
    ],
  };
}

type Channel = (field: string) => Spec;
type Scale = "log" | "zero" | "free";

/** What a chart of curves has of its own. */
interface CurveOptions {
  /** The field of the rows on the x axis. */
  against: { name: string; label: string; title: string };
  logX?: boolean;
  scale: Scale;
  /** Each panel has its own y scale. */
  ownScales?: boolean;
  /** They come before the note on the bars. */
  notes?: (string | false)[];
  overlay?(at: Spec, panels: number): Spec;
}

export function curveChart(
  chosen: ChartedCells,
  metric: ChartedMetric,
  points: CurveRow[],
  options: CurveOptions,
): Chart {
  const { against, logX = false, scale, ownScales = false, notes = [], overlay } = options;
  const rows = withDodges(linesOf(chosen, withBarsCut(points), against.name), against.name);
  const cells = rows.map(({ cell }) => cell);
  const panels = panelsOf(rows);
  const { columns, width, height, across } = panelGrid(panels.length, chosen.room, { ownAxes: ownScales });
  const values = rows.flatMap(({ look }) => [look.value, look.from, look.to]) as (number | null)[];
  const slo = sloLine(cells, metric, values);
  const [y, logY] = [valueAxis(axisTitle(metric), [...values, slo.limit], scale, height), scale === "log"];
  const tried = unique(rows.map(({ data }) => data[against.name] as number)).sort((a, b) => a - b);
  const x = quantity(against.name, {
    scale: { type: logX ? "log" : "linear", zero: false, nice: false, padding: 20 },
    axis: { title: against.title, values: tried, format: EXACT, grid: false },
  });
  const layer = [
    ...slo.layers("y", y),
    curveLayers(chosen.legend.seriesAmong(cells), x, y, across, against.name),
    ...(overlay ? [overlay({ x, y: y("value") }, panels.length)] : []),
  ];
  return {
    id: `${metric.name}-by-${against.name}`,
    title: `${capitalized(valueLabel(metric))} against ${against.label}`,
    notes: [
      panels.length === 1 && Boolean(panels[0]) && `${capitalized(panels[0] as string)}.`,
      ...notes,
      barNote(rows),
      rows.some(({ look }) => look.dodge) && "Curves are moved apart sideways.",
      slo.note,
      (logX || logY) && `Logarithmic ${logX && logY ? "axes" : logX ? "x axis" : "y axis"}.`,
      ownScales && panels.length > 1 && "Each panel has its own scale.",
      failureNote(cells),
    ],
    width: across,
    rows,
    view: inPanels({ width, height, layer }, panels, columns, ownScales ? ["y"] : []),
  };
}

const byLine = <Row extends ChartRow>(rows: Row[]) =>
  groupBy(rows, ({ look }) => keyOf(look.line, look.panel));

/**
 * Gives each row the `segment` of its line, and that line's stroke. A line breaks where it lacks a level that was
 * `planned` for it, or that another line with mostly the same levels has.
 */
export function linesOf(chosen: ChartedCells, rows: CurveRow[], against: string): CurveRow[] {
  const lines = byLine(rows);
  const levels = lines.map((line) => line.map(({ data }) => data[against] as number));
  const grids = groupBy(levels, keyOf).map(([own]) => own);
  const looks = new Map<CurveRow, Spec>();
  for (const [at, line] of lines.entries()) {
    const own = levels[at] as number[];
    const alike = grids.filter((other) => 2 * countOf(own, (level) => other.includes(level)) > own.length);
    const planned = (line[0].look.planned ?? []) as number[];
    const lacking = unique([...planned, ...alike.flat()]).filter((level) => !own.includes(level));
    const [series, ...others] = unique(line.map(({ cell }) => chosen.legend.series(cell))) as [Series];
    const isOneColor = (others as Series[]).every(({ color }) => color === series.color);
    const segments = own.map((level) => countOf(lacking, (gap) => gap < level));
    for (const [place, row] of line.entries())
      looks.set(row, {
        line: at,
        segment: `${at}.${segments[place]}`,
        joined: unique(segments).length < own.length,
        // While each cap has a colour of its own, the line that joins them has none.
        stroke: isOneColor ? series.color : "#9aa4af",
        dash: others.length === 0 ? series.dash : 0,
        planned: undefined,
      });
  }
  return rows.map((row) => ({ ...row, look: { ...row.look, ...looks.get(row) } }));
}

const [MAX_DODGE, MAX_SPREAD] = [5, 24];

/** Moves the curves of a panel a few pixels apart, if any of their bars would lie over each other. */
function withDodges(rows: CurveRow[], against: string): CurveRow[] {
  const overlap = ({ look: a }: CurveRow, { look: b }: CurveRow) =>
    a !== b &&
    ((a.from ?? a.value) as number) <= ((b.to ?? b.value) as number) &&
    ((b.from ?? b.value) as number) <= ((a.to ?? a.value) as number);
  const isCrowded = groupBy(rows, ({ data, look }) => keyOf(look.panel, data[against])).some((stack) =>
    stack.some((one) => stack.some((other) => overlap(one, other))),
  );
  const linesIn = new Map(
    groupBy(rows, ({ look }) => look.panel).map((own) => [
      own[0].look.panel,
      unique(own.map(({ look }) => look.line)),
    ]),
  );
  return rows.map((row) => {
    const lines = linesIn.get(row.look.panel) as unknown[];
    const step = isCrowded ? Math.min(MAX_DODGE, MAX_SPREAD / Math.max(1, lines.length - 1)) : 0;
    const dodge = step * (lines.indexOf(row.look.line) - (lines.length - 1) / 2);
    return { ...row, look: { ...row.look, dodge: Math.round(10 * dodge) / 10 } };
  });
}

const BAR_REACH = 1.5;

/** Cuts the intervals that would flatten their panel's curves: that of two rounds can be many times its estimate. */
export function withBarsCut(rows: CurveRow[]): CurveRow[] {
  const extents = new Map(
    groupBy(rows, ({ look }) => look.panel).map((own) => [
      own[0].look.panel,
      extentOf(own.map(({ look }) => look.value as number)),
    ]),
  );
  return rows.map((row) => {
    const { from, to, panel } = row.look as { from: number; to: number | null; panel: string };
    if (to === null) return row;
    const [least, most] = extents.get(panel) as [number, number];
    const bar = { from: Math.max(from, least / BAR_REACH), to: Math.min(to, most * BAR_REACH) };
    return { ...row, look: { ...row.look, ...bar, cut: bar.from > from || bar.to < to } };
  });
}

export function barNote(rows: CurveRow[]): string | false {
  const cut = rows.some(({ look }) => look.cut || look.x_cut)
    ? ", dashed where it goes further than drawn"
    : "";
  return (
    rows.some(({ look }) => look.to !== null) &&
    `Bars: 95% interval over ${unitsText(rows.map(({ cell }) => cell))}${cut}.`
  );
}

/** A channel of `pixels` for any field of the rows. */
export function valueAxis(title: string, values: (number | null)[], scale: Scale, pixels: number): Channel {
  const channel =
    scale === "log"
      ? logarithmic(values, title, Math.min(7, pixels / 36))
      : {
          scale: scale === "zero" ? { zero: true } : { zero: false, padding: 14, nice: false },
          axis: { title, tickCount: pixels < 240 ? 4 : 5 },
        };
  return (field) => quantity(field, channel);
}

/** A mark's offset, to keep it with its point. */
export const DODGE = { xOffset: { expr: "datum.dodge || 0" } };

/** The intervals whose fields begin with `prefix`. */
export const barsOf = (prefix: string, encoding: Spec): Spec => ({
  transform: [{ filter: `isValid(datum.${prefix}to)` }],
  mark: {
    type: "rule",
    // As a channel, it would take part in the legend.
    stroke: { expr: "datum.color" },
    strokeWidth: 1.1,
    strokeDash: { expr: `datum.${prefix}cut ? [3, 3] : null` },
    opacity: 0.75,
    aria: false,
    ...DODGE,
  },
  encoding,
});

/** The rows of `linesOf` as lines in the order of a field, with bars and points. A row that is `hollow` gets an open point. */
export function curveLayers(series: Series[], x: Spec, y: Channel, width: number, order: string): Spec {
  const [color, shape] = [seriesChannel(series, "color", width), seriesChannel(series, "shape", width)];
  const point = { type: "point", filled: true, size: 60, opacity: 1, ...DODGE };
  const at = { x, y: y("value") };
  const stroke = { expr: "datum.stroke" };
  const strokeDash = { expr: `${JSON.stringify(DASHES)}[datum.dash]` };
  return {
    layer: [
      {
        mark: { type: "line", strokeWidth: 1.5, stroke, strokeDash, aria: false, ...DODGE },
        encoding: { ...at, detail: { field: "segment" }, order: quantity(order) },
      },
      barsOf("", { x, y: y("from"), y2: { field: "to" } }),
      { mark: point, encoding: { ...at, color, shape, ...TIP } },
      {
        transform: [{ filter: "datum.hollow" }],
        mark: { ...point, size: 22, color: "white", aria: false },
        encoding: { ...at, shape },
      },
      daggers(at, { dx: 8, dy: -8, ...DODGE }),
    ],
  };
}
