import { mean } from "simple-statistics";
import { type ComparedName, HEADLINE_NAMES } from "../schema/metrics.js";
import { bestBy, groupBy, unique } from "../util/collections.js";
import type { MeasuredCell } from "./cell.js";
import { UNKNOWN } from "./dataset/column.js";
import { known } from "./distribution.js";
import { type Interval, type LogEstimate, meanEstimate } from "./intervals.js";
import type { RoundValues } from "./metric-values.js";

/** How a cell came by its rounds, which its intervals have to allow for. */
export interface Sampling {
  /** `two_stage` is that of `precision`. */
  rule: "fixed" | "two_stage";
  /** What the intervals take one value of, and how many there are. */
  unit: "round" | "start";
  units: number;
  /** Under `two_stage`, and otherwise null: the units that set the spread, and the share that was asked for. */
  first_stage: number | null;
  precision: number | null;
  reached: boolean | null;
  /** The headline figure with the widest interval, and its half-width as a share. */
  widest: ComparedName | null;
  half_width: number | null;
  /** The units that `precision` takes, going by those so far. */
  units_needed: number | null;
  ended_by_max_repeats: boolean;
}

/** A round, a start or a run, with its logarithm. Units of two sides that have one `key` are a pair. */
export interface Unit {
  key: unknown;
  value: number;
}

type Field = "precision" | "first_stage" | "start_turn";

function byRound({ table, rounds }: MeasuredCell, field: Field): number[] {
  const { read } = table.numbers[field];
  return read === UNKNOWN ? [] : rounds.map(({ rows }) => read(rows[0] as number));
}

// A run may have been resumed under another rule.
const latest = (cell: MeasuredCell, field: Field): number | null =>
  known(byRound(cell, field).findLast(Number.isFinite));

export const firstStageOf = (cell: MeasuredCell): number | null => latest(cell, "first_stage");

/** Under `server_starts`, each round's turn. Null otherwise. */
export function turnsOf(cell: MeasuredCell): number[] | null {
  const turns = byRound(cell, "start_turn");
  return turns.some(Number.isFinite) ? turns : null;
}

/** The known values of the rounds, or with `turns`, their mean in each turn. */
export function unitsOf(rounds: Unit[], turns: number[] | null): Unit[] {
  const kept = [...rounds.entries()].filter(([, { value }]) => !Number.isNaN(value));
  if (!turns) return kept.map(([, unit]) => unit);
  return groupBy(kept, ([at]) => turns[at]).map((own) => ({
    key: turns[own[0][0]],
    value: mean(own.map(([, { value }]) => value)),
  }));
}

/** The mean of one logarithm a round, by the cell's own rule. At least one must be known. */
export function estimateOver(cell: MeasuredCell, logs: number[]): LogEstimate {
  const turns = turnsOf(cell);
  const values = turns
    ? unitsOf(
        logs.map((value) => ({ key: null, value })),
        turns,
      ).map(({ value }) => value)
    : logs.filter(Number.isFinite);
  return meanEstimate(values, firstStageOf(cell));
}

export const halfWidthOf = (interval: Interval | null): number | null =>
  interval?.low && interval.high ? Math.sqrt(interval.high / interval.low) - 1 : null;

/** How many units bring the widest interval within `precision`, if their spread holds. Null without an interval. */
export function unitsNeeded(
  { units, half_width }: Pick<Sampling, "units" | "half_width">,
  precision: number,
): number | null {
  if (half_width === null) return null;
  return Math.ceil(units * Math.max(1, Math.log1p(half_width) / Math.log1p(precision)) ** 2);
}

export function samplingOf(
  cell: MeasuredCell,
  intervals: Record<ComparedName, Interval | null>,
  values: RoundValues,
): Sampling {
  const [turns, precision] = [turnsOf(cell), latest(cell, "precision")];
  const units = turns ? unique(turns).length : cell.rounds.length;
  // A round at 0 leaves its figure without an interval, however narrow the others are.
  const unbounded = HEADLINE_NAMES.find((name) => values[name].includes(0));
  const widest = unbounded ?? bestBy(HEADLINE_NAMES, (name) => halfWidthOf(intervals[name])) ?? null;
  const half_width = widest && halfWidthOf(intervals[widest]);
  const units_needed = precision && unitsNeeded({ units, half_width }, precision);
  const reached = precision === null ? null : units_needed === units;
  const planned = cell.record?.cells.find((entry) => entry.cell === cell.cell)?.repeats ?? 0;
  const tried = Math.min(planned, cell.rounds.length + cell.paused.length);
  return {
    rule: precision === null ? "fixed" : "two_stage",
    unit: turns ? "start" : "round",
    units,
    first_stage: firstStageOf(cell),
    precision,
    reached,
    widest,
    half_width,
    units_needed,
    ended_by_max_repeats:
      reached === false && tried >= Number(cell.record?.settings.max_repeats ?? Number.NaN),
  };
}
