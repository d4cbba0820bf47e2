import { now } from "#built/lib/util/clock.js";

/**
 * Returns a function from epoch seconds to the monotonic clock. The two run at one rate, so unless the time was
 * set during a run, one offset serves. Reading it just as the millisecond turns makes it good to microseconds.
 */
export function wallToMonotonic() {
  const offsets = Array.from({ length: 20 }, () => {
    const turn = Date.now() + 1;
    while (Date.now() < turn);
    return now() - turn / 1000;
  });
  // An interruption can only make a reading late.
  const offset = Math.min(...offsets);
  return (epochSeconds) => epochSeconds + offset;
}
