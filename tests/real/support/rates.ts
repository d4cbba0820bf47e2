import { expect } from "vitest";
import { seededRandom } from "../../../lib/util/random.js";

export const TRIALS = Number(process.env.TRIALS ?? 40);

/** Holds the share of trials in which something happened. Few trials cannot show a rate, so they get two standard errors of room. */
export function expectShare(name, most, happened) {
  const [share, trials] = [happened.filter(Boolean).length / happened.length, happened.length];
  if (process.env.TRIALS) console.log(`${name}: ${(100 * share).toFixed(1)}%`);
  expect(share, name).toBeLessThanOrEqual(
    most + (trials < 400 ? 2 * Math.sqrt((most * (1 - most)) / trials) : 0),
  );
}

export async function trialsOf(name, trial, trials = TRIALS) {
  const random = seededRandom(name);
  const outcomes = [];
  while (outcomes.length < trials) outcomes.push(await trial(random));
  return outcomes;
}

export const expectRate = async (name, most, happens, trials = TRIALS) =>
  expectShare(name, most, await trialsOf(name, happens, trials));
