import type { Random } from "../util/random.js";

// The margin keeps 0.1 × 30 from counting as more than 3.
export const arrivalCount = (rate: number, durationS: number): number =>
  Math.max(1, Math.ceil(rate * durationS - 1e-9));

/**
 * When to send, in seconds from a round's start: evenly, or as a Poisson process. Both give the same number
 * of sends, so that the load offered is the label's in every round, and not only on average.
 */
export function* arrivals(
  shape: "poisson" | "constant",
  rate: number,
  durationS: number,
  random: Random,
): Generator<number> {
  const count = arrivalCount(rate, durationS);
  let share = 0;
  for (let sent = 0; sent < count; sent++) {
    // Given their number, a Poisson process's times are uniform. This draws the earliest of those that are left.
    share = 1 - (1 - share) * (1 - random()) ** (1 / (count - sent));
    yield shape === "constant" ? sent / rate : share * durationS;
  }
}
