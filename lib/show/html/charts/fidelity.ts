import { quotedValue } from "../../../figures/cell-summary.js";
import { figureOf } from "../../../figures/table.js";
import { type Fidelity, TRADED, type Traded } from "../../../judge/trade.js";
import { groupBy, unique } from "../../../util/collections.js";
import { capitalized, figure, listed } from "../../../util/words.js";
import { agreementText, klText } from "../../text/fidelity-sentences.js";
import { unitsText } from "../../text/summary-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { boundsIn } from "../metrics.js";
import { extentOf, quantity, seriesChannel } from "./channels.js";
import { type Chart, type ChartRow, cellData, daggers, failureNote, INK, type Spec, TIP } from "./chart.js";
import { panelGrid } from "./panels.js";

/** For each run with `fidelity`: speed, and beside it energy, against agreement with the reference. */
export function fidelityCharts(chosen: ChartedCells): Chart[] {
  const runs = groupBy(chosen.summary.fidelity, ({ run_id }) => run_id);
  return runs.flatMap((entries, at) => {
    const points = TRADED.map((name) => entries.flatMap((entry) => pointOf(chosen, entry, name) ?? []));
    const rows = points.filter(({ length }) => length > 1).flat();
    return rows.length > 0
      ? { id: at === 0 ? "fidelity" : `fidelity-${at + 1}`, ...chartOf(chosen, entries, rows) }
      : [];
  });
}

const cellOf = (chosen: ChartedCells, { run_id, arm, cell }: Fidelity) =>
  chosen.find({ run_id, arm, cell: cell ?? "" });

function pointOf(chosen: ChartedCells, entry: Fidelity, name: Traded): ChartRow | null {
  const cell = cellOf(chosen, entry);
  const [own, agreement] = [
    cell?.intervals[name] && {
      estimate: quotedValue(cell, name) as number,
      ...boundsIn(cell, { headline: name }),
    },
    entry.intervals?.top1_agreement,
  ];
  if (!cell || !own || !agreement) return null;
  const { label, unit } = figureOf(name);
  return {
    data: {
      ...cellData(cell),
      metric: name,
      value: own.estimate,
      low: own.low,
      high: own.high,
      top1_agreement: agreement.estimate,
      top1_low: agreement.low,
      top1_high: agreement.high,
      kl_lower_bound: entry.kl_lower_bound,
      unbeaten: entry.unbeaten[name],
    },
    look: { series: chosen.legend.series(cell).name },
    tip: [
      ...chosen.place(cell),
      `${label} ${figure(own.estimate)} ${unit}`,
      `the same token ${agreementText(agreement.estimate)} of the time${entry.is_reference ? ", when asked again" : ""}`,
      `KL at least ${klText(entry.kl_lower_bound as number)}`,
    ],
  };
}

function chartOf(
  chosen: ChartedCells,
  entries: [Fidelity, ...Fidelity[]],
  rows: ChartRow[],
): Omit<Chart, "id"> {
  const names = unique(rows.map(({ data }) => data.metric as Traded));
  const cells = entries.flatMap((entry) => (entry.intervals && cellOf(chosen, entry)) || []);
  const series = chosen.legend.seriesAmong(cells);
  const { columns, width, height, across } = panelGrid(names.length, chosen.room, { ownAxes: true });
  const [least] = extentOf(rows.map(({ data }) => (data.top1_low ?? data.top1_agreement) as number));
  const margin = 0.06 * Math.max(0.02, 1 - least);
  const x = (field: string): Spec =>
    quantity(field, {
      scale: { domain: [least - margin, 1 + margin], nice: false, zero: false },
      axis: {
        title: "Picks the reference's token",
        format: ".1~%",
        tickCount: Math.floor(width / 65),
        labelExpr: "datum.value > 1.0001 ? '' : datum.label",
      },
    });
  const [color, shape] = (["color", "shape"] as const).map((property) =>
    seriesChannel(series, property, across),
  );
  function panel(name: Traded): Spec {
    const { label, unit } = figureOf(name);
    const y = (field: string): Spec =>
      quantity(field, { axis: { title: `${capitalized(label)} (${unit})` } });
    const at = { x: x("top1_agreement"), y: y("value") };
    const bar = { type: "rule", strokeWidth: 1.2, opacity: 0.7, aria: false };
    return {
      transform: [{ filter: { field: "metric", equal: name } }],
      width,
      height,
      layer: [
        { mark: bar, encoding: { ...at, x: x("top1_low"), x2: { field: "top1_high" }, color } },
        { mark: bar, encoding: { ...at, y: y("low"), y2: { field: "high" }, color } },
        {
          mark: { type: "point", filled: true, size: 60, opacity: 1 },
          encoding: { ...at, color, shape, ...TIP },
        },
        {
          transform: [{ filter: "datum.unbeaten" }],
          mark: { type: "point", size: 260, color: INK, strokeWidth: 1.1, opacity: 1, aria: false },
          encoding: at,
        },
        daggers(at),
      ],
    };
  }
  return {
    title: `${capitalized(listed(names.map((name) => figureOf(name).label)))} against fidelity to ${chosen.legend.name({ ...entries[0], arm: entries[0].reference })}`,
    notes: [
      `${capitalized(cells[0] ? chosen.workload(cells[0]) : "")}.`,
      "Ring: not shown to be beaten in both by another arm, nor by another cap of its own model.",
      `Bars: 95% intervals, over prompts across and over ${unitsText(cells)} upward. The reference stands at its own noise floor.`,
      failureNote(cells),
    ],
    width: across,
    rows,
    view: { concat: names.map(panel), columns, spacing: 18 },
  };
}
