import {
  appliesTo,
  type ComparedName,
  METRICS,
  metricOf,
  type NameOfShape,
  type NumberField,
  suffersBurst,
} from "../schema/metrics.js";
import { countOf, maxOf, recordOf, sumOf } from "../util/collections.js";
import { freshPromptTest } from "./cache.js";
import type { MeasuredCell } from "./cell.js";
import { steadyWindow, wholeChunkFigures } from "./chunk-figures.js";
import { UNKNOWN } from "./dataset/column.js";
import type { StreamTable } from "./dataset/stream-table.js";
import { type Distribution, distributionOf, known, medianOf, quantileOf } from "./distribution.js";
import { gpuRound } from "./energy.js";
import { joulesOf, sensorShortfall } from "./power.js";
import type { MeasuredRound, Span } from "./rounds.js";
import { amountSent, laterRows } from "./sending.js";
import { isInWaves } from "./settings.js";

type RowReader = (row: number) => number;
type RowMetric = NameOfShape<"streams" | "rate">;

/** What a stream adds to a metric, where that is no field of its line. */
const COMPUTED: Partial<Record<RowMetric, (cell: MeasuredCell) => RowReader>> = {
  prefill_tok_s: prefillRate,
  ttft_from_schedule_ms: ttftFromSchedule,
  output_tok_s: ({ tokensOf }) => tokensOf,
  requests_per_s: () => () => 1,
  chars_per_s: ({ table }) => table.charsOf,
  decode_chars_s:
    ({ table, tokensOf }) =>
    (row) =>
      (table.numbers.decode_tok_s.at(row) * table.charsOf(row)) / tokensOf(row),
};

export function rowReader(cell: MeasuredCell, name: RowMetric): RowReader {
  const [field = name as NumberField] = metricOf(name).fields ?? [];
  return COMPUTED[name]?.(cell) ?? cell.table.numbers[field].read;
}

/** Each compared metric round by round: NaN where unknown, and no values where it does not apply. */
export type RoundValues = Record<ComparedName, number[]>;

/** In a smaller round, the p90 is little else than the median. */
const TAIL_STREAMS = 4;

/**
 * One value a round, since the streams of a round are not independent. With `windows`, a round counts only up
 * to its window's end.
 */
export function roundValuesOf(cell: MeasuredCell, name: ComparedName, windows?: (Span | null)[]): number[] {
  const metric = METRICS[name];
  const isMoot = name === "total_s" && cell.okRows.some((row) => cell.table.numbers.ttft_ms.at(row) >= 0);
  if (!appliesTo(name, cell.speech) || isMoot) return [];
  const read = rowReader(cell, "per" in metric ? metric.per : (name as RowMetric));
  // Such an energy is shown with its finding, but no interval or verdict may rest on it.
  const isUnsound = metric.shape === "power" && sensorShortfall(cell.rounds) !== null;
  return cell.rounds.map((round, index) => {
    const window = windows?.[index];
    const ended = ({ end }: Span) => round.okRows.filter((row) => cell.table.endOf(row) <= end);
    // A stream's wait is over before the drain, and its decoding is not.
    const rows = window ? (suffersBurst(name) ? laterRows(cell, round) : ended(window)) : round.okRows;
    if (metric.shape === "tail") return rows.length < TAIL_STREAMS ? Number.NaN : quantileOf(rows, read, 0.9);
    if (metric.shape === "streams") return medianOf(rows, read);
    if (metric.shape === "rate")
      return window
        ? amountSent(cell, round, window, read) / (window.end - window.start)
        : rateOf([round], read);
    if (round.metered.length === 0 || isUnsound) return Number.NaN;
    if (!window) return joulesOf(round) / sumOf(rows, read);
    const metered = round.metered.map(({ uuid }) => gpuRound([window], cell.samples, round.place, uuid));
    return joulesOf({ metered }) / amountSent(cell, round, window, read);
  });
}

/** Each round's median speed of a stream: tokens a second, or for speech, times real time. */
export const roundSpeeds = (speech: boolean, { rtf, decode_tok_s }: RoundValues): number[] =>
  speech ? rtf.map((value) => 1 / value) : decode_tok_s;

const AUDIO_VERDICTS = ["pass", "warn", "fail"] as const;

export type WholeCellValues = Record<NameOfShape<"number">, number | null> &
  Record<NameOfShape<"rounds" | "gaps">, Distribution | null> & {
    /** Of a speech cell's ok streams. */
    audio_verdicts: Record<(typeof AUDIO_VERDICTS)[number], number> | null;
  };

/** The metrics that are worked out for the cell as a whole. */
export function wholeCellValues(cell: MeasuredCell, roundValues: RoundValues): WholeCellValues {
  const { table, rounds, settings, speech } = cell;
  const { underruns, t_first_token: first, t_last_token: last } = table.numbers;
  const spoken = speech ? cell.okRows : [];
  const verdicts = recordOf(AUDIO_VERDICTS, (verdict) =>
    countOf(spoken, (row) => table.texts.audio_verdict.at(row) === verdict),
  );
  const overlap = maxOf(rounds, ({ rows }) => peakOverlap(rows, first.read, last.read));
  const speeds = roundSpeeds(speech, roundValues).filter(Number.isFinite);
  return {
    stalled_share: known(
      countOf(spoken, (row) => underruns.at(row) > 0) / countOf(spoken, (row) => underruns.at(row) >= 0),
    ),
    audio_verdicts: Object.values(verdicts).some(Boolean) ? verdicts : null,
    steady_output_tok_s:
      speech || isInWaves(settings) || settings.load === "trace" ? null : known(steadyRate(cell)),
    peak_overlap: settings.stream === false ? null : overlap || null,
    drift_pct:
      speeds.length < 2 ? null : known(100 * ((speeds.at(-1) as number) / (speeds[0] as number) - 1)),
    server_start_ms: distributionOf(rounds, (round) => round.line?.server_start_ms),
    itl_ms: wholeChunkFigures(cell)?.gaps.distribution() ?? null,
  };
}

function ttftFromSchedule({ table: { numbers } }: MeasuredCell): RowReader {
  if (numbers.t_scheduled.read === UNKNOWN) return UNKNOWN;
  return (row) => numbers.ttft_ms.at(row) + 1000 * (numbers.t_send.at(row) - numbers.t_scheduled.at(row));
}

function prefillRate(cell: MeasuredCell): RowReader {
  const { prompt_tokens, cached_tokens, server_prefill_ms, ttft_ms } = cell.table.numbers;
  const isFresh = freshPromptTest(cell);
  // Beside other streams TTFT holds a queue, and in a cold round the model's loading.
  const ttftIsPrefill = cell.settings.concurrency === 1 && cell.settings.warm_state !== "cold";
  if (server_prefill_ms.read === UNKNOWN && !ttftIsPrefill) return UNKNOWN;
  return (row) => {
    const ms =
      server_prefill_ms.at(row) ||
      (ttftIsPrefill && !waitedForTokens(cell.table, row) ? ttft_ms.at(row) : Number.NaN);
    return isFresh(row) ? (1000 * (prompt_tokens.at(row) - (cached_tokens.at(row) || 0))) / ms : Number.NaN;
  };
}

/** A real part of its TTFT went to output that was hidden or held back. */
function waitedForTokens({ numbers, texts }: StreamTable, row: number): boolean {
  const check = texts.token_check.at(row);
  const earlierMs = (1000 * (numbers.first_read_tokens.at(row) - 1)) / numbers.decode_tok_s.at(row);
  return check === "hidden_tokens" || check === "buffered" || earlierMs > 0.1 * numbers.ttft_ms.at(row);
}

/** A total over the ok streams, a second of the spans. NaN when a stream's amount is unknown. */
export function rateOf(rounds: MeasuredRound[], amountOf: RowReader): number {
  if (rounds.length === 0) return Number.NaN;
  const total = sumOf(rounds, (round) => sumOf(round.okRows, amountOf));
  return total === 0 ? 0 : total / sumOf(rounds, (round) => round.seconds);
}

/** The most rows that lie between their `from` and `to` at one instant. 0 when none has both. */
export function peakOverlap(rows: number[], from: RowReader, to: RowReader): number {
  let lastStart = Number.NEGATIVE_INFINITY;
  let firstEnd = Number.POSITIVE_INFINITY;
  for (const row of rows) {
    lastStart = Math.max(lastStart, from(row));
    firstEnd = Math.min(firstEnd, to(row));
  }
  // In a healthy wave all streams overlap, which needs no sorting.
  if (lastStart < firstEnd) return rows.length;
  const lasting = rows.filter((row) => to(row) > from(row));
  const [starts, ends] = [Float64Array.from(lasting, from).sort(), Float64Array.from(lasting, to).sort()];
  let peak = rows.some((row) => to(row) === from(row)) ? 1 : 0;
  let ended = 0;
  for (let started = 0; started < starts.length; started++) {
    while ((ends[ended] as number) <= (starts[started] as number)) ended++;
    peak = Math.max(peak, started + 1 - ended);
  }
  return peak;
}

/** A steady window must span this many streams' lives: with chunk times, and without. */
const [LIVES_COUNTED, LIVES_SPREAD] = [0.5, 3];

/**
 * Tokens a second in the rounds' steady windows. Without chunk times, a stream's tokens count as spread evenly
 * from its first to its last, which is wrong at a window's edges. NaN when a window is too short.
 */
function steadyRate(cell: MeasuredCell): number {
  const { t_last_token } = cell.table.numbers;
  const chunks = wholeChunkFigures(cell);
  let [tokens, seconds] = [chunks?.steadyTokens ?? 0, 0];
  for (const round of cell.rounds) {
    const { lifetime, start, end } = steadyWindow(round, cell);
    if (end - start < lifetime * (chunks ? LIVES_COUNTED : LIVES_SPREAD)) return Number.NaN;
    seconds += end - start;
    if (chunks) continue;
    tokens += sumOf(
      round.okRows,
      (row) =>
        cell.tokensOf(row) * shareWithin(cell.table.outputStart(row), t_last_token.at(row), start, end),
    );
  }
  return cell.tokensOf === UNKNOWN && cell.okRows.length > 0 ? Number.NaN : tokens / seconds;
}

function shareWithin(first: number, last: number, start: number, end: number): number {
  if (last === first) return first > start && first <= end ? 1 : 0;
  return Math.max(0, Math.min(last, end) - Math.max(first, start)) / (last - first);
}
