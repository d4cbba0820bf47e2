import { isOverloaded } from "../../../figures/cell-summary.js";
import { type ComparedName, figureOf } from "../../../figures/table.js";
import type { JudgedCell } from "../../../judge/cell.js";
import { frontierOf } from "../../../judge/claims.js";
import { keyOfArm } from "../../../read/run.js";
import { isJudgedByUser, LOAD_LEVELS, loadOf, workloadOf } from "../../../read/settings.js";
import { groupBy, keyOf } from "../../../util/collections.js";
import { plural } from "../../../util/text.js";
import { capitalized } from "../../../util/words.js";
import { shownValue } from "../../shown.js";
import { powerScopes } from "../../text/cost-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { axisTitle, CHARTED_METRICS, type ChartedMetric, valueLabel } from "../metrics.js";
import { spansOver } from "./channels.js";
import { type Chart, failureNote, type Spec } from "./chart.js";
import {
  barNote,
  barsOf,
  curveLayers,
  linesOf,
  MISSED_NOTE,
  pointOf,
  valueAxis,
  withBarsCut,
} from "./curves.js";
import { inPanels, panelGrid, panelsOf } from "./panels.js";
import { sloLine } from "./slo.js";

const LEAST_POINTS = 3;

/** Total throughput against each figure that one stream sees, and that for each GPU, kW or dollar against one user's speed. */
export function frontierCharts(chosen: ChartedCells): Chart[] {
  const drawn = CHARTED_METRICS.filter(({ charts, headline }) => headline && charts.includes("load"));
  const totals = drawn.filter(({ headline }) => figureOf(headline as ComparedName).shape === "rate");
  const ofUser = chosen.cells.every(({ settings }) => isJudgedByUser(settings))
    ? "user_tok_s"
    : "decode_tok_s";
  const speed = drawn.find(({ headline }) => headline === ofUser) as ChartedMetric;
  const efficiencies = CHARTED_METRICS.filter(
    ({ charts, headline }) =>
      charts.includes("speed") &&
      chosen.cells.some(({ summary }) => shownValue(summary, headline as ComparedName)),
  );
  return [
    ...efficiencies.map((total) => [total, speed] as const),
    ...totals.flatMap((total) =>
      drawn.filter(({ distribution }) => distribution).map((latency) => [total, latency] as const),
    ),
  ].flatMap(([total, latency]) => {
    const cells = chosen.cells.filter(({ summary }) => total.value(summary) && latency.value(summary));
    const panels = groupBy(cells, ({ summary }) => chosen.panel(summary, LOAD_LEVELS));
    return panels.some(({ length }) => length >= LEAST_POINTS) ? chartOf(chosen, panels, total, latency) : [];
  });
}

function rowsOf(
  chosen: ChartedCells,
  cells: JudgedCell[],
  frontier: JudgedCell[],
  total: ChartedMetric,
  latency: ChartedMetric,
) {
  const look = (cell: JudgedCell) => ({
    line: keyOf(keyOfArm(cell), workloadOf(cell.summary, LOAD_LEVELS)),
    panel: chosen.panel(cell.summary, LOAD_LEVELS),
    planned: LOAD_LEVELS.flatMap((name) =>
      cell.summary[name] === null ? [] : chosen.plannedLevels(cell.summary, name),
    ),
    hollow: cell.summary.goodput?.meets_slo === false,
  });
  const [ups, acrosses] = [total, latency].map((metric) =>
    withBarsCut(cells.map((cell) => pointOf(chosen, cell.summary, metric, { look: look(cell) }))),
  );
  return cells.flatMap((cell, at) => {
    const [up, across, on] = [ups?.[at], acrosses?.[at], frontier.includes(cell)];
    if (!up || !across) return [];
    const { value, from, to, cut } = across.look;
    const data = {
      ...up.data,
      [latency.distribution ? `${latency.name}_p50` : latency.name]: value,
      [`${latency.name}_low`]: across.data.low,
      [`${latency.name}_high`]: across.data.high,
      load: loadOf(cell.summary),
      frontier: on,
    };
    const own = { x: value, x_from: from, x_to: to, x_cut: cut };
    return { ...up, data, look: { ...up.look, ...own }, tip: [...new Set([...up.tip, ...across.tip])] };
  });
}

function chartOf(
  chosen: ChartedCells,
  groups: JudgedCell[][],
  total: ChartedMetric,
  latency: ChartedMetric,
): Chart {
  const sorted = groups.map((cells) =>
    frontierOf(cells, [total.headline, latency.headline] as ComparedName[]),
  );
  const best = sorted.flatMap(({ frontier }) => frontier);
  const barred = sorted.flatMap((each) => each.barred);
  const { labels } = chosen.legend;
  const rows = linesOf(
    chosen,
    groups.flatMap((cells) => rowsOf(chosen, cells, best, total, latency)),
    "load",
  );
  const cells = rows.map(({ cell }) => cell);
  const panels = panelsOf(rows);
  const { columns, width, height, across } = panelGrid(panels.length, chosen.room);
  const valuesOf = (...names: string[]) =>
    rows.flatMap(({ look }) => names.map((name) => look[name] as number | null));
  const slo = sloLine(cells, latency, valuesOf("x"));
  const [logX, logY] = [spansOver(valuesOf("x"), 20), spansOver(valuesOf("value"), 30)];
  const title = axisTitle({ ...latency, label: valueLabel(latency) });
  const x = valueAxis(title, [...valuesOf("x", "x_from", "x_to"), slo.limit], logX ? "log" : "zero", width);
  const y = valueAxis(axisTitle(total), valuesOf("value", "from", "to"), logY ? "log" : "zero", height);
  const series = chosen.legend.seriesAmong(cells);
  const look = { color: "#cfd6de", opacity: 1, aria: false };
  const frontier: Spec = {
    transform: [{ filter: "datum.frontier" }],
    encoding: { x: x("x"), y: y("value") },
    layer: [
      { mark: { type: "line", strokeWidth: 7, strokeJoin: "round", ...look } },
      { mark: { type: "circle", size: 300, ...look } },
    ],
  };
  const layer = [
    frontier,
    ...slo.layers("x", x),
    barsOf("x_", { x: x("x_from"), x2: { field: "x_to" }, y: y("value") }),
    curveLayers(series, x("x"), y, across, "load"),
  ];
  const usesPower =
    total.headline === "output_tok_s_per_kw" ||
    (total.headline === "cost_per_million_tokens" && cells.some(({ price }) => price?.per_kwh));
  const hasFrontier = rows.some(({ data }) => data.frontier);
  return {
    id: `${total.name}-by-${latency.name}`,
    title: `${capitalized(total.label)} against ${latency.label}`,
    notes: [
      panels.length === 1 && Boolean(panels[0]) && `${capitalized(panels[0] as string)}.`,
      `${total.better === "lower" ? "Down" : "Up"} and to the ${latency.better === "lower" ? "left" : "right"} is better.`,
      usesPower && `The energy is that of ${powerScopes(cells)}.`,
      rows.some(({ look }) => look.joined) && "A line joins an arm's loads.",
      hasFrontier
        ? "Grey: the frontier of the cells that compare, by the estimates; a point whose bars reach it may be as good."
        : "There is no frontier, as the cells do not compare.",
      hasFrontier && cells.some(isOverloaded) && "An overloaded cell is never on it.",
      barred[0] !== undefined &&
        `Left out of it: ${plural(barred.length, "cell")} of ${labels.arms(barred.map(({ cell }) => cell))}; ${labels.cell(barred[0].cell.summary)} ${barred[0].obstacle.reason}.`,
      barNote(rows),
      slo.note,
      rows.some(({ look }) => look.hollow) && MISSED_NOTE,
      (logX || logY) && `Logarithmic ${logX && logY ? "axes" : logX ? "x axis" : "y axis"}.`,
      failureNote(cells),
    ],
    width: across,
    rows,
    view: inPanels({ width, height, layer }, panels, columns),
  };
}
