import { type CellSummary, hasFinding } from "../../../judge/cell.js";
import type { Sweep } from "../../../judge/sweeps.js";
import { keyOfCell } from "../../../read/run.js";
import { settingEntries } from "../../../read/settings.js";
import { countOf, keyOf, unique } from "../../../util/collections.js";
import { figure, numeral } from "../../../util/words.js";
import { joined } from "../../text/layout.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric } from "../metrics.js";
import { type Chart, INK, type Spec } from "./chart.js";
import { type CurveRow, curveChart, DODGE, pointOf } from "./curves.js";

/** The caps to ring. */
const BEST = {
  energy: {
    caps: (sweep: Sweep) => sweep.most_efficient_caps_w,
    words: "the least energy, or not to be told from it",
  },
  cost: {
    caps: (sweep: Sweep) => sweep.cheapest_caps_w,
    words: "the least cost, or not to be told from it",
  },
  speed: {
    caps: (sweep: Sweep) => sweep.lowest_caps_within_5pct_w,
    words: "the lowest cap within 5% of the best speed, or one that may be",
  },
};

const bestFor = ({ unit, headline }: ChartedMetric) =>
  BEST[headline === "cost_per_million_tokens" ? "cost" : unit.startsWith("J/") ? "energy" : "speed"];

/** Speed and energy against the power cap, a curve for each sweep. */
export function powerCharts(chosen: ChartedCells): Chart[] {
  return CHARTED_METRICS.filter(({ charts }) => charts.includes("cap")).flatMap((metric) => {
    const curves = chosen.summary.sweeps.map((sweep, line) =>
      // A stream's own figures are the answer only under a rate.
      !metric.distribution || sweep.judged_by.some((name) => name === metric.headline)
        ? pointsOf(chosen, sweep, line, metric)
        : [],
    );
    const points = curves.flat();
    return curves.some(({ length }) => length > 1)
      ? chartOf(chosen, [...points, ...lonePoints(chosen, points, metric)], metric)
      : [];
  });
}

const panelOf = (chosen: ChartedCells, cell: CellSummary): string =>
  joined([chosen.workload(cell), chosen.colorGroup(cell)], ", ");

const apartFromCap = (cell: CellSummary): string =>
  keyOf(cell.run_id, cell.cell, settingEntries(cell, ["power_cap_w"]));

function pointsOf(chosen: ChartedCells, sweep: Sweep, line: number, metric: ChartedMetric): CurveRow[] {
  const cells = sweep.points.map(({ run_id, arm }) => chosen.find({ run_id, arm, cell: sweep.cell }));
  const own = new Set(cells.map((cell) => cell && apartFromCap(cell)));
  // A cap at which all failed is no part of the sweep, and its line must not cross it.
  const planned = chosen.cells.flatMap((cell) =>
    cell.cell === sweep.cell && own.has(apartFromCap(cell)) ? (cell.power_cap_w ?? []) : [],
  );
  return sweep.points.flatMap(({ power_cap_w: cap }, at) => {
    const cell = cells[at];
    if (!cell || metric.value(cell) === null) return [];
    return capPoint(chosen, cell, metric, {
      cap,
      best: bestFor(metric).caps(sweep).includes(cap),
      line,
      planned,
      is_part: cells.includes(undefined) || undefined,
    });
  });
}

/** Arms that ran under one cap only, beside the curves of their workload. */
function lonePoints(chosen: ChartedCells, curves: CurveRow[], metric: ChartedMetric): CurveRow[] {
  const [drawn, workloads] = [
    new Set(curves.map(({ cell }) => cell)),
    new Set(curves.map(({ cell }) => cell.cell)),
  ];
  return chosen.cells.flatMap((cell) => {
    const isSound = cell.ok > 0 && !hasFinding(cell, "cap_changed");
    const isLone = !drawn.has(cell) && workloads.has(cell.cell) && isSound && metric.value(cell) !== null;
    return isLone && cell.power_cap_w !== null
      ? capPoint(chosen, cell, metric, { cap: cell.power_cap_w, best: false, line: keyOfCell(cell) })
      : [];
  });
}

function capPoint(
  chosen: ChartedCells,
  cell: CellSummary,
  metric: ChartedMetric,
  { cap, best, ...look }: { cap: number; best: boolean; line: unknown; planned?: number[]; is_part?: true },
): CurveRow {
  const { mean_w = null, cap_binding = null } = cell.power ?? {};
  const draw = mean_w === null ? "" : `, mean draw ${figure(mean_w)} W`;
  return pointOf(chosen, cell, metric, {
    data: { power_cap_w: cap, mean_w, cap_binding, best },
    look: { ...look, panel: panelOf(chosen, cell), hollow: cap_binding === false, cap: `${numeral(cap)} W` },
    tip: [
      `cap ${numeral(cap)} W${draw}${cap_binding === false ? " (not binding)" : ""}`,
      ...(best ? [bestFor(metric).words] : []),
    ],
  });
}

function chartOf(chosen: ChartedCells, points: CurveRow[], metric: ChartedMetric): Chart {
  const lines = unique(points.map(({ look }) => look.line)).length;
  return curveChart(chosen, metric, points, {
    against: { name: "power_cap_w", label: "power cap", title: "Power cap (W)" },
    scale: metric.better === "higher" ? "zero" : "free",
    ownScales: true,
    notes: [
      points.some(({ data }) => data.best) && `Ring: ${bestFor(metric).words}.`,
      points.some(({ look }) => look.is_part) && "Not all caps that were measured are shown.",
      points.some(({ look }) => look.hollow) && "Open point: the draw stayed under the cap.",
    ],
    overlay: (at, panels) =>
      ringLayer(
        at,
        lines === panels && countOf(points, ({ data }) => data.best === true) <= 2 * lines,
        metric,
      ),
  });
}

function ringLayer(at: Spec, labelled: boolean, { better }: ChartedMetric): Spec {
  const ring = {
    mark: { type: "point", size: 210, color: INK, strokeWidth: 1.1, opacity: 1, aria: false, ...DODGE },
  };
  const place = { align: "left", dx: 8, dy: better === "higher" ? 16 : -15 };
  const mark = { type: "text", ...place, color: INK, fontWeight: "bold", aria: false };
  const label = { mark, encoding: { text: { field: "cap" } } };
  return { transform: [{ filter: "datum.best" }], encoding: at, layer: labelled ? [ring, label] : [ring] };
}
