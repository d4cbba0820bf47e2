import { isFinished } from "../figures/answers.js";
import { designOf, type Estimate, estimateOf, turnsOf, type Unit, unitsOf } from "../figures/estimate.js";
import { type LogEstimate, meanEstimate, welchEstimate, withFloor } from "../figures/intervals.js";
import { type ComparedName, figureOf } from "../figures/table.js";
import type { RoundPairing } from "../read/run.js";
import { countOf, groupMap, keyOf, memo, recordOf, sumOf, tally, unique } from "../util/collections.js";
import type { Cells, JudgedCell } from "./cell.js";

/** The log of candidate over baseline, with what it rests on. */
export interface Effect extends LogEstimate {
  baseline: number[];
  candidate: number[];
  unit: "round" | "start" | "run";
  pairedBy: keyof RoundPairing | "run" | null;
  /** The part of `error` that is assumed for the servers' starts, which more rounds do not shrink. */
  startError: number;
}

/** The deviation from one start of a server to the next that is assumed of a figure, and of a tail. */
export const [START_SPREAD, TAIL_START_SPREAD] = [0.02, 0.05];
export const startSpreadOf = (name: ComparedName): number =>
  figureOf(name).shape === "tail" ? TAIL_START_SPREAD : START_SPREAD;
/** With so many runs on the two sides together, their own spread is trusted. */
export const ENOUGH_RUNS = 8;

export function unitOf(baseline: Cells, candidate: Cells): Effect["unit"] {
  if (baseline.length > 1 || candidate.length > 1) return "run";
  return turnsOf(baseline[0]) || turnsOf(candidate[0]) ? "start" : "round";
}

/** One prompt's answer is longer than another's, so answers compare only on the prompts that both sides finished. */
function estimatorFor(
  baseline: Cells,
  candidate: Cells,
  name: ComparedName,
): (cell: JudgedCell) => Estimate | null {
  const { shape, ofRound } = figureOf(name);
  if (shape !== "answer" || ![...baseline, ...candidate].every(({ estimates }) => estimates[name]))
    return ({ estimates }) => (shape === "answer" ? null : estimates[name]);
  const [own, others] = [baseline, candidate].map((cells) => new Set(cells.flatMap(finishedPrompts))) as [
    Set<string>,
    Set<string>,
  ];
  return (cell) => {
    const isCommon = (row: number) => own.has(promptAt(cell, row)) && others.has(promptAt(cell, row));
    return estimateOf(cell, cell.rounds.map(ofRound?.(cell, isCommon) ?? Number));
  };
}

/** An id tells a prompt only within its file. */
const promptAt = ({ table, record }: JudgedCell, row: number): string =>
  `${record?.fingerprints.prompts_file ?? record?.fingerprints.prompt} ${table.promptId.at(row)}`;
const finishedPrompts = memo((cell: JudgedCell) =>
  cell.okRows.filter((row) => isFinished(cell, row)).map((row) => promptAt(cell, row)),
);

/** Null when a side has no estimate of the figure. */
export function effectOf(baseline: Cells, candidate: Cells, name: ComparedName): Effect | null {
  const effect = measuredEffect(baseline, candidate, estimatorFor(baseline, candidate, name));
  if (!effect || effect.error === null) return effect;
  const startError = startSpreadOf(name) * startImbalance(baseline, candidate, effect.unit === "start");
  if (effect.unit !== "run") {
    const error = Math.hypot(effect.error, startError);
    // The assumed part has no sampling error of its own, which adds degrees of freedom (Satterthwaite).
    const df = startError > 0 ? Math.min(1000, effect.df * (error / effect.error) ** 4) : effect.df;
    return { ...effect, error, df, startError };
  }
  if (baseline.length + candidate.length >= ENOUGH_RUNS) return effect;
  const withinRuns = [baseline, candidate].map((cells) =>
    sumOf(cells, (cell) => ((cell.estimates[name]?.error ?? 0) / cells.length) ** 2),
  );
  const floor = Math.sqrt(sumOf(withinRuns, Number) + startError ** 2);
  return { ...effect, ...withFloor(effect, floor), startError };
}

/** The effect as the rounds or runs alone show it. */
export function measuredEffect(
  baseline: Cells,
  candidate: Cells,
  estimateIn: (cell: JudgedCell) => Estimate | null,
): Effect | null {
  const unit = unitOf(baseline, candidate);
  const [one, other] = [baseline[0], candidate[0]];
  if (unit === "run") {
    const [a, b] = [baseline, candidate].map((cells) =>
      cells.flatMap((cell) => {
        const estimate = estimateIn(cell);
        return estimate ? { key: cell.run_id, value: estimate.value } : [];
      }),
    ) as [Unit[], Unit[]];
    if (a.length === 0 || b.length === 0) return null;
    return (one.input === other.input && pairedEffect(a, b, unit, "run")) || unpairedEffect(a, b, unit);
  }
  const pairing = pairingOf(one, other);
  const [a, b] = [one, other].map((cell, side) => {
    const estimate = estimateIn(cell);
    return estimate && unitsOf(cell, estimate.logs, pairing?.keys[side]);
  });
  if (!a || !b) return null;
  const stages = [one, other].map((cell) => designOf(cell, "first_stage"));
  const mayPair = pairing && (unit === "round" || haveSameTurns(one, other, pairing.keys));
  const firstStage = Math.min(...stages.map((stage) => stage ?? Number.POSITIVE_INFINITY));
  return (mayPair && pairedEffect(a, b, unit, pairing.by, firstStage)) || unpairedEffect(a, b, unit, stages);
}

const PAIRINGS = ["repeat", "prompt", "arrivals"] as const;
const drawsOf = memo(({ rounds }: JudgedCell) =>
  recordOf(
    PAIRINGS,
    (by) => new Set(rounds.map(({ pairing }) => pairing[by]).filter((value) => value !== null)),
  ),
);

/** A key for each round of two cells, by the first thing that most of their rounds have in common. */
function pairingOf(one: JudgedCell, other: JudgedCell): { by: keyof RoundPairing; keys: string[][] } | null {
  for (const by of PAIRINGS) {
    const [own, others] = [drawsOf(one)[by], drawsOf(other)[by]];
    const common = countOf([...own], (value) => others.has(value));
    if (common < 2 || 2 * common <= Math.min(own.size, others.size)) continue;
    // Where prompts come round again, their second round pairs with its second on the other side.
    const keys = [one, other].map(({ rounds }, side) => {
      const seen = new Map<unknown, number>();
      return rounds.map(({ pairing: { [by]: value } }) =>
        keyOf(value ?? side, seen.set(value, (seen.get(value) ?? 0) + 1).get(value)),
      );
    });
    return { by, keys };
  }
  return null;
}

/** Whether each turn that both sides have holds the same pairs of rounds on both. */
function haveSameTurns(one: JudgedCell, other: JudgedCell, keys: string[][]): boolean {
  const [a, b] = [one, other].map((cell, side) => {
    const turns = turnsOf(cell);
    return groupMap(keys[side]?.entries() ?? [], ([at]) => turns?.[at]);
  });
  const keysIn = (rounds: [number, unknown][]) => keyOf(rounds.map(([, key]) => key));
  const common = [...(a ?? [])].filter(([turn]) => b?.has(turn));
  return common.length > 0 && common.every(([turn, rounds]) => keysIn(rounds) === keysIn(b?.get(turn) ?? []));
}

function pairedEffect(
  a: Unit[],
  b: Unit[],
  unit: Effect["unit"],
  pairedBy: Effect["pairedBy"],
  firstStage: number | null = null,
): Effect | null {
  const [left, right] = [a, b].map((units) => new Map(units.map(({ key, value }) => [key, value])));
  if (left?.size !== a.length || right?.size !== b.length) return null;
  const keys = [...left.keys()].filter((key) => right.has(key));
  if (keys.length < 2) return null;
  const baseline = keys.map((key) => left.get(key) as number);
  const candidate = keys.map((key) => right.get(key) as number);
  const differences = candidate.map((value, index) => value - (baseline[index] as number));
  return { ...meanEstimate(differences, firstStage), baseline, candidate, unit, pairedBy, startError: 0 };
}

function unpairedEffect(
  a: Unit[],
  b: Unit[],
  unit: Effect["unit"],
  firstStages: (number | null)[] = [],
): Effect {
  const [baseline, candidate] = [a, b].map((units) => units.map(({ value }) => value)) as [
    number[],
    number[],
  ];
  const effect: Effect = {
    ...welchEstimate(meanEstimate(baseline, firstStages[0]), meanEstimate(candidate, firstStages[1])),
    baseline,
    candidate,
    unit,
    pairedBy: null,
    startError: 0,
  };
  const several = baseline.length > 1 ? baseline : candidate;
  const { error, df } = meanEstimate(several);
  if (effect.error !== null || unit !== "run" || error === null) return effect;
  // A lone run is taken to vary as the other side's runs do, which makes this a prediction interval.
  return { ...effect, error: error * Math.sqrt(several.length + 1), df };
}

/**
 * How many of a cell's rounds each server start had. Of a server that is not ours, all that is known is its run, its
 * kind and its address. Another model is loaded anew.
 */
const startsOf = memo(({ run_id, settings, server, rounds }: JudgedCell) =>
  tally(rounds.map(({ line }) => line?.server_start_id)).map(([id, count]) => ({
    start: keyOf(run_id, id ?? [settings.backend, server?.url], settings.model),
    count,
  })),
);

const stampsOf = (cells: Cells): string =>
  keyOf(cells.map(({ rounds }) => rounds.map(({ spans, seconds }) => [spans[0]?.start, seconds])));

/**
 * How many start-to-start deviations stay in the difference of the two sides. Starts that they share cancel.
 * An interval `byStart` has measured those of a side whose server was started for each turn.
 */
export function startImbalance(baseline: Cells, candidate: Cells, byStart = false): number {
  // Where every round had a start of its own, the rounds' spread holds that variation.
  const isRestarted = (cell: JudgedCell) =>
    startsOf(cell).length === cell.rounds.length && cell.rounds.length > 1;
  if ([...baseline, ...candidate].every(isRestarted)) return 0;
  // Ids do not show that two inputs share a start, as one can be made from the other. The same stamps do.
  const isOneInput = baseline[0].input === candidate[0].input || stampsOf(baseline) === stampsOf(candidate);
  const isMeasured = (cell: JudgedCell) =>
    byStart && startsOf(cell).length >= (unique(turnsOf(cell) ?? []).length || Number.POSITIVE_INFINITY);
  const weights = new Map<string, number>();
  for (const [cells, sign] of [
    [baseline, -1],
    [candidate, 1],
  ] as const) {
    for (const cell of cells.filter((each) => !isMeasured(each))) {
      for (const { start, count } of startsOf(cell)) {
        const key = keyOf(isOneInput || sign, start);
        weights.set(key, (weights.get(key) ?? 0) + (sign * count) / cell.rounds.length / cells.length);
      }
    }
  }
  return Number(Math.sqrt(sumOf([...weights.values()], (weight) => weight ** 2)).toFixed(6));
}
