import type { RoundLine } from "../schema/round-line.js";
import type { StreamLine } from "../schema/stream-line.js";
import { now } from "../util/clock.js";
import type { Failure, Link } from "../wire/link.js";
import type { Workload } from "../workload/workload.js";
import type { Client, ReadyStream } from "./client.js";
import { type ClientFigures, ClientLoad } from "./client-load.js";
import { blamesServer } from "./failures.js";
import { LateLines } from "./late-lines.js";
import type { LineFormat } from "./lines.js";
import { sendLoad } from "./loads.js";

/** After so many failures in a row, a round that is still sending asks whether the server is there. */
const FAILURES_BEFORE_DOUBT = 4;

export interface RoundSetup {
  client: Client;
  workload: Workload;
  format: LineFormat;
  labels: Pick<StreamLine, "round_id" | "cell" | "repeat" | "simulated">;
  /** Where `save_audio` keeps its files. */
  folder?: string;
  /** `inDepth` also asks whether it can still generate. */
  isServerLost(inDepth: boolean): Promise<boolean>;
  onLine(line: StreamLine): void;
}

export interface RoundOutcome {
  counts: Pick<RoundLine, "t_start" | "t_end" | "streams" | "ok" | "failed" | "server_lost">;
  clientFigures: ClientFigures;
  lastFailure: StreamLine | null;
}

/** One attempt at a round. The load shape says when to send; this sends, and accounts for every stream. */
export class Round {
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
  private failuresInARow = 0;
  private doubt: Promise<void> | null = null;

  constructor(private readonly setup: RoundSetup) {
    const { client, workload, format, labels, onLine, folder } = setup;
    this.client = client;
    this.lines = new LateLines(onLine, folder);
    this.lineOf = format.forRound(client.settings, { ...labels, purpose: workload.purpose });
  }

  get stopped(): boolean {
    return this.client.signal.aborted || this.counts.server_lost;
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
    } finally {
      signal.removeEventListener("abort", close);
      this.clientLoad.pause();
      if (signal.aborted) close();
    }
    await this.lines.drain();
    await this.doubt;
    if (counts.failed > 0 && !this.stopped) await this.checkServer(counts.ok === 0);
    signal.throwIfAborted();
    return { counts, clientFigures: this.clientLoad.figures(), lastFailure: this.lastFailure };
  }

  prepareNext(): ReadyStream {
    return this.client.prepare(this.setup.workload.requests.next().value);
  }

  /** Resolves to whether the stream succeeded. */
  async send(stream: ReadyStream, link: Link | Failure, place: Partial<StreamLine>): Promise<boolean> {
    if (this.stopped) return false;
    const stream_index = this.counts.streams++;
    this.counts.t_start = Math.min(this.counts.t_start, now());
    const measured = await this.client.send(stream, link);
    const line = this.lineOf({ ...measured, ...stream.request.labels, ...place, stream_index }, stream.meter);
    this.account(line);
    await this.lines.add(line, stream.meter);
    return line.ok;
  }

  private account(line: StreamLine): void {
    const { counts } = this;
    if (line.stream_index === 0) counts.t_start = line.t_send;
    counts.t_end = Math.max(counts.t_end, (line.ok ? line.t_last_token : line.t_end) ?? 0);
    counts[line.ok ? "ok" : "failed"]++;
    this.failuresInARow = line.ok ? 0 : this.failuresInARow + 1;
    if (line.ok) return;
    this.lastFailure = line;
    const isStillSending = this.setup.workload.durationS > 0 && !this.stopped;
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
