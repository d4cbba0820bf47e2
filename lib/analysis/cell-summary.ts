import {
  appliesTo,
  COMPARED_NAMES,
  type ComparedName,
  type Metric,
  type MetricName,
  metricOf,
  type NameOfShape,
  namesOfShape,
} from "../schema/metrics.js";
import { bestBy, countOf, groupBy, maxOf, recordOf, sumOf, tally } from "../util/collections.js";
import { type Backlog, backlogOf } from "./backlog.js";
import type { MeasuredCell } from "./cell.js";
import { NOT_NUMERIC } from "./dataset/stream-table.js";
import { byTurn, cacheHitShare, type Delivery, deliveryOf, type TurnSummary } from "./delivery.js";
import { type Distribution, distributionOf, known } from "./distribution.js";
import { type CellGoodput, goodputOf, type Slo } from "./goodput.js";
import { type Interval, intervalOf } from "./intervals.js";
import { type CellRef, cellRef } from "./labels.js";
import {
  type RoundValues,
  rateOf,
  roundValuesOf,
  rowReader,
  type WholeCellValues,
  wholeCellValues,
} from "./metric-values.js";
import { type Power, powerOf } from "./power.js";
import { estimateOver, type Sampling, samplingOf } from "./sampling.js";
import { sendingWindow } from "./sending.js";
import { type Memory, memoryOf, type ServerView, serverViewOf } from "./server-view.js";
import { type CellSettings, isInWaves, loadOf } from "./settings.js";
import { pooled } from "./shares.js";

interface CellFigures {
  simulated: boolean;
  /** Its streams are audio: `ttft_ms` is to the first audio, and token figures are null. */
  speech: boolean;
  rounds: number;
  rounds_abandoned: number;
  streams: number;
  ok: number;
  failed: number;
  /** Lines of waves and rounds that were cut short or paused. They count in nothing else. */
  streams_excluded: number;
  errors: Record<string, number>;
  distinct_texts: number;
  intervals: Record<ComparedName, Interval | null>;
  power: Power | null;
  goodput: CellGoodput | null;
  findings: { code: string; message: string }[];
  /** How often the server stopped answering; the streams of the rounds that were redone for that, and their failures. */
  crashes: number;
  streams_in_crashes: number;
  failed_in_crashes: number;
  backlog: Backlog | null;
  /** Of the ok streams' prompt tokens, by the server's count. */
  cache_hit_share: number | null;
  delivery: Delivery;
  by_turn: TurnSummary[] | null;
  sampling: Sampling;
  memory: Memory;
  server: ServerView | null;
  /** Of imported lines, the tool that measured them, with its version. */
  measured_by: string | null;
  [name: `header_${string}`]: Distribution;
}

export type CellSummary = CellRef &
  CellSettings &
  CellFigures &
  Record<NameOfShape<"streams">, Distribution | null> &
  Record<NameOfShape<"rate">, number | null> &
  WholeCellValues;

export interface SummarizedCell extends MeasuredCell {
  summary: CellSummary;
  roundValues: RoundValues;
  /** What conclusions rest on: the same, but for a closed loop only while it was sending. */
  judgedValues: RoundValues;
  /** Of a closed loop: how many of its rounds went on sending for long enough to be judged so. */
  windowedRounds: number;
}

export const isOverloaded = ({ backlog }: CellSummary): boolean => backlog?.trend === "growing";

export function summarizeCell(cell: MeasuredCell, slo: Slo | null): SummarizedCell {
  const { rounds, okRows, speech } = cell;
  const roundValues = recordOf(COMPARED_NAMES, (name) => roundValuesOf(cell, name));
  const windows = rounds.map((round) => sendingWindow(cell, round));
  const judgedValues =
    windows.length > 0 && windows.every(Boolean)
      ? recordOf(COMPARED_NAMES, (name) => roundValuesOf(cell, name, windows))
      : roundValues;
  const backlog = backlogOf(cell);
  const lost = pooled(cell.crashedRounds);
  const intervals = recordOf(COMPARED_NAMES, (name) =>
    intervalOf(roundValues[name], (logs) => estimateOver(cell, logs)),
  );
  const summary: CellSummary = {
    ...cellRef(cell),
    ...cell.settings,
    simulated: cell.simulated,
    speech,
    ...countsOf(cell),
    ...recordOf(namesOfShape("streams"), (name) =>
      appliesTo(name, speech) ? distributionOf(okRows, rowReader(cell, name)) : null,
    ),
    ...headerDistributions(cell),
    ...recordOf(namesOfShape("rate"), (name) =>
      appliesTo(name, speech) ? known(rateOf(rounds, rowReader(cell, name))) : null,
    ),
    ...wholeCellValues(cell, roundValues),
    intervals,
    power: powerOf(cell),
    goodput: slo && goodputOf(cell, slo, backlog),
    findings: [],
    crashes: cell.crashes,
    streams_in_crashes: lost.total,
    failed_in_crashes: lost.count,
    backlog,
    cache_hit_share: cacheHitShare(cell),
    delivery: deliveryOf(cell),
    by_turn: byTurn(cell),
    sampling: samplingOf(cell, intervals, roundValues),
    memory: memoryOf(cell),
    server: serverViewOf(cell),
    measured_by: cell.source?.tool ?? null,
  };
  return { ...cell, summary, roundValues, judgedValues, windowedRounds: countOf(windows, Boolean) };
}

function countsOf({ table, rounds, rows, okRows, abandoned, cutShort, paused, distinctTexts }: MeasuredCell) {
  const kinds = (rows === okRows ? [] : rows)
    .filter((row) => !table.isOk(row))
    .map((row) => table.errorKind.at(row));
  return {
    rounds: rounds.length,
    rounds_abandoned: abandoned.size,
    streams: rows.length,
    ok: okRows.length,
    failed: rows.length - okRows.length,
    streams_excluded: sumOf([...cutShort, ...paused], (part) => part.rows.length),
    errors: Object.fromEntries(tally(kinds)),
    distinct_texts: distinctTexts,
  };
}

function headerDistributions({ table, okRows }: MeasuredCell): Record<`header_${string}`, Distribution> {
  const numeric = [...table.headers].filter(
    ([, column]) => !okRows.some((row) => column.at(row) === NOT_NUMERIC),
  );
  const entries = numeric.map(([name, column]) => [name, distributionOf(okRows, column.read)]);
  return Object.fromEntries(entries.filter(([, distribution]) => distribution !== null));
}

const TELLS: Record<NonNullable<Metric["when"]>, (cell: CellSummary) => boolean> = {
  no_ttft: (cell) => !cell.speech && cell.ttft_ms === null,
  thinks_first: ({ ttfa_ms, ttft_ms }) => (ttfa_ms?.p50 ?? 0) > 1.01 * (ttft_ms?.p50 ?? 0),
  cold: (cell) => cell.warm_state === "cold",
  sustained: (cell) => !isInWaves(cell),
  stalls: (cell) => Boolean(cell.stalled_share),
};

/** A metric's value for tables and charts: null where it is unknown or tells nothing. */
export function shownValue(cell: CellSummary, name: MetricName): Distribution | number | null {
  const { shape, when } = metricOf(name);
  if (when && !TELLS[when](cell)) return null;
  if (shape === "power") return cell.power?.[name as NameOfShape<"power">] ?? null;
  if (shape === "tail") return cell.intervals[name as ComparedName]?.estimate ?? null;
  return cell[name as Exclude<MetricName, NameOfShape<"power" | "tail">>];
}

/** The cells of the workload that speaks for a run: the heaviest of those that most arms completed, warm if it can be. */
export function mainWorkload(cells: CellSummary[]): CellSummary[] {
  const workloads = groupBy(cells, ({ cell }) => cell);
  const answered = (group: CellSummary[]) => group.filter(({ ok }) => ok > 0).length;
  const most = maxOf(workloads, answered);
  const common = workloads.filter((group) => answered(group) === most);
  const streamedFirst = common.toSorted(
    ([a], [b]) => Number(a.stream === false) - Number(b.stream === false),
  );
  const warm = streamedFirst.filter(([{ warm_state }]) => warm_state !== "cold");
  return bestBy(warm.length > 0 ? warm : common, ([cell]) => loadOf(cell)) ?? [];
}
