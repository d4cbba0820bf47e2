import { blamesServer } from "../run/canary.js";
import type { StreamLine } from "../schema/stream-line.js";
import { now } from "../util/clock.js";
import { type Random, randomId } from "../util/random.js";
import type { Failure, Link } from "../wire/link.js";
import type { PromptSource } from "../workload/workload.js";
import type { ReadyStream, Target } from "./client.js";
import { type ClientFigures, ClientLoad } from "./client-load.js";
import { LateLines } from "./late-lines.js";
import type { LineFormat } from "./lines.js";
import { sendLoad } from "./loads.js";

/** After so many failures in a row, a round that is still sending asks whether the server is there. */
const FAILURES_BEFORE_DOUBT = 4;

export interface RoundSetup {
  target: Target;
  prompts: PromptSource;
  format: LineFormat;
  labels: Pick<StreamLine, "cell" | "repeat" | "purpose" | "simulated">;
  /** Drives arrival times. */
  random: Random;
  signal: AbortSignal;
  /** Where `save_audio` keeps its files. */
  folder?: string;
  /** `inDepth` also asks whether it can still generate. */
  isServerLost(inDepth: boolean): Promise<boolean>;
  onLine(line: StreamLine): void;
}

export interface RoundOutcome extends ClientFigures {
  round_id: string;
  t_start: number;
  t_end: number;
  streams: number;
  ok: number;
  failed: number;
  lastFailure: StreamLine | null;
  serverLost: boolean;
}

/** One attempt at a round. The load shape says when to send; this sends, and accounts for every stream. */
export class Round {
  readonly client = new ClientLoad();
  readonly target: Target;
  private readonly id = randomId("round");
  private readonly lineOf: ReturnType<LineFormat["forRound"]>;
  private readonly lines: LateLines;
  private readonly seen = {
    ok: 0,
    failed: 0,
    lastFailure: null as StreamLine | null,
    serverLost: false,
  };
  private tStart = Number.POSITIVE_INFINITY;
  private tEnd = 0;
  private prepared = 0;
  private sent = 0;
  private failuresInARow = 0;
  private doubt: Promise<void> | null = null;

  constructor(private readonly setup: RoundSetup) {
    this.target = setup.target;
    this.lines = new LateLines(setup.onLine, setup.folder);
    this.lineOf = setup.format.forRound(setup.target.settings, { ...setup.labels, round_id: this.id });
  }

  get stopped(): boolean {
    return this.setup.signal.aborted || this.seen.serverLost;
  }

  get elapsedS(): number {
    return now() - this.tStart;
  }

  /** Rejects when the run is stopped, after every open stream has written its line. */
  async run(): Promise<RoundOutcome> {
    const { signal, random } = this.setup;
    const close = (): void => this.target.links.closeAll();
    signal.addEventListener("abort", close);
    try {
      await sendLoad(this, random);
    } finally {
      signal.removeEventListener("abort", close);
      this.client.pause();
      if (signal.aborted) close();
    }
    await this.lines.drain();
    await this.doubt;
    if (this.seen.failed > 0 && !this.stopped) await this.checkServer(this.seen.ok === 0);
    signal.throwIfAborted();
    return {
      ...this.seen,
      ...this.client.figures(),
      round_id: this.id,
      t_start: this.tStart,
      t_end: this.tEnd,
      streams: this.sent,
    };
  }

  prepare(): ReadyStream {
    const { prompts, labels, target } = this.setup;
    return target.prepare(prompts(labels.repeat * (target.settings.concurrency ?? 1) + this.prepared++));
  }

  /** Resolves to whether the stream succeeded. */
  async send(stream: ReadyStream, link: Link | Failure, place: Partial<StreamLine>): Promise<boolean> {
    if (this.stopped) return false;
    const stream_index = this.sent++;
    this.tStart = Math.min(this.tStart, now());
    const measured = await this.target.send(stream, link);
    const line = this.lineOf({ ...measured, ...place, stream_index }, stream.meter);
    this.account(line);
    await this.lines.add(line, stream.meter);
    return line.ok;
  }

  private account(line: StreamLine): void {
    if (line.stream_index === 0) this.tStart = line.t_send;
    this.tEnd = Math.max(this.tEnd, (line.ok ? line.t_last_token : line.t_end) ?? 0);
    this.failuresInARow = line.ok ? 0 : this.failuresInARow + 1;
    this.seen[line.ok ? "ok" : "failed"]++;
    if (line.ok) return;
    this.seen.lastFailure = line;
    const isStillSending = this.target.settings.duration_s !== null && !this.stopped;
    if (!isStillSending || this.failuresInARow < FAILURES_BEFORE_DOUBT) return;
    // Behind a long queue, a request of ours would time out on a sound server too.
    this.doubt ??= this.checkServer(line.error_kind !== "timeout");
  }

  private async checkServer(nothingSucceeds: boolean): Promise<void> {
    const failure = this.seen.lastFailure ?? {};
    const isLost = await this.setup.isServerLost(nothingSucceeds && blamesServer(failure)).catch(() => false);
    // When the client is out of sockets, it cannot ask either.
    this.seen.serverLost = isLost && this.seen.lastFailure?.error_kind !== "client_limit";
    this.failuresInARow = 0;
    this.doubt = null;
  }
}
