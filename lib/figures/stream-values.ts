import type { MeasuredCell, MeasuredRound, Stretch } from "../read/run.js";
import { isInWaves, isReplay } from "../read/settings.js";
import type { RowReader, StreamTable } from "../read/stream-table.js";
import { steadyWindow } from "../read/windows.js";
import { countOf, maxOf, sumOf } from "../util/collections.js";
import { medianOf, UNKNOWN } from "../util/distribution.js";
import { freshPromptTest } from "./cache.js";
import type { Share } from "./shares.js";

export const isStreamed = ({ table, okRows }: MeasuredCell): boolean =>
  okRows.some((row) => table.numbers.ttft_ms.at(row) >= 0);

export const hasHeldCalls = ({ table, okRows }: MeasuredCell): boolean =>
  table.texts.token_check.has("held_call") && okRows.some(table.isHeld);

export const hasTools = ({ table: { numbers }, okRows }: MeasuredCell): boolean =>
  numbers.tool_calls.read !== UNKNOWN && okRows.some((row) => numbers.tool_calls.at(row) >= 0);

/** Of these streams' calls, how many were valid. */
export function validCalls({ table: { numbers } }: MeasuredCell, rows: number[]): Share {
  const judged =
    numbers.tool_calls_valid.read === UNKNOWN
      ? []
      : rows.filter((row) => numbers.tool_calls_valid.at(row) >= 0);
  return {
    count: sumOf(judged, numbers.tool_calls_valid.read),
    total: sumOf(judged, numbers.tool_calls.read),
  };
}

/** Of the streams that had tools, how many called one. */
export function callingStreams({ table: { numbers } }: MeasuredCell, rows: number[]): Share {
  const among = (least: number) =>
    numbers.tool_calls.read === UNKNOWN ? 0 : countOf(rows, (row) => numbers.tool_calls.at(row) >= least);
  return { count: among(1), total: among(0) };
}

export function stalledShare({ table: { numbers }, okRows }: MeasuredCell): number {
  const among = (test: (underruns: number) => boolean) =>
    countOf(okRows, (row) => test(numbers.underruns.at(row)));
  return among((count) => count > 0) / among((count) => count >= 0);
}

export function mostGenerating(cell: MeasuredCell): number | null {
  const {
    table: { numbers },
    rounds,
    settings,
  } = cell;
  if (settings.stream === false || hasHeldCalls(cell)) return null;
  return (
    maxOf(rounds, ({ rows }) => peakOverlap(rows, numbers.t_first_token.read, numbers.t_last_token.read)) ||
    null
  );
}

export function driftPct({ table: { numbers }, rounds, speech }: MeasuredCell): number | null {
  const speedOf = ({ okRows }: MeasuredRound) =>
    speech ? 1 / medianOf(okRows, numbers.rtf.read) : medianOf(okRows, numbers.decode_tok_s.read);
  const hasSpeed = (round: MeasuredRound) => Number.isFinite(speedOf(round));
  const [first, last] = [rounds.find(hasSpeed), rounds.findLast(hasSpeed)];
  return first && last && first !== last ? 100 * (speedOf(last) / speedOf(first) - 1) : null;
}

export function ttftFromSchedule({ table: { numbers } }: MeasuredCell): RowReader {
  if (numbers.t_scheduled.read === UNKNOWN) return UNKNOWN;
  return (row) => numbers.ttft_ms.at(row) + 1000 * (numbers.t_send.at(row) - numbers.t_scheduled.at(row));
}

/** Uncached prompt tokens over the server's prefill time, or over a lone warm stream's TTFT. */
export function prefillRate(cell: MeasuredCell): RowReader {
  const { prompt_tokens, cached_tokens, server_prefill_ms, ttft_ms } = cell.table.numbers;
  // Without the count of cached tokens, it is unknown how many were computed.
  if (cell.voided.includes("cached_tokens")) return UNKNOWN;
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
  // A reply may open with a call, whose first tokens are held back.
  if (numbers.tool_calls.at(row) > 0) return true;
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
export function steadyRate(cell: MeasuredCell): number {
  const { t_last_token, completion_tokens } = cell.table.numbers;
  const isUncounted = completion_tokens.read === UNKNOWN && cell.okRows.length > 0;
  if (isInWaves(cell.settings) || isReplay(cell.settings) || isUncounted) return Number.NaN;
  const chunks = cell.chunks?.isWhole && cell.chunks;
  let [tokens, seconds] = [chunks ? chunks.steadyTokens : 0, 0];
  for (const round of cell.rounds) {
    const { lifetime, start, end } = steadyWindow(round, cell);
    if (end - start < lifetime * (chunks ? LIVES_COUNTED : LIVES_SPREAD)) return Number.NaN;
    seconds += end - start;
    if (chunks) continue;
    tokens += sumOf(
      round.okRows,
      (row) =>
        completion_tokens.at(row) *
        shareWithin(cell.table.outputStart(row), t_last_token.at(row), start, end),
    );
  }
  return tokens / seconds;
}

function shareWithin(first: number, last: number, start: number, end: number): number {
  if (last === first) return first > start && first <= end ? 1 : 0;
  return Math.max(0, Math.min(last, end) - Math.max(first, start)) / (last - first);
}

/** How much of the round's output came within the window. */
export function amountSent(
  cell: MeasuredCell,
  round: MeasuredRound,
  { end }: Stretch,
  amountOf: RowReader,
): number {
  const shares = cell.chunks?.isWhole ? cell.chunks.sentShares : null;
  const last = cell.table.numbers.t_last_token.read;
  const first = cell.table.outputStart;
  const ended = round.okRows.filter((row) => last(row) <= end);
  const open = round.okRows.filter((row) => last(row) > end && first(row) < end);
  const whole = sumOf(ended, amountOf);
  if (shares) return whole + sumOf(open, (row) => amountOf(row) * (shares.get(row) ?? 0));
  // An open stream speeds up in the drain, so an even spread gives it too much. The ended ones show the pace before.
  const evenly = sumOf(open, (row) => (amountOf(row) * (end - first(row))) / (last(row) - first(row)));
  const pace = whole / sumOf(ended, (row) => last(row) - first(row));
  const paced = sumOf(open, (row) => Math.min(amountOf(row), pace * (end - first(row))));
  return whole + Math.min(evenly, paced || evenly);
}
