import { MAX_CONCURRENCY } from "../schema/settings.js";
import { now } from "../util/clock.js";
import { sleep } from "../util/wait.js";
import { ownTurn, type Rank } from "../wire/later.js";
import type { Failure, Link } from "../wire/link.js";
import type { OpenSession } from "../workload/open-session.js";
import { shareOf } from "./dealer.js";
import {
  CONNECT_AHEAD_S,
  type Opening,
  openingOf,
  PAUSE_AFTER_FAILURE_S,
  PREPARE_AHEAD_S,
  reach,
  type Sending,
  sendSession,
} from "./session.js";

const ASKED_AHEAD = 32;
/** A server may accept no more connections until it has had a request. */
const CONNECT_PATIENCE_S = 2;

const TOO_MANY_OPEN: Failure = {
  kind: "client_limit",
  message: `${MAX_CONCURRENCY} streams are open, which is the limit for one process. Lower rate, or raise workers if the server can keep up`,
};

export function sendLoad(sender: Sending): Promise<void> {
  return { wave: sendWaves, closed: keepInFlight, schedule: sendOnSchedule }[sender.job.shape](sender);
}

/** The sender's next sessions, up to `most`. A worker asks ahead, as each is a round trip away. */
async function* taken(sender: Sending, most = Number.POSITIVE_INFINITY): AsyncGenerator<OpenSession> {
  const ahead = sender.job.offsetS === null ? 0 : ASKED_AHEAD;
  const asked: Promise<OpenSession | undefined>[] = [];
  for (let count = 0; ; ) {
    for (; count < most && asked.length <= ahead; count++) {
      asked.push(sender.takeNext());
      // A failure comes out when its turn does, if that comes.
      asked.at(-1)?.catch(() => {});
    }
    const session = await asked.shift();
    if (!session) return;
    yield session;
  }
}

const ownOf = ({ job }: Sending, total: number): number => shareOf(total, job.sender, job.senders);

/** Prepares and connects all streams first, then starts each in a turn of its own, so that early tokens are not kept waiting. */
async function burst<Result>(
  sender: Sending,
  size: number,
  start: (opening: Opening, link: Link | Failure | null) => Promise<Result>,
): Promise<Result[]> {
  const sessions: OpenSession[] = [];
  for await (const session of taken(sender, ownOf(sender, size))) sessions.push(session);
  await Promise.all(sessions.map((session) => sender.fill(session)));
  const openings = await Promise.all(sessions.map((session) => openingOf(sender, session)));
  const links = sessions.map(async ({ session }) => (session.joined?.delayS ? null : sender.connect()));
  await whileAnySettles(links, CONNECT_PATIENCE_S);
  await sleep(acceptingTime(size));
  const tStart = await sender.start();
  await reach(tStart, sender);
  sender.clientLoad.resume();
  // Among several senders, one that begins late spreads the wave too.
  let firstSend = sender.job.senders > 1 ? tStart : undefined;
  const started: Promise<Result>[] = [];
  for (const [at, opening] of openings.entries()) {
    await ownTurn();
    const begin = (link: Link | Failure | null): Promise<Result> => {
      firstSend ??= now();
      sender.clientLoad.noteSpread(now() - firstSend);
      return start(opening, link);
    };
    started.push((links[at] as Promise<Link | Failure | null>).then(begin));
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

async function sendWaves(sender: Sending): Promise<void> {
  for (let [wave, size] = [0, await sender.desk.wave(null)]; size > 0; wave++) {
    const place = { wave, round_size: sender.client.settings.turns ? null : size };
    const ends = await burst(sender, size, (opening, link) => sendSession(sender, opening, link, place));
    sender.clientLoad.pause();
    const hasFailed = ends.every((end) => end === "failed");
    size = await sender.desk.wave({ isLate: ends.includes("late"), hasFailed });
  }
}

async function keepInFlight(sender: Sending): Promise<void> {
  const { durationS } = sender.job;
  const isOver = (): boolean => sender.stopped || (durationS !== null && sender.elapsedS >= durationS);
  const openNext = async (rank?: Rank): Promise<Opening | undefined> => {
    const session = await sender.takeNext();
    return session && openingOf(sender, session, rank);
  };
  const ready: Promise<Opening | undefined>[] = [];
  const size = await sender.desk.wave(null);
  await burst(sender, size, async (first, firstLink) => {
    for (let [opening, link] = [first as Opening | undefined, firstLink]; opening; ) {
      const sending = sendSession(sender, opening, link, {});
      // The next is made ready while this one is open, and in a turn of its own. A file's session is too large to hold so long.
      await ownTurn();
      if (!sender.client.settings.sessions_file) ready.push(openNext("ahead"));
      const end = await sending;
      if (end === "failed") await sleep(PAUSE_AFTER_FAILURE_S);
      // A session that the deadline has cut off is still live, and keeps its place.
      if (isOver() || end === "late") return;
      opening = await (ready.shift() ?? openNext());
      if (!opening) return;
      link = await sender.connect();
      if (!link || isOver()) return;
      if (typeof end === "number" && !("kind" in link))
        sender.clientLoad.noteTurn(now() - end - (link.connectMs ?? 0) / 1000, ownOf(sender, size));
    }
  });
}

/** Each resolves when it is time for that step of a request, and never before the same step of the request before it. */
type Cues = Record<"connect" | "send", Promise<void>>;

async function sendOnSchedule(sender: Sending): Promise<void> {
  const aheadS = sender.client.settings.load === "trace" ? PREPARE_AHEAD_S : CONNECT_AHEAD_S;
  const open = new Set<Promise<unknown>>();
  let origin: number | undefined;
  let cues: Cues = { connect: Promise.resolve(), send: Promise.resolve() };
  for await (const session of taken(sender)) {
    // From the first request, as a trace may take a while to give it.
    origin ??= (await sender.start()) + aheadS;
    sender.clientLoad.resume();
    const t = origin + (session.session.dueS ?? 0);
    await reach(t - aheadS, sender);
    await ownTurn();
    if (sender.stopped) break;
    const opening = await openingOf(sender, session);
    // Timers of their own would shuffle the requests of a burst, and a server queues them as they come.
    cues = {
      connect: cues.connect.then(() => reach(t - CONNECT_AHEAD_S, sender)),
      send: cues.send.then(() => reach(t, sender)),
    };
    const sending = sendAt(sender, opening, t, cues, open.size >= MAX_CONCURRENCY).finally(() =>
      open.delete(sending),
    );
    open.add(sending);
  }
  if (origin === undefined) await sender.start();
  await Promise.all(open);
}

async function sendAt(
  sender: Sending,
  opening: Opening,
  t: number,
  cues: Cues,
  isOverLimit: boolean,
): Promise<void> {
  const connecting = cues.connect.then(() => sender.connect(isOverLimit ? TOO_MANY_OPEN : undefined));
  await cues.send;
  const link = await connecting;
  if (!link) return;
  sender.clientLoad.noteLateness(now() - t);
  await sendSession(sender, opening, link, { t_scheduled: t });
}
