import { onTestFinished } from "vitest";

/** Returns `skip(seconds)`, which moves this process's monotonic clock ahead. Timers and sockets stay real. */
export function skippingClock() {
  const real = process.hrtime;
  let skipped = 0;
  const hrtime = () => {
    const [seconds, nanoseconds] = real();
    return [seconds + skipped, nanoseconds];
  };
  const bigint = () => real.bigint() + BigInt(skipped) * 1_000_000_000n;
  process.hrtime = Object.assign(hrtime, { bigint });
  onTestFinished(() => {
    process.hrtime = real;
  });
  return (seconds) => {
    skipped += seconds;
  };
}
