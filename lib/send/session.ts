import type { Measured } from "../protocols/meter.js";
import { now } from "../util/clock.js";
import { maxOf } from "../util/collections.js";
import { sleep } from "../util/wait.js";
import type { Rank } from "../wire/later.js";
import type { Failure, Link } from "../wire/link.js";
import type { Recurrence } from "../workload/cache-miss.js";
import type { OpenSession } from "../workload/open-session.js";
import type { Turn } from "../workload/session.js";
import type { Client, ReadyStream } from "./client.js";
import type { ClientLoad } from "./client-load.js";
import type { Desk, Job } from "./desk.js";

/** A connection is opened this long before its request is due. */
export const CONNECT_AHEAD_S = 0.25;
/** A trace's request, or a later turn's, is made this long before, as dozens of long ones may be due at once. */
export const PREPARE_AHEAD_S = 1;
/** So that a server which fails at once is not asked thousands of times a second. */
export const PAUSE_AFTER_FAILURE_S = 0.1;

/** What a load shape needs of the sender that it drives. */
export interface Sending {
  readonly client: Client;
  readonly clientLoad: ClientLoad;
  readonly job: Job;
  readonly desk: Pick<Desk, "wave">;
  readonly stopped: boolean;
  readonly elapsedS: number;
  /** Counts the sends and the ends of streams. */
  readonly traffic: number;
  /** No turn starts after this time. */
  readonly deadline: number;
  /** When to begin, once all senders are ready to. */
  start(): Promise<number>;
  takeNext(): Promise<OpenSession | undefined>;
  newSessionId(): string;
  /** Puts a session's context in the server's cache. */
  fill(session: OpenSession): Promise<void>;
  /** Null if no more is to be sent. With a `failure`, the request is to fail so. */
  connect(failure?: Failure): Promise<Link | Failure | null>;
  /** Resolves to the stream's fields, or to null unless it succeeded. */
  send(
    stream: ReadyStream,
    link: Link | Failure,
    place: Measured,
    before?: Before & { recurrence: Recurrence },
  ): Promise<Measured | null>;
}

/** Of the turn before a later one: the sender's `traffic` as it was sent, and when it ended. */
export interface Before {
  traffic: number;
  tEnd: number;
}

/** A session whose first request is ready. */
export interface Opening {
  session: OpenSession;
  stream: ReadyStream;
}

/** When a turn's reply ended; or it failed, or the deadline came before it was sent. */
type End = number | "failed" | "late";

const prepared = (
  { client }: Sending,
  session: OpenSession,
  index: number,
  rank?: Rank,
): Promise<ReadyStream> => client.prepare(session.requestAt(index), session.isAnswerNeeded(index), rank);

export const openingOf = async (sender: Sending, session: OpenSession, rank?: Rank): Promise<Opening> => ({
  session,
  stream: await prepared(sender, session, session.first, rank),
});

const lastOf = (ends: End[]): End =>
  ends.find((end) => end === "failed") ?? ends.find((end) => end === "late") ?? maxOf(ends, Number);

/** Sends each turn after the replies that it waits for. Without a link, the first turn waits too. */
export async function sendSession(
  sender: Sending,
  opening: Opening,
  link: Link | Failure | null,
  place: Measured,
): Promise<End> {
  const [{ session }, session_id, tStart] = [opening, sender.newSessionId(), now()];
  const { turns, joined, goesOn } = session.session;
  const answered = new Map<number, Before>();

  function sequelAt(index: number): Parameters<Sending["send"]>[3] {
    const [before, recurrence] = [
      answered.get(turns[index]?.after[0] as number),
      session.recurrenceAt(index),
    ];
    return before && recurrence && { ...before, recurrence };
  }

  async function send(
    index: number,
    stream: ReadyStream,
    opened: Link | Failure,
    own: Measured,
  ): Promise<End> {
    const { traffic } = sender;
    const line = await sender.send(stream, opened, { ...own, session_id }, sequelAt(index));
    if (line) answered.set(index, { traffic, tEnd: line.t_end as number });
    if (!line && goesOn && !sender.stopped) return now() + PAUSE_AFTER_FAILURE_S;
    if (line && turns.length > 1)
      session.noteReply(index, line, (session.isAnswerNeeded(index) && stream.meter.texts().answer) || "");
    return line?.t_end ?? "failed";
  }

  async function sendWhenDue(index: number, t: number, ready?: ReadyStream): Promise<End> {
    if (t >= sender.deadline) return "late";
    // A long prompt is not held through a long pause.
    if (t - now() > PREPARE_AHEAD_S) await reach(t - PREPARE_AHEAD_S, sender);
    const stream = ready ?? (await prepared(sender, session, index));
    await reach(t - CONNECT_AHEAD_S, sender);
    if (sender.stopped) return "failed";
    if (Math.max(t, now()) >= sender.deadline) return "late";
    const opened = await sender.connect();
    if (!opened) return "failed";
    await reach(t, sender);
    return send(index, stream, opened, {
      wave: place.wave ?? null,
      t_scheduled: place.t_scheduled ? t : null,
    });
  }

  const ends = new Map<number, Promise<End>>();
  const tFirst = tStart + (joined?.delayS ?? 0);
  ends.set(
    session.first,
    link
      ? send(session.first, opening.stream, link, place)
      : sendWhenDue(session.first, tFirst, opening.stream),
  );
  for (let index = session.first + 1; index < turns.length; index++) {
    const { after, pauseS } = turns[index] as Turn;
    const before = Promise.all(after.flatMap((turn) => ends.get(turn) ?? [])).then(lastOf);
    ends.set(
      index,
      before.then((end) =>
        typeof end === "number" ? sendWhenDue(index, Math.max(end, tFirst) + pauseS) : end,
      ),
    );
  }
  return lastOf(await Promise.all(ends.values()));
}

/** Never early, though a timer may be. */
export async function reach(t: number, sender: Sending): Promise<void> {
  while (now() < t && !sender.stopped) await sleep(Math.min(CONNECT_AHEAD_S, t - now()));
}
