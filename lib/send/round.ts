import type { RoundLine } from "../schema/round-line.js";
import type { StreamLine } from "../schema/stream-line.js";
import { now } from "../util/clock.js";
import type { Counter } from "../util/tokens.js";
import { HttpError } from "../wire/control.js";
import type { Miss } from "../workload/cache-miss.js";
import type { Span } from "../workload/request.js";
import { SentPassages } from "../workload/seen-prefixes.js";
import type { Session } from "../workload/session.js";
import type { Workload } from "../workload/workload.js";
import { saveAudio } from "./audio-file.js";
import type { CacheWatch } from "./cache-watch.js";
import type { Client } from "./client.js";
import { worstOf } from "./client-load.js";
import { Barrier, Dealer } from "./dealer.js";
import type { Desk, Ended, Order, Post, Rest, SenderOutcome, WaveEnd } from "./desk.js";
import { blamesServer } from "./failures.js";
import { LINE_BYTES, MAX_HELD_BYTES } from "./late-lines.js";
import type { LineFormat } from "./lines.js";
import type { PauseWatch } from "./pause-watch.js";
import { noteRetryAfter } from "./retry-after.js";
import { Sender } from "./sender.js";

/** After so many failures in a row, a round that is still sending asks whether the server is there. */
const FAILURES_BEFORE_DOUBT = 4;

export interface RoundSetup {
  client: Client;
  workload: Workload;
  /** Its workers. Without any, this process sends. */
  posts?: Post[];
  /** With workers, of this process, which deals them no sessions while it stands still. */
  pauses?: PauseWatch;
  /** Something else has made the round worthless. */
  isSpoilt?(): boolean;
  format: LineFormat;
  labels: Pick<StreamLine, "round_id" | "cell" | "repeat" | "simulated"> & Partial<StreamLine>;
  /** Where `save_audio` keeps its files. */
  folder?: string;
  /** `inDepth` also asks whether it can still generate. */
  isServerLost(inDepth: boolean): Promise<boolean>;
  counter?: Counter;
  cacheWatch?: CacheWatch;
  /** Hears of each stream as it ends. Its line may come only after the last. */
  onEnd?(line: StreamLine, ended: Ended): void;
  /** The last stream has ended, and the counting is about to begin. */
  onQuiet?(): void;
  /** Reads what must not include the untimed requests that may follow the round. */
  beforeOwnRequests?(): Promise<unknown>;
  onLine(line: StreamLine, rest: Rest): void;
}

export interface RoundOutcome extends SenderOutcome {
  counts: Pick<RoundLine, "t_start" | "t_end" | "streams" | "ok" | "failed" | "server_lost">;
  lastFailure: StreamLine | null;
}

/** A stream whose line has not been handed over. */
interface Pending {
  stream_index: number;
  /** What other sessions had sent of its prompt. */
  cacheable?: number;
  line: StreamLine;
  /** Gives more of the line's fields, once no stream is open. */
  later?: () => Promise<Miss | undefined>;
}

/** One attempt at a round. Its senders send; this deals them their sessions, and accounts for every stream. */
export class Round implements Desk {
  readonly client: Client;
  private readonly posts: Post[];
  private readonly dealer: Dealer;
  private readonly ends: Barrier<void, void>;
  private readonly lineOf: ReturnType<LineFormat["forRound"]>;
  private readonly counts = {
    t_start: Number.POSITIVE_INFINITY,
    t_end: 0,
    streams: 0,
    ok: 0,
    failed: 0,
    server_lost: false,
  };
  private readonly pending = new Map<number, Pending>();
  private readonly held: (Pending & { rest: Rest })[] = [];
  private heldBytes = 0;
  private readonly passages = new SentPassages();
  private lastFailure: StreamLine | null = null;
  private isHalted = false;
  private failuresInARow = 0;
  private doubt: Promise<void> | null = null;

  constructor(private readonly setup: RoundSetup) {
    const { client, workload, format, labels } = setup;
    this.client = client;
    this.posts = setup.posts ?? [ownPost(setup)];
    const leadS = Math.max(...this.posts.map((post) => post.leadS));
    this.dealer = new Dealer(workload, this.posts.length, leadS, () => this.stopped);
    this.ends = new Barrier(this.posts.length, () => this.endSending());
    this.lineOf = format.forRound(client.settings, { ...labels, purpose: workload.purpose });
  }

  get stopped(): boolean {
    return this.client.signal.aborted || this.isHalted;
  }

  get beforeOwnRequests(): RoundSetup["beforeOwnRequests"] {
    return this.setup.beforeOwnRequests;
  }

  /** Rejects when the run is stopped or a sender fails, after every stream that can has written its line. */
  async run(): Promise<RoundOutcome> {
    const { counts, posts } = this;
    const { signal } = this.client;
    const { workload, labels, counter, onLine } = this.setup;
    const { purpose, shape, hasDeadline, durationS } = workload;
    const job = {
      purpose,
      shape,
      hasDeadline,
      roundId: labels.round_id,
      senders: posts.length,
      durationS: Number.isFinite(durationS) ? durationS : null,
      counterSource: counter?.source ?? null,
    };
    const failures: unknown[] = [];
    const abort = (): void => this.order("abort");
    signal.addEventListener("abort", abort);
    const outcomes = await Promise.all(
      posts.map((post, sender) =>
        post.send({ ...job, sender }, this).catch((error) => {
          failures.push(error);
          abort();
          for (const barrier of [this.dealer.waves, this.dealer.starts, this.ends]) barrier.open();
        }),
      ),
    );
    signal.removeEventListener("abort", abort);
    for (const { line, later, rest } of this.held) onLine(Object.assign(line, await later?.()), rest);
    await this.doubt;
    signal.throwIfAborted();
    if (failures.length > 0) throw failures[0];
    if (counts.failed > 0 && !counts.server_lost) await this.checkServer(counts.ok === 0);
    signal.throwIfAborted();
    const all = outcomes as SenderOutcome[];
    return {
      counts,
      clientFigures: worstOf(all.map(({ clientFigures }) => clientFigures)),
      lastFailure: this.lastFailure,
      pause: all.find(({ pause }) => pause)?.pause ?? null,
      countFailure: all.find(({ countFailure }) => countFailure)?.countFailure ?? null,
    };
  }

  wave(end: WaveEnd | null): Promise<number> {
    return this.dealer.waves.arrive(end);
  }

  start(): Promise<number> {
    return this.dealer.starts.arrive();
  }

  quiet(): Promise<void> {
    return this.ends.arrive();
  }

  next(sender: number): Promise<Session | null> {
    return this.dealer.take(sender);
  }

  encode(text: string): Promise<unknown[]> {
    return (this.setup.counter as Counter).encode(text).catch((error) => {
      // The server's words may repeat the text.
      throw error instanceof HttpError ? new Error(`HTTP ${error.status}`) : error;
    });
  }

  async saveAudio(id: number, pieces: (Buffer | string)[]): Promise<void> {
    const { line } = this.pending.get(id) as Pending;
    const bytes = pieces.map((each) => (typeof each === "string" ? Buffer.from(each, "base64") : each));
    line.audio_file = await saveAudio(this.setup.folder as string, line, bytes);
  }

  onFilled({ fields, request }: Required<Pick<Ended, "fields" | "request">>): void {
    if (request.spans) this.passages.add(request.spans);
    this.client.remember(request, fields);
  }

  onSent(id: number, spans?: Span[]): void {
    const cacheable = spans ? this.passages.add(spans) : undefined;
    this.pending.set(id, { stream_index: this.counts.streams++, cacheable } as Pending);
    // Asking before each send would add a round trip to it. So workers may send a few turns more, until they hear.
    if (--this.dealer.requestsLeft === 0) this.order("halt");
  }

  onEnded(id: number, ended: Ended): void {
    const { fields, headers, request, sequel } = ended;
    const own = this.pending.get(id) as Pending;
    const line = this.lineOf(fields, headers);
    Object.assign(line, this.posts[id % this.posts.length]?.fields);
    line.stream_index = own.stream_index;
    if (this.setup.pauses?.pause) line.client_paused = true;
    const { cacheable_tokens: ofAll, ...remembered } = request ? this.client.remember(request, fields) : {};
    // What the session has sent, or what anything has.
    const cacheable = [line.cacheable_tokens, own.cacheable, ofAll].flatMap((tokens) => tokens ?? []);
    Object.assign(line, remembered).cacheable_tokens = cacheable.length > 0 ? Math.max(...cacheable) : null;
    if (line.error) noteRetryAfter(this.client, headers["retry-after"]);
    this.account(line);
    this.setup.onEnd?.(line, ended);
    own.line = line;
    own.later = this.setup.cacheWatch?.judge(line, sequel, this);
  }

  onRest(id: number, rest: Rest): void {
    const own = this.pending.get(id) as Pending;
    this.pending.delete(id);
    const line = Object.assign(own.line, rest.fields);
    this.counts.t_end = Math.max(this.counts.t_end, (line.ok ? line.t_last_token : line.t_end) ?? 0);
    if (own.later && this.heldBytes < MAX_HELD_BYTES) {
      this.heldBytes += LINE_BYTES + (rest.chunks?.length ?? 0) + (rest.texts?.prompt.length ?? 0);
      this.held.push({ ...own, rest });
    } else this.setup.onLine(line, rest);
  }

  private order(order: Order): void {
    this.isHalted = true;
    for (const post of this.posts) post.order(order);
  }

  private endSending(): void {
    const { counts } = this;
    const { hasDeadline, durationS } = this.setup.workload;
    const deadline = counts.t_start + durationS;
    if (hasDeadline && durationS > 0 && Number.isFinite(deadline))
      counts.t_end = Math.max(counts.t_end, this.stopped ? Math.min(now(), deadline) : deadline);
    this.setup.onQuiet?.();
  }

  private account(line: StreamLine): void {
    const { counts } = this;
    // The round will not count. A warm-up would still warm.
    const isSpoilt = (line.client_paused && line.purpose === "measured") || this.setup.isSpoilt?.();
    if (isSpoilt && !this.isHalted) this.order("halt");
    counts.t_start = Math.min(counts.t_start, line.t_send);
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
    if (this.counts.server_lost) this.order("halt");
    this.failuresInARow = 0;
    this.doubt = null;
  }
}

function ownPost({ client, workload }: RoundSetup): Post {
  let sender: Sender | undefined;
  return {
    leadS: 0,
    send(job, desk) {
      sender = new Sender(client, workload.sizes, { ...job, offsetS: null }, desk);
      return sender.run();
    },
    order: () => sender?.halt(),
  };
}
