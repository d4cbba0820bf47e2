import { countOf } from "../util/collections.js";
import type { Backlog } from "./backlog.js";
import type { MeasuredCell } from "./cell.js";
import { known, quantileOf } from "./distribution.js";
import { ALPHA, criticalT, logsOf, meanEstimate } from "./intervals.js";
import { rateOf, rowReader } from "./metric-values.js";
import { leftOutOf } from "./rounds.js";
import { isOpenLoop } from "./settings.js";
import { effectiveShare, leastShare, pooled, type Share, shareOf } from "./shares.js";

/** What a stream must do to be good: TTFT at most, decode speed at least. */
export interface Slo {
  ttft_ms?: number;
  decode_tok_s?: number;
}

export interface CellGoodput {
  slo: Slo;
  streams: number;
  /** Of all streams: the failed ones too, and those that a crash cut off. */
  share: number;
  requests_per_s: number | null;
  output_tok_s: number | null;
  /** The share reaches the required one, and the cell is not overloaded. */
  meets_slo: boolean;
  /** The least that the true share may be, with 95% confidence. */
  share_low: number;
  /** Even `share_low` meets it, a further round would too, and under a rate the backlog is steady. */
  shown: boolean;
  /** The quantiles that the limits are held against; null without that limit. */
  ttft_p95_ms: number | null;
  decode_p5_tok_s: number | null;
  /** Requests that another tool cut off or did not save. `share_low` counts them as misses. */
  left_out: number;
}

export const REQUIRED_SHARE = 0.95;

export function waitReader(cell: MeasuredCell): (row: number) => number {
  const fromSchedule = rowReader(cell, "ttft_from_schedule_ms");
  return (row) => fromSchedule(row) || cell.table.numbers.ttft_ms.at(row);
}

/** How far inside its tightest limit a stream is; NaN when a figure that counts is unknown. `ease` widens the limits. */
export function marginReader(cell: MeasuredCell, slo: Slo, ease = 1): (row: number) => number {
  const [wait, speed] = [waitReader(cell), cell.table.numbers.decode_tok_s.read];
  return (row) =>
    Math.min(
      slo.ttft_ms === undefined ? 0 : ease * slo.ttft_ms - wait(row),
      slo.decode_tok_s === undefined ? 0 : speed(row) - slo.decode_tok_s / ease,
    );
}

/**
 * Streams miss a limit by the round, which a count with no miss in it cannot show. So the quantile that a further
 * round would have must be within each limit too, by a prediction interval.
 */
function clearsEveryRound(cell: MeasuredCell, { ttft_ms, decode_tok_s }: Slo): boolean {
  const [wait, speed] = [waitReader(cell), cell.table.numbers.decode_tok_s.read];
  const usedShares = [
    ttft_ms && ((row: number) => wait(row) / ttft_ms),
    decode_tok_s && ((row: number) => decode_tok_s / speed(row)),
  ];
  return usedShares.every((used) => {
    if (!used) return true;
    const logs = logsOf(cell.rounds.map(({ okRows }) => quantileOf(okRows, used, REQUIRED_SHARE))) ?? [0];
    const { value, error, df } = meanEstimate(logs);
    return error !== null && value + criticalT(ALPHA, df) * error * Math.sqrt(logs.length + 1) <= 0;
  });
}

/** Null when no stream can be judged, as when TTFT is asked of replies that were not streamed. */
export function goodputOf(cell: MeasuredCell, slo: Slo, backlog: Backlog | null): CellGoodput | null {
  const margin = marginReader(cell, slo);
  const { rows, okRows, rounds } = cell;
  if (rows.length === 0 || (okRows.length > 0 && okRows.every((row) => Number.isNaN(margin(row)))))
    return null;
  const byRound = rounds.map(
    (round): Share => ({ count: countOf(round.okRows, (row) => margin(row) >= 0), total: round.rows.length }),
  );
  const shares = [...byRound, ...cell.crashedRounds.map(({ count }) => ({ count: 0, total: count }))];
  const share = shareOf(pooled(shares));
  // A request that another tool left out may have missed.
  const atWorst = shares.map(({ count, total }, at) => ({
    count,
    total: total + (rounds[at]?.leftOut ?? 0),
  }));
  const share_low = leastShare(effectiveShare(atWorst));
  const keepsUp = !isOpenLoop(cell.settings) || backlog?.trend === "steady";
  const at = (limit: number | undefined, read: (row: number) => number, quantile: number) =>
    limit === undefined ? null : known(quantileOf(okRows, read, quantile));
  return {
    slo,
    streams: pooled(shares).count,
    share,
    requests_per_s: known(rateOf(rounds, (row) => (margin(row) >= 0 ? 1 : 0))),
    output_tok_s: cell.speech
      ? null
      : known(rateOf(rounds, (row) => (margin(row) >= 0 ? cell.tokensOf(row) : 0))),
    meets_slo: share >= REQUIRED_SHARE && backlog?.trend !== "growing",
    share_low,
    shown: share_low >= REQUIRED_SHARE && keepsUp && clearsEveryRound(cell, slo),
    ttft_p95_ms: at(slo.ttft_ms, waitReader(cell), REQUIRED_SHARE),
    decode_p5_tok_s: at(slo.decode_tok_s, cell.table.numbers.decode_tok_s.read, 1 - REQUIRED_SHARE),
    left_out: leftOutOf({ rounds }),
  };
}
