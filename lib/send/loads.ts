import { MAX_CONCURRENCY } from "../schema/settings.js";
import { now } from "../util/clock.js";
import type { Random } from "../util/random.js";
import { sleep } from "../util/wait.js";
import { ownTurn } from "../wire/later.js";
import type { Failure, Link } from "../wire/link.js";
import { arrivals } from "../workload/arrivals.js";
import type { ReadyStream } from "./client.js";
import type { Round } from "./round.js";

/** Under a rate, a connection is opened this long before its request is due. */
const CONNECT_AHEAD_S = 0.25;
/** A server may accept no more connections until it has had a request. */
const CONNECT_PATIENCE_S = 2;
/** So that a server which fails at once is not asked thousands of times a second. */
const PAUSE_AFTER_FAILURE_S = 0.1;

const TOO_MANY_OPEN: Failure = {
  kind: "client_limit",
  message: `${MAX_CONCURRENCY} streams are open, which is the limit. The server cannot keep up: lower rate`,
};

export function sendLoad(round: Round, random: Random): Promise<void> {
  const { load, concurrency, rate, duration_s } = round.target.settings;
  if (load === "wave") return sendWaves(round, concurrency ?? 1, duration_s ?? 0);
  if (load === "closed") return keepInFlight(round, concurrency ?? 1, duration_s ?? 0);
  return sendOnSchedule(round, arrivals(load, rate ?? 1, duration_s ?? 0, random));
}

/** Prepares and connects all streams first, then starts each in a turn of its own, so that early tokens are not kept waiting. */
async function burst<Result>(
  round: Round,
  size: number,
  start: (stream: ReadyStream, link: Link | Failure) => Promise<Result>,
): Promise<Result[]> {
  const streams = Array.from({ length: size }, () => round.prepare());
  const links = streams.map(() => round.target.connect());
  await whileAnySettles(links, CONNECT_PATIENCE_S);
  await sleep(acceptingTime(size));
  round.client.resume();
  let firstSend: number | undefined;
  const started: Promise<Result>[] = [];
  for (const [at, stream] of streams.entries()) {
    await ownTurn();
    const opening = links[at] as Promise<Link | Failure>;
    started.push(
      opening.then((link) => {
        firstSend ??= now();
        round.client.noteSpread(now() - firstSend);
        return start(stream, link);
      }),
    );
  }
  return Promise.all(started);
}

/**
 * The kernel completes a handshake before the server has accepted the connection. Sending at once would
 * count the server's setting up of all N sockets as TTFT.
 */
const acceptingTime = (connections: number): number => Math.min(0.3, 0.005 + 0.0005 * connections);

function whileAnySettles(promises: Promise<unknown>[], patienceS: number): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, patienceS * 1000);
    void Promise.all(promises.map((promise) => promise.then(() => timer.refresh()))).then(() => {
      clearTimeout(timer);
      resolve();
    });
  });
}

async function sendWaves(round: Round, size: number, durationS: number): Promise<void> {
  for (let wave = 0; !round.stopped && (wave === 0 || round.elapsedS < durationS); wave++) {
    const results = await burst(round, size, (stream, link) =>
      round.send(stream, link, { wave, round_size: size }),
    );
    round.client.pause();
    if (durationS > 0 && !results.includes(true)) await sleep(PAUSE_AFTER_FAILURE_S);
  }
}

async function keepInFlight(round: Round, lanes: number, durationS: number): Promise<void> {
  const isOver = (): boolean => round.stopped || round.elapsedS >= durationS;
  await burst(round, lanes, async (first, firstLink) => {
    for (let [stream, link] = [first, firstLink]; ; ) {
      const sending = round.send(stream, link, {});
      // The next request is made ready while this one is open, and in a turn of its own.
      await ownTurn();
      stream = round.prepare();
      if (!(await sending)) await sleep(PAUSE_AFTER_FAILURE_S);
      if (isOver()) return;
      link = await round.target.connect();
      if (isOver()) return;
    }
  });
}

async function sendOnSchedule(round: Round, offsets: Iterable<number>): Promise<void> {
  const origin = now() + CONNECT_AHEAD_S;
  const open = new Set<Promise<unknown>>();
  round.client.resume();
  for (const offset of offsets) {
    await reach(origin + offset - CONNECT_AHEAD_S, round);
    await ownTurn();
    if (round.stopped) break;
    const sending = sendAt(round, origin + offset, open.size >= MAX_CONCURRENCY).finally(() =>
      open.delete(sending),
    );
    open.add(sending);
  }
  await Promise.all(open);
}

async function sendAt(round: Round, t: number, isOverLimit: boolean): Promise<void> {
  const stream = round.prepare();
  const link = isOverLimit ? TOO_MANY_OPEN : await round.target.connect();
  await reach(t, round);
  round.client.noteLateness(now() - t);
  await round.send(stream, link, { t_scheduled: t });
}

/** Never early, though a timer may be. */
async function reach(t: number, round: Round): Promise<void> {
  while (now() < t && !round.stopped) await sleep(Math.min(CONNECT_AHEAD_S, t - now()));
}
