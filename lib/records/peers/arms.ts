import { mean, sampleVariance } from "simple-statistics";
import { groupBy, groupMap, keyOf } from "../../util/collections.js";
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
/** Under a heavier load, more of the long requests fail or are cut off. */
const ACROSS_LOADS_MARGIN = 0.25;
const SEPARATELY = "Import each with an --arm of its own.";

/** Sorts rounds into arms. Those of one arm and load will count as repeats, so they must be alike. */
export function armsOf(all: PeerRound[], name: string | undefined, options: ReadOptions): PeerArm[] {
  const rounds = distinct(all, options).sort((a, b) => a.date - b.date || (a.digest < b.digest ? -1 : 1));
  return [...groupMap(rounds, (round) => name ?? defaultName(round))].flatMap(([arm, own]) => {
    refuseUnlike(arm, own);
    const arms = splitByLengths({ arm, rounds: own }, options);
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

/** The files do not say which prompts were asked for, so only the counts show a sweep of lengths. */
function splitByLengths(whole: PeerArm, { onWarning }: ReadOptions): PeerArm[] {
  const arms: PeerArm[] = [];
  for (const round of whole.rounds) {
    const alike = arms.find(({ rounds }) =>
      groupBy(rounds, loadKey).every(([first]) => !lengthsDiffer(first, round)),
    );
    const [prompt, output] = LENGTHS.map((field) => Math.round(meanLength(round, field).value));
    if (alike) alike.rounds.push(round);
    else arms.push({ arm: `${whole.arm}-${prompt}in-${output}out`, rounds: [round] });
  }
  if (arms.length === 1) return [whole];
  onWarning?.(
    `Rounds of ${whole.arm} differ in their lengths, and so are not repeats or one curve. They are the arms ${arms.map(({ arm }) => arm).join(", ")}.`,
  );
  return arms;
}

function lengthsDiffer(one: PeerRound, other: PeerRound): boolean {
  const margin = loadKey(one) === loadKey(other) ? LENGTH_MARGIN : ACROSS_LOADS_MARGIN;
  return LENGTHS.some((field) => {
    const [a, b] = [meanLength(one, field), meanLength(other, field)];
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
