import type { RoundLine } from "../schema/round-line.js";
import type { StreamLine } from "../schema/stream-line.js";
import { now } from "../util/clock.js";
import { recordOf } from "../util/collections.js";
import type { Counter } from "../util/tokens.js";
import type { Failure, Link } from "../wire/link.js";
import { OpenSession } from "../workload/open-session.js";
import { isSystem, type Request, requestText } from "../workload/request.js";
import type { Session } from "../workload/session.js";
import type { Workload } from "../workload/workload.js";
import type { CacheWatch, Sequel } from "./cache-watch.js";
import type { Client, ReadyStream } from "./client.js";
import { type ClientFigures, ClientLoad } from "./client-load.js";
import { blamesServer } from "./failures.js";
import { type Exchanged, LateLines } from "./late-lines.js";
import type { LineFormat } from "./lines.js";
import { sendLoad } from "./loads.js";
import { reach, type Sender } from "./session.js";

/** After so many failures in a row, a round that is still sending asks whether the server is there. */
const FAILURES_BEFORE_DOUBT = 4;

/** A line that ends after a pause keeps its stamps and counts, and gives no figure that rests on a time. */
const PAUSED: Partial<StreamLine> = {
  client_paused: true,
  ...recordOf(
    ["ttft_ms", "ttfa_ms", "decode_tok_s", "total_s", "itl_p50_ms", "itl_p99_ms", "itl_max_ms"],
    () => null,
  ),
};
const PAUSED_SPEECH = {
  ...PAUSED,
  ...recordOf(["rtf", "speed_x", "underruns", "stall_ms", "min_prebuffer_ms"], () => null),
};

export interface RoundSetup {
  client: Client;
  workload: Workload;
  format: LineFormat;
  labels: Pick<StreamLine, "round_id" | "cell" | "repeat" | "simulated"> & Partial<StreamLine>;
  /** Where `save_audio` keeps its files. */
  folder?: string;
  /** `inDepth` also asks whether it can still generate. */
  isServerLost(inDepth: boolean): Promise<boolean>;
  counter?: Counter;
  cacheWatch?: CacheWatch;
  /** Hears of each stream as it ends. Its line may come only after the last. */
  onEnd?(line: StreamLine, request: Request): void;
  /** The last stream has ended, and the counting is about to begin. */
  onQuiet?(): void;
  /** Reads what must not include the untimed requests that may follow the round. */
  beforeOwnRequests?(): Promise<unknown>;
  onLine(line: StreamLine, stream: Exchanged): void;
}

export interface RoundOutcome {
  counts: Pick<RoundLine, "t_start" | "t_end" | "streams" | "ok" | "failed" | "server_lost">;
  clientFigures: ClientFigures;
  lastFailure: StreamLine | null;
  /** How the client stood still in the round, if it did. */
  pause: string | null;
  countFailure: string | null;
}

/** One attempt at a round. The load shape says when to send; this sends, and accounts for every stream. */
export class Round implements Sender {
  readonly clientLoad = new ClientLoad();
  readonly client: Client;
  private readonly lineOf: ReturnType<LineFormat["forRound"]>;
  private readonly lines: LateLines;
  private readonly counts = {
    t_start: Number.POSITIVE_INFINITY,
    t_end: 0,
    streams: 0,
    ok: 0,
    failed: 0,
    server_lost: false,
  };
  private lastFailure: StreamLine | null = null;
  /** A line tells of a pause, so the round will not count. A warm-up would still warm. */
  private isWasted = false;
  private failuresInARow = 0;
  private sessions = 0;
  /** For the sessions that share their text. */
  private readonly sentUpTo = new Map<number, number>();
  private doubt: Promise<void> | null = null;

  constructor(private readonly setup: RoundSetup) {
    const { client, workload, format, labels, onLine, folder, counter } = setup;
    this.client = client;
    this.lines = new LateLines(
      (line, stream) => {
        this.counts.t_end = Math.max(this.counts.t_end, (line.ok ? line.t_last_token : line.t_end) ?? 0);
        onLine(line, stream);
      },
      folder,
      counter,
    );
    this.lineOf = format.forRound(client.settings, { ...labels, purpose: workload.purpose });
  }

  get stopped(): boolean {
    return this.client.signal.aborted || this.counts.server_lost || this.isWasted || this.requestsLeft <= 0;
  }

  get requestsLeft(): number {
    return (this.setup.workload.requests ?? Number.POSITIVE_INFINITY) - this.counts.streams;
  }

  get beforeOwnRequests(): RoundSetup["beforeOwnRequests"] {
    return this.setup.beforeOwnRequests;
  }

  get traffic(): number {
    return this.counts.streams + this.counts.ok + this.counts.failed;
  }

  get deadline(): number {
    const { hasDeadline, durationS } = this.setup.workload;
    return hasDeadline && durationS > 0 ? this.counts.t_start + durationS : Number.POSITIVE_INFINITY;
  }

  get elapsedS(): number {
    return now() - this.counts.t_start;
  }

  /** Rejects when the run is stopped, after every open stream has written its line. */
  async run(): Promise<RoundOutcome> {
    const { counts } = this;
    const { signal, links } = this.client;
    const close = (): void => links.closeAll();
    signal.addEventListener("abort", close);
    try {
      await sendLoad(this, this.setup.workload);
      // Agents that pause past the deadline are part of the round up to it, in its throughput and its energy.
      if (Number.isFinite(this.deadline)) {
        await reach(this.deadline, this);
        counts.t_end = Math.max(counts.t_end, Math.min(now(), this.deadline));
      }
    } finally {
      signal.removeEventListener("abort", close);
      this.clientLoad.pause();
      // Streams that were connected and then not sent still hold their sockets.
      if (this.stopped) close();
    }
    this.setup.onQuiet?.();
    await this.lines.drain(signal);
    await this.doubt;
    if (counts.failed > 0 && !signal.aborted && !counts.server_lost) await this.checkServer(counts.ok === 0);
    signal.throwIfAborted();
    const { clientLoad, lastFailure } = this;
    return {
      counts,
      clientFigures: clientLoad.figures(),
      lastFailure,
      pause: clientLoad.pauses.pause,
      countFailure: this.lines.countFailure,
    };
  }

  open(session: Session): OpenSession {
    return new OpenSession(
      session,
      this.setup.workload.sizes,
      session.sharesText ? this.sentUpTo : undefined,
    );
  }

  takeNext(): OpenSession | undefined {
    const { done, value } = (this.setup.workload.sessions as IterableIterator<Session>).next();
    return done ? undefined : this.open(value);
  }

  newSessionId(): string {
    return `${this.setup.labels.round_id}-${this.sessions++}`;
  }

  /** Resolves to the stream's line, or to null unless it succeeded. */
  async send(
    stream: ReadyStream,
    link: Link | Failure,
    place: Partial<StreamLine>,
    sequel?: Sequel,
  ): Promise<StreamLine | null> {
    if (this.stopped) return null;
    const stream_index = this.counts.streams++;
    this.counts.t_start = Math.min(this.counts.t_start, now());
    const measured = await this.client.send(stream, link);
    const ifPaused = "rtf" in measured ? PAUSED_SPEECH : PAUSED;
    const paused = this.clientLoad.pauses.pause ? ifPaused : { client_paused: false };
    const { labels } = stream.request;
    // What the session has sent, or what anything has.
    const cacheable = [labels?.cacheable_tokens, measured.cacheable_tokens].flatMap((tokens) => tokens ?? []);
    const cacheable_tokens = cacheable.length > 0 ? Math.max(...cacheable) : null;
    const line = this.lineOf(
      { ...measured, turn: 0, ...labels, cacheable_tokens, ...place, ...paused, stream_index },
      stream.meter,
    );
    this.account(line);
    const { meter, request } = stream;
    this.setup.onEnd?.(line, request);
    const { streams, ok, failed } = this.counts;
    // Two requests alone are two sends and two ends.
    const hadCompany = streams > ok + failed || this.traffic - Number(sequel?.traffic) > 4;
    const later = this.setup.cacheWatch?.judge(
      line,
      sequel,
      { hadCompany, hasSystem: request.messages.some(isSystem) },
      this,
    );
    await this.lines.add(
      line,
      { meter, prompt: this.client.settings.save_text ? requestText(request) : "" },
      later,
    );
    return line.ok ? line : null;
  }

  private account(line: StreamLine): void {
    const { counts } = this;
    if (line.client_paused && line.purpose === "measured") this.isWasted = true;
    if (line.stream_index === 0) counts.t_start = line.t_send;
    counts[line.ok ? "ok" : "failed"]++;
    this.failuresInARow = line.ok ? 0 : this.failuresInARow + 1;
    if (line.ok) return;
    this.lastFailure = line;
    const { durationS, hasDeadline } = this.setup.workload;
    const isStillSending = (durationS > 0 || hasDeadline) && !this.stopped;
    if (!isStillSending || this.failuresInARow < FAILURES_BEFORE_DOUBT) return;
    // Behind a long queue, a request of ours would time out on a sound server too.
    this.doubt ??= this.checkServer(line.error_kind !== "timeout");
  }

  private async checkServer(nothingSucceeds: boolean): Promise<void> {
    const inDepth = nothingSucceeds && blamesServer(this.lastFailure ?? {});
    const isLost = await this.setup.isServerLost(inDepth).catch(() => false);
    // When the client is out of sockets, it cannot ask either.
    this.counts.server_lost = isLost && this.lastFailure?.error_kind !== "client_limit";
    this.failuresInARow = 0;
    this.doubt = null;
  }
}
