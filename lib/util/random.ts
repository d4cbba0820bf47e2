import { randomBytes } from "node:crypto";
import { uniformFloat64 } from "pure-rand/distribution/uniformFloat64";
import { xoroshiro128plus } from "pure-rand/generator/xoroshiro128plus";
import { sha256 } from "./text.js";

/** Gives numbers from 0 up to, not including, 1. */
export type Random = () => number;

export const seedOf = (...labels: (string | number)[]): number =>
  Number.parseInt(sha256(labels.join("\n")).slice(0, 7), 16);

/** The same labels give the same numbers; other labels give unrelated ones. */
export function seededRandom(...labels: (string | number)[]): Random {
  const generator = xoroshiro128plus(seedOf(...labels));
  // The generator's first outputs still resemble its seed.
  generator.jump();
  return () => uniformFloat64(generator);
}

/** A standard normal number, by the Box-Muller transform. */
export const normal = (random: Random): number =>
  Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());

/** An id starts with a word, or pandas may read it as a number. */
export const randomId = (word: string): string => `${word}-${randomBytes(6).toString("hex")}`;
