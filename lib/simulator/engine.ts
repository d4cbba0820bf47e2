import { now } from "../util/clock.js";
import { countOf, sumOf } from "../util/collections.js";
import { normal } from "../util/random.js";
import { mixedHash } from "./answer.js";
import { Batch, type Sequence } from "./batch.js";
import { Generation } from "./generation.js";
import type { Hardware } from "./hardware.js";
import type { Job } from "./job.js";
import type { Fault, SimOptions } from "./options.js";
import { HttpError, type Reply } from "./reply.js";
import type { Timeline } from "./timeline.js";
import { withReply } from "./tokenizer.js";
import type { TruthLog } from "./truth-log.js";

/** Gives jobs their slots, faults and speed. */
export class Engine {
  log: TruthLog | undefined;
  private readonly running = new Set<Generation>();
  private readonly queued = new Set<Generation>();
  private submitted = 0;
  /** This start's speed, as a share of the usual. */
  readonly startSpeed: number;
  private readonly batch: Batch | null;
  private readonly sequences = new Map<Generation, Sequence>();
  private isStepping = false;
  /** Of the requests that have ended. */
  private readonly totals = { tokens: 0, preemptions: 0, queueS: 0, requests: 0 };

  constructor(
    readonly options: SimOptions,
    readonly timeline: Timeline,
    private readonly hardware: Hardware,
    private readonly crash: () => void,
  ) {
    this.startSpeed = Math.exp(options.start_spread * normal(Math.random));
    this.batch = (options.batch_tokens ?? options.kv_tokens) === null ? null : new Batch(options);
  }

  get busy(): boolean {
    return this.running.size > 0;
  }

  metrics() {
    const { totals, batch } = this;
    const running = [...this.running];
    const preempted = batch?.preempted ?? 0;
    return {
      ...totals,
      running: running.length - preempted,
      waiting: countOf([...this.queued], (each) => now() > this.dueAt(each)) + preempted,
      kvUsage: batch?.kvUsage ?? null,
      tokens: totals.tokens + sumOf(running, ({ tokens }) => tokens),
      preemptions: totals.preemptions + sumOf(running, ({ preemptions }) => preemptions),
    };
  }

  /** When it would start, if nothing were in its way. */
  private dueAt({ job: { received, model } }: Generation): number {
    return Math.max(received, model.readyAt) + (this.batch ? this.options.ttft_ms / 1000 : 0);
  }

  submit(job: Job, reply: Reply): void {
    const index = this.submitted++;
    if (index === this.options.crash_after) this.crash();
    else this.admit(new Generation(job, reply, this.faultOf(index), this));
  }

  private admit(generation: Generation): void {
    const refusal = this.refusalOf(generation);
    if (refusal) {
      generation.end("refused");
      throw refusal;
    }
    if (this.batch) this.enterBatch(generation, this.batch);
    else if (this.hasFreeSlot()) this.start(generation, generation.job.received);
    else this.queued.add(generation);
    // Last, so that a client that has the headers finds the GPU busy.
    generation.open();
  }

  secondsPerToken(): number {
    const crowding = 1 + this.options.batch_slowdown * (this.running.size - 1);
    return crowding / (this.hardware.fullSpeed * this.pace());
  }

  onEnd(generation: Generation): void {
    this.log?.add(generation);
    generation.job.onEnd?.();
    this.queued.delete(generation);
    const sequence = this.sequences.get(generation);
    if (sequence) this.batch?.remove(sequence);
    this.sequences.delete(generation);
    if (!this.running.delete(generation)) return;
    this.totals.tokens += generation.tokens;
    this.totals.preemptions += generation.preemptions;
    this.totals.queueS += Math.max(0, (generation.started as number) - this.dueAt(generation));
    this.totals.requests++;
    const { model, prompt } = generation.job;
    if (this.options.prefix_cache && generation.outcome === "done")
      model.cache.use(withReply(prompt, generation.replyText));
    const [next] = this.queued;
    if (this.batch) this.wake(this.batch);
    else if (next) this.start(next, now());
    this.hardware.setBusy(this.busy);
  }

  /** Ends whatever is in flight, so that it too is in the truth log. */
  stop(): void {
    for (const generation of [...this.queued, ...this.running]) generation.end("cut_short");
  }

  private faultOf(index: number): Fault | null {
    const { fault, fault_after, fault_rate, seed } = this.options;
    return index >= fault_after && mixedHash(mixedHash(seed, 0), index) / 2 ** 32 < fault_rate ? fault : null;
  }

  private refusalOf({ fault, goal, job }: Generation): HttpError | undefined {
    if (fault === "http_error") return new HttpError(500, "simulated fault: internal server error");
    const { kv_tokens, max_queue, slots } = this.options;
    if (kv_tokens !== null && job.prompt.tokens + goal >= kv_tokens)
      return new HttpError(400, `the request does not fit the KV cache of ${kv_tokens} tokens`);
    const places = (slots ?? Number.POSITIVE_INFINITY) + (max_queue ?? Number.POSITIVE_INFINITY);
    if (this.running.size + this.queued.size < places) return;
    return new HttpError(503, "server busy: the queue is full");
  }

  private hasFreeSlot(): boolean {
    return this.running.size < (this.options.slots ?? Number.POSITIVE_INFINITY);
  }

  private pace(): number {
    return this.startSpeed * this.hardware.relativeSpeed();
  }

  /** Gives it a slot, and returns when it has that and a loaded model. */
  private seat(generation: Generation, slotFreeAt: number): number {
    const { model, prompt } = generation.job;
    this.queued.delete(generation);
    this.running.add(generation);
    this.hardware.setBusy(true);
    if (this.options.prefix_cache) generation.cachedTokens = model.cache.use(prompt);
    generation.started = Math.max(slotFreeAt, model.readyAt);
    return generation.started;
  }

  private start(generation: Generation, slotFreeAt: number): void {
    const { ttft_ms, prefill_tok_s } = this.options;
    const started = this.seat(generation, slotFreeAt);
    const prefill = (generation.job.prompt.tokens - generation.cachedTokens) / (prefill_tok_s * this.pace());
    generation.start(started + ttft_ms / 1000 + prefill);
  }

  private enterBatch(generation: Generation, batch: Batch): void {
    const { prompt } = generation.job;
    const sequence: Sequence = {
      promptTokens: prompt.tokens,
      outputTokens: generation.goal,
      onStart: () => {
        this.seat(generation, now());
        return generation.cachedTokens;
      },
      onToken: () => generation.addToken(),
      onPreempted: () => generation.preemptions++,
    };
    this.queued.add(generation);
    this.timeline.at(this.dueAt(generation), () => {
      if (generation.outcome) return;
      this.sequences.set(generation, sequence);
      batch.add(sequence);
      this.wake(batch);
    });
  }

  private wake(batch: Batch): void {
    if (this.isStepping) return;
    this.isStepping = true;
    // After the requests that are due at the same moment, so that they share the step.
    this.timeline.at(now(), () => this.runStep(batch, now()));
  }

  private runStep(batch: Batch, start: number): void {
    const step = batch.step(this.hardware.fullSpeed, this.pace());
    this.isStepping = step !== null;
    if (!step) return;
    this.timeline.at(start + step.seconds, () => {
      step.finish();
      this.runStep(batch, start + step.seconds);
    });
  }
}
