import { now } from "../util/clock.js";
import { mixedHash } from "./answer.js";
import { Generation } from "./generation.js";
import type { Hardware } from "./hardware.js";
import type { Job } from "./job.js";
import type { Fault, SimOptions } from "./options.js";
import { HttpError, type Reply } from "./reply.js";
import type { Timeline } from "./timeline.js";
import type { TruthLog } from "./truth-log.js";

/** Gives jobs their slots, faults and speed. */
export class Engine {
  log: TruthLog | undefined;
  private readonly running = new Set<Generation>();
  private readonly queued = new Set<Generation>();
  private submitted = 0;

  constructor(
    readonly options: SimOptions,
    readonly timeline: Timeline,
    private readonly hardware: Hardware,
    private readonly crash: () => void,
  ) {}

  get busy(): boolean {
    return this.running.size > 0;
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
    if (this.hasFreeSlot()) this.start(generation, generation.job.received);
    else this.queued.add(generation);
    // Last, so that a client that has the headers finds the GPU busy.
    generation.open();
  }

  secondsPerToken(): number {
    const crowding = 1 + this.options.batch_slowdown * (this.running.size - 1);
    return crowding / (this.hardware.fullSpeed * this.hardware.relativeSpeed());
  }

  onEnd(generation: Generation): void {
    this.log?.add(generation);
    generation.job.onEnd?.();
    this.queued.delete(generation);
    if (!this.running.delete(generation)) return;
    const [next] = this.queued;
    if (next) {
      this.queued.delete(next);
      this.start(next, now());
    }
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

  private refusalOf({ fault }: Generation): HttpError | undefined {
    if (fault === "http_error") return new HttpError(500, "simulated fault: internal server error");
    if (this.hasFreeSlot() || this.queued.size < (this.options.max_queue ?? Number.POSITIVE_INFINITY)) return;
    return new HttpError(503, "server busy: the queue is full");
  }

  private hasFreeSlot(): boolean {
    return this.running.size < (this.options.slots ?? Number.POSITIVE_INFINITY);
  }

  private start(generation: Generation, slotFreeAt: number): void {
    const { ttft_ms, prefill_tok_s, prefix_cache } = this.options;
    const { hardware } = this;
    const { model, prompt } = generation.job;
    this.running.add(generation);
    hardware.setBusy(true);
    if (prefix_cache) generation.cachedTokens = model.cache.use(prompt);
    const started = Math.max(slotFreeAt, model.readyAt);
    const prefill = (prompt.tokens - generation.cachedTokens) / (prefill_tok_s * hardware.relativeSpeed());
    generation.start(started, started + ttft_ms / 1000 + prefill);
  }
}
