import { isOverloaded } from "../../../figures/cell-summary.js";
import type { ComparedName } from "../../../figures/table.js";
import type { CellSummary } from "../../../judge/cell.js";
import { keyOfArm } from "../../../read/run.js";
import { isJudgedByUser, LOAD_LEVELS, loadOf, workloadOf } from "../../../read/settings.js";
import { groupBy, keyOf, unique } from "../../../util/collections.js";
import { plural } from "../../../util/text.js";
import { capitalized } from "../../../util/words.js";
import { shownValue } from "../../shown.js";
import { powerScopes } from "../../text/cost-sentences.js";
import type { ChartedCells } from "../charted-cells.js";
import { axisTitle, type ChartedMetric, FRONTIERS, type Frontier, valueLabel } from "../metrics.js";
import { spansOver } from "./channels.js";
import { type Chart, failureNote, PALE, type Spec } from "./chart.js";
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

export function frontierCharts(chosen: ChartedCells): Chart[] {
  // The runs of one arm trade nothing against each other.
  if (chosen.summary.histories.length > 0 && unique(chosen.cells.map(({ arm }) => arm)).length === 1)
    return [];
  const speed = chosen.cells.every(isJudgedByUser) ? "user_tok_s" : "decode_tok_s";
  return FRONTIERS.flatMap((frontier) => {
    const { total, latency } = frontier;
    const tells = chosen.cells.some((cell) => shownValue(cell, total.headline as ComparedName));
    if (total.charts.includes("speed") && (latency.headline !== speed || !tells)) return [];
    const cells = chosen.cells.filter((cell) => total.value(cell) && latency.value(cell));
    const panels = groupBy(cells, (cell) => chosen.panel(cell, LOAD_LEVELS));
    return panels.some(({ length }) => length >= LEAST_POINTS) ? chartOf(chosen, cells, frontier) : [];
  });
}

/** The cells that no other beats in one figure without losing in the other. */
function unbeaten(cells: CellSummary[], metrics: ChartedMetric[]): CellSummary[] {
  const scores = cells.map((cell) =>
    metrics.map((metric) => (metric.better === "higher" ? 1 : -1) * (metric.value(cell) as number)),
  );
  const beats = (one: number[], other: number[]) =>
    one.every((score, at) => score >= (other[at] as number)) && one.some((score, at) => score !== other[at]);
  return cells.filter((_, at) => !scores.some((other) => beats(other, scores[at] as number[])));
}

function rowsOf(
  chosen: ChartedCells,
  cells: CellSummary[],
  frontier: CellSummary[],
  total: ChartedMetric,
  latency: ChartedMetric,
) {
  const look = (cell: CellSummary) => ({
    line: keyOf(keyOfArm(cell), workloadOf(cell, LOAD_LEVELS)),
    panel: chosen.panel(cell, LOAD_LEVELS),
    planned: LOAD_LEVELS.flatMap((name) => (cell[name] === null ? [] : chosen.plannedLevels(cell, name))),
    hollow: cell.goodput?.meets_slo === false,
  });
  const [ups, acrosses] = [total, latency].map((metric) =>
    withBarsCut(cells.map((cell) => pointOf(chosen, cell, metric, { look: look(cell) }))),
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
      load: loadOf(cell),
      frontier: on,
    };
    const own = { x: value, x_from: from, x_to: to, x_cut: cut };
    return { ...up, data, look: { ...up.look, ...own }, tip: [...new Set([...up.tip, ...across.tip])] };
  });
}

function chartOf(chosen: ChartedCells, all: CellSummary[], { id, total, latency }: Frontier): Chart {
  const groups = groupBy(all, (cell) => workloadOf(cell, LOAD_LEVELS));
  const obstacleOf = (cell: CellSummary) => chosen.detail(cell).barred[id];
  const bestOfEach = groups.map((cells) =>
    unbeaten(
      cells.filter((cell) => !obstacleOf(cell) && !isOverloaded(cell)),
      [total, latency],
    ),
  );
  const best = bestOfEach.flat();
  const barred = all.filter(obstacleOf);
  const { labels } = chosen.legend;
  const rows = linesOf(
    chosen,
    groups.flatMap((cells) => rowsOf(chosen, cells, best, total, latency)),
    "load",
  );
  const cells = rows.map(({ cell }) => cell);
  // Many arms take several panels for one workload, and each shows the frontier of them all.
  const guides = groupBy(rows, ({ cell }) => workloadOf(cell, LOAD_LEVELS)).flatMap((own) =>
    panelsOf(own).flatMap((panel) =>
      own
        .filter(({ data }) => data.frontier)
        .map(({ look }) => ({ panel, guide_x: look.x, guide_y: look.value })),
    ),
  );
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
  const look = { color: PALE, opacity: 1, aria: false };
  const frontier: Spec = {
    transform: [{ filter: "datum.guide_x" }],
    encoding: { x: x("guide_x"), y: y("guide_y") },
    layer: [
      { mark: { type: "line", strokeWidth: 7, strokeJoin: "round", ...look } },
      { mark: { type: "circle", size: 300, ...look } },
    ],
  };
  const layer = [
    frontier,
    ...slo.layers("x", x),
    {
      transform: [{ filter: "!datum.guide_x" }],
      layer: [
        barsOf("x_", { x: x("x_from"), x2: { field: "x_to" }, y: y("value") }),
        curveLayers(series, x("x"), y, across, "load"),
      ],
    },
  ];
  const usesPower =
    total.headline === "output_tok_s_per_kw" ||
    (total.headline === "cost_per_million_tokens" && cells.some(({ price }) => price?.per_kwh));
  const isWhole = chosen.cells.length === chosen.summary.cells.length;
  const tradesNothing =
    !total.charts.includes("speed") &&
    bestOfEach.every(({ length }) => length === 1) &&
    !rows.some(({ look }) => look.joined);
  const hasFrontier = rows.some(({ data }) => data.frontier);
  const name = `${capitalized(total.label)} against ${latency.label}`;
  return {
    id,
    title: name,
    foldedAs: tradesNothing ? `${name} (no trade-off is shown)` : undefined,
    notes: [
      panels.length === 1 && Boolean(panels[0]) && `${capitalized(panels[0] as string)}.`,
      `${total.better === "lower" ? "Down" : "Up"} and to the ${latency.better === "lower" ? "left" : "right"} is better.`,
      usesPower && `The energy is that of ${powerScopes(cells)}.`,
      rows.some(({ look }) => look.joined) && "A line joins an arm's loads.",
      hasFrontier
        ? `Grey: the frontier of the cells that compare${panels.length > groups.length ? ", over all panels of a workload" : ""}, by the estimates; a point whose bars reach it may be as good.`
        : `There is no frontier, as the cells do not compare${isWhole ? "" : " with the rest of the run; --only judges them alone"}.`,
      hasFrontier && cells.some(isOverloaded) && "An overloaded cell is never on it.",
      barred[0] !== undefined &&
        `Left out of it${isWhole ? "" : ", against the whole run"}: ${plural(barred.length, "cell")} of ${labels.arms(barred)}; ${labels.cell(barred[0])} ${obstacleOf(barred[0])}.`,
      barNote(rows),
      slo.note,
      rows.some(({ look }) => look.hollow) && MISSED_NOTE,
      (logX || logY) && `Logarithmic ${logX && logY ? "axes" : logX ? "x axis" : "y axis"}.`,
      failureNote(cells),
    ],
    width: across,
    rows,
    guides,
    view: inPanels({ width, height, layer }, panels, columns),
  };
}
