import { mean, sampleStandardDeviation } from "simple-statistics";
import { countOf, joinLists, joinRows } from "../../util/collections.js";
import { type Backlog, backlogOf } from "../backlog.js";
import type { MeasuredCell } from "../cell.js";
import { quantileOf } from "../distribution.js";
import { REQUIRED_SHARE, type Slo, waitReader } from "../goodput.js";
import { ALPHA, criticalT } from "../intervals.js";
import type { MeasuredRound } from "../rounds.js";
import { isOpenLoop } from "../settings.js";
import { effectiveShare, leastShare, pooled, type Share, shareOf } from "../shares.js";

export type Outcome = "pass" | "fail" | "undecided";

/** What some of a cell's rounds say about an SLO. */
export interface SloTest {
  outcome: Outcome;
  /** By the estimate alone. */
  meets: boolean;
  rounds: number;
  /** The good streams, among all. */
  share: Share;
  /** The least that their true share may be, with 95% confidence. */
  shareLow: number;
  /** The logarithm of how much of its tightest limit the 95th percentile stream uses: under 0 is within it. */
  margin: number;
  /** How far `margin` may be off, on either side, with 95% confidence; null for one round. */
  reach: number | null;
  trend: Backlog["trend"] | null;
  /** Half its streams miss, or its backlog grows by a tenth of its rate. */
  isGrossMiss: boolean;
}

/** A stream that failed counts as this many times over the limit, and none counts as worse. */
const WORST = 100;
/** The count only backs the test of the percentile. Held to 5% as well, it pushes a search's answer too far down. */
const COUNT_ALPHA = 0.15;
/** The normal quantile of the required share. */
export const REQUIRED_Z = 1.645;

/** The logarithm of how much of its tightest limit a stream uses. */
function usedReader(cell: MeasuredCell, { ttft_ms, decode_tok_s }: Slo): (row: number) => number {
  const [wait, speed] = [waitReader(cell), cell.table.numbers.decode_tok_s.read];
  return (row) => {
    const used = Math.max(ttft_ms ? wait(row) / ttft_ms : 0, decode_tok_s ? decode_tok_s / speed(row) : 0);
    return Math.log(cell.table.isOk(row) && used < WORST ? Math.max(used, 1e-9) : WORST);
  };
}

/** Each round's margin. */
export const marginsOf = (cell: MeasuredCell, rounds: MeasuredRound[], slo: Slo): number[] =>
  rounds.map(({ rows }) => quantileOf(rows, usedReader(cell, slo), REQUIRED_SHARE));

/**
 * Streams of a round are not independent, so the round is the unit. To pass, the pooled percentile must clear the
 * limit by more than the rounds' own differ. If any stream missed, their count must bear that out. Only a gross
 * miss is told from fewer than `leastRounds`.
 */
export function testSlo(cell: MeasuredCell, rounds: MeasuredRound[], slo: Slo, leastRounds: number): SloTest {
  const used = usedReader(cell, slo);
  const shares = rounds.map(
    ({ rows }): Share => ({ count: countOf(rows, (row) => used(row) <= 0), total: rows.length }),
  );
  const [share, effective] = [pooled(shares), effectiveShare(shares)];
  const rows = joinRows(rounds);
  const margin = quantileOf(rows, used, REQUIRED_SHARE);
  const reach = reachOf(marginsOf(cell, rounds, slo), margin);
  const okRows = joinLists(rounds.map((round) => round.okRows));
  const backlog = backlogOf({ ...cell, rounds, rows, okRows });
  const trend = isOpenLoop(cell.settings) ? (backlog?.trend ?? "unsure") : null;
  const isGrossMiss =
    shareOf(share) < 0.5 ||
    (backlog?.trend === "growing" && backlog.growth_per_s > 0.1 * (cell.settings.rate ?? 0));
  const meets = shareOf(share) >= REQUIRED_SHARE && trend !== "growing" && trend !== "doubtful";
  const shareLow = leastShare(effective);
  const isCounted = leastShare(effective, COUNT_ALPHA) >= REQUIRED_SHARE || share.count === share.total;
  const passes = meets && isCounted && reach !== null && margin + reach <= 0;
  const missed = { count: effective.total - effective.count, total: effective.total };
  const misses =
    reach !== null &&
    shareOf(share) < REQUIRED_SHARE &&
    (margin > reach || leastShare(missed) > 1 - REQUIRED_SHARE);
  const isEnough = rounds.length >= (isGrossMiss ? 2 : leastRounds);
  const outcome = !isEnough
    ? "undecided"
    : passes
      ? "pass"
      : misses || trend === "growing"
        ? "fail"
        : "undecided";
  return { outcome, meets, rounds: rounds.length, share, shareLow, margin, reach, trend, isGrossMiss };
}

/** The further the pooled percentile lies above the rounds' own, the more it hangs on the worst round, as a tolerance limit does. */
function reachOf(margins: number[], pooledMargin: number): number | null {
  const { length } = margins;
  if (length < 2) return null;
  const spread = sampleStandardDeviation(margins);
  const z = Math.min(REQUIRED_Z, Math.max(0, (pooledMargin - mean(margins)) / spread)) || 0;
  return criticalT(2 * ALPHA, length - 1) * spread * Math.sqrt(1 / length + z ** 2 / (2 * (length - 1)));
}
