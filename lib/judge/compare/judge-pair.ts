import { quotedValue } from "../../figures/cell-summary.js";
import { ALPHA, holm, pValueOf } from "../../figures/intervals.js";
import { fisherP, type Share } from "../../figures/shares.js";
import {
  CHAR_NAMES,
  COMPARED_NAMES,
  type ComparedName,
  FIGURES,
  figureOf,
  HEADLINE_NAMES,
  signOf,
} from "../../figures/table.js";
import { groupMap, recordOf, sumOf } from "../../util/collections.js";
import type { Cells } from "../cell.js";
import { type Claim, type Ratio, verdictOn } from "../claims.js";
import { barring, FAILURE_MARGIN, obstacleTo } from "../comparability.js";
import { bestLevelOf } from "../history.js";
import { tokenSizes } from "../tokenizers.js";
import { areCounted, type Work, workOf } from "../work.js";
import type { Pair } from "./pairs.js";
import {
  isLoss,
  LAG,
  pooledFailureP,
  SHARE_NAMES,
  SHARES,
  type ShareName,
  type ShareTest,
  shareTests,
} from "./share-tests.js";
import {
  type Adjusted,
  judgeShare,
  type MetricComparison,
  metricComparison,
  type ShareComparison,
  thresholdFor,
  type Verdict,
} from "./verdict.js";

export interface Margins {
  threshold: number;
  failureMargin: number;
}

export const DEFAULT_MARGINS: Margins = { threshold: 0.02, failureMargin: FAILURE_MARGIN };

/** From this share, a regression is gross. */
export const grossOf = ({ threshold }: Margins): number => Math.max(0.25, 2 * threshold);

/** A gate on a history is passed again and again, so its p-values count so many times. Twelve runs then keep to 5%. */
export const LOOKS = 4;

/** Shorter gaps are ordinary steps, which decode speed covers, and the machine's own hiccups. */
const LONG_GAP_MS = 100;

/** What a pair's data show. */
export interface Verdicts {
  metrics: Record<ComparedName, MetricComparison | null>;
  /** The shares of streams to which something bad happened; null where a side does not tell. */
  shares: Record<ShareName, ShareComparison | null>;
  /** A side has a finding that bars any verdict, such as `wrong_model`. */
  invalid: boolean;
  /** It is valid and some figure has an interval, or the candidate failed more often. */
  judged: boolean;
  regression: boolean;
  /** It is no regression, but a gross one cannot be excluded either. */
  inconclusive: boolean;
}

export interface JudgedPair extends Pair, Verdicts {
  claims: Claim<"verdict">[];
  /** The candidate's server stopped answering more often. */
  crashed: boolean;
}

interface Test {
  name: ComparedName | ShareName;
  p: number;
}

interface Evidence {
  pair: Pair;
  claims: Claim<"verdict">[];
  shares: Record<ShareName, ShareTest | null>;
  tests: Test[];
}

export function judgePairs(pairs: Pair[], margins: Margins): JudgedPair[] {
  const arms = groupMap(pairs, ({ candidate }) => candidate.cells[0].arm);
  const ofArm = new Map([...arms].map(([arm, own]) => [arm, own.length > 1 ? pooledFailureP(own) : null]));
  const evidence = pairs.map((pair) =>
    evidenceOf(pair, margins, ofArm.get(pair.candidate.cells[0].arm) ?? null),
  );
  const acrossCells = adjustedP(evidence.flatMap(({ tests }) => tests));
  return evidence.map((own) => judgePair(own, acrossCells, margins));
}

function evidenceOf(
  pair: Pair,
  { threshold, failureMargin }: Margins,
  failuresOfArm: number | null,
): Evidence {
  const [a, b] = [workOf(pair.baseline.cells), workOf(pair.candidate.cells)];
  const needsChars = !areCounted(a, b) || tokenSizes(a, b) !== null;
  // These would only say again what total throughput and J/token do. A new price is no regression.
  const isRestated = (name: ComparedName) =>
    name === "output_tok_s_per_kw" ||
    ((name === "cost_per_million_tokens" || name === "answer_cost") && a.cells[0].arm === b.cells[0].arm) ||
    (name === "output_tok_s_per_gpu" &&
      a.gpu === b.gpu &&
      a.cells[0].summary.gpu_count === b.cells[0].summary.gpu_count);
  const claims = COMPARED_NAMES.flatMap((name) => {
    const claim =
      (needsChars || !CHAR_NAMES.includes(name)) &&
      !isRestated(name) &&
      verdictOn(
        pair.history ? bestLevelOf(a.cells, name) : a.cells,
        b.cells,
        name,
        thresholdFor(name, threshold),
      );
    const isBrief =
      name === "longest_gap_ms" &&
      claim &&
      claim.cells.every(({ summary }) => (quotedValue(summary, name) ?? 0) < LONG_GAP_MS);
    return claim && !isBrief ? claim : [];
  });
  const shares = shareTests(pair.history ? atItsBest(pair) : pair, threshold, failureMargin);
  const { failed } = shares;
  if (failed?.p && failed.candidate > failed.baseline && failuresOfArm !== null)
    failed.p = Math.min(1, 2 * Math.min(failed.p, failuresOfArm));
  const tests: { name: Test["name"]; p: number | null }[] = [
    // A figure that cannot get a verdict cannot get a false one.
    ...claims.map(({ figure, estimates, barred }) => ({
      name: figure,
      p: barred.length > 0 ? null : pValueOf((estimates[0] as Ratio).effect),
    })),
    ...SHARE_NAMES.map((name) => ({ name, p: shares[name]?.p ?? null })),
  ];
  return { pair, claims, shares, tests: tests.filter((test): test is Test => test.p !== null) };
}

/** Slow nights would make missed limits look usual. */
function atItsBest(pair: Pair): Pair {
  const { cells: all } = pair.baseline;
  const levels = HEADLINE_NAMES.map((name) => bestLevelOf(all, name));
  const cells = all.filter(
    (cell) => !HEADLINE_NAMES.some((name, at) => cell.estimates[name] && !levels[at]?.includes(cell)),
  );
  return cells.length > 0 ? { ...pair, baseline: { ...pair.baseline, cells: cells as Cells } } : pair;
}

/**
 * Holm's correction. The headline figures are corrected among themselves, and so are the losses, which sound servers
 * do not have. Tails and the other shares allow for every test, and cost those nothing.
 */
function adjustedP(tests: Test[]): Map<Test, number> {
  const families = [
    tests,
    tests.filter(({ name }) => name in FIGURES && figureOf(name as ComparedName).shape !== "tail"),
    tests.filter(({ name }) => name in SHARES && isLoss(name as ShareName)),
  ];
  return new Map(
    families.flatMap((family) =>
      holm(family.map(({ p }) => p)).map((p, at) => [family[at] as Test, p] as const),
    ),
  );
}

function judgePair(
  { pair, claims, tests, ...evidence }: Evidence,
  acrossCells: Map<Test, number>,
  margins: Margins,
): JudgedPair {
  const [a, b] = [workOf(pair.baseline.cells), workOf(pair.candidate.cells)];
  const withinCell = adjustedP(tests);
  function adjusted(name: Test["name"]): Adjusted {
    const test = tests.find((each) => each.name === name) as Test;
    const across = acrossCells.get(test) ?? null;
    const looks = pair.history && !(name in SHARES && isLoss(name as ShareName)) ? LOOKS : 1;
    return { p_cell: withinCell.get(test) ?? null, p_all: across && Math.min(1, looks * across) };
  }
  const metrics = recordOf(COMPARED_NAMES, (name) => {
    const claim = claims.find(({ figure }) => figure === name);
    return claim ? metricComparison(claim, adjusted(name), margins.threshold) : null;
  });
  const shares = recordOf(SHARE_NAMES, (name) => {
    const like = name === "slow_decode" ? "decode_tok_s" : "ttft_p90_ms";
    const obstacleFor = (verdict: Verdict) =>
      verdict === "better"
        ? obstacleTo(b.cells, a.cells, like, 0)
        : obstacleTo(a.cells, b.cells, like, Math.log(LAG), true);
    const test = evidence.shares[name];
    return (
      test &&
      judgeShare(
        test,
        adjusted(name),
        (verdict) => a.tool !== b.tool || (!isLoss(name) && obstacleFor(verdict) !== null),
      )
    );
  });
  const crashed = crashesMore(a, b);
  const isDead =
    b.failures.count === b.failures.total && b.failures.total > 0 && a.failures.count < a.failures.total;
  const regression =
    crashed ||
    isDead ||
    [...Object.values(metrics), ...Object.values(shares)].some((each) => each?.regression);
  const invalid = barring(a, b, "verdict").length + barring(b, a, "verdict").length > 0;

  const gross = grossOf(margins);
  // The offered load says nothing, and characters stand in for tokens that differ.
  const hasChars = claims.some(({ figure }) => CHAR_NAMES.includes(figure));
  const headline = claims.filter(
    ({ figure, barred }) =>
      figureOf(figure).shape !== "tail" &&
      barred[0]?.obstacle.code !== "offered_load" &&
      !(figureOf(figure).inTokens && hasChars),
  );
  const mayBeGross = ({ figure, estimates }: Claim<"verdict">) =>
    [estimates[0]?.low, estimates[0]?.high].some(
      (bound) => !bound || signOf(figure) * Math.log(bound) < -Math.log1p(gross),
    ) || obstacleTo(b.cells, a.cells, figure, 0) !== null;
  const isUnsettled = (share: ShareComparison | null) =>
    share?.verdict && share.candidate - share.baseline > gross / 2;
  return {
    ...pair,
    claims,
    crashed,
    metrics,
    shares,
    invalid,
    judged: regression || (!invalid && claims.some(({ estimates }) => estimates[0]?.low !== null)),
    regression,
    inconclusive:
      !regression &&
      (headline.length === 0 || headline.some(mayBeGross) || Object.values(shares).some(isUnsettled)),
  };
}

/** Any crash counts against a baseline that had none. Otherwise the share of rounds that crashed must be higher. */
function crashesMore(baseline: Work, candidate: Work): boolean {
  const [a, b] = [baseline, candidate].map(({ crashes, cells }) => ({
    count: crashes,
    total: crashes + sumOf(cells, ({ rounds }) => rounds.length),
  })) as [Share, Share];
  return b.count > 0 && (a.count === 0 || fisherP(a, b) < ALPHA);
}
