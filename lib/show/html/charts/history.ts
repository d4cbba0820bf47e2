import type { ComparedName } from "../../../figures/table.js";
import type { History } from "../../../judge/history.js";
import { unique } from "../../../util/collections.js";
import { printable } from "../../../util/terminal.js";
import { clip } from "../../../util/text.js";
import { capitalized } from "../../../util/words.js";
import { historyName, runsOf } from "../../text/history-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { axisTitle, CHARTED_METRICS, type ChartedMetric, valueLabel } from "../metrics.js";
import { ALARM, type Chart, daggers, failureNote, MUTED, TIP } from "./chart.js";
import { barNote, barsOf, type CurveRow, pointOf, valueAxis, withBarsCut } from "./curves.js";
import { inPanels, panelGrid, panelsOf } from "./panels.js";

const COLOR = "#0072b2";

/** Each figure from run to run, with a panel for each cell. The figures and cells that changed come first. */
export function historyCharts(chosen: ChartedCells): Chart[] {
  const { histories } = chosen.summary;
  const changed = (among: History[], { headline }: ChartedMetric): number =>
    Number(among.some(({ changes }) => changes.some(({ figure }) => figure === headline)));
  const metrics = CHARTED_METRICS.toSorted((a, b) => changed(histories, b) - changed(histories, a));
  return metrics.flatMap((metric) => {
    const all = histories
      .filter(({ levels }) => metric.headline && levels[metric.headline])
      .sort((a, b) => changed([b], metric) - changed([a], metric));
    const rows = withBarsCut(all.flatMap((history) => rowsOf(chosen, history, metric)));
    return rows.length > 0 ? chartOf(chosen, rows, metric) : [];
  });
}

function rowsOf(chosen: ChartedCells, history: History, metric: ChartedMetric): CurveRow[] {
  const { labels } = chosen.legend;
  const changes = history.changes.filter(({ figure }) => figure === metric.headline);
  return runsOf(history, chosen.summary.cells).flatMap((cell, at) => {
    const { started_at, server_version, run_id } = cell;
    const change = changes.find((each) => each.run_id === run_id)?.kind ?? null;
    const panel = clip(printable(historyName(cell, labels)), 80);
    const look = { panel, run: clip(printable(labels.run(cell)), 44), color: COLOR };
    // A closed loop's level leaves out the drain, which its points hold.
    const level = cell.sampling.while_sending ? null : history.levels[metric.headline as ComparedName]?.[at];
    const data = { started_at, server_version, level, change };
    return !chosen.find(cell) || metric.value(cell) === null
      ? []
      : pointOf(chosen, cell, metric, { data, look });
  });
}

function chartOf(chosen: ChartedCells, rows: CurveRow[], metric: ChartedMetric): Chart {
  const panels = panelsOf(rows);
  const { columns, width, height, across } = panelGrid(panels.length, chosen.room, { ownAxes: true });
  const inOrder = rows.toSorted((a, b) => String(a.data.started_at).localeCompare(String(b.data.started_at)));
  const x = {
    field: "run",
    type: "ordinal",
    scale: { domain: unique(inOrder.map(({ look }) => look.run)) },
    axis: {
      title: "Run (UTC), and the server's version",
      labelAngle: -90,
      labelOverlap: true,
      labelLimit: 220,
      // Vega puts the title no further out than this.
      maxExtent: 240,
    },
  };
  const y = valueAxis(axisTitle(metric), [], "free", height);
  const at = { x, y: y("value") };
  const layer = [
    { mark: { type: "line", color: MUTED, strokeWidth: 1.2, aria: false }, encoding: { x, y: y("level") } },
    barsOf("", { x, y: y("from"), y2: { field: "to" } }),
    {
      mark: {
        type: "point",
        filled: true,
        size: 50,
        opacity: 1,
        color: { expr: `datum.change ? '${ALARM}' : '${COLOR}'` },
      },
      encoding: { ...at, ...TIP },
    },
    daggers(at),
  ];
  return {
    id: `${metric.name}-over-time`,
    title: `${capitalized(valueLabel(metric))} over time`,
    notes: [
      panels.length === 1 && `${panels[0]}.`,
      rows.some(({ data }) => data.level) && "Grey: the fitted level.",
      rows.some(({ data }) => data.change) && "Red: the run at which it changed.",
      barNote(rows),
      `${panels.length > 1 ? "Each panel has its own scale, which" : "The scale"} does not start at 0.`,
      failureNote(rows.map(({ cell }) => cell)),
    ],
    width: across,
    rows,
    view: inPanels({ width, height, layer }, panels, columns, ["y"]),
  };
}
