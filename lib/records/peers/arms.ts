import { mean, sampleVariance } from "simple-statistics";
import { groupBy, groupMap, keyOf, sumOf } from "../../util/collections.js";
import { UsageError } from "../../util/errors.js";
import { sha256 } from "../../util/text.js";
import type { ReadOptions } from "../read-json.js";
import { isOk, type PeerRound, UNKNOWN_LOAD } from "./peer.js";

export interface PeerArm {
  arm: string;
  /** In the order in which they ran. */
  rounds: IdentifiedRound[];
}

/** The digest is of its times, so that it is the same however the file was named, encoded or ordered. */
export type IdentifiedRound = PeerRound & { digest: string };

/** Mean lengths differ from this share, and from so many standard errors. */
const [LENGTH_MARGIN, LENGTH_Z] = [0.1, 4];
/** Where requests were lost: under a heavier load, more of the long ones fail or are cut off. */
const ACROSS_LOADS_MARGIN = 0.25;
/** The most that a plain chat template adds to the client's count of a prompt. */
const TEMPLATE_TOKENS = 100;
/** So many prompts, within this share of their mean, were made to one length. */
const [FIXED_COUNT, FIXED_SPREAD] = [8, 0.05];
const SEPARATELY = "Import each with an --arm of its own.";

/** Sorts rounds into arms. Those of one arm and load will count as repeats, so they must be alike. */
export function armsOf(all: PeerRound[], name: string | undefined, options: ReadOptions): PeerArm[] {
  const rounds = distinct(all, options).sort((a, b) => a.date - b.date || (a.digest < b.digest ? -1 : 1));
  return [...groupMap(rounds, (round) => name ?? defaultName(round))].flatMap(([arm, own]) => {
    refuseUnlike(arm, own);
    const arms = splitByLengths({ arm, rounds: own }, options).map(cappedAlike);
    for (const each of name === undefined ? arms : []) {
      const repeats = groupBy(each.rounds, loadKey).find(({ length }) => length > 1);
      if (!repeats) continue;
      options.onWarning?.(
        `${repeats[0].place} and ${repeats[1]?.place} count as repeats of ${each.arm}. If their servers differed, import each with an --arm of its own.`,
      );
    }
    return arms;
  });
}

const loadKey = ({ load, concurrency, rate }: PeerRound): string => keyOf(load, concurrency, rate);

function distinct(rounds: PeerRound[], { onWarning }: ReadOptions): IdentifiedRound[] {
  const identified = rounds.map((round) => {
    const times = round.requests.map(({ sent, first, last }) => keyOf(sent, first, last)).sort();
    return { ...round, digest: sha256(keyOf(round.date, times)).slice(0, 12) };
  });
  return groupBy(identified, ({ digest }) => digest).map(([first, again]) => {
    if (again) onWarning?.(`${again.place} is given twice, and is counted once.`);
    return first;
  });
}

function defaultName({ tool, label, model }: PeerRound): string {
  const parts = [tool.toLowerCase().replace(" ", "-"), label, model?.split("/").filter(Boolean).at(-1)];
  return parts.filter(Boolean).join("-");
}

function refuseUnlike(arm: string, rounds: [PeerRound, ...PeerRound[]]): void {
  const [first] = rounds;
  for (const fact of ["tool", "version", "model", "endpoint"] as const) {
    const other = rounds.find((round) => round[fact] !== first[fact]);
    if (!other) continue;
    throw new UsageError(
      `${first.place} and ${other.place} cannot both be the arm ${arm}: the ${fact} is ${first[fact] ?? "unknown"} in one and ${other[fact] ?? "unknown"} in the other. ${SEPARATELY}`,
    );
  }
  const [one, other] = rounds.filter(({ load }) => load === UNKNOWN_LOAD.load);
  if (one && other)
    throw new UsageError(
      `${one.place} and ${other.place} do not tell their load, so they may not be repeats. ${SEPARATELY}`,
    );
}

/** If only the rounds that reached a cap left their rate's cell, it would keep the good ones. */
function cappedAlike({ arm, rounds }: PeerArm): PeerArm {
  const loads = new Set<string | undefined>(rounds.map(({ load }) => load));
  return {
    arm,
    rounds: rounds.map((round) =>
      loads.has(round.loadIfCapped)
        ? { ...round, load: round.loadIfCapped as string, rate: undefined }
        : round,
    ),
  };
}

interface Length {
  value: number;
  variance: number;
  count: number;
  isFixed?: boolean;
}

interface Sized {
  round: IdentifiedRound;
  /** Of the prompt and the output. NaN where unknown. */
  lengths: [Length, Length];
  isWhole: boolean;
}

/** The files do not say which prompts were asked for, so only the counts show a sweep of lengths. */
function splitByLengths(whole: PeerArm, { onWarning }: ReadOptions): PeerArm[] {
  const sized = whole.rounds.map(sizedOf);
  const isTold = ({ round, lengths }: Sized) =>
    round.requests.some(isOk) && lengths.some(({ value }) => !Number.isNaN(value));
  const groups = groupsOfLength(sized.filter(isTold));
  const nameOf = ([{ lengths }]: [Sized, ...Sized[]]) =>
    [
      whole.arm,
      ...lengths.flatMap(({ value }, at) => (value >= 0 ? `${Math.round(value)}${["in", "out"][at]}` : [])),
    ].join("-");
  // Set apart, a round that failed would leave its repeats looking sound.
  for (const untold of sized.filter((each) => !isTold(each))) {
    const fitting = (added: number) =>
      groups.filter(([first]) => mayHaveAsked(untold.lengths[0], added, first.lengths[0]));
    const near = fitting(TEMPLATE_TOKENS);
    const [fit, other] = near.length > 0 ? near : fitting(untold.round.uncountedTokens ?? 0);
    if (fit && other)
      throw new UsageError(
        `${untold.round.place} has no reply that tells its lengths, and may be of ${nameOf(fit)} or of ${nameOf(other)}. Import the results of each length with an --arm of their own.`,
      );
    if (fit && near.length === 0)
      onWarning?.(
        `${untold.round.place} has no reply, and counts with ${fit[0].round.place}, whose prompts a chat template or a prefix may have lengthened. If their lengths differed, import each with an --arm of its own.`,
      );
    if (fit) fit.push(untold);
    else groups.push([untold]);
  }
  if (groups.length <= 1) return [whole];
  const arms = groups.map((own) => ({
    arm: nameOf(own),
    rounds: sized.filter((each) => own.includes(each)).map(({ round }) => round),
  }));
  onWarning?.(
    `Rounds of ${whole.arm} differ in their lengths, and so are not repeats or one curve. They are the arms ${arms.map(({ arm }) => arm).join(", ")}.`,
  );
  return arms;
}

function sizedOf(round: IdentifiedRound): Sized {
  const ok = round.requests.filter(isOk);
  const sent = meanLength(
    round.requests.map((each) => (isOk(each) ? each.fields.prompt_tokens : each.askedTokens)),
  );
  const read = meanLength(ok.map(({ fields }) => fields.prompt_tokens));
  // Either may fall short: the survivors may be the short ones, and a failure's count lacks the template.
  const prompts = read.value > sent.value ? read : sent;
  const isFixed = prompts.count >= FIXED_COUNT && Math.sqrt(prompts.variance) < FIXED_SPREAD * prompts.value;
  return {
    round,
    lengths: [{ ...prompts, isFixed }, meanLength(ok.map(({ fields }) => fields.completion_tokens))],
    isWhole: round.missing + round.cutOff === 0 && ok.length === round.requests.length,
  };
}

/**
 * No two rounds of a group differ. The nearest join first, so that one which fits two groups goes to its own, in
 * whatever order they ran.
 */
function groupsOfLength(rounds: Sized[]): [Sized, ...Sized[]][] {
  const distance = (one: Sized, other: Sized) =>
    sumOf(
      [...one.lengths.entries()],
      ([at, { value }]) => Math.abs(Math.log(value / (other.lengths[at]?.value as number))) || 0,
    );
  const pairs = rounds
    .flatMap((one, at) => rounds.slice(at + 1).map((other) => ({ one, other, apart: distance(one, other) })))
    .sort((a, b) => a.apart - b.apart);
  // It rises so that many pairs together are no likelier to differ by chance than one.
  const z = Math.sqrt(LENGTH_Z ** 2 + 2 * Math.log(pairs.length));
  const groupOf = new Map(
    rounds.map((round) => [
      round,
      { members: [round], unlike: new Set(rounds.filter((other) => lengthsDiffer(round, other, z))) },
    ]),
  );
  for (const { one, other } of pairs) {
    const [ours, theirs] = [groupOf.get(one), groupOf.get(other)];
    if (!ours || !theirs || ours === theirs || theirs.members.some((round) => ours.unlike.has(round)))
      continue;
    ours.members.push(...theirs.members);
    for (const round of theirs.unlike) ours.unlike.add(round);
    for (const round of theirs.members) groupOf.set(round, ours);
  }
  return groupBy(rounds, (round) => String(rounds.indexOf(groupOf.get(round)?.members[0] as Sized)));
}

function lengthsDiffer(one: Sized, other: Sized, z: number): boolean {
  const [own, others] = [one, other].map(({ round }) => round.loadIfCapped ?? loadKey(round));
  const margin = own === others || (one.isWhole && other.isWhole) ? LENGTH_MARGIN : ACROSS_LOADS_MARGIN;
  return one.lengths.some((length, at) => differ(length, other.lengths[at] as Length, margin, z));
}

function mayHaveAsked(asked: Length, added: number, read: Length): boolean {
  const value = Math.min(Math.max(read.value, asked.value), asked.value + added);
  return !differ({ ...asked, value }, read, ACROSS_LOADS_MARGIN, LENGTH_Z);
}

function differ(a: Length, b: Length, margin: number, z: number): boolean {
  // A few requests understate their spread, so the other round lends its own.
  const squares = sumOf([a, b], ({ variance, count }) => variance * (count - 1));
  const pooled = squares / Math.max(1, a.count + b.count - 2);
  const error = Math.sqrt(
    sumOf([a, b], ({ variance, count, isFixed }) => Math.max(variance, isFixed ? 0 : pooled) / count),
  );
  return Math.abs(a.value - b.value) > Math.max(margin * Math.max(a.value, b.value), z * error);
}

function meanLength(counts: (number | null | undefined)[]): Length {
  const values = counts.filter((value) => value != null);
  return {
    value: values.length > 0 ? mean(values) : Number.NaN,
    variance: values.length > 1 ? sampleVariance(values) : 0,
    count: values.length,
  };
}
