import type { Measured } from "../protocols/meter.js";
import { now } from "../util/clock.js";
import { recordOf } from "../util/collections.js";
import type { Failure, Link } from "../wire/link.js";
import type { Recurrence } from "../workload/cache-miss.js";
import { LONG_PAUSE_S } from "../workload/cache-miss.js";
import type { Sizes } from "../workload/cell-prompts.js";
import { OpenSession } from "../workload/open-session.js";
import { endsByItself, isSystem, requestText } from "../workload/request.js";
import type { Client, ReadyStream } from "./client.js";
import { ClientLoad } from "./client-load.js";
import type { Desk, Job, SenderOutcome } from "./desk.js";
import { LateLines } from "./late-lines.js";
import { sendLoad } from "./loads.js";
import { type Before, reach, type Sending } from "./session.js";

/** A line that ends after a pause keeps its stamps and counts, and gives no figure that rests on a time. */
const PAUSED: Measured = {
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

/** The round holds the server's counts of so many first prompts against its own. */
const SAMPLED_REQUESTS = 8;

/** Sends one process's part of a round. The load shape says when to send; this sends, and reports every stream. */
export class Sender implements Sending {
  readonly clientLoad = new ClientLoad();
  private readonly lines: LateLines;
  private origin = Number.POSITIVE_INFINITY;
  private readonly counts = { sent: 0, ended: 0, ok: 0, sessions: 0 };
  private isHalted = false;

  constructor(
    readonly client: Client,
    private readonly sizes: Sizes,
    readonly job: Job,
    readonly desk: Desk,
  ) {
    this.lines = new LateLines(client.settings, job, desk, (fields) => this.onRoundsClock(fields));
  }

  get stopped(): boolean {
    return this.client.signal.aborted || this.isHalted;
  }

  get traffic(): number {
    return this.counts.sent + this.counts.ended;
  }

  get deadline(): number {
    const { hasDeadline, durationS } = this.job;
    return hasDeadline && durationS ? this.origin + durationS : Number.POSITIVE_INFINITY;
  }

  get elapsedS(): number {
    return now() - this.origin;
  }

  /** An abort comes by the client's signal. */
  halt(): void {
    this.isHalted = true;
  }

  /** However it ends, every stream has been reported by then. */
  async run(): Promise<SenderOutcome> {
    const { clientLoad, lines } = this;
    const { signal, links } = this.client;
    const close = (): void => links.closeAll();
    signal.addEventListener("abort", close);
    try {
      await sendLoad(this);
      // Agents that pause past the deadline are part of the round up to it, in its throughput and its energy.
      if (Number.isFinite(this.deadline)) await reach(this.deadline, this);
    } finally {
      signal.removeEventListener("abort", close);
      clientLoad.pause();
      // Streams that were connected and then not sent still hold their sockets.
      if (this.stopped) close();
    }
    await this.desk.quiet();
    await lines.drain(signal);
    return {
      clientFigures: clientLoad.figures(),
      pause: clientLoad.pauses.pause,
      countFailure: lines.countFailure,
    };
  }

  async start(): Promise<number> {
    const t = (await this.desk.start()) + (this.job.offsetS ?? 0);
    this.origin = Math.min(this.origin, t);
    return t;
  }

  async takeNext(): Promise<OpenSession | undefined> {
    const session = await this.desk.next(this.job.sender);
    return session ? new OpenSession(session, this.sizes) : undefined;
  }

  newSessionId(): string {
    return `${this.job.roundId}-${this.idOf(this.counts.sessions++)}`;
  }

  async fill(session: OpenSession): Promise<void> {
    const request = session.fill();
    if (!request) return;
    const fields = await this.client.askAside(request, { stream: false, client: "wire" });
    session.noteFill(fields);
    this.desk.onFilled({
      fields,
      request: this.client.isRemembered(fields) ? request : { ...request, messages: [] },
    });
  }

  async connect(failure?: Failure): Promise<Link | Failure | null> {
    return this.stopped ? null : (failure ?? this.client.connect());
  }

  async send(
    stream: ReadyStream,
    link: Link | Failure,
    place: Measured,
    before?: Before & { recurrence: Recurrence },
  ): Promise<Measured | null> {
    if (this.stopped) return null;
    const { client, counts, desk, job } = this;
    const { request, meter } = stream;
    const id = this.idOf(counts.sent++);
    const sending = client.send(stream, link);
    desk.onSent(id, request.spans);
    const measured = await sending;
    const ifPaused = "rtf" in measured ? PAUSED_SPEECH : PAUSED;
    const paused = this.clientLoad.pauses.pause ? ifPaused : { client_paused: false };
    const fields: Measured = { ...measured, turn: 0, ...request.labels, ...place, ...paused };
    counts.ended++;
    // Two requests alone are two sends and two ends. What other senders do is not known here.
    const hadCompany =
      job.senders > 1 || counts.sent > counts.ended || this.traffic - Number(before?.traffic) > 4;
    const isSampled = fields.ok && counts.ok++ < SAMPLED_REQUESTS / job.senders;
    desk.onEnded(id, {
      fields: this.onRoundsClock(fields),
      headers: Object.fromEntries(meter.headers),
      endsByItself: endsByItself(request),
      request: isSampled || client.isRemembered(fields) ? request : undefined,
      sequel: before && {
        recurrence: before.recurrence,
        wasInterrupted: hadCompany || Number(fields.t_send) - before.tEnd >= LONG_PAUSE_S,
        hasSystem: request.messages.some(isSystem),
      },
    });
    await this.lines.add({
      id,
      fields,
      meter,
      prompt: client.settings.save_text ? requestText(request) : "",
    });
    return fields.ok ? fields : null;
  }

  private idOf(count: number): number {
    return count * this.job.senders + this.job.sender;
  }

  /** One offset for the whole round, so that durations stay the differences of their stamps. */
  private onRoundsClock(fields: Measured): Measured {
    const { offsetS } = this.job;
    if (!offsetS) return fields;
    const moved: Record<string, unknown> = { ...fields };
    for (const [name, t] of Object.entries(fields))
      if (name.startsWith("t_") && typeof t === "number") moved[name] = t - offsetS;
    return moved as Measured;
  }
}
