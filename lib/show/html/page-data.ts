import { roundValues } from "../../figures/estimate.js";
import { type ComparedName, FIGURES } from "../../figures/table.js";
import type { CellSummary, JudgedCell } from "../../judge/cell.js";
import { barredFromFrontier } from "../../judge/claims.js";
import { cellFinder, cellRef, keyOfCell, type MeasuredRound } from "../../read/run.js";
import { LOAD_LEVELS, workloadOf } from "../../read/settings.js";
import { firstPassing, groupBy, sumOf, thinned } from "../../util/collections.js";
import { known, quantileOf } from "../../util/distribution.js";
import type { Comparison } from "../comparison.js";
import type { Analysis } from "../summary.js";
import { type CellDetail, ChartedCells, type PageData } from "./charted-cells.js";
import { MAX_LENGTHS } from "./charts/lengths.js";
import { ROOMS } from "./charts/panels.js";
import { typicalRounds } from "./charts/timeline.js";
import { CHARTED_METRICS, FRONTIERS } from "./metrics.js";
import { FULL_ROOM, type Room, type RoundDetail, roundDetail } from "./round-details.js";

/** A page carries about so many streams, and so many readings of each kind. Beyond, the largest rounds give up some. */
const BUDGET = 40_000;
const LEAST_A_ROUND = 2;

export function pageDataOf({ summary, cells }: Analysis, comparison: Comparison | null): PageData {
  const rounds = cells.flatMap((cell) => cell.rounds);
  const isOver = (most: number) => sumOf(rounds, ({ rows }) => Math.min(rows.length, most + 1)) > BUDGET;
  const room = {
    streams: Math.max(LEAST_A_ROUND, firstPassing(FULL_ROOM.streams, isOver)),
    readings: Math.max(LEAST_A_ROUND, Math.min(FULL_ROOM.readings, Math.floor(BUDGET / rounds.length))),
  };
  const barred = barredOf(cells);
  const details = cells.map(
    (cell): CellDetail => ({
      ...cellRef(cell),
      planned: cell.planned,
      quartiles: quartilesOf(cell),
      barred: barred.get(keyOfCell(cell)) ?? {},
      lengths: lengthsOf(cell, Math.min(MAX_LENGTHS, Math.ceil(BUDGET / cells.length))),
      rounds: roundsOf(cell, room),
    }),
  );
  const data = { summary, comparison, details };
  // The timelines that the page opens with, and that are exported, give up nothing to the other rounds.
  const judged = cellFinder(cells);
  for (const { cell, at, round } of typicalRounds(new ChartedCells(data, ROOMS.page)))
    Object.assign(round, roundDetail(judged(cell), judged(cell).rounds[at] as MeasuredRound, FULL_ROOM));
  return data;
}

const metricsOf = (summary: CellSummary) =>
  CHARTED_METRICS.filter((metric) => metric.value(summary) !== null);

function quartilesOf(cell: JudgedCell): CellDetail["quartiles"] {
  const entries = metricsOf(cell.summary).flatMap(({ distribution: name, charts }) => {
    if (!name || !charts.includes("box")) return [];
    return [
      [name, [0.25, 0.75].map((share) => quantileOf(cell.okRows, FIGURES[name].ofStream(cell), share))],
    ];
  });
  return Object.fromEntries(entries);
}

function roundsOf(cell: JudgedCell, room: Room): RoundDetail[] {
  const names = metricsOf(cell.summary).flatMap(({ headline, charts }) =>
    headline && charts.some((kind) => kind !== "speed") ? headline : [],
  );
  const values = names.map((name): [ComparedName, number[]] => [name, roundValues(cell, name)]);
  return cell.rounds.map((round, at) => ({
    ...roundDetail(cell, round, room),
    values: Object.fromEntries(values.map(([name, own]) => [name, known(own[at])])),
  }));
}

function lengthsOf({ summary, table, okRows }: JudgedCell, most: number): CellDetail["lengths"] {
  const { prompt_tokens: sizes, prompt_length_range } = summary;
  if (!sizes || !summary.ttft_ms || (prompt_length_range === null && sizes.max <= 2 * sizes.min)) return [];
  const { prompt_tokens, ttft_ms } = table.numbers;
  const rows = okRows.filter((row) => prompt_tokens.at(row) > 0 && ttft_ms.at(row) >= 0);
  return thinned(rows, most).map((row) => [prompt_tokens.at(row), ttft_ms.at(row)]);
}

/** That takes the streams, so it is settled here, among all the cells of a workload. */
function barredOf(cells: JudgedCell[]): Map<string, CellDetail["barred"]> {
  const reasons = new Map<string, CellDetail["barred"]>();
  for (const group of groupBy(cells, ({ summary }) => workloadOf(summary, LOAD_LEVELS)))
    for (const { id, total, latency } of FRONTIERS) {
      const drawn = group.filter(({ summary }) => total.value(summary) && latency.value(summary));
      const figures = [total.headline, latency.headline] as ComparedName[];
      for (const { cell, obstacle } of barredFromFrontier(drawn, figures))
        reasons.set(keyOfCell(cell), { ...reasons.get(keyOfCell(cell)), [id]: obstacle.reason });
    }
  return reasons;
}
