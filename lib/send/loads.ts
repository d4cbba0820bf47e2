import { MAX_CONCURRENCY } from "../schema/settings.js";
import { now } from "../util/clock.js";
import { sleep } from "../util/wait.js";
import { ownTurn } from "../wire/later.js";
import type { Failure, Link } from "../wire/link.js";
import type { OpenSession } from "../workload/open-session.js";
import type { Session } from "../workload/session.js";
import type { Workload } from "../workload/workload.js";
import {
  CONNECT_AHEAD_S,
  type Opening,
  openingOf,
  PAUSE_AFTER_FAILURE_S,
  PREPARE_AHEAD_S,
  reach,
  type Sender,
  sendSession,
} from "./session.js";

/** How long making a request may take, and how long after its time a send is surely done. */
const [PREPARING_S, SEND_S] = [0.025, 0.004];
/** A server may accept no more connections until it has had a request. */
const CONNECT_PATIENCE_S = 2;

const TOO_MANY_OPEN: Failure = {
  kind: "client_limit",
  message: `${MAX_CONCURRENCY} streams are open, which is the limit. The server cannot keep up: lower rate`,
};

export function sendLoad(round: Sender, { shape, lanes, durationS, sessions }: Workload): Promise<void> {
  if (shape === "schedule") return sendOnSchedule(round, sessions);
  return (shape === "wave" ? sendWaves : keepInFlight)(round, lanes, durationS);
}

/** Puts a session's context in the server's cache. */
async function fill({ client }: Sender, session: OpenSession): Promise<void> {
  const request = session.fill();
  if (request) session.noteFill(await client.ask(request, { stream: false, client: "wire" }));
}

/** Prepares and connects all streams first, then starts each in a turn of its own, so that early tokens are not kept waiting. */
async function burst<Result>(
  round: Sender,
  size: number,
  start: (opening: Opening, link: Link | Failure | null) => Promise<Result>,
): Promise<Result[]> {
  const sessions = Array.from({ length: size }, () => round.takeNext() as OpenSession);
  await Promise.all(sessions.map((session) => fill(round, session)));
  const openings = sessions.map((session) => openingOf(round, session));
  const links = sessions.map(async ({ session }) => (session.joined?.delayS ? null : round.client.connect()));
  await whileAnySettles(links, CONNECT_PATIENCE_S);
  await sleep(acceptingTime(size));
  round.clientLoad.resume();
  let firstSend: number | undefined;
  const started: Promise<Result>[] = [];
  for (const [at, opening] of openings.entries()) {
    await ownTurn();
    const begin = (link: Link | Failure | null): Promise<Result> => {
      firstSend ??= now();
      round.clientLoad.noteSpread(now() - firstSend);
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

async function sendWaves(round: Sender, lanes: number, durationS: number): Promise<void> {
  for (let wave = 0; !round.stopped && (wave === 0 || round.elapsedS < durationS); wave++) {
    const size = Math.min(lanes, round.requestsLeft);
    const results = await burst(round, size, (opening, link) =>
      sendSession(round, opening, link, { wave, round_size: round.client.settings.turns ? null : size }),
    );
    round.clientLoad.pause();
    if (results.includes("late")) return;
    if (durationS > 0 && results.every((end) => end === "failed")) await sleep(PAUSE_AFTER_FAILURE_S);
  }
}

async function keepInFlight(round: Sender, lanes: number, durationS: number): Promise<void> {
  const isOver = (): boolean => round.stopped || round.elapsedS >= durationS;
  const openNext = (): Opening | undefined => {
    const session = round.takeNext();
    return session && openingOf(round, session);
  };
  const ready: (Opening | undefined)[] = [];
  await burst(round, lanes, async (first, firstLink) => {
    for (let [opening, link] = [first as Opening | undefined, firstLink]; opening; ) {
      const sending = sendSession(round, opening, link, {});
      // The next is made ready while this one is open, and in a turn of its own. A file's session is too large to hold so long.
      await ownTurn();
      if (!round.client.settings.sessions_file) ready.push(openNext());
      const end = await sending;
      if (end === "failed") await sleep(PAUSE_AFTER_FAILURE_S);
      // A session that the deadline has cut off is still live, and keeps its place.
      if (isOver() || end === "late") return;
      opening = ready.shift() ?? openNext();
      if (!opening) return;
      link = await round.client.connect();
      if (isOver()) return;
      if (typeof end === "number" && !("kind" in link))
        round.clientLoad.noteTurn(now() - end - (link.connectMs ?? 0) / 1000, lanes);
    }
  });
}

/** Each resolves when it is time for that step of a request, and never before the same step of the request before it. */
type Cues = Record<"connect" | "send", Promise<void>>;

async function sendOnSchedule(round: Sender, sessions: Workload["sessions"]): Promise<void> {
  const aheadS = round.client.settings.load === "trace" ? PREPARE_AHEAD_S : CONNECT_AHEAD_S;
  const open = new Set<Promise<unknown>>();
  /** When the requests that have been made ready are due, in order. */
  const due: number[] = [];
  let origin: number | undefined;
  let cues: Cues = { connect: Promise.resolve(), send: Promise.resolve() };
  for await (const session of sessions) {
    // From the first request, as a trace may take a while to give it.
    origin ??= now() + aheadS;
    round.clientLoad.resume();
    const t = origin + (session.dueS ?? 0);
    await reach(t - aheadS, round);
    await ownTurn();
    if (round.stopped) break;
    await afterImminentSends(round, due, t);
    // Timers of their own would shuffle the requests of a burst, and a server queues them as they come.
    cues = {
      connect: cues.connect.then(() => reach(t - CONNECT_AHEAD_S, round)),
      send: cues.send.then(() => reach(t, round)),
    };
    const sending = sendAt(round, session, t, cues, open.size >= MAX_CONCURRENCY).finally(() =>
      open.delete(sending),
    );
    open.add(sending);
    due.push(t);
    // Taking the next from a trace makes its text, which is as much work again.
    await afterImminentSends(round, due, t);
  }
  await Promise.all(open);
}

/** A long prompt takes milliseconds to make, which would hold up a send. Waits for a gap, while the one due at `t` can. */
async function afterImminentSends(round: Sender, due: number[], t: number): Promise<void> {
  for (;;) {
    while ((due[0] as number) < now() - SEND_S) due.shift();
    const [next = Number.POSITIVE_INFINITY] = due;
    if (next > now() + PREPARING_S || next + SEND_S > t - CONNECT_AHEAD_S || round.stopped) return;
    await reach(next + SEND_S, round);
  }
}

async function sendAt(
  round: Sender,
  session: Session,
  t: number,
  cues: Cues,
  isOverLimit: boolean,
): Promise<void> {
  const opening = openingOf(round, round.open(session));
  const connecting = cues.connect.then(() => {
    if (round.stopped) return null;
    return isOverLimit ? TOO_MANY_OPEN : round.client.connect();
  });
  await cues.send;
  const link = await connecting;
  if (!link) return;
  round.clientLoad.noteLateness(now() - t);
  await sendSession(round, opening, link, { t_scheduled: t });
}
