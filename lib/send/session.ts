import type { StreamLine } from "../schema/stream-line.js";
import { now } from "../util/clock.js";
import { maxOf } from "../util/collections.js";
import { sleep } from "../util/wait.js";
import type { Failure, Link } from "../wire/link.js";
import type { OpenSession } from "../workload/open-session.js";
import type { Session, Turn } from "../workload/session.js";
import type { Sequel } from "./cache-watch.js";
import type { Client, ReadyStream } from "./client.js";
import type { ClientLoad } from "./client-load.js";

/** A connection is opened this long before its request is due. */
export const CONNECT_AHEAD_S = 0.25;
/** A trace's request, or a later turn's, is made this long before, as dozens of long ones may be due at once. */
export const PREPARE_AHEAD_S = 1;
/** So that a server which fails at once is not asked thousands of times a second. */
export const PAUSE_AFTER_FAILURE_S = 0.1;

/** What a load shape needs of the round that it drives. */
export interface Sender {
  readonly client: Client;
  readonly clientLoad: ClientLoad;
  readonly stopped: boolean;
  readonly elapsedS: number;
  readonly requestsLeft: number;
  /** Counts the sends and the ends of streams. */
  readonly traffic: number;
  /** No turn starts after this time. */
  readonly deadline: number;
  open(session: Session): OpenSession;
  takeNext(): OpenSession | undefined;
  newSessionId(): string;
  send(
    stream: ReadyStream,
    link: Link | Failure,
    place: Partial<StreamLine>,
    sequel?: Sequel,
  ): Promise<StreamLine | null>;
}

/** A session whose first request is ready. */
export interface Opening {
  session: OpenSession;
  stream: ReadyStream;
}

/** When a turn's reply ended; or it failed, or the deadline came before it was sent. */
type End = number | "failed" | "late";

const prepared = ({ client }: Sender, session: OpenSession, index: number): ReadyStream =>
  client.prepare(session.requestAt(index), session.isAnswerNeeded(index));

export const openingOf = (round: Sender, session: OpenSession): Opening => ({
  session,
  stream: prepared(round, session, session.first),
});

const lastOf = (ends: End[]): End =>
  ends.find((end) => end === "failed") ?? ends.find((end) => end === "late") ?? maxOf(ends, Number);

/** Sends each turn after the replies that it waits for. Without a link, the first turn waits too. */
export async function sendSession(
  round: Sender,
  opening: Opening,
  link: Link | Failure | null,
  place: Partial<StreamLine>,
): Promise<End> {
  const [{ session }, session_id, tStart] = [opening, round.newSessionId(), now()];
  const { turns, joined, goesOn } = session.session;
  const answered = new Map<number, Pick<Sequel, "traffic" | "tEnd">>();

  function sequelAt(index: number): Sequel | undefined {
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
    own: Partial<StreamLine>,
  ): Promise<End> {
    const { traffic } = round;
    const line = await round.send(stream, opened, { ...own, session_id }, sequelAt(index));
    if (line) answered.set(index, { traffic, tEnd: line.t_end });
    if (!line && goesOn && !round.stopped) return now() + PAUSE_AFTER_FAILURE_S;
    if (line && turns.length > 1)
      session.noteReply(index, line, (session.isAnswerNeeded(index) && stream.meter.texts().answer) || "");
    return line?.t_end ?? "failed";
  }

  async function sendWhenDue(index: number, t: number, ready?: ReadyStream): Promise<End> {
    if (t >= round.deadline) return "late";
    // A long prompt is not held through a long pause.
    if (t - now() > PREPARE_AHEAD_S) await reach(t - PREPARE_AHEAD_S, round);
    const stream = ready ?? prepared(round, session, index);
    await reach(t - CONNECT_AHEAD_S, round);
    if (round.stopped) return "failed";
    if (Math.max(t, now()) >= round.deadline) return "late";
    const opened = await round.client.connect();
    await reach(t, round);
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
export async function reach(t: number, round: Sender): Promise<void> {
  while (now() < t && !round.stopped) await sleep(Math.min(CONNECT_AHEAD_S, t - now()));
}
