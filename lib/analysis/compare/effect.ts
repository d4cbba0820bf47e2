import { mean } from "simple-statistics";
import type { ComparedName } from "../../schema/metrics.js";
import { groupBy, unique } from "../../util/collections.js";
import type { SummarizedCell } from "../cell-summary.js";
import { type LogEstimate, logsOf, meanEstimate, welchEstimate } from "../intervals.js";
import type { MeasuredRound, Span } from "../rounds.js";
import type { Pair, Side } from "./pairs.js";

/** The log of candidate over baseline, with what it rests on. */
export interface Effect extends LogEstimate {
  baseline: number[];
  candidate: number[];
  paired: boolean;
}

/** A round or a run. Units of the two sides that have one `key` were measured side by side. */
interface Unit {
  key: unknown;
  value: number;
}

export const unitOf = ({ baseline, candidate }: Pair): "round" | "run" =>
  baseline.cells.length > 1 || candidate.cells.length > 1 ? "run" : "round";

/** Null when a side lacks the figure, or has a round in which it is 0 or infinite. */
export function effectOf(pair: Pair, metric: ComparedName): Effect | null {
  const { baseline, candidate } = pair;
  const byRun = unitOf(pair) === "run";
  const [a, b] = [baseline, candidate].map((side) => unitsOf(side, metric, byRun));
  if (!a?.length || !b?.length) return null;
  const sideBySide =
    baseline.analysis === candidate.analysis && (byRun || tookTurns(baseline.cells[0], candidate.cells[0]));
  return (sideBySide && pairedEffect(a, b)) || unpairedEffect(valuesOf(a), valuesOf(b), byRun);
}

const valuesOf = (units: Unit[]): number[] => units.map(({ value }) => value);

function unitsOf({ cells }: Side, metric: ComparedName, byRun: boolean): Unit[] | null {
  if (!logsOf(cells.flatMap((cell) => cell.roundValues[metric]))) return null;
  const units = cells.flatMap(({ run_id, rounds, roundValues }): Unit | Unit[] => {
    const values = roundValues[metric];
    if (byRun) return { key: run_id, value: mean(logsOf(values) ?? [Number.NaN]) };
    return rounds.map(({ repeat }, index) => ({ key: repeat, value: Math.log(values[index] as number) }));
  });
  return units.filter(({ value }) => !Number.isNaN(value));
}

function pairedEffect(a: Unit[], b: Unit[]): Effect | null {
  const [left, right] = [a, b].map((units) => new Map(units.map(({ key, value }) => [key, value])));
  if (left?.size !== a.length || right?.size !== b.length) return null;
  const keys = [...left.keys()].filter((key) => right.has(key));
  if (keys.length < 2) return null;
  const baseline = keys.map((key) => left.get(key) as number);
  const candidate = keys.map((key) => right.get(key) as number);
  const differences = candidate.map((value, index) => value - (baseline[index] as number));
  return { ...meanEstimate(differences), baseline, candidate, paired: true };
}

function unpairedEffect(baseline: number[], candidate: number[], byRun: boolean): Effect {
  const effect = { ...welchEstimate(baseline, candidate), baseline, candidate, paired: false };
  const several = baseline.length > 1 ? baseline : candidate;
  const { error, df } = meanEstimate(several);
  if (effect.error !== null || !byRun || error === null) return effect;
  // A lone run is taken to vary as the other side's runs do, which makes this a prediction interval.
  return { ...effect, error: error * Math.sqrt(several.length + 1), df };
}

/** Whether the two arms alternated within each repeat, so that what drifted touched both. */
function tookTurns(a: SummarizedCell, b: SummarizedCell): boolean {
  if (a.run_id !== b.run_id) return false;
  const rounds = [...a.rounds, ...b.rounds];
  if (rounds.some((round) => !round.line)) return alternateInTime(a, b);
  const [id, ...others] = unique(rounds.map((round) => round.line?.interleave_id));
  return Boolean(id) && others.length === 0;
}

// Without round lines the stamps tell: both arms finish a repeat before either starts the next.
function alternateInTime(a: SummarizedCell, b: SummarizedCell): boolean {
  const startOf = (round: MeasuredRound) => (round.spans[0] as Span).start;
  const rounds = [...a.rounds, ...b.rounds].sort((x, y) => startOf(x) - startOf(y));
  return groupBy(rounds, (round) => round.launch).every((launch) =>
    launch.slice(1).every((round, index) => {
      const { repeat, spans } = launch[index] as MeasuredRound;
      return (repeat ?? 0) <= (round.repeat ?? 0) && (spans.at(-1) as Span).end <= startOf(round);
    }),
  );
}
