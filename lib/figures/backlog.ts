import { linearRegression, mean } from "simple-statistics";
import type { MeasuredCell, MeasuredRound } from "../read/run.js";
import { isOpenLoop } from "../read/settings.js";
import { sessionSeconds } from "../read/windows.js";
import { maxOf, sumOf } from "../util/collections.js";
import { medianOf, quantileOf } from "../util/distribution.js";
import { criticalT, FINDING_ALPHA, meanEstimate } from "./intervals.js";

/** Under a rate, whether the server keeps up. */
export interface Backlog {
  /** Open streams that it gains a second, beyond what the arrivals themselves bring. */
  growth_per_s: number;
  /** `growing` is overloaded. `unsure`: the rounds are too short to tell. `doubtful`: a queue formed, at about the most that the server can do. */
  trend: "steady" | "unsure" | "doubtful" | "growing";
}

/** A stream's times, and how much it made. One that was not streamed is generating from its send. */
interface Life {
  sent: number;
  first: number;
  last: number;
  amount: number;
  /** The prompt tokens that had to be computed, 1 at least. */
  prompt: number;
}

/** A round starts on an empty server, so its first part is left out of the trend. Its first streams show the free pace. */
const [START_SHARE, FIRST_STREAMS] = [0.2, 5];
/** The least growth that counts: as a share of the rate, and in streams a round. */
const [LEAST_GROWTH, LEAST_STREAMS] = [0.02, 3];
/** With a queue that grows too, this much needs no test. */
const GROSS_GROWTH = 0.3;
/** Shares of an endless batch's output: a server runs out of room before the first, and no ramp-up explains the second. */
const [HIGH_DEMAND, HOPELESS_DEMAND] = [0.85, 1.5];
/** Shares of the largest batch's output: up to the first, queues are brief; from the second, they may never clear. */
const [EASY_DEMAND, FULL_DEMAND] = [0.75, 0.95];
/** How many streams' lives a round must last to show a flat backlog: with no queue, and with one. */
const [LIVES_FREE, LIVES_QUEUED] = [2, 100];
const MIN_STREAMS = 10;

const waitOf = ({ sent, first }: Life): number => first - sent;

export function backlogOf(cell: MeasuredCell): Backlog | null {
  if (!isOpenLoop(cell.settings)) return null;
  const rounds = cell.rounds.map((round) => livesOf(cell, round)).filter((lives) => sendingTime(lives) > 0);
  const all = rounds.flat();
  if (all.length < MIN_STREAMS) return null;
  const seconds = mean(rounds.map(sendingTime));
  const rate = all.length / rounds.length / seconds;
  const lifetime = mean(all.map(({ sent, last }) => last - sent));
  const meanAmount = mean(all.map(({ amount }) => amount));
  const earliest = rounds.flatMap((lives) => lives.slice(0, FIRST_STREAMS));
  const [wait, gap, tokenWait] = [waitOf, gapOf, (life: Life) => waitOf(life) / life.prompt].map(
    (of) => Math.min(quantileOf(all, of, 0.25), medianOf(earliest, of)) || 0,
  ) as [number, number, number];
  // A count of open streams wanders by about its square root, which is all that one round has to go by.
  const chance =
    Math.sqrt((2 * rate * (wait + gap * meanAmount)) / rounds.length) / ((1 - START_SHARE) * seconds);
  const least = Math.max(LEAST_GROWTH * rate, LEAST_STREAMS / seconds);
  function trendOf(end: (life: Life) => number, usual: (life: Life) => number) {
    const { value, error, df } = meanEstimate(rounds.map((lives) => growthOf(lives, end, usual)));
    const doubt = Math.min(
      4 * chance,
      error === null ? Number.POSITIVE_INFINITY : criticalT(FINDING_ALPHA / 2, df) * error,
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

  const waitAmong = (from: number, to: number, share: number) =>
    quantileOf(
      rounds.flatMap((lives) => lives.slice(from * lives.length, to * lives.length + 1)),
      waitOf,
      share,
    );
  const isQueued = (late: number) => late > 3 * waitAmong(0, START_SHARE, 0.75) + 0.05 * lifetime;
  const isFull = isQueued(waitAmong(0.6, 1, 0.9));
  // Streams that slow each other take long to settle at any load, so their growth alone proves nothing.
  const demand = demandOf(rounds, rate * meanAmount);
  const growth_per_s = Math.max(open.value, waiting.value);
  const hasTrend =
    waiting.isSure ||
    (waiting.rises && growth_per_s > GROSS_GROWTH * rate) ||
    (open.isSure && !(demand.ofEndlessBatch < HIGH_DEMAND)) ||
    (open.rises && isFull && demand.ofLargestBatch > 1);
  // A reply that is not streamed hides its wait, so all its growth may be a queue's.
  const isStreamed = all.some(waitOf);
  const queue = isStreamed ? waiting : open;
  const delayOf = (life: Life) =>
    isStreamed ? waitOf(life) - wait - tokenWait * life.prompt : life.last - life.sent - gap * life.amount;
  const isTrace = cell.settings.load === "trace";
  const session = cell.settings.history ? sessionSeconds(cell, cell.okRows) : 0;
  // A trace's load rises and falls, and that of conversations builds up for a session's length. A trend may be just that.
  const isUneven = isTrace || session > START_SHARE * seconds;
  const isGrowing =
    demand.ofEndlessBatch > HOPELESS_DEMAND ||
    (hasTrend && (!isUneven || rounds.every((lives) => neverCatchesUp(lives, delayOf))));
  if (isGrowing) return { growth_per_s, trend: "growing" };
  // A trace is sent whole, so its latencies are what they are. Only a queue at its end may be the start of more.
  if (isTrace) return { growth_per_s, trend: queue.value > GROSS_GROWTH * rate ? "unsure" : "steady" };
  if (seconds < LIVES_FREE * session) return { growth_per_s, trend: "unsure" };
  const isDoubtful = queue.rises
    ? !(demand.ofLargestBatch < EASY_DEMAND) || queue === open
    : isFull && demand.ofLargestBatch > FULL_DEMAND;
  const isFlat =
    open.value < least / 2 &&
    seconds >= lifetime * (isQueued(waitAmong(0, 1, 0.99)) ? LIVES_QUEUED : LIVES_FREE);
  const calm = (demand.ofLargestBatch < EASY_DEMAND || isFlat) && !queue.rises ? "steady" : "unsure";
  return { growth_per_s, trend: isDoubtful ? "doubtful" : calm };
}

/** No request of the last two fifths found the server free, and the least delay still grew. */
function neverCatchesUp(lives: Life[], delayOf: (life: Life) => number): boolean {
  const fifth = sendingTime(lives) / 5;
  const leastDelay = (fifths: number) =>
    quantileOf(
      lives.filter(({ sent }) => sent >= lastSend(lives) - fifths * fifth),
      delayOf,
      0,
    );
  return leastDelay(2) > LEAST_GROWTH * sendingTime(lives) && leastDelay(1) > leastDelay(2);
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
    amount:
      (speech
        ? numbers.audio_seconds.at(row)
        : (numbers.completion_tokens.at(row) || numbers.chunks.at(row)) - 1) || 0,
    prompt: numbers.prompt_tokens.at(row) - (numbers.cached_tokens.at(row) || 0) || 1,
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
  const pointsOf = (isWanted: (life: Life, end: number) => boolean) =>
    rounds.flatMap((lives, index) => {
      const { until } = loads[index] as Load;
      const wanted = lives.filter(
        (life) => isWanted(life, lastSend(lives)) && gapOf(life) > 0 && life.amount > 0,
      );
      return wanted.map((life) => [
        (until(life.last) - until(life.first)) / (life.last - life.first),
        gapOf(life),
      ]);
    });
  // Once sending stops, no prompt competes with a stream. So those that outlast it count only for want of others.
  const within = pointsOf(({ last }, end) => last <= end);
  const points = within.length >= MIN_STREAMS ? within : pointsOf(() => true);
  if (points.length < MIN_STREAMS) return { ofLargestBatch: Number.NaN, ofEndlessBatch: Number.NaN };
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
