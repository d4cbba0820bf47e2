import type { CellSummary } from "../../../judge/cell.js";
import { sumOf, thinned } from "../../../util/collections.js";
import { figure, numeral } from "../../../util/words.js";
import { joined } from "../../text/layout.js";
import type { ChartedCells } from "../charted-cells.js";
import { CHARTED_METRICS, type ChartedMetric } from "../metrics.js";
import { logarithmic, quantity, seriesChannel, spansOver } from "./channels.js";
import { type Chart, type ChartRow, cellData, failureNote, TIP } from "./chart.js";
import { curveChart, pointOf } from "./curves.js";
import { inPanels, panelGrid, panelsOf } from "./panels.js";
import { sloLine } from "./slo.js";

export const MAX_LENGTHS = 1500;
/** A cell's intervals are over all its turns. */
const NO_BOUNDS = { low: null, high: null };

const panelOf = (chosen: ChartedCells, cell: CellSummary): string =>
  joined([chosen.workload(cell), chosen.colorGroup(cell)], ", ");

/** A dot a stream, where a cell's prompts differ in length. */
export function lengthCharts(chosen: ChartedCells): Chart[] {
  const cells = chosen.cells.filter((cell) => chosen.detail(cell).lengths.length > 0);
  const room = Math.ceil(MAX_LENGTHS / cells.length);
  const rows = cells.flatMap((cell) =>
    thinned(chosen.detail(cell).lengths, room).map(
      ([prompt_tokens, ttft_ms]): ChartRow => ({
        data: { ...cellData(cell), prompt_tokens, ttft_ms },
        look: { series: chosen.legend.series(cell).name, panel: panelOf(chosen, cell) },
        tip: [chosen.legend.name(cell), `${numeral(prompt_tokens)} prompt tokens`, `${figure(ttft_ms)} ms`],
      }),
    ),
  );
  if (rows.length === 0) return [];
  const panels = panelsOf(rows);
  const { columns, width, height, across } = panelGrid(panels.length, chosen.room);
  const wait = CHARTED_METRICS.find(({ name }) => name === "ttft_ms") as ChartedMetric;
  const slo = sloLine(
    cells,
    wait,
    rows.map(({ data }) => data.ttft_ms as number),
  );
  function axis(field: string, title: string) {
    const values = rows.map(({ data }) => data[field] as number);
    return quantity(
      field,
      spansOver(values, 100)
        ? logarithmic(values, `${title}, logarithmic`)
        : { axis: { title, tickCount: 5 } },
    );
  }
  const series = chosen.legend.seriesAmong(cells);
  const encoding = {
    x: axis("prompt_tokens", "Prompt length (tokens)"),
    y: axis("ttft_ms", "Time to first token (ms)"),
    color: seriesChannel(series, "color", across),
    shape: seriesChannel(series, "shape", across),
    ...TIP,
  };
  const dots = { mark: { type: "point", filled: true, size: 22, opacity: 0.6 }, encoding };
  const view = { width, height, layer: [dots, ...slo.layers("y", (field) => ({ ...encoding.y, field }))] };
  return [
    {
      id: "ttft_ms-by-prompt_tokens",
      title: "Time to first token against each stream's prompt length",
      notes: [
        rows.length < sumOf(cells, ({ ttft_ms }) => ttft_ms?.count ?? 0)
          ? "A dot a stream, of an even sample."
          : "A dot a stream.",
        "TTFT holds any queue, and is shorter where the start was cached.",
        slo.note,
        failureNote(cells),
      ],
      width: across,
      rows,
      view: inPanels(view, panels, columns),
    },
  ];
}

/** TTFT and decode speed as a conversation goes on. */
export function turnCharts(chosen: ChartedCells): Chart[] {
  const metrics = CHARTED_METRICS.filter(({ name }) => name === "ttft_ms" || name === "decode_tok_s");
  return metrics.flatMap((metric) => {
    const points = chosen.cells.flatMap((cell, line) => {
      const turns = (cell.by_turn?.length ?? 0) > 1 ? (cell.by_turn ?? []) : [];
      const look = { line, panel: panelOf(chosen, cell), planned: turns.map(({ turn }) => turn) };
      return turns.flatMap(({ turn, streams, failed, ttft_ms, decode_tok_s, prompt_tokens }) => {
        const own = { ...cell, streams, failed, ok: streams - failed, ttft_ms, decode_tok_s };
        const data = { turn, prompt_tokens: prompt_tokens?.p50 ?? null };
        return metric.value(own) === null ? [] : pointOf(chosen, own, metric, { data, look }, NO_BOUNDS);
      });
    });
    const against = { name: "turn", label: "turn", title: "Turn, from 0" };
    return points.length > 0 ? curveChart(chosen, metric, points, { against, scale: "zero" }) : [];
  });
}
