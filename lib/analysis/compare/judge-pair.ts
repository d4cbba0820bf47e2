import { mean } from "simple-statistics";
import { CHAR_NAMES, COMPARED_NAMES, type ComparedName, metricOf } from "../../schema/metrics.js";
import { recordOf, sumOf } from "../../util/collections.js";
import { type Obstacle, obstacleTo, RULES, tokensDiffer } from "../conclusions/comparability.js";
import { type Effect, effectOf } from "../conclusions/effect.js";
import { type Work, workOf } from "../conclusions/work.js";
import { ALPHA, boundsOf, holm, pValueOf } from "../intervals.js";
import { fisherP, type Share } from "../shares.js";
import { notesOf } from "./notes.js";
import type { Pair } from "./pairs.js";
import { isLoss, SHARE_NAMES, type ShareName, type ShareTest, shareTests } from "./share-tests.js";
import {
  type Adjusted,
  judge,
  judgeShare,
  leadOf,
  obstacleIn,
  type ShareComparison,
  type Verdict,
} from "./verdict.js";

export interface Margins {
  threshold: number;
  failureMargin: number;
}

/** In Holm's correction a headline figure weighs 1. Tails and shares take little from those, and losses come first. */
const [MINOR_WEIGHT, LOSS_WEIGHT] = [0.2, 3];
const weightOf = (isMinor: boolean): number => (isMinor ? MINOR_WEIGHT : 1);
/** Shorter gaps are ordinary steps, which decode speed covers, and the machine's own hiccups. */
const LONG_GAP_MS = 100;

/** A p-value that takes its place in Holm's correction. */
interface Test {
  p: number;
  weight: number;
}

/** All that is worked out for a pair before the corrections. */
export interface Evidence {
  figures: { name: ComparedName; effect: Effect; obstacle: Obstacle | null; isMinor: boolean }[];
  shares: Record<ShareName, ShareTest | null>;
  tests: Map<ComparedName | ShareName, Test>;
}

export function evidenceOf(
  pair: Pair,
  { threshold, failureMargin }: Margins,
  failuresOfArm: number | null,
): Evidence {
  const [a, b] = [workOf(pair.baseline.cells), workOf(pair.candidate.cells)];
  const needsChars = tokensDiffer(a, b);
  const figures = COMPARED_NAMES.flatMap((name) => {
    const inChars = CHAR_NAMES.includes(name);
    const effect = (!inChars || needsChars || a.model !== b.model) && effectOf(a.cells, b.cells, name);
    if (!effect) return [];
    const longest = Math.exp(Math.max(mean(effect.baseline), mean(effect.candidate)));
    if (name === "longest_gap_ms" && longest < LONG_GAP_MS) return [];
    const isMinor = metricOf(name).shape === "tail" || (inChars && !needsChars);
    return {
      name,
      effect,
      obstacle: obstacleIn(pair, name, effect, threshold),
      isMinor,
    };
  });
  const shares = shareTests(pair, threshold, failureMargin);
  const { failed } = shares;
  if (failed?.p && failed.candidate > failed.baseline && failuresOfArm !== null)
    failed.p = Math.min(1, 2 * Math.min(failed.p, failuresOfArm));
  const tests: Evidence["tests"] = new Map();
  for (const { name, effect, isMinor } of figures)
    if (effect.error !== null) tests.set(name, { p: pValueOf(effect) as number, weight: weightOf(isMinor) });
  for (const name of SHARE_NAMES) {
    const p = shares[name]?.p ?? null;
    if (p !== null) tests.set(name, { p, weight: isLoss(name) ? LOSS_WEIGHT : MINOR_WEIGHT });
  }
  return { figures, shares, tests };
}

export function judgePair(
  pair: Pair,
  { figures, tests, ...evidence }: Evidence,
  acrossCells: Map<Test, number>,
  threshold: number,
  gross: number,
) {
  const [a, b] = [workOf(pair.baseline.cells), workOf(pair.candidate.cells)];
  const withinCell = adjustedP([...tests.values()]);
  const allWeight = sumOf([...tests.values()], ({ weight }) => weight);
  function adjusted(name: ComparedName | ShareName): Adjusted {
    const test = tests.get(name) as Test;
    return { p_cell: withinCell.get(test) ?? null, p_all: acrossCells.get(test) ?? null };
  }
  const metrics = recordOf(COMPARED_NAMES, (name) => {
    const own = figures.find((each) => each.name === name);
    if (!own) return null;
    return judge(name, own.effect, own.obstacle, {
      ...adjusted(name),
      threshold,
      alpha: (ALPHA * weightOf(own.isMinor)) / allWeight,
    });
  });
  const shares = recordOf(SHARE_NAMES, (name) => {
    const like = name === "slow_decode" ? "decode_tok_s" : "ttft_ms";
    const isBarred = (verdict: Verdict) =>
      a.tool !== b.tool ||
      (!isLoss(name) &&
        null !==
          (verdict === "better"
            ? obstacleTo(b.cells, a.cells, like, 0)
            : obstacleTo(a.cells, b.cells, like, Math.log(1.5), true)));
    const test = evidence.shares[name];
    return test && judgeShare(test, adjusted(name), isBarred);
  });
  const crashed = crashesMore(a, b);
  const isDead =
    b.failures.count === b.failures.total && b.failures.total > 0 && a.failures.count < a.failures.total;
  const survivorsOnly = RULES.some((rule) => rule.code === "more_failures" && rule.test(b, a, null));
  const losses = {
    more_failures: survivorsOnly || shares.failed?.verdict === "worse",
    crashed,
    bad_audio: shares.bad_audio?.regression === true,
  };
  const compared = Object.values(metrics).filter((metric) => metric !== null);
  const regression =
    crashed || isDead || [...compared, ...Object.values(shares)].some((each) => each?.regression);

  // The offered load says nothing, and characters stand in for tokens that differ.
  const headline = figures.filter(
    ({ name, isMinor, obstacle }) =>
      !isMinor && obstacle?.code !== "offered_load" && !(metricOf(name).inChars && tokensDiffer(a, b)),
  );
  const mayBeGross = ({ name, effect }: Evidence["figures"][number]) =>
    boundsOf(effect).some((bound) => bound === null || leadOf(name, Math.log(bound)) < -Math.log1p(gross)) ||
    obstacleTo(b.cells, a.cells, name, 0) !== null;
  const isUnsettled = (share: ShareComparison | null) =>
    share?.verdict && share.candidate - share.baseline > gross / 2;
  return {
    metrics,
    shares,
    notes: notesOf(
      pair,
      compared,
      figures.map(({ effect }) => effect),
      losses,
    ),
    judged: regression || compared.some(({ low }) => low !== null),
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

export function adjustedP(tests: Test[]): Map<Test, number> {
  const adjusted = holm(
    tests.map(({ p }) => p),
    tests.map(({ weight }) => weight),
  );
  return new Map(tests.map((test, index) => [test, adjusted[index] as number]));
}
