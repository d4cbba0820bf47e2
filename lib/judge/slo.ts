import { mean, sampleStandardDeviation } from "simple-statistics";
import { type Backlog, backlogOf } from "../figures/backlog.js";
import type { SummarizedCell } from "../figures/cell-summary.js";
import { ALPHA, criticalT, deviationBound } from "../figures/intervals.js";
import { effectiveShare, leastShare, pooled, type Share, shareOf } from "../figures/shares.js";
import { rateOf, ttftFromSchedule } from "../figures/stream-values.js";
import { leftOutOf, type MeasuredCell, skippedIn } from "../read/run.js";
import { isOpenLoop } from "../read/settings.js";
import type { RowReader } from "../read/stream-table.js";
import { countOf, joinLists } from "../util/collections.js";
import { known, medianOf, quantileOf } from "../util/distribution.js";

/** What a stream must do to be good: decode speed at least, and the others at most. */
export interface Slo {
  ttft_ms?: number;
  decode_tok_s?: number;
  total_s?: number;
  /** Of its longest gap. */
  itl_ms?: number;
}

export const REQUIRED_SHARE = 0.95;
/** The normal quantile of that share. */
export const REQUIRED_Z = 1.645;
/** A request that failed or was not sent counts as this many times over the limit, and none counts as worse. */
const WORST = Math.log(100);

export type Outcome = "pass" | "fail" | "undecided";

/** What a cell's rounds say about an SLO. The table, a capacity and a search all rest on this one test. */
export interface SloTest {
  outcome: Outcome;
  /** By the estimate alone. */
  meets: boolean;
  /** It passes, on enough streams, and under a rate the backlog is steady. */
  shown: boolean;
  rounds: number;
  /** The good streams, among all requests that were due. */
  share: Share;
  /** The least that their true share may be, with 95% confidence. */
  shareLow: number;
  /** The logarithm of how much of its tightest limit the 95th percentile stream uses: under 0 is within it. */
  margin: number;
  /** The same of each round. */
  margins: number[];
  /** Of the one-sided 95% interval of `margin`; null for one round. */
  halfWidth: number | null;
  trend: Backlog["trend"] | null;
  /** Half its streams miss, or its backlog grows by a tenth of its rate. */
  isGrossMiss: boolean;
}

export interface CellGoodput {
  slo: Slo;
  streams: number;
  /** Of all requests: also those that failed, that a crash cut off, and that did not fit the context. */
  share: number;
  requests_per_s: number | null;
  output_tok_s: number | null;
  /** The share reaches the required one, and the cell is not overloaded. */
  meets_slo: boolean;
  /** The least that the true share may be, with 95% confidence. */
  share_low: number;
  /** Even `share_low` meets it, the rounds' spread leaves room, and under a rate the backlog is steady. */
  shown: boolean;
  /** The quantiles that the limits are held against; null without that limit. */
  ttft_p95_ms: number | null;
  decode_p5_tok_s: number | null;
  /** Requests that another tool cut off or did not save. `share_low` counts them as misses. */
  left_out: number;
  total_p95_s: number | null;
  itl_max_p95_ms: number | null;
}

function waitReader(cell: MeasuredCell): RowReader {
  const [fromSchedule, { numbers, isHeld }] = [ttftFromSchedule(cell), cell.table];
  const toCall = (row: number) =>
    1000 * (numbers.t_tool_call.at(row) - (numbers.t_scheduled.at(row) || numbers.t_send.at(row)));
  return (row) => fromSchedule(row) || (isHeld(row) ? toCall(row) : numbers.ttft_ms.at(row));
}

/** Under a rate it counts from the schedule, as the wait does. */
function totalReader({ table: { numbers } }: MeasuredCell): RowReader {
  return (row) => numbers.total_s.at(row) + (numbers.t_send.at(row) - numbers.t_scheduled.at(row) || 0);
}

/** An answer of one token has no gap. */
function gapReader({ table: { numbers } }: MeasuredCell): RowReader {
  return (row) => (numbers.completion_tokens.at(row) === 1 ? 0 : numbers.itl_max_ms.at(row));
}

/** The logarithm of how much of its tightest limit an ok stream uses; NaN when a figure that counts is unknown. */
export function usedReader(cell: MeasuredCell, { ttft_ms, decode_tok_s, total_s, itl_ms }: Slo): RowReader {
  const { decode_tok_s: speed, completion_tokens: tokens } = cell.table.numbers;
  const [wait, total, gap] = [waitReader(cell), totalReader(cell), gapReader(cell)];
  const use = (limit: number | undefined, read: RowReader, row: number) => (limit ? read(row) / limit : 0);
  // An answer of one token has no decoding to be slow in, and that of a held call is part of its wait.
  const decodeUse = (row: number) =>
    decode_tok_s && tokens.at(row) !== 1 && !(ttft_ms && cell.table.isHeld(row))
      ? decode_tok_s / speed.at(row)
      : 0;
  return (row) =>
    Math.log(
      Math.max(
        use(ttft_ms, wait, row),
        decodeUse(row),
        use(total_s, total, row),
        use(itl_ms, gap, row),
        1e-9,
      ),
    );
}

/** A stream that lacks a figure of the SLO counts as a miss, so such streams must not by themselves make the cell miss. */
export function canJudge(cell: MeasuredCell, slo: Slo): boolean {
  const { rows, okRows } = cell;
  const used = usedReader(cell, slo);
  const unknown = countOf(okRows, (row) => Number.isNaN(used(row)));
  const good = countOf(okRows, (row) => used(row) <= 0);
  if (unknown === okRows.length) return unknown === 0 && rows.length > 0;
  return (
    rows.length - unknown >= REQUIRED_SHARE * rows.length || good + unknown < REQUIRED_SHARE * rows.length
  );
}

/**
 * Streams of a round are not independent, so the round is the unit. To pass, the pooled percentile must clear the
 * limit by more than the rounds' own differ. If any request missed, their count must bear that out.
 */
export function testSlo(cell: MeasuredCell, slo: Slo, backlog = backlogOf(cell)): SloTest {
  const { rounds, crashedRounds, settings } = cell;
  const read = usedReader(cell, slo);
  const used = rounds.map((round) => [
    ...round.okRows.map((row) => Math.min(WORST, known(read(row)) ?? WORST)),
    ...new Array<number>(round.rows.length - round.okRows.length + skippedIn(round)).fill(WORST),
  ]);
  const shares = [
    ...used.map((own): Share => ({ count: countOf(own, (each) => each <= 0), total: own.length })),
    ...crashedRounds.map(({ count }) => ({ count: 0, total: count })),
  ];
  const share = pooled(shares);
  // A request that another tool left out may have missed.
  const shareLow = leastShare(
    effectiveShare(
      shares.map(({ count, total }, at) => ({ count, total: total + (rounds[at]?.leftOut ?? 0) })),
    ),
  );
  const margins = used.map((own) => quantileOf(own, Number, REQUIRED_SHARE));
  const margin = quantileOf(joinLists(used), Number, REQUIRED_SHARE);
  const halfWidth = halfWidthAround(margin, margins, used);
  const trend = isOpenLoop(settings) ? (backlog?.trend ?? "unsure") : null;
  const meets = shareOf(share) >= REQUIRED_SHARE && trend !== "growing";
  const isCounted = shareLow >= REQUIRED_SHARE;
  const passes =
    meets &&
    trend !== "doubtful" &&
    (isCounted || share.count === share.total) &&
    halfWidth !== null &&
    margin + halfWidth <= 0;
  const { count, total } = effectiveShare(shares);
  const misses =
    halfWidth !== null &&
    shareOf(share) < REQUIRED_SHARE &&
    (margin > halfWidth || leastShare({ count: total - count, total }) > 1 - REQUIRED_SHARE);
  return {
    outcome: passes ? "pass" : misses || trend === "growing" ? "fail" : "undecided",
    meets,
    shown: passes && isCounted && trend !== "unsure",
    rounds: rounds.length,
    share,
    shareLow,
    margin,
    margins,
    halfWidth,
    trend,
    isGrossMiss:
      shareOf(share) < 0.5 ||
      (backlog?.trend === "growing" && backlog.growth_per_s > 0.1 * (settings.rate ?? 0)),
  };
}

/**
 * Much as for a tolerance limit. The more alike a round's streams are, the further the percentile of all lies above
 * a usual round's, and the more it hangs on the rounds' spread. A few rounds seldom show how far, so the spreads tell too.
 */
function halfWidthAround(pooledMargin: number, margins: number[], used: number[][]): number | null {
  const { length } = margins;
  if (length < 2) return null;
  const [usual, between] = [mean(margins), sampleStandardDeviation(margins)];
  const within = (usual - mean(used.map((own) => medianOf(own, Number)))) / REQUIRED_Z;
  const above = Math.max(pooledMargin - usual, REQUIRED_Z * (Math.hypot(between, within) - within));
  // The errors of the mean and of the deviation, joined as Zou and Donner do.
  const ofMean = (criticalT(2 * ALPHA, length - 1) * between) / Math.sqrt(length);
  const ofSpread = Math.min(above, REQUIRED_Z * between) * (deviationBound(ALPHA, length - 1) - 1);
  return Math.hypot(ofMean, ofSpread);
}

export function goodputOf(cell: SummarizedCell, slo: Slo): CellGoodput | null {
  if (!canJudge(cell, slo)) return null;
  const { rounds, okRows, table, summary } = cell;
  const { share, shareLow, meets, shown } = testSlo(cell, slo, summary.backlog);
  const used = usedReader(cell, slo);
  const goodRate = (amountOf: RowReader) =>
    known(rateOf(rounds, (row) => (used(row) <= 0 ? amountOf(row) : 0)));
  const at = (limit: number | undefined, read: RowReader, quantile: number) =>
    limit === undefined ? null : known(quantileOf(okRows, read, quantile));
  return {
    slo,
    streams: share.count,
    share: shareOf(share),
    requests_per_s: goodRate(() => 1),
    output_tok_s: summary.output_tok_s === null ? null : goodRate(table.numbers.completion_tokens.read),
    meets_slo: meets,
    share_low: shareLow,
    shown,
    ttft_p95_ms: at(slo.ttft_ms, waitReader(cell), REQUIRED_SHARE),
    decode_p5_tok_s: at(slo.decode_tok_s, table.numbers.decode_tok_s.read, 1 - REQUIRED_SHARE),
    left_out: leftOutOf(cell),
    total_p95_s: at(slo.total_s, totalReader(cell), REQUIRED_SHARE),
    itl_max_p95_ms: at(slo.itl_ms, gapReader(cell), REQUIRED_SHARE),
  };
}
