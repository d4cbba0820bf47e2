import { shuffle } from "simple-statistics";
import { shareOf } from "../figures/shares.js";
import { confirmedOutcome, deciding, type Probe } from "../judge/probes.js";
import { REQUIRED_SHARE } from "../judge/slo.js";
import { type Decision, FATAL_CRASHES, type SearchRecord } from "../schema/search.js";
import { bestBy, sumOf, unique } from "../util/collections.js";
import type { Random } from "../util/random.js";
import { figure, listed, numeral, percent } from "../util/words.js";
import { BEYOND, type Edge, edgeOf, isContradicted, type Load, meets } from "./edge.js";

type Bounds = Pick<SearchRecord, "over" | "from" | "to" | "repeats" | "max_repeats">;
type Step = Omit<Decision, "rounds"> & { level: number };
/** The lower end of the answer, or the upper one. */
type Side = -1 | 1;
/** The load that needs another round at each end; null where that end stands. */
type Ends = [lower: number | null, upper: number | null];

/** Loads closer than this are not told apart: at a sharp edge, and while it is still being looked for. */
const [RESOLUTION, ROUGH_RESOLUTION] = [1.04, 1.5];
/** A margin of so many half-widths is no matter of luck. */
const CLEAR = 2;
/**
 * At the edge itself no number of rounds decides, so an end lies a `gap` from it, as a logarithm. It stays while it is
 * within the `slack` of that, as rounds that are spread over many loads decide none.
 */
const ENDS = { [-1]: { gap: 0.05, slack: 0.01 }, 1: { gap: 0.12, slack: 0.05 } };
/** From a load that is thought to be near the edge. Each further step is twice as long. */
const FIRST_STEP = 1.1;
/** A miss that others contradict, or that is only a queue, is believed after so many rounds. */
const ROUNDS_TO_BELIEVE = 3;
const CONFIRMING_LEVELS = 3;

/** Bracketing takes a level for each doubling, and narrowing about eight. */
const mostExploring = ({ from, to }: Bounds): number =>
  Math.ceil(Math.log2((to as number) / from)) + 8 * ROUNDS_TO_BELIEVE;

export const mostLoadRounds = (search: Bounds): number =>
  mostExploring(search) + CONFIRMING_LEVELS * search.max_repeats;

/**
 * The next step of a search for the highest load that meets the SLO: bracket, narrow, confirm. Most of its time goes to
 * showing that the lower end passes. So little would be saved by ending a failing round early, or by starting from
 * another arm's edge.
 */
export function decideLoad(
  search: SearchRecord,
  probes: Probe[],
  random: Random,
  hasShortRounds: boolean,
): Decision {
  const all = probes as Load[];
  const loads = deciding(all);
  const left = mostLoadRounds(search) - sumOf(all, ({ asked }) => asked.all);
  const mayExplore = sumOf(all, ({ asked }) => asked.all - asked.confirm) < mostExploring(search) && left > 0;
  const { start } = search.decisions.find((decision) => decision.start) ?? {};
  const ask = ({ level, ...step }: Step): Decision => ({ ...step, rounds: [roundAt(loads, level)] });

  const [first, second] = all.filter(({ isShort }) => !isShort);
  if (hasShortRounds && mayExplore && first && !second && !start) {
    const step = bearOut(all) ?? bracket(search, all) ?? narrow(search, edgeOf(all), ROUGH_RESOLUTION);
    if (step) {
      const { level, ...decision } = step;
      const short = level === first.level ? undefined : true;
      return { ...decision, rounds: [{ ...roundAt(all, level), short }] };
    }
    // Results that are not monotone are worth full rounds at every load.
    if (!all.some((load) => isContradicted(load, all))) {
      const level = all.findLast(meets)?.level ?? search.from;
      const reason = `short rounds put the edge near ${numeral(level)}`;
      return ask({ stage: "bracket", reason, start: level, level });
    }
  }
  const edge = edgeOf(loads, start);
  const sharp = isSharp(search, edge);
  // Past a gross miss the curve has nothing to go by, and its rounds are the slowest.
  const resolution = sharp ? RESOLUTION : edge.above?.tests.all?.isGrossMiss && ROUGH_RESOLUTION;
  const step =
    mayExplore &&
    (bearOut(loads) ??
      (start ? null : bracket(search, loads)) ??
      (resolution ? narrow(search, edge, resolution, start) : null));
  if (step) return ask(step);
  const ends: Ends = sharp ? sharpEnds(search, edge) : [endOf(search, edge, -1), endOf(search, edge, 1)];
  return confirm(search, loads, edge, ends, left, random);
}

const at = (loads: Load[], level: number): Load | undefined => loads.find((load) => load.level === level);
const roundAt = (loads: Load[], level: number) => ({ level, repeat: at(loads, level)?.asked.all ?? 0 });

/** A concurrency is rounded by `round`. */
function levelNear({ over, from, to }: Bounds, value: number, round = Math.round): number {
  return Math.min(
    to as number,
    Math.max(from, over === "rate" ? Number(value.toPrecision(3)) : round(value)),
  );
}

function said(load: Load): string {
  const { level, crashes, tests } = load;
  if (crashes >= FATAL_CRASHES) return `${numeral(level)} crashed the server`;
  if (!tests.all) return `${numeral(level)} has no round that counts`;
  if (tests.all.trend === "growing") return `${numeral(level)} overloaded the server`;
  const doubt = tests.all.trend === "doubtful" ? ", and a queue formed" : "";
  return `${numeral(level)} had ${percent(shareOf(tests.all.share))} good streams${doubt}`;
}

/** Another round at a load whose result is in doubt. */
function bearOut(loads: Load[]): Step | null {
  const unclear = loads.find((load) => {
    const { asked, crashes, tests } = load;
    if (asked.confirm > 0 || asked.all >= ROUNDS_TO_BELIEVE || crashes >= FATAL_CRASHES) return false;
    return !tests.all || (tests.all.outcome === "undecided" && isContradicted(load, loads));
  });
  if (!unclear) return null;
  const stage = unclear === loads[0] || unclear === loads.at(-1) ? "bracket" : "narrow";
  return { stage, level: unclear.level, reason: `${said(unclear)}, which another round has to bear out` };
}

/** The server was overloaded, or crashed, so more load would only be worse, and slow to drain. */
const isBroken = ({ tests: { all }, crashes }: Load): boolean =>
  crashes > 0 || !all || all.trend === "growing" || all.trend === "doubtful";

function bracket(search: Bounds, loads: Load[]): Step | null {
  const [lowest, highest] = [loads[0] as Load, loads.at(-1) as Load];
  const move = (from: Load, factor: number, reason: string): Step | null => {
    const level = levelNear(search, from.level * factor);
    return at(loads, level) ? null : { stage: "bracket", level, reason: `${said(from)}, so ${reason}` };
  };
  const isFirstMiss = !isBroken(highest) && loads.every((load) => load === highest || meets(load));
  return (
    (!meets(lowest) && move(lowest, 1 / 2, "the load is halved")) ||
    (meets(highest) && move(highest, 2, "the load is doubled")) ||
    (isFirstMiss ? move(highest, 1.5, "one load beyond it shows whether that lasts") : null)
  );
}

/** A round between the two loads next to the edge, until they are too close to tell apart. */
function narrow(search: Bounds, { below, above }: Edge, resolution: number, start?: number): Step | null {
  const [low, high] = [below?.level ?? search.from / 2, above?.level ?? 2 * (search.to as number)];
  if (high <= resolution * low) return null;
  const middle = Math.sqrt(low * high);
  let level = levelNear(search, middle);
  // Until it is bracketed, the edge is nearer to the start than to a load that was tried long before.
  if (start && low >= start)
    level = Math.min(level, levelNear(search, (FIRST_STEP * low * low) / start, Math.ceil));
  if (start && high <= start)
    level = Math.max(level, levelNear(search, (high * high) / start / FIRST_STEP, Math.floor));
  if (level <= low || level >= high) return null;
  const reason = listed([below, above].flatMap((load) => (load ? said(load) : [])));
  return { stage: "narrow", level, reason };
}

const hasNoMiss = ({ tests: { all } }: Load): boolean => !all || shareOf(all.share) === 1;

/**
 * The loads next to a sharp edge can be the two ends. Under a rate only overload makes one, as the arrivals differ by
 * chance. Otherwise all rounds near it must have agreed.
 */
function isSharp({ over }: Bounds, { below, above, loads }: Edge): boolean {
  if (over === "rate") return !!above && hasNoMiss(above);
  return loads.every((load) => {
    const isUnder = load.level <= (below?.level ?? 0);
    if (isUnder && load.level * BEYOND < (below as Load).level) return true;
    return meets(load) === isUnder && unique(load.tests.all?.margins.map(Math.sign) ?? []).length < 2;
  });
}

/** A round for each end that does not stand yet. The edge is placed anew after them, so a bad choice is soon left. */
function confirm(
  search: SearchRecord,
  loads: Load[],
  edge: Edge,
  [lower, upper]: Ends,
  left: number,
  random: Random,
): Decision {
  // A pass counts in the answer, so one that may be luck is never left as it is.
  const lucky = loads.findLast((load) => confirmedOutcome(load) === "pass" && isOpen(search, load, -1));
  const failed = loads.find((load) => confirmedOutcome(load) === "fail");
  const beyond = loads.findLast((load) => failed && load.level > BEYOND * failed.level && meets(load));
  const levels = unique([
    lucky?.level ?? lower,
    upper,
    beyond && beyond.asked.confirm < search.repeats ? beyond.level : null,
  ]).filter((level) => level !== null);
  const rounds = shuffle(levels, random)
    .slice(0, Math.max(0, left))
    .map((level) => roundAt(loads, level));
  if (rounds.length === 0)
    return {
      stage: "done",
      rounds,
      reason: levels.length > 0 ? "it has had its most rounds" : "no further round would change the answer",
    };
  const isOutside = edge.level > (search.to as number) || edge.level < search.from;
  const where = isOutside ? "outside the bounds" : `near ${figure(edge.level)}`;
  const named = listed(levels.toSorted((a, b) => a - b).map(numeral));
  return {
    stage: "confirm",
    rounds,
    reason: `the edge seems to lie ${where}, so fresh rounds go to ${named}`,
  };
}

/** Whether further fresh rounds at this load could make it, or make it surer as, the end on this side. */
function isOpen(search: SearchRecord, load: Load, side: Side): boolean {
  const [outcome, { confirm }] = [confirmedOutcome(load), load.tests];
  if (load.asked.confirm >= search.max_repeats || (side < 0 && load.crashes > 0)) return false;
  if (outcome !== "pass" || side > 0 || !confirm) return outcome === "undecided";
  // Each look is a chance for a lucky pass. So a narrow one counts only after whole blocks, and not after the first.
  const isLook = load.asked.confirm > search.repeats && load.asked.confirm % search.repeats === 0;
  const isEarly = !isLook && -confirm.margin < CLEAR * Number(confirm.halfWidth);
  return isEarly || (confirm.shareLow < REQUIRED_SHARE && shareOf(confirm.share) === 1);
}

/** The loads next to a sharp edge, where they need more rounds. */
function sharpEnds(search: SearchRecord, edge: Edge): Ends {
  const { below, above } = edge;
  const next = (load: Load | undefined, side: Side): number | null => {
    // A load that meets the SLO with a few misses may take any number of rounds to show it.
    const isTooNear = side < 0 && !!load && load.asked.confirm >= search.repeats && !hasNoMiss(load);
    if (load && !isTooNear && isOpen(search, load, side)) return load.level;
    return load && confirmedOutcome(load) === "undecided" ? endOf(search, edge, side) : null;
  };
  const [lower, upper] = [next(below, -1), next(above, 1)];
  if (search.over !== "rate" || !above || above.crashes >= FATAL_CRASHES) return [lower, upper];
  if (above.asked.all < ROUNDS_TO_BELIEVE) return [null, above.level];
  // A queue that may be chance will not fail however long it is measured.
  return [lower, lower === null && confirmedOutcome(above) !== "fail" ? endOf(search, edge, 1) : null];
}

/** The level that needs more fresh rounds to be the end on this side. Null if that end stands. */
function endOf(search: SearchRecord, edge: Edge, side: Side): number | null {
  const { loads } = edge;
  const stands = (load: Load): boolean =>
    confirmedOutcome(load) === (side < 0 ? "pass" : "fail") && !isOpen(search, load, side);
  // The longer an end stays undecided, the further out it goes, so that the rounds do not run out first.
  const inVain = sumOf(loads, (load) => (confirmedOutcome(load) === "undecided" ? load.asked.confirm : 0));
  const gap = ENDS[side].gap + Math.min(3, Math.floor(inVain / search.max_repeats)) ** 2 / 100;
  const [inward, outward] = side < 0 ? [Math.ceil, Math.floor] : [Math.floor, Math.ceil];
  const aim = levelNear(search, edge.level * Math.exp(side * gap), inward);
  const excess = ({ level }: Load): number => side * Math.log(level / aim);
  const { slack } = ENDS[side];
  if (loads.some((load) => stands(load) && excess(load) <= slack)) return null;
  const near = loads.filter((load) => Math.abs(excess(load)) <= slack && isOpen(search, load, side));
  const begun = bestBy(near, ({ asked }) => asked.all);
  if (begun) return begun.level;
  for (let level = aim; ; ) {
    const load = at(loads, level);
    const isFree = !load || isOpen(search, load, side);
    if (isFree && side * (level - edge.level) >= 0) return level;
    if (load && stands(load)) return null;
    const further = levelNear(search, level * RESOLUTION ** side, outward);
    if (further === level) return isFree ? level : null;
    level = further;
  }
}
