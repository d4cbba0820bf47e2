import { mean, sampleVariance } from "simple-statistics";
import { groupBy, groupMap, keyOf, sumOf } from "../../util/collections.js";
import { UsageError } from "../../util/errors.js";
import { sha256 } from "../../util/text.js";
import type { ReadOptions } from "../read-json.js";
import { type PeerRound, UNKNOWN_LOAD } from "./peer.js";

export interface PeerArm {
  arm: string;
  /** In the order in which they ran. */
  rounds: IdentifiedRound[];
}

/** The digest is of its times, so that it is the same however the file was named, encoded or ordered. */
export type IdentifiedRound = PeerRound & { digest: string };

const LENGTHS = ["prompt_tokens", "completion_tokens"] as const;
/** Mean lengths differ from this share, and from so many standard errors. */
const [LENGTH_MARGIN, LENGTH_Z] = [0.1, 4];
/** Where requests were lost: under a heavier load, more of the long ones fail or are cut off. */
const ACROSS_LOADS_MARGIN = 0.25;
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

interface Sized {
  round: IdentifiedRound;
  lengths: ReturnType<typeof meanLength>[];
  isWhole: boolean;
}

/** The files do not say which prompts were asked for, so only the counts show a sweep of lengths. */
function splitByLengths(whole: PeerArm, { onWarning }: ReadOptions): PeerArm[] {
  const sized = whole.rounds.map((round) => ({
    round,
    lengths: LENGTHS.map((field) => meanLength(round, field)),
    isWhole: round.missing + round.cutOff === 0 && round.requests.every(({ error }) => error === null),
  }));
  const isTold = ({ lengths }: Sized) => lengths.some(({ value }) => !Number.isNaN(value));
  const groups = groupsOfLength(sized.filter(isTold));
  if (groups.length <= 1) return [whole];
  const armOf = (suffix: string, own: Sized[]) => ({
    arm: `${whole.arm}-${suffix}`,
    rounds: own.map(({ round }) => round),
  });
  const arms = groups.map((own) => {
    const [prompt, output] = own[0].lengths.map(({ value }) => Math.round(value));
    return armOf(`${prompt}in-${output}out`, own);
  });
  const untold = sized.filter((each) => !isTold(each));
  if (untold.length > 0) arms.push(armOf("unknown-lengths", untold));
  onWarning?.(
    `Rounds of ${whole.arm} differ in their lengths, and so are not repeats or one curve. They are the arms ${arms.map(({ arm }) => arm).join(", ")}.`,
  );
  return arms;
}

/** The nearest rounds join first, so that one which fits two groups goes to its own, in whatever order they ran. */
function groupsOfLength(rounds: Sized[]): [Sized, ...Sized[]][] {
  const distance = (one: Sized, other: Sized) =>
    sumOf(
      [...one.lengths.entries()],
      ([at, { value }]) => Math.abs(Math.log(value / (other.lengths[at]?.value as number))) || 0,
    );
  const pairs = rounds
    .flatMap((one, at) => rounds.slice(at + 1).map((other) => ({ one, other, apart: distance(one, other) })))
    .sort((a, b) => a.apart - b.apart);
  const groupOf = new Map(rounds.map((round) => [round, [round]]));
  const firstOfEachLoad = (group: Sized[]) =>
    groupBy(group, ({ round }) => loadKey(round)).map(([first]) => first);
  for (const { one, other } of pairs) {
    const [ours, theirs] = [groupOf.get(one), groupOf.get(other)] as [Sized[], Sized[]];
    if (ours === theirs || lengthsDiffer(one, other)) continue;
    if (firstOfEachLoad(ours).some((a) => firstOfEachLoad(theirs).some((b) => lengthsDiffer(a, b)))) continue;
    ours.push(...theirs);
    for (const round of theirs) groupOf.set(round, ours);
  }
  return groupBy(rounds, (round) => String(rounds.indexOf(groupOf.get(round)?.[0] as Sized)));
}

function lengthsDiffer(one: Sized, other: Sized): boolean {
  const isSameSample = loadKey(one.round) === loadKey(other.round) || (one.isWhole && other.isWhole);
  const margin = isSameSample ? LENGTH_MARGIN : ACROSS_LOADS_MARGIN;
  return one.lengths.some((a, at) => {
    const b = other.lengths[at] as typeof a;
    const chance = LENGTH_Z * Math.hypot(a.error, b.error);
    return Math.abs(a.value - b.value) > Math.max(margin * Math.max(a.value, b.value), chance);
  });
}

function meanLength({ requests }: PeerRound, field: (typeof LENGTHS)[number]) {
  const values = requests.flatMap(({ error, fields }) => (error === null ? (fields[field] ?? []) : []));
  return {
    value: values.length > 0 ? mean(values) : Number.NaN,
    error: values.length > 1 ? Math.sqrt(sampleVariance(values) / values.length) : 0,
  };
}
