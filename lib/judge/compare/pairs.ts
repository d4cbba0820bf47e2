import { haveLikeLengths } from "../../read/cells.js";
import { settingEntries } from "../../read/settings.js";
import { groupBy, groupMap, keyOf, unique } from "../../util/collections.js";
import { UsageError } from "../../util/errors.js";
import { nearSpelling } from "../../util/spelling.js";
import { listed, quoted, quotedList } from "../../util/words.js";
import type { Cells } from "../cell.js";
import { inTimeOrder, soundRuns } from "../history.js";
import type { Judgement } from "../judge.js";

/** One arm under one workload: a cell from each run that has it. */
export interface Side {
  run: Judgement;
  cells: Cells;
}

export interface Pair {
  baseline: Side;
  candidate: Side;
  /** The baseline is several runs, the oldest first, and the candidate is one. Its flawed runs are left out. */
  history?: { leftOut: number };
}

export interface Pairing {
  /** The setting in which each pair differs, if they were chosen by one. */
  by?: string;
  pairs: Pair[];
  /** Cells that have no counterpart. */
  unmatched: { side: "baseline" | "candidate"; arm: string; cell: string }[];
}

const sidesOf = (run: Judgement): Side[] =>
  groupBy(run.cells, ({ arm, cell }) => keyOf(arm, cell)).map((cells) => ({ run, cells }));
const armOf = (side: Side): string => side.cells[0].arm;
const armsOf = (sides: Side[]): string[] => unique(sides.map(armOf));

/** Every other arm against the arm named `baseline`. */
export function pairArms(run: Judgement, baseline: string): Pairing {
  const sides = sidesOf(run);
  const arms = armsOf(sides);
  if (!arms.includes(baseline)) {
    const nearest = nearSpelling(baseline.slice(0, 200), arms);
    const names = quotedList(arms, 12) || "none";
    const hint = nearest && arms.length > 1 ? ` Did you mean ${quoted(nearest)}?` : "";
    throw new UsageError(`There is no arm ${quoted(baseline)}.${hint} The arms are: ${names}.`);
  }
  if (arms.length === 1) {
    throw new UsageError(
      `${quoted(baseline)} is the only arm. To compare two runs of it, use: compare OLD NEW`,
    );
  }
  const isBaseline = (side: Side) => armOf(side) === baseline;
  const candidates = sides.filter((side) => !isBaseline(side));
  const { pairs, unmatched } = match(sides.filter(isBaseline), candidates, () => baseline);
  return { pairs: pairs.map(withinCommonRuns), unmatched };
}

/** Every arm against the one that differs from it only in that `setting` is `value` there. */
export function pairBySetting(run: Judgement, setting: string, value: string): Pairing {
  const sides = sidesOf(run);
  const entriesOf = (side: Side) => settingEntries(side.cells[0].settings);
  const names = unique(sides.flatMap((side) => entriesOf(side).map(([name]) => name)));
  const name = [setting, `var_${setting}`]
    .map((each) => each.replaceAll("-", "_"))
    .find((each) => names.includes(each));
  const textOf = (side: Side, key = name) =>
    String(entriesOf(side).find(([own]) => own === key)?.[1] ?? null);
  const varies = (key: string) => unique(sides.map((side) => textOf(side, key))).length > 1;
  if (!name || !varies(name)) {
    const choices = listed(names.filter(varies), 12);
    throw new UsageError(
      `The arms do not differ in ${quoted(setting)}. ${choices ? `They differ in ${choices}.` : "Their lines show no setting that differs; name an arm with --baseline alone."}`,
    );
  }
  const wanted = value
    .trim()
    .toLowerCase()
    .replace(/^none$/, "null")
    .replace(/(?<=^[\d.]+) ?(w|mhz)$/, "");
  const isBaseline = (side: Side) =>
    [value.toLowerCase(), wanted].includes(textOf(side).toLowerCase()) ||
    Number(textOf(side)) === Number(wanted || Number.NaN);
  const baselines = sides.filter(isBaseline);
  if (baselines.length === 0) {
    const values = quotedList(unique(sides.map((side) => textOf(side))), 12);
    throw new UsageError(`No arm has ${name} ${quoted(value)}. The values are: ${values}.`);
  }
  // The value may also stand in another setting, as a quantization does in a model's name.
  const without = (side: Side, text: unknown) =>
    typeof text === "string" ? text.toLowerCase().replaceAll(textOf(side).toLowerCase(), "") : text;
  const restOf = (side: Side, except: string[]) =>
    keyOf(
      side.cells[0].speech,
      settingEntries(side.cells[0].settings, [name, ...except]).map(([, own]) => without(side, own)),
    );
  const [exact, loose] = [[], FOLLOWERS[name] ?? []].map((except) => {
    const groups = groupMap(baselines, (side) => restOf(side, except));
    return (side: Side) => groups.get(restOf(side, except));
  });
  const candidates = sides.filter((side) => !isBaseline(side));
  // Another model name is taken for the same model only where no other could be meant.
  const looseKey = (side: Side) => keyOf(textOf(side), restOf(side, FOLLOWERS[name] ?? []));
  const models = groupMap(candidates, looseKey);
  const isOnlyModel = (side: Side) =>
    unique(models.get(looseKey(side))?.map((each) => textOf(each, "model")) ?? []).length === 1;
  const pairs = candidates.flatMap((candidate) => {
    const alike = exact?.(candidate) ?? (isOnlyModel(candidate) ? loose?.(candidate) : null) ?? [];
    // Arms that lines cannot tell apart differ in such as their server's command, and so in their names.
    const named = alike.filter((side) => without(side, armOf(side)) === without(candidate, armOf(candidate)));
    const [baseline, ...rivals] = alike.length > 1 ? named : alike;
    return baseline && rivals.length === 0 ? { baseline, candidate } : [];
  });
  if (pairs.length === 0) {
    throw new UsageError(
      `No arm differs in ${name} alone from just one that has ${quoted(value)}. Name an arm with --baseline alone.`,
    );
  }
  return {
    by: name,
    pairs: pairs.map(withinCommonRuns),
    unmatched: unmatchedOf(pairs, baselines, candidates),
  };
}

/** Settings that a change of another brings with it, in ways that the value does not spell out. */
const FOLLOWERS: Record<string, string[]> = {
  quantization: ["model"],
  model: ["context_length"],
  backend: ["model", "context_length"],
  thinking: ["thinking_level"],
  turns: ["think_time_s", "history", "turn_length"],
  endpoint: ["context_length"],
  load: ["concurrency", "rate", "duration_s", "requests"],
  prefix_cache: ["shared_prefix_length", "shared_prefixes"],
};

/** Each arm of the new results against the old arm of its name, or the two arms where each side has only one. */
export function pairRuns(old: Judgement, recent: Judgement): Pairing {
  const [baselines, candidates] = [sidesOf(before(recent, old)), sidesOf(recent)];
  const [only, ...others] = armsOf(baselines);
  const lone = others.length === 0 && armsOf(candidates).length === 1;
  const { pairs, unmatched } = match(baselines, candidates, (arm) =>
    lone && only !== undefined ? only : arm,
  );
  return { pairs: pairs.map(againstHistory), unmatched };
}

/** The new run may lie in the folder of the old ones, and is no baseline for itself. */
function before(recent: Judgement, old: Judgement): Judgement {
  const [id, ...more] = unique(recent.cells.map(({ run_id }) => run_id));
  const others = old.cells.filter(({ run_id }) => run_id !== id);
  return id && more.length === 0 && others.length > 0 ? { ...old, cells: others } : old;
}

function againstHistory(pair: Pair): Pair {
  const { baseline, candidate } = pair;
  const runs = candidate.cells.length === 1 && baseline.cells.length > 1 && inTimeOrder(baseline.cells);
  if (!runs) return pair;
  const cells = soundRuns(runs, candidate.cells[0]);
  return { baseline: { ...baseline, cells }, candidate, history: { leftOut: runs.length - cells.length } };
}

function match(baselines: Side[], candidates: Side[], baselineArm: (arm: string) => string): Pairing {
  const pairs = groupBy(candidates, armOf).flatMap((own) => {
    const others = baselines.filter((side) => armOf(side) === baselineArm(armOf(own[0])));
    return matchCells(others, own);
  });
  if (pairs.length === 0) {
    const nameOf = ({ cells: [{ arm, cell }] }: Side) => `${arm} ${cell}`;
    const named = (sides: Side[]) => quotedList(sides.map(nameOf), 2) || "nothing";
    throw new UsageError(
      `No cell has a counterpart. Cells pair by arm and workload: the baseline has ${named(baselines)}, ` +
        `and the other side has ${named(candidates)}.`,
    );
  }
  return { pairs, unmatched: unmatchedOf(pairs, baselines, candidates) };
}

function unmatchedOf(pairs: Pair[], baselines: Side[], candidates: Side[]): Pairing["unmatched"] {
  const paired = new Set(pairs.flatMap(({ baseline, candidate }) => [baseline, candidate]));
  const left = (side: "baseline" | "candidate", sides: Side[]) =>
    sides.filter((each) => !paired.has(each)).map(({ cells: [{ arm, cell }] }) => ({ side, arm, cell }));
  return [...left("baseline", baselines), ...left("candidate", candidates)];
}

const loadKey = ({ cells: [{ settings, speech }] }: Side) =>
  keyOf(settings.concurrency, settings.rate, settings.speedup, speech);

// Unequal work is named, not refused: cells with no twin still pair by their load, where that is unambiguous.
function matchCells(baselines: Side[], candidates: Side[]): Pair[] {
  const twinIn = (sides: Side[], side: Side) =>
    sides.find((other) => other.cells[0].cell === side.cells[0].cell);
  const spare = (sides: Side[], others: Side[], like: Side) =>
    sides.filter((side) => loadKey(side) === loadKey(like) && !twinIn(others, side));
  return candidates.flatMap((candidate) => {
    const twin = twinIn(baselines, candidate);
    if (twin) return { baseline: twin, candidate };
    const [theirs, ours] = [spare(baselines, candidates, candidate), spare(candidates, baselines, candidate)];
    const among = (sides: Side[], like: Side) =>
      theirs.length + ours.length > 2
        ? sides.filter((side) => haveLikeLengths(side.cells[0], like.cells[0]))
        : sides;
    const [baseline, ...rivals] = among(theirs, candidate);
    return baseline && rivals.length === 0 && among(ours, baseline).length === 1
      ? { baseline, candidate }
      : [];
  });
}

// When one arm ran only in some of the other's runs, those runs are the fair comparison.
function withinCommonRuns(pair: Pair): Pair {
  const common = (side: Side, other: Side) =>
    side.cells.filter((cell) => other.cells.some(({ run_id }) => run_id === cell.run_id)) as Side["cells"];
  const { baseline, candidate } = pair;
  const [a, b] = [common(baseline, candidate), common(candidate, baseline)];
  if (a.length < Math.min(baseline.cells.length, candidate.cells.length)) return pair;
  return { baseline: { ...baseline, cells: a }, candidate: { ...candidate, cells: b } };
}
