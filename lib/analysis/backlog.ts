import { linearRegression, mean } from "simple-statistics";
import { maxOf, sumOf } from "../util/collections.js";
import type { MeasuredCell } from "./cell.js";
import { quantileOf } from "./distribution.js";
import { criticalT, meanEstimate } from "./intervals.js";
import type { MeasuredRound } from "./rounds.js";
import { isOpenLoop } from "./settings.js";

/** Under a rate, whether the server keeps up. */
export interface Backlog {
  /** Open streams that it gains a second, beyond what the arrivals themselves bring. */
  growth_per_s: number;
  /** `unsure`: the rounds are too short to tell. `doubtful`: a queue formed, at about the most that the server can do. */
  trend: "steady" | "unsure" | "doubtful" | "growing";
}

/** A stream's times, and how much it made. One that was not streamed is generating from its send. */
interface Life {
  sent: number;
  first: number;
  last: number;
  amount: number;
}

/** A round starts on an empty server, so its first part is left out of the trend. */
const START_SHARE = 0.2;
/** The least growth that counts: as a share of the rate, and in streams a round. */
const [LEAST_GROWTH, LEAST_STREAMS] = [0.02, 3];
/** A server that is asked this share of what an endless batch would give has run out of room before. */
const MOST_DEMAND = 0.85;
const MIN_STREAMS = 10;

export function backlogOf(cell: MeasuredCell): Backlog | null {
  if (!isOpenLoop(cell.settings)) return null;
  const rounds = cell.rounds.map((round) => livesOf(cell, round)).filter((lives) => sendingTime(lives) > 0);
  const all = rounds.flat();
  if (all.length < MIN_STREAMS) return null;
  const seconds = mean(rounds.map(sendingTime));
  const rate = all.length / rounds.length / seconds;
  const lifetime = mean(all.map(({ sent, last }) => last - sent));
  const wait = quantileOf(all, ({ sent, first }) => first - sent, 0.25);
  const gap = quantileOf(all, gapOf, 0.25) || 0;
  // A count of open streams wanders by about its square root, which is all that one round has to go by.
  const chance = Math.sqrt((2 * rate * lifetime) / rounds.length) / ((1 - START_SHARE) * seconds);
  const least = Math.max(LEAST_GROWTH * rate, LEAST_STREAMS / seconds);
  function trendOf(end: (life: Life) => number, usual: (life: Life) => number) {
    const { value, error, df } = meanEstimate(rounds.map((lives) => growthOf(lives, end, usual)));
    const doubt = Math.min(
      3 * chance,
      error === null ? Number.POSITIVE_INFINITY : criticalT(0.01, df) * error,
    );
    return { value, rises: value > least, isSure: value > Math.max(least, doubt) };
  }
  const open = trendOf(
    ({ last }) => last,
    ({ amount }) => wait + gap * amount,
  );
  const waiting = trendOf(
    ({ first }) => first,
    () => wait,
  );

  // Streams that slow each other take long to settle at any load, so their growth alone proves nothing.
  const demand = demandOf(rounds, rate * mean(all.map(({ amount }) => amount)));
  const waitAmong = (from: number, to: number, share: number) =>
    quantileOf(
      rounds.flatMap((lives) => lives.slice(from * lives.length, to * lives.length + 1)),
      ({ sent, first }) => first - sent,
      share,
    );
  const isFull = waitAmong(0.6, 1, 0.9) > 3 * waitAmong(0, START_SHARE, 0.75) + 0.05 * lifetime;
  const isGrowing =
    waiting.isSure ||
    (open.isSure && !(demand.ofEndlessBatch < MOST_DEMAND)) ||
    (open.rises && isFull && demand.ofLargestBatch > 1);
  const hasRoom = demand.ofLargestBatch < 0.9 || (open.value < 0.01 * rate && seconds >= 2 * lifetime);
  const isDoubtful = waiting.rises ? !(demand.ofLargestBatch < 0.75) : isFull && demand.ofLargestBatch > 0.95;
  const calm = hasRoom && !waiting.rises ? "steady" : "unsure";
  return { growth_per_s: open.value, trend: isGrowing ? "growing" : isDoubtful ? "doubtful" : calm };
}

function livesOf({ table, speech }: MeasuredCell, { rows, okRows }: MeasuredRound): Life[] {
  const { numbers } = table;
  const end = quantileOf(rows, table.sessionStart, 1);
  const inOrder = okRows
    .filter((row) => numbers.t_send.at(row) <= end)
    .sort((a, b) => numbers.t_send.at(a) - numbers.t_send.at(b));
  return inOrder.map((row) => ({
    sent: numbers.t_send.at(row),
    first: table.outputStart(row),
    last: numbers.t_last_token.at(row),
    amount: (speech ? numbers.audio_seconds.at(row) : numbers.completion_tokens.at(row) - 1) || 0,
  }));
}

const gapOf = ({ first, last, amount }: Life): number => (last - first) / amount;
const lastSend = (lives: Life[]): number => lives.at(-1)?.sent ?? Number.NaN;
const sendingTime = (lives: Life[]): number => lastSend(lives) - (lives[0]?.sent ?? 0);

/**
 * The least-squares slope of the number of streams that are past their usual time and have not reached `end`.
 * Counting only those takes out what is due to the arrivals and the answers' lengths.
 */
function growthOf(lives: Life[], end: (life: Life) => number, usual: (life: Life) => number): number {
  const to = lastSend(lives);
  const half = ((1 - START_SHARE) * sendingTime(lives)) / 2;
  const fromMiddle = (t: number) => Math.min(half, Math.max(-half, t - (to - half)));
  const moment = sumOf(
    lives,
    (life) => fromMiddle(end(life)) ** 2 - fromMiddle(life.sent + usual(life)) ** 2,
  );
  return (0.75 * moment) / half ** 3;
}

/**
 * The output that is asked for, as a share of what the server can make. A line through each stream's gap against
 * the streams beside it gives that for the largest batch that was seen, and for an endless one. NaN with few streams.
 */
function demandOf(rounds: Life[][], offered: number): { ofLargestBatch: number; ofEndlessBatch: number } {
  const loads = rounds.map(loadOver);
  const points = rounds.flatMap((lives, index) => {
    const [end, { until }] = [lastSend(lives), loads[index] as Load];
    // Once sending stops, no prompt competes with a stream.
    const within = lives.filter((life) => life.last <= end && life.last > life.first && life.amount > 0);
    return within.map((life) => [
      (until(life.last) - until(life.first)) / (life.last - life.first),
      gapOf(life),
    ]);
  });
  if (points.length < MIN_STREAMS / 2) return { ofLargestBatch: Number.NaN, ofEndlessBatch: Number.NaN };
  const largest = maxOf(loads, ({ peak }) => peak);
  const varies = points.some(([streams]) => Math.abs((streams as number) - (points[0]?.[0] as number)) > 0.5);
  const { m, b } = varies
    ? linearRegression(points)
    : { m: 0, b: mean(points.map(([, each]) => each as number)) };
  return { ofLargestBatch: offered * (m + b / largest), ofEndlessBatch: offered * m };
}

interface Load {
  peak: number;
  /** The stream-seconds of generating up to a stream's first or last token. */
  until(t: number): number;
}

function loadOver(lives: Life[]): Load {
  const changes = lives.flatMap(({ first, last }) => [
    { t: first, by: 1 },
    { t: last, by: -1 },
  ]);
  const totals = new Map<number, number>();
  let [count, peak, total, before] = [0, 0, 0, 0];
  for (const { t, by } of changes.sort((a, b) => a.t - b.t || a.by - b.by)) {
    total += count * (t - before);
    totals.set(t, total);
    [count, before] = [count + by, t];
    peak = Math.max(peak, count);
  }
  return { peak, until: (t) => totals.get(t) as number };
}
