/** Seconds on the machine's monotonic clock, which every process of one Linux machine shares. */
export function now(): number {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds + nanoseconds / 1e9;
}
