import { linearRegression, mean } from "simple-statistics";
import { bestBy, sumOf } from "../util/collections.js";
import { cephes } from "./intervals.js";

/** A series as levels that follow each other, or as one level that a drift leaves. */
export interface Course {
  /** Where each level after the first begins; of a drift, its first value that is off the level. */
  starts: number[];
  /** Of a drift, its change from one value to the next. */
  slope: number | null;
  /** What it gives for each value. */
  fitted: number[];
}

const MAX_STEPS = 12;
/** The assumed spread counts as much as so many values. */
const LENT = 3;
/** With fewer values on it, a slope cannot be told from a step. */
const LEAST_DRIFT = 3;

/**
 * The likeliest course of some values, where each change has to pay for itself by a likelihood ratio. A steady series gets
 * one with a chance of about `alpha`. `spread` is the deviation that is assumed of a value, until the values show more.
 */
export function courseOf(values: number[], spread: number, alpha: number): Course {
  const { length } = values;
  const toll = cephes().chdtri(1, alpha / Math.max(1, length - 1));
  const scoreOf = ({ starts, fitted }: Course): number => {
    const squares = sumOf([...values.entries()], ([at, value]) => (value - (fitted[at] as number)) ** 2);
    return -(length + LENT) * Math.log(squares + LENT * spread ** 2) - toll * starts.length;
  };
  return bestBy([...stepped(values), ...drifting(values)], scoreOf) as Course;
}

/** For each number of steps, the levels that fit best by least squares. */
function stepped(values: number[]): Course[] {
  const sums = [0];
  for (const value of values) sums.push((sums.at(-1) as number) + value - (values[0] as number));
  const explained = (from: number, to: number): number =>
    ((sums[to] as number) - (sums[from] as number)) ** 2 / (to - from);
  // By the number of values that they cover.
  let best = sums.map((_, to) => ({ starts: [] as number[], explained: to > 0 ? explained(0, to) : 0 }));
  const courses: Course[] = [];
  // With a level for nearly every value, none would be left to show the spread.
  for (let steps = 0; steps <= Math.min(values.length / 2 - 0.5, MAX_STEPS); steps++) {
    const { starts } = best.at(-1) as (typeof best)[number];
    const fitted = levelsOf(values, starts).flatMap((own) => Array(own.length).fill(mean(own)));
    courses.push({ starts, slope: null, fitted });
    best = best.map((same, to, fewer) => {
      let found = same;
      for (let from = steps + 1; from < to; from++) {
        const before = fewer[from] as typeof same;
        const total = before.explained + explained(from, to);
        if (total > found.explained) found = { starts: [...before.starts, from], explained: total };
      }
      return found;
    });
  }
  return courses;
}

export const levelsOf = <Item>(items: Item[], starts: number[]): Item[][] =>
  [0, ...starts].map((from, at) => items.slice(from, starts[at]));

function drifting(values: number[]): Course[] {
  return Array.from({ length: Math.max(0, values.length - LEAST_DRIFT) }, (_, last) => {
    const times = values.map((_value, at) => Math.max(0, at - last));
    const { m: slope, b: level } = linearRegression(times.map((time, at) => [time, values[at] as number]));
    return { starts: [last + 1], slope, fitted: times.map((time) => level + slope * time) };
  });
}
