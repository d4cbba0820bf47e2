import type { CellSummary } from "../../../judge/cell.js";
import { keyOfArm } from "../../../read/run.js";
import { workloadOf } from "../../../read/settings.js";
import { groupBy, keyOf } from "../../../util/collections.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric } from "../metrics.js";
import { spansOver } from "./channels.js";
import type { Chart } from "./chart.js";
import { curveChart, MISSED_NOTE, pointOf } from "./curves.js";

const LOADS = [
  { name: "concurrency", label: "concurrency", title: "Concurrent streams" },
  { name: "rate", label: "request rate", title: "Offered load (requests/s)" },
  { name: "prompt_length", label: "prompt length", title: "Prompt length (tokens)" },
  { name: "context_depth", label: "context depth", title: "Context depth (tokens)" },
  { name: "speedup", label: "the trace's speed", title: "Speedup" },
] as const;
type Load = (typeof LOADS)[number];

/** Each figure against each part of the workload that was swept. */
export function loadCharts(chosen: ChartedCells): Chart[] {
  const metrics = CHARTED_METRICS.filter(({ charts }) => charts.includes("load"));
  return LOADS.flatMap((load) =>
    metrics.flatMap((metric) => {
      const cells = chosen.cells.filter((cell) => cell[load.name] !== null && metric.value(cell) !== null);
      // A lone point still shows beside the others' curves.
      const isSwept = groupBy(cells, (cell) => lineOf(cell, load)).some(({ length }) => length > 1);
      return isSwept && !(metric.percent && !cells.some(metric.value))
        ? chartOf(chosen, cells, load, metric)
        : [];
    }),
  );
}

const lineOf = (cell: CellSummary, { name }: Load): string => keyOf(keyOfArm(cell), workloadOf(cell, [name]));

function chartOf(chosen: ChartedCells, cells: CellSummary[], load: Load, metric: ChartedMetric): Chart {
  const points = cells.map((cell) => {
    const hollow = cell.goodput?.meets_slo === false;
    const look = {
      line: lineOf(cell, load),
      panel: chosen.panel(cell, [load.name]),
      planned: chosen.plannedLevels(cell, load.name),
      hollow,
    };
    return pointOf(chosen, cell, metric, { data: { [load.name]: cell[load.name] }, look });
  });
  const loads = cells.map((cell) => cell[load.name]);
  const scale = !metric.percent && spansOver(cells.map(metric.value), 30) ? "log" : "zero";
  const notes = [points.some(({ look }) => look.hollow) && MISSED_NOTE];
  return curveChart(chosen, metric, points, { against: load, logX: spansOver(loads, 7), scale, notes });
}
