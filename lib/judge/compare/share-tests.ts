import { type Figure, judgedRows } from "../../figures/figure.js";
import { effectiveShare, fisherP, pooled, type Share, shareOf } from "../../figures/shares.js";
import { callingStreams, validCalls } from "../../figures/stream-values.js";
import { type ComparedName, figureOf } from "../../figures/table.js";
import { longestStalls } from "../../read/chunks.js";
import { skippedIn } from "../../read/run.js";
import { countOf, joinLists, recordOf, sumOf } from "../../util/collections.js";
import { quantileOf, UNKNOWN } from "../../util/distribution.js";
import type { Cells, JudgedCell } from "../cell.js";
import { START_SPREAD, startImbalance } from "../effect.js";
import { canJudge, usedReader } from "../slo.js";
import { failuresOf } from "../work.js";
import type { Pair } from "./pairs.js";

/** Two sides' shares of streams to which something bad happened, and how likely their difference is by chance. */
export interface ShareTest {
  baseline: number;
  candidate: number;
  /** Null where the difference is within the margin, or one round cannot show how it varies. */
  p: number | null;
}

/** A cell's share, round by round; null where it cannot be told. `ease` widens whatever limit it has. */
type Counter = (cell: JudgedCell, ease: number) => Share[] | null;

interface ShareKind {
  label: string;
  /** It is a loss whatever its cause, so a round that is lost at once is not taken for one event. */
  isLoss?: true;
  /** The figures whose verdict, where it is the same, says all that its own would. */
  restates?: ComparedName[];
  counter(pair: Pair): Counter | null;
}

/** A stream lags when it is this many times worse than the better side's worst tenth. */
export const LAG = 1.5;
/** In a quicker stream, the machine's own hiccups would count. */
const LEAST_LAG_MS = 50;

const among = (cell: JudgedCell, part: Figure["part"], test: (row: number) => boolean): Share[] =>
  cell.rounds.map(judgedRows(cell, part)).map((rows) => ({ count: countOf(rows, test), total: rows.length }));

/** Each side's quantile of a figure, over the streams that its estimate rests on. */
const quantiles = (
  { baseline, candidate }: Pair,
  name: "ttft_ms" | "decode_tok_s",
  share: number,
): number[] =>
  [baseline, candidate].map(({ cells }) =>
    quantileOf(
      joinLists(cells.flatMap((cell) => cell.rounds.map(judgedRows(cell, figureOf(name).part)))),
      cells[0].table.numbers[name].read,
      share,
    ),
  );

const rest = ({ count, total }: Share): Share => ({ count: total - count, total });

export const SHARES = {
  failed: { label: "failed", isLoss: true, counter: () => (cell) => [failuresOf(cell)] },
  bad_audio: {
    label: "bad audio",
    isLoss: true,
    counter:
      () =>
      ({ summary: { audio_verdicts, ok } }) =>
        audio_verdicts && [{ count: audio_verdicts.fail, total: ok }],
  },
  invalid_calls: {
    label: "invalid calls",
    isLoss: true,
    counter: () => (cell) => [rest(validCalls(cell, cell.okRows))],
  },
  // A call that the server cannot parse comes as text.
  no_call: {
    label: "made no call",
    isLoss: true,
    counter: () => (cell) => [rest(callingStreams(cell, cell.okRows))],
  },
  stalled: {
    label: "stalled",
    counter: () => (cell) => {
      const { underruns, itl_max_ms } = cell.table.numbers;
      if (cell.speech) return cell.summary.underruns && among(cell, "pause", (row) => underruns.at(row) > 0);
      const stalls = longestStalls(cell);
      return itl_max_ms.read === UNKNOWN && !cell.chunks
        ? null
        : among(cell, "pause", (row) => stalls.has(row));
    },
  },
  // Long waits that fall on some rounds more than on others leave the p90's interval wide.
  slow_start: {
    label: "long waits",
    restates: ["ttft_ms", "ttft_p90_ms"],
    counter(pair) {
      const usual = Math.min(...quantiles(pair, "ttft_ms", 0.9));
      const limit = Math.max(LAG * usual, usual + LEAST_LAG_MS);
      return limit > 0
        ? (cell, ease) => among(cell, "wait", (row) => cell.table.numbers.ttft_ms.at(row) > ease * limit)
        : null;
    },
  },
  slow_decode: {
    label: "slow decoding",
    restates: ["decode_tok_s"],
    counter(pair) {
      const limit = Math.max(...quantiles(pair, "decode_tok_s", 0.1)) / LAG;
      return limit > 0
        ? (cell, ease) =>
            among(cell, "decode", (row) => cell.table.numbers.decode_tok_s.at(row) < limit / ease)
        : null;
    },
  },
  missed_slo: {
    label: "missed the SLO",
    counter({ baseline, candidate }) {
      const slo = [...candidate.cells, ...baseline.cells].find(({ summary }) => summary.slo)?.summary.slo;
      if (!slo) return null;
      return (cell, ease) => {
        const used = usedReader(cell, slo);
        if (!canJudge(cell, slo)) return null;
        return cell.rounds.map((round) => {
          const total = round.rows.length + skippedIn(round);
          return { count: total - countOf(round.okRows, (row) => used(row) <= Math.log(ease)), total };
        });
      };
    },
  },
} satisfies Record<string, ShareKind>;

export type ShareName = keyof typeof SHARES;
export const SHARE_NAMES = Object.keys(SHARES) as ShareName[];
export const restatedBy = (name: ShareName): ComparedName[] | undefined =>
  (SHARES[name] as ShareKind).restates;
export const isLoss = (name: ShareName): boolean => "isLoss" in SHARES[name];

export function shareTests(
  pair: Pair,
  threshold: number,
  margin: number,
): Record<ShareName, ShareTest | null> {
  // A limit amid the streams' figures would turn a shift that does not count into a large change of share.
  const ease = 1 + threshold + 2.5 * START_SPREAD * startImbalance(pair.baseline.cells, pair.candidate.cells);
  const hasRepeats = [pair.baseline, pair.candidate].every(
    ({ cells }) => sumOf(cells, ({ rounds }) => rounds.length) > 1,
  );
  return recordOf(SHARE_NAMES, (name) => {
    const count = (SHARES[name] as ShareKind).counter(pair);
    function sideOf(cells: Cells, eased = 1): Share | null {
      const parts = cells.map((cell) => count?.(cell, eased));
      const rounds = parts.flatMap((part) => part ?? []).filter(({ total }) => total > 0);
      if (parts.some((part) => !part) || rounds.length === 0) return null;
      return isLoss(name) ? pooled(rounds) : effectiveShare(rounds);
    }
    const [a, b] = [sideOf(pair.baseline.cells), sideOf(pair.candidate.cells)];
    if (!a || !b) return null;
    const [baseline, candidate] = [shareOf(a), shareOf(b)];
    const [lower, higher] = candidate > baseline ? [a, pair.candidate] : [b, pair.baseline];
    const isTested = Math.abs(candidate - baseline) > margin + 1e-9 && (isLoss(name) || hasRepeats);
    const p = isTested ? fisherP(lower, sideOf(higher.cells, ease) as Share) : null;
    return { baseline, candidate, p: p === null || isLoss(name) ? p : Math.min(1, 2 * p) };
  });
}

/** The same failures in every cell of an arm may be too few to show in any one of them. */
export function pooledFailureP(pairs: Pair[]): number {
  const sideOf = (side: "baseline" | "candidate") =>
    pooled(pairs.flatMap((pair) => pair[side].cells.map(failuresOf)));
  const [baseline, candidate] = [sideOf("baseline"), sideOf("candidate")];
  // Cells that fail on both sides must not count for the side that sent more in them.
  const expected = sumOf(pairs, (pair) => {
    const [a, b] = [pair.baseline, pair.candidate].map(({ cells }) => pooled(cells.map(failuresOf))) as [
      Share,
      Share,
    ];
    return (shareOf(a) || 0) * b.total;
  });
  const weighted = { count: (expected / candidate.total) * baseline.total, total: baseline.total };
  return fisherP(shareOf(weighted) > shareOf(baseline) ? weighted : baseline, candidate);
}
