import type { Random } from "../random.js";

/** When to send, in seconds from a round's start: evenly, or with the gaps of a Poisson process. */
export function* arrivals(
  shape: "poisson" | "constant",
  rate: number,
  durationS: number,
  random: Random,
): Generator<number> {
  let offset = 0;
  for (let count = 1; offset < durationS; count++) {
    yield offset;
    offset = shape === "constant" ? count / rate : offset - Math.log(1 - random()) / rate;
  }
}
