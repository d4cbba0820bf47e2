// What the times of a stream's chunks show of how they were sent.
import { median, sumSimple as sum } from "simple-statistics";

/** No shorter delay of the first token is worth a word. */
export const MATERIAL_S = 0.01;
/** With fewer chunks, a likeness among them may be chance. */
export const TELLING_CHUNKS = 8;
/** Chunks are sent together if they are this close, and far closer than the stream's mean. */
const [BURST_S, BURST_SHARE] = [0.0015, 0.2];
/** A held block that is played back has no longer gaps than this. */
const REPLAY_GAP_S = 0.005;
/** Speculation sends the first token alone, and then no more than this many at a step. */
const MOST_DRAFTED = 32;

/** The longest gap between chunks that were sent together. */
function burstGap(times: number[]): number {
  const meanGap = ((times.at(-1) as number) - (times[0] as number)) / Math.max(1, times.length - 1);
  return Math.min(BURST_S, BURST_SHARE * meanGap);
}

/** How many chunks came with the first. */
export function firstBurst(times: number[]): number {
  const limit = burstGap(times);
  const next = times.findIndex((t, at) => at > 0 && t - (times[at - 1] as number) > limit);
  return next < 0 ? times.length : next;
}

/** The time by which gaps are clearly longer than their chunks' tokens took. */
export function longGaps(times: number[], sizes: number[]): number {
  const limit = burstGap(times);
  const steps: { seconds: number; size: number }[] = [];
  for (let at = 1; at < times.length; at++) {
    const [seconds, size] = [(times[at] as number) - (times[at - 1] as number), sizes[at] as number];
    const last = steps.at(-1);
    if (seconds > limit) steps.push({ seconds, size });
    else if (last) last.size += size;
  }
  const pace = median(steps.map(({ seconds, size }) => seconds / Math.max(1, size)));
  return sum(steps.map(({ seconds, size }) => (seconds > 1.75 * pace * size ? seconds - pace * size : 0)));
}

/** The first output is far more than a step's, or chunks come in larger bursts than speculation makes. */
export function wasHeldBack(
  times: number[],
  burst: number,
  firstTokens: number,
  decoded: number,
  rate: number,
): boolean {
  const limit = burstGap(times);
  let steps = 0;
  for (let at = burst; at < times.length; at++)
    if ((times[at] as number) - (times[at - 1] as number) > limit) steps++;
  if (steps > 0 && (times.length - burst) / steps > MOST_DRAFTED && decoded / rate / steps > MATERIAL_S)
    return true;
  const isBlock = firstTokens >= TELLING_CHUNKS && steps > 0 && firstTokens > (4 * decoded) / steps;
  return (burst >= TELLING_CHUNKS / 2 || isBlock) && (firstTokens - 1) / rate > MATERIAL_S;
}

/** The first chunks come several times faster than the last, and the wait before them is long enough to have made them. */
export function startsWithReplay(
  times: number[],
  tSend: number,
  sizes: number[],
  burst: number,
  leastShare: number,
): boolean {
  const gapAt = (at: number): number => (times[at] as number) - (times[at - 1] as number);
  if (times.length - burst < TELLING_CHUNKS || gapAt(burst) > REPLAY_GAP_S) return false;
  const from = times.length - Math.max(TELLING_CHUNKS / 2, Math.floor(times.length / 10));
  const pace = median(
    times.slice(from).map((_, at) => gapAt(from + at) / Math.max(1, sizes[from + at] as number)),
  );
  let end = burst;
  while (end < from && gapAt(end) < Math.min(REPLAY_GAP_S, (pace * (sizes[end] as number)) / 4)) end++;
  const replayed = sum(sizes.slice(burst, end));
  return (
    replayed > Math.max(TELLING_CHUNKS / 2, leastShare * sum(sizes)) &&
    (times[0] as number) - tSend > (replayed * pace) / 2
  );
}
