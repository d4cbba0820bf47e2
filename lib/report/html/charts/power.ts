import type { Sweep } from "../../../analysis/conclusions/sweeps.js";
import { figure, numeral } from "../../../analysis/words.js";
import { countOf, unique } from "../../../util/collections.js";
import { joined } from "../../text/layout.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric } from "../metrics.js";
import { type Chart, INK, type Spec } from "./chart.js";
import { type CurveRow, curveChart, pointOf } from "./curves.js";

/** The caps to ring. */
const BEST = {
  energy: {
    caps: (sweep: Sweep) => sweep.most_efficient_caps_w,
    words: "the least energy, or not to be told from it",
  },
  speed: {
    caps: (sweep: Sweep) => sweep.lowest_caps_within_5pct_w,
    words: "the lowest cap within 5% of the best speed, or one that may be",
  },
};

const bestFor = ({ unit }: ChartedMetric) => BEST[unit.startsWith("J/") ? "energy" : "speed"];

/** Speed and energy against the power cap, a curve for each sweep. */
export function powerCharts(chosen: ChartedCells): Chart[] {
  return CHARTED_METRICS.filter(({ charts }) => charts.includes("cap")).flatMap((metric) => {
    const curves = chosen.summary.sweeps.map((sweep, line) =>
      // A stream's own figures are the answer only under a rate.
      !metric.distribution || sweep.judged_by.some((name) => name === metric.headline)
        ? pointsOf(chosen, sweep, line, metric)
        : [],
    );
    const points = curves.filter(({ length }) => length > 1).flat();
    return points.length > 0 ? chartOf(chosen, points, metric) : [];
  });
}

function pointsOf(chosen: ChartedCells, sweep: Sweep, line: number, metric: ChartedMetric): CurveRow[] {
  return sweep.points.flatMap(({ run_id, arm, power_cap_w, mean_w, cap_binding }) => {
    const cell = chosen.find({ run_id, arm, cell: sweep.cell })?.summary;
    if (!cell || metric.value(cell) === null) return [];
    const best = bestFor(metric).caps(sweep).includes(power_cap_w);
    const panel = joined([chosen.workload(cell), chosen.colorGroup(cell)], ", ");
    const draw = mean_w === null ? "" : `, mean draw ${figure(mean_w)} W`;
    return pointOf(chosen, cell, metric, {
      data: { power_cap_w, mean_w, cap_binding, best },
      look: { line, panel, hollow: cap_binding === false, cap: `${numeral(power_cap_w)} W` },
      tip: [
        `cap ${numeral(power_cap_w)} W${draw}${cap_binding === false ? " (not binding)" : ""}`,
        ...(best ? [bestFor(metric).words] : []),
      ],
    });
  });
}

function chartOf(chosen: ChartedCells, points: CurveRow[], metric: ChartedMetric): Chart {
  const lines = unique(points.map(({ look }) => look.line)).length;
  return curveChart(chosen, metric, points, {
    against: { name: "power_cap_w", label: "power cap", title: "Power cap (W)" },
    scale: metric.better === "higher" ? "zero" : "free",
    ownScales: true,
    // While each cap has a colour of its own, the line that joins them has none.
    lineColor: chosen.legend.grouped ? undefined : "#9aa4af",
    notes: [
      `Ring: ${bestFor(metric).words}.`,
      points.some(({ look }) => look.hollow) && "Open point: the draw stayed under the cap.",
    ],
    overlay: (y, panels) =>
      ringLayer(
        y,
        lines === panels && countOf(points, ({ data }) => data.best === true) <= 2 * lines,
        metric,
      ),
  });
}

function ringLayer(y: Spec, labelled: boolean, { better }: ChartedMetric): Spec {
  const ring = { mark: { type: "point", size: 210, color: INK, strokeWidth: 1.1, opacity: 1, aria: false } };
  const place = { align: "left", dx: 8, dy: better === "higher" ? 16 : -15 };
  const mark = { type: "text", ...place, color: INK, fontWeight: "bold", aria: false };
  const label = { mark, encoding: { text: { field: "cap" } } };
  return { transform: [{ filter: "datum.best" }], encoding: { y }, layer: labelled ? [ring, label] : [ring] };
}
