import type { NameWith } from "../../../figures/table.js";
import type { CellSummary } from "../../../judge/cell.js";
import { keyOfArm } from "../../../read/run.js";
import { groupBy, sumOf, unique } from "../../../util/collections.js";
import type { Distribution } from "../../../util/distribution.js";
import { capitalized, figure } from "../../../util/words.js";
import type { ChartedCells } from "../charted-cells.js";
import { axisTitle, CHARTED_METRICS, type ChartedMetric, withUnit } from "../metrics.js";
import type { StreamFields } from "../round-details.js";
import { logarithmic, quantity, type RowAxis, rowAxis, seriesChannel, spansOver } from "./channels.js";
import { type Chart, type ChartRow, cellData, daggers, failureNote, INK, type Spec, TIP } from "./chart.js";
import { inNumericOrder, inPanels, panelGrid } from "./panels.js";
import { sloLine } from "./slo.js";

const WIDEST_FOR_NAMES = 600;
const MAX_DOTS = 1000;
const MAX_DOTS_A_CELL = 100;
const MAX_ROWS_WITH_DOTS = 16;
// Multiples of the golden ratio spread dots evenly, and the same way every time.
const GOLDEN = 0.618034;

type PerStream = ChartedMetric & { distribution: NameWith<{ shape: "streams" }> };

/** A box for each cell, for each figure that streams have. */
export function distributionCharts(chosen: ChartedCells): Chart[] {
  return CHARTED_METRICS.flatMap((metric) => {
    const cells = chosen.cells.filter((cell) => metric.value(cell) !== null);
    return metric.charts.includes("box") && metric.distribution && cells.length > 0
      ? chartOf(chosen, cells, metric as PerStream)
      : [];
  });
}

function chartOf(chosen: ChartedCells, cells: CellSummary[], metric: PerStream): Chart {
  const oneArm = unique(cells.map(keyOfArm)).length === 1;
  const looks = cells.map((cell) => ({
    row: oneArm ? chosen.workload(cell) : chosen.legend.name(cell),
    panel: oneArm ? chosen.legend.name(cell) : chosen.workload(cell),
    series: chosen.legend.series(cell).name,
  }));
  const names = unique(looks.map(({ row }) => row));
  const panels = inNumericOrder(unique(looks.map(({ panel }) => panel)));
  const axis = rowAxis(oneArm ? inNumericOrder(names) : names, Math.min(chosen.room, WIDEST_FOR_NAMES));
  const dotted =
    names.length <= MAX_ROWS_WITH_DOTS &&
    sumOf(cells, ({ ok }) => ok) <= MAX_DOTS &&
    cells.every(
      (cell) =>
        cell.ok <= MAX_DOTS_A_CELL &&
        chosen.detail(cell).rounds.every(({ streams, count }) => streams.length === count),
    );
  const rows = cells.flatMap((cell, index) => {
    const look = looks[index] as Spec;
    return [
      boxOf(chosen, cell, metric, look),
      ...(dotted ? dotsOf(chosen, cell, metric, look, axis.thickness) : []),
    ];
  });
  const distributions = cells.map((cell) => cell[metric.distribution] as Distribution);
  const ends = distributions.flatMap(({ min, max }) => [min, max]);
  const spread = (group: typeof cells) => spansOver(group.map(metric.value), 20);
  const log = spansOver(ends, 1) && groupBy(cells, (cell) => oneArm || cell.cell).some(spread);
  const ownScales = !log && panels.length > 1 && spansOver(cells.map(metric.value), 10);
  const { columns, width, across } = panelGrid(panels.length, chosen.room, { margin: axis.margin });
  const slo = sloLine(cells, metric, ends);
  const x = log
    ? logarithmic([...ends, slo.limit], axisTitle(metric), width / 50)
    : {
        // Equal values would leave the scale no extent.
        scale: { zero: !spansOver(ends, 1.000001), nice: false, padding: 16 },
        axis: { title: axisTitle(metric), tickCount: Math.floor(width / 60) },
      };
  const color = seriesChannel(chosen.legend.seriesAmong(cells), "color");
  const boxes = { encoding: { y: axis.channel() }, layer: layers(x, color, axis, dotted) };
  const view = {
    width,
    height: { step: axis.step },
    layer: [boxes, ...slo.layers("x", (field) => quantity(field, x))],
  };
  return {
    id: `${metric.name}-distribution`,
    title: capitalized(metric.label) + (cells.length === 1 ? "" : ` by ${oneArm ? "workload" : "arm"}`),
    notes: [
      panels.length === 1 && `${oneArm ? panels[0] : capitalized(panels[0] as string)}.`,
      dotted ? "Dots: streams. Box: quartiles and median." : "Point: median. Box: quartiles.",
      "Line: the least to the greatest stream.",
      slo.note,
      log && "Logarithmic scale.",
      ownScales && "Each panel has its own scale.",
      failureNote(cells),
    ],
    width: across,
    rows,
    view: inPanels(view, panels, columns, ownScales ? ["x"] : []),
  };
}

function boxOf(chosen: ChartedCells, cell: CellSummary, metric: PerStream, look: Spec): ChartRow {
  const { count, min, p50, p90, p99, max } = cell[metric.distribution] as Distribution;
  const [p25, p75] = chosen.detail(cell).quartiles[metric.distribution] ?? [];
  return {
    data: { kind: "box", ...cellData(cell), count, min, p25, p50, p75, p90, p99, max },
    look,
    tip: [
      ...chosen.place(cell),
      `median ${withUnit(p50, metric)}`,
      `min ${figure(min)}, p90 ${figure(p90)}, max ${figure(max)}`,
    ],
  };
}

function dotsOf(
  chosen: ChartedCells,
  cell: CellSummary,
  metric: PerStream,
  look: Spec,
  thickness: number,
): ChartRow[] {
  const { run_id, arm, simulated } = cell;
  const dots = chosen.detail(cell).rounds.flatMap(({ streams }, round) =>
    streams.flatMap(({ place, fields }) => {
      const value = fields[metric.distribution as keyof StreamFields];
      return typeof value === "number" && !fields.error_kind ? { value, round, stream: place } : [];
    }),
  );
  return dots.map(({ value, ...at }, index) => ({
    data: { kind: "stream", run_id, arm, cell: cell.cell, simulated, value },
    look: { ...look, ...at, offset: Math.round(7.5 * thickness * (((index * GOLDEN) % 1) - 0.5)) / 10 },
    tip: ["One stream", withUnit(value, metric)],
  }));
}

function layers(x: Spec, color: Spec, { thickness: size }: RowAxis, dotted: boolean): Spec[] {
  const only = (kind: string) => [{ filter: { field: "kind", equal: kind } }];
  const at = (field: string) => quantity(field, x);
  const boxes = [
    {
      mark: { type: "rule", strokeWidth: 1.2, aria: false },
      encoding: { x: at("min"), x2: { field: "max" }, color },
    },
    {
      mark: { type: "bar", size, fillOpacity: dotted ? 0.22 : 0.6, strokeWidth: 1.2 },
      encoding: { x: at("p25"), x2: { field: "p75" }, color, stroke: color, ...TIP },
    },
  ];
  const dots = {
    transform: only("stream"),
    mark: { type: "circle", size: 16, opacity: 0.75, yOffset: { expr: "datum.offset" } },
    encoding: { x: at("value"), color, ...TIP },
  };
  const medians = {
    transform: only("box"),
    // Without dots, a tight distribution would be a hair with no colour.
    mark: dotted
      ? { type: "tick", size: size + 4, thickness: 1.4, color: INK, opacity: 1 }
      : { type: "circle", size: 40, stroke: INK, strokeWidth: 0.8, opacity: 1 },
    encoding: { x: at("p50"), color: dotted ? undefined : color, ...TIP },
  };
  return [
    { transform: only("box"), layer: boxes },
    ...(dotted ? [dots] : []),
    medians,
    daggers({ x: at("max") }, { dx: 9 }),
  ];
}
