import type { CellSummary } from "../../../analysis/cell-summary.js";
import { keyOfArm } from "../../../analysis/labels.js";
import { workloadOf } from "../../../analysis/settings.js";
import { numeral } from "../../../analysis/words.js";
import { groupBy, keyOf, unique } from "../../../util/collections.js";
import { joined } from "../../text/layout.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric } from "../metrics.js";
import { spansOver } from "./channels.js";
import type { Chart } from "./chart.js";
import { curveChart, pointOf } from "./curves.js";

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
      const cells = chosen.cells
        .map(({ summary }) => summary)
        .filter((cell) => cell[load.name] !== null && metric.value(cell) !== null);
      // An arm with one point still shows beside the others' curves.
      const swept = groupBy(cells, (cell) => workloadOf(cell, [load.name])).filter(
        (group) => unique(group.map(keyOfArm)).length < group.length,
      );
      if (metric.percent && !cells.some(metric.value)) return [];
      return swept.length > 0 ? chartOf(chosen, swept.flat(), load, metric) : [];
    }),
  );
}

function chartOf(chosen: ChartedCells, cells: CellSummary[], load: Load, metric: ChartedMetric): Chart {
  const points = cells.map((cell) => {
    const line = keyOf(keyOfArm(cell), workloadOf(cell, [load.name]));
    const look = { line, panel: panelOf(chosen, cell, load) };
    return pointOf(chosen, cell, metric, { data: { [load.name]: cell[load.name] }, look });
  });
  const loads = cells.map((cell) => cell[load.name]);
  const scale = !metric.percent && spansOver(cells.map(metric.value), 30) ? "log" : "zero";
  return curveChart(chosen, metric, points, { against: load, logX: spansOver(loads, 7), scale });
}

// No two curves of a panel may have one colour.
function panelOf(chosen: ChartedCells, cell: CellSummary, load: Load): string {
  const byCap = chosen.legend.grouped && chosen.cells.some(({ settings }) => settings.power_cap_w !== null);
  const cap = cell.power_cap_w === null ? "no cap" : `${numeral(cell.power_cap_w)} W cap`;
  return joined([chosen.workload(cell, load.name), byCap && cap, chosen.colorGroup(cell)], ", ");
}
