import type { CellSummary } from "../../../analysis/cell-summary.js";
import { groupBy, keyOf, unique } from "../../../analysis/collections.js";
import { keyOfArm } from "../../../analysis/labels.js";
import { workloadOf } from "../../../analysis/settings.js";
import { numeral } from "../../../analysis/words.js";
import type { ChartedMetric } from "../metrics.js";
import { CHARTED_METRICS, capitalized } from "../metrics.js";
import type { Scene } from "../scene.js";
import type { Chart } from "./chart.js";
import {
  anyFailed,
  anySimulated,
  FAILURE_NOTE,
  inPanels,
  panelGrid,
  spansOver,
  triedValues,
} from "./chart.js";
import { barNote, curveLayers, pointOf, valueAxis, withBarsCut } from "./curves.js";

const LOADS = [
  { name: "concurrency", label: "concurrency", title: "Concurrent streams" },
  { name: "rate", label: "request rate", title: "Offered load (requests/s)" },
  { name: "prompt_length", label: "prompt length", title: "Prompt length (tokens)" },
] as const;
type Load = (typeof LOADS)[number];

/** Each figure against each part of the workload that was swept. */
export function loadCharts(scene: Scene): Chart[] {
  const metrics = CHARTED_METRICS.filter(({ charts }) => charts.includes("load"));
  return LOADS.flatMap((load) =>
    metrics.flatMap((metric) => {
      const cells = scene.cells
        .map(({ summary }) => summary)
        .filter((cell) => cell[load.name] !== null && metric.value(cell) !== null);
      // An arm with one point still shows beside the others' curves.
      const swept = groupBy(cells, (cell) => workloadOf(cell, [load.name])).filter(
        (group) => unique(group.map(keyOfArm)).length < group.length,
      );
      if (metric.percent && !cells.some(metric.value)) return [];
      return swept.length > 0 ? chartOf(scene, swept.flat(), load, metric) : [];
    }),
  );
}

function chartOf(scene: Scene, cells: CellSummary[], load: Load, metric: ChartedMetric): Chart {
  const points = cells.map((cell) => {
    const { data, look, tip } = pointOf(scene, cell, metric);
    const line = keyOf(keyOfArm(cell), workloadOf(cell, [load.name]));
    return {
      data: { ...data, [load.name]: cell[load.name] },
      look: { ...look, line, panel: panelOf(scene, cell, load) },
      tip,
    };
  });
  const rows = withBarsCut(metric, points);
  const panels = unique(rows.map(({ look }) => look.panel));
  const { columns, width, height } = panelGrid(panels.length);
  const loads = cells.map((cell) => cell[load.name] as number);
  const [logX, logY] = [spansOver(loads, 7), !metric.percent && spansOver(cells.map(metric.value), 30)];
  const view = {
    width,
    height,
    encoding: { x: triedValues(load.name, load.title, loads, logX) },
    layer: curveLayers(
      scene.legend.seriesAmong(cells),
      valueAxis(metric, rows, logY ? "log" : "zero"),
      columns * width,
    ),
  };
  return {
    id: `${metric.name}-by-${load.name}`,
    title: `${capitalized(metric.label)} against ${load.label}`,
    notes: [
      panels.length === 1 && Boolean(panels[0]) && `${capitalized(panels[0] as string)}.`,
      barNote(metric, rows),
      (logX || logY) && `Logarithmic ${logX && logY ? "axes" : logX ? "x axis" : "y axis"}.`,
      anyFailed(cells) && FAILURE_NOTE,
    ],
    width: columns * width + 40,
    simulated: anySimulated(cells),
    rows,
    view: inPanels(view, panels, columns),
  };
}

// No two curves of a panel may have one colour.
function panelOf(scene: Scene, cell: CellSummary, load: Load): string {
  const { legend, cells } = scene;
  const byCap = legend.grouped && cells.some(({ settings }) => settings.power_cap_w !== null);
  const paged = cells.some((each) => legend.series(each).page > 0);
  return [
    scene.workload(cell, load.name),
    byCap && (cell.power_cap_w === null ? "no cap" : `${numeral(cell.power_cap_w)} W cap`),
    paged && `group ${legend.series(cell).page + 1}`,
  ]
    .filter(Boolean)
    .join(", ");
}
