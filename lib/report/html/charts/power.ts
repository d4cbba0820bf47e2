import type { CellSummary } from "../../../analysis/cell-summary.js";
import { groupBy, unique } from "../../../analysis/collections.js";
import type { Sweep } from "../../../analysis/sweeps.js";
import { figure, numeral } from "../../../analysis/words.js";
import type { ChartedMetric } from "../metrics.js";
import { CHARTED_METRICS, capitalized } from "../metrics.js";
import type { Scene } from "../scene.js";
import type { Chart, ChartRow, Spec } from "./chart.js";
import { anyFailed, anySimulated, FAILURE_NOTE, INK, inPanels, panelGrid, triedValues } from "./chart.js";
import { barNote, curveLayers, pointOf, valueAxis, withBarsCut } from "./curves.js";

/** The cap to ring. What should be low is a cost, such as energy; what should be high is a speed. */
const BEST = {
  lower: { cap: (sweep: Sweep) => sweep.best_efficiency_cap_w, words: "the most efficient cap" },
  higher: {
    cap: (sweep: Sweep) => sweep.lowest_cap_within_5pct_w,
    words: "the lowest cap within 5% of the best throughput",
  },
};

interface Point extends ChartRow {
  cell: CellSummary;
}

/** Speed and energy against the power cap, a curve for each sweep. */
export function powerCharts(scene: Scene): Chart[] {
  return CHARTED_METRICS.filter(({ charts }) => charts.includes("cap")).flatMap((metric) => {
    const curves = scene.summary.sweeps.map((sweep, line) => pointsOf(scene, sweep, line, metric));
    const points = curves.filter(({ length }) => length > 1).flat();
    return points.length > 0 ? chartOf(scene, withBarsCut(metric, points), metric) : [];
  });
}

function pointsOf(scene: Scene, sweep: Sweep, line: number, metric: ChartedMetric): Point[] {
  const paged = scene.cells.some((cell) => scene.legend.series(cell).page > 0);
  return sweep.points.flatMap(({ run_id, arm, power_cap_w, mean_w, cap_binding }) => {
    const cell = scene.find({ run_id, arm, cell: sweep.cell })?.summary;
    if (!cell || metric.value(cell) === null) return [];
    const { data, look, tip } = pointOf(scene, cell, metric);
    const best = BEST[metric.better].cap(sweep) === power_cap_w;
    const panel = scene.workload(cell) + (paged ? `, group ${scene.legend.series(cell).page + 1}` : "");
    const draw = mean_w === null ? "" : `, mean draw ${figure(mean_w)} W`;
    return {
      cell,
      data: { ...data, power_cap_w, mean_w, cap_binding, best },
      look: { ...look, line, panel, hollow: cap_binding === false, cap: `${numeral(power_cap_w)} W` },
      tip: [
        ...tip,
        `cap ${numeral(power_cap_w)} W${draw}${cap_binding === false ? " (not binding)" : ""}`,
        ...(best ? [BEST[metric.better].words] : []),
      ],
    };
  });
}

function chartOf(scene: Scene, rows: Point[], metric: ChartedMetric): Chart {
  const cells = rows.map(({ cell }) => cell);
  const panels = unique(rows.map(({ look }) => look.panel as string));
  const { columns, width, height } = panelGrid(panels.length);
  const y = valueAxis(metric, rows, metric.better === "higher" ? "zero" : "free");
  const alone = groupBy(rows, ({ look }) => look.line).length === panels.length;
  // While each cap has a colour of its own, the line that joins them has none.
  const curves = curveLayers(
    scene.legend.seriesAmong(cells),
    y,
    columns * width,
    scene.legend.grouped ? undefined : "#9aa4af",
  );
  const caps = rows.map(({ data }) => data.power_cap_w as number);
  const view = {
    width,
    height,
    encoding: { x: triedValues("power_cap_w", "Power cap (W)", caps) },
    layer: [...curves, ringLayer(y("value"), alone, metric)],
  };
  return {
    id: `${metric.name}-by-power_cap_w`,
    title: `${capitalized(metric.label)} against power cap`,
    notes: [
      panels.length === 1 && `${capitalized(panels[0] as string)}.`,
      `Ring: ${BEST[metric.better].words}.`,
      rows.some(({ look }) => look.hollow) && "Open point: the draw stayed under the cap.",
      barNote(metric, rows),
      panels.length > 1 && "Each panel has its own scale.",
      anyFailed(cells) && FAILURE_NOTE,
    ],
    width: columns * width + 40,
    simulated: anySimulated(cells),
    rows,
    view: inPanels(view, panels, columns, "y"),
  };
}

function ringLayer(y: Spec, labelled: boolean, { better }: ChartedMetric): Spec {
  const ring = { mark: { type: "point", size: 210, color: INK, strokeWidth: 1.1, opacity: 1, aria: false } };
  const label = {
    mark: {
      type: "text",
      align: "left",
      dx: 8,
      dy: better === "higher" ? 16 : -15,
      color: INK,
      fontWeight: "bold",
      aria: false,
    },
    encoding: { text: { field: "cap" } },
  };
  return { transform: [{ filter: "datum.best" }], encoding: { y }, layer: labelled ? [ring, label] : [ring] };
}
