import { type MeasuredCell, skippedIn } from "../read/run.js";
import { replaysSessions } from "../read/settings.js";
import type { StreamTable } from "../read/stream-table.js";
import { countOf, groupBy, maxOf, sumOf } from "../util/collections.js";
import {
  type Distribution,
  distributionOf,
  known,
  medianOf,
  quantileOf,
  UNKNOWN,
} from "../util/distribution.js";
import { sessionsIn } from "./sessions.js";
import { peakOverlap } from "./stream-values.js";

/** Totals over the ok streams for which both are known. */
interface Tokens {
  asked: number;
  delivered: number;
}

/** The workload that arrived, against the one that was meant. */
export interface Delivery {
  prompt_tokens: Tokens | null;
  output_tokens: Tokens | null;
  /** Under a schedule, how late the sends were. */
  send_late_ms: Distribution | null;
  /** The most that `cache_hit_share` could be, with an unlimited cache. */
  cache_hit_ceiling: number | null;
  /** An estimate from prefill times, where the server does not count its hits. */
  cache_hit_share_by_timing: number | null;
  /** Requests of a trace or of sessions that did not fit the context, and were not sent. */
  requests_skipped: number;
  /** Of conversations and agents. */
  sessions: {
    started: number;
    /** Those that a failure ended early, and those that did not fit the context. */
    cut_short: number;
    skipped: number;
    /** The most requests that were open at once. */
    peak_requests: number | null;
    /** How many pauses `max_pause_s` cut, and by how much in all. */
    pauses_cut: number;
    pause_cut_s: number;
  } | null;
}

export interface TurnSummary {
  turn: number;
  streams: number;
  failed: number;
  ttft_ms: Distribution | null;
  decode_tok_s: Distribution | null;
  prompt_tokens: Distribution | null;
  cache_hit_share: number | null;
  cache_hit_share_by_timing: number | null;
}

/** The prompt tokens that a stream was meant to have; NaN for the user's own text. */
export const askedTokens = ({ numbers }: StreamTable, row: number): number =>
  numbers.prompt_length.at(row) +
  (numbers.turn.at(row) > 0 ? numbers.context_tokens.at(row) : numbers.context_tokens.at(row) || 0);

/** A tool call or a grammar may end it, so its `max_tokens` is only a limit. */
export const hasNaturalLength = ({ numbers, texts }: StreamTable, row: number): boolean =>
  numbers.tool_calls.at(row) >= 0 || texts.output_format.at(row) !== null;

function tokensOf(
  rows: number[],
  asked: (row: number) => number,
  delivered: (row: number) => number,
): Tokens | null {
  const totals = { asked: 0, delivered: 0 };
  for (const row of rows) {
    if (Number.isNaN(asked(row) + delivered(row))) continue;
    totals.asked += asked(row);
    totals.delivered += delivered(row);
  }
  return totals.asked > 0 ? totals : null;
}

/** By the server's count. Some servers leave the count out where it is 0. */
export function cacheHitShare({ table: { numbers }, okRows }: MeasuredCell, rows = okRows): number | null {
  const cached = numbers.cached_tokens.read;
  if (cached === UNKNOWN || !okRows.some((row) => cached(row) >= 0)) return null;
  return known(sumOf(rows, (row) => cached(row) || 0) / sumOf(rows, numbers.prompt_tokens.read));
}

/** Estimates with the least and the most overhead must agree within this share of what could be cached. */
const AGREEING_HITS = 0.3;

/**
 * How much less time the prompts took than at the pace of those that nothing can have been cached of. Attention
 * makes later tokens dearer, so it reads low. Null without the server's own prefill times, unless streams ran alone.
 */
function hitShareByTiming(cell: MeasuredCell, rows: number[]): number | null {
  const { okRows, settings, table } = cell;
  const {
    cacheable_tokens: cacheable,
    prompt_tokens: prompt,
    server_prefill_ms,
    ttft_ms,
    fill_ms,
  } = table.numbers;
  if (cell.voided.includes("cached_tokens") || cacheHitShare(cell) !== null) return null;
  const isServers = okRows.some((row) => server_prefill_ms.at(row) > 0);
  if (!isServers && settings.concurrency !== 1) return null;
  const msOf = (isServers ? server_prefill_ms : ttft_ms).read;
  const coldMs = (row: number) => (cacheable.at(row) === 0 ? msOf(row) : fill_ms.at(row));
  const coldTokens = (row: number) => cacheable.at(row) || prompt.at(row);
  function savedWith(overheadMs: number): number {
    const pace = medianOf(okRows, (row) => (coldMs(row) - overheadMs) / coldTokens(row));
    const saved = (row: number) => prompt.at(row) - (msOf(row) - overheadMs) / Math.max(pace, 1e-9);
    return sumOf(rows, (row) => Math.min(cacheable.at(row), Math.max(0, saved(row))));
  }
  // TTFT also holds an overhead, of which we know only that it is under the least time seen.
  const mostOverhead = isServers ? 0 : Math.min(quantileOf(okRows, msOf, 0), quantileOf(okRows, coldMs, 0));
  const [plain, other] = [savedWith(0), savedWith(mostOverhead)];
  if (Math.abs(plain - other) > AGREEING_HITS * sumOf(rows, cacheable.read)) return null;
  return known(Math.min(plain, other) / sumOf(rows, prompt.read));
}

export function deliveryOf(cell: MeasuredCell): Delivery {
  const { table, rows, okRows, rounds } = cell;
  const { prompt_tokens, completion_tokens, max_tokens, cacheable_tokens, t_send, t_scheduled } =
    table.numbers;
  const cacheable = (row: number) => Math.min(cacheable_tokens.at(row), prompt_tokens.at(row));
  const ceiling =
    cacheable_tokens.read === UNKNOWN
      ? null
      : known(sumOf(okRows, cacheable) / sumOf(okRows, prompt_tokens.read));
  return {
    prompt_tokens: tokensOf(okRows, (row) => askedTokens(table, row), prompt_tokens.read),
    output_tokens: tokensOf(
      okRows,
      (row) => (hasNaturalLength(table, row) ? Number.NaN : max_tokens.at(row)),
      completion_tokens.read,
    ),
    send_late_ms:
      t_scheduled.read === UNKNOWN
        ? null
        : distributionOf(rows, (row) => 1000 * (t_send.at(row) - t_scheduled.at(row))),
    cache_hit_ceiling: ceiling,
    cache_hit_share_by_timing: ceiling ? hitShareByTiming(cell, okRows) : null,
    requests_skipped: sumOf(rounds, skippedIn),
    sessions: isConversation(cell) ? sessionsOf(cell) : null,
  };
}

function sessionsOf(cell: MeasuredCell): Delivery["sessions"] {
  const { table, rows, rounds } = cell;
  const { t_send, turn, turns, pause_cut_s } = table.numbers;
  const sessions = sessionsIn(cell, rows);
  const endsEarly = (row: number) => !table.isOk(row) && turn.at(row) + 1 < turns.at(row);
  return {
    // Imported lines number their turns, and do not say how many a session has.
    started: sessions.length || countOf(rows, (row) => turn.at(row) === 0),
    cut_short: countOf(sessions, (own) => !replaysSessions(cell.settings) && own.some(endsEarly)),
    skipped: sumOf(rounds, ({ line }) => line?.sessions_skipped ?? 0),
    peak_requests: maxOf(rounds, (round) => peakOverlap(round.rows, t_send.read, table.endOf)) || null,
    pauses_cut: countOf(rows, (row) => pause_cut_s.at(row) > 0),
    pause_cut_s: sumOf(rows, (row) => pause_cut_s.at(row) || 0),
  };
}

const isConversation = ({ table: { numbers }, rows }: MeasuredCell): boolean =>
  numbers.turns.at(rows[0] ?? 0) > 0 ||
  (numbers.turn.read !== UNKNOWN && quantileOf(rows, numbers.turn.read, 1) > 0);

export function byTurn(cell: MeasuredCell): TurnSummary[] | null {
  if (!isConversation(cell)) return null;
  const { table } = cell;
  const turns = groupBy(cell.rows, table.numbers.turn.read).map((rows): TurnSummary => {
    const ok = table.okAmong(rows);
    const over = (name: "ttft_ms" | "decode_tok_s" | "prompt_tokens") =>
      distributionOf(ok, table.numbers[name].read);
    return {
      turn: table.numbers.turn.at(rows[0]),
      streams: rows.length,
      failed: rows.length - ok.length,
      ttft_ms: over("ttft_ms"),
      decode_tok_s: over("decode_tok_s"),
      prompt_tokens: over("prompt_tokens"),
      cache_hit_share: cacheHitShare(cell, ok),
      cache_hit_share_by_timing: hitShareByTiming(cell, ok),
    };
  });
  return turns.sort((a, b) => a.turn - b.turn);
}
