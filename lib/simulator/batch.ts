import { countOf } from "../util/collections.js";
import type { SimOptions } from "./options.js";

/** A request in the batch. */
export interface Sequence {
  promptTokens: number;
  outputTokens: number;
  /** It has been given room for the first time. Returns how much of its prompt is cached. */
  onStart(): number;
  onToken(): void;
  onPreempted(): void;
}

interface Entry {
  sequence: Sequence;
  /** Its prompt and its output so far, all of which it holds in the KV cache while it runs. */
  length: number;
  computed: number;
  cached: number | null;
}

/** One pass of the model. `finish` hands out its tokens. */
export interface BatchStep {
  seconds: number;
  finish(): void;
}

type BatchOptions = Pick<
  SimOptions,
  "batch_tokens" | "kv_tokens" | "slots" | "batch_slowdown" | "prefill_tok_s"
>;

/** Continuous batching with chunked prefill and preemption. It has no clock, so experiments can run it in no time. */
export class Batch {
  private running: Entry[] = [];
  private waiting: Entry[] = [];

  constructor(private readonly options: BatchOptions) {}

  add(sequence: Sequence): void {
    this.waiting.push({ sequence, length: sequence.promptTokens, computed: 0, cached: null });
  }

  /** A sequence keeps its room until it is removed, even with all its tokens made. */
  remove(sequence: Sequence): void {
    const isOther = (entry: Entry) => entry.sequence !== sequence;
    const { length } = this.running;
    this.running = this.running.filter(isOther);
    if (this.running.length === length) this.waiting = this.waiting.filter(isOther);
  }

  /** Null when there is nothing to do. `decodeSpeed` is a lone stream's, and `pace` scales all speeds. */
  step(decodeSpeed: number, pace: number): BatchStep | null {
    const { batch_tokens, kv_tokens, slots, batch_slowdown, prefill_tok_s } = this.options;
    let budget = batch_tokens ?? Number.POSITIVE_INFINITY;
    let room = (kv_tokens ?? Number.POSITIVE_INFINITY) - this.held();
    // The newest give way, and will compute their prompt and output again.
    const mustPreempt = room < 0;
    while (room < 0) {
      const entry = this.running.pop() as Entry;
      room += entry.length + 1;
      entry.computed = 0;
      this.waiting.unshift(entry);
      entry.sequence.onPreempted();
    }
    const due: Entry[] = [];
    let [decoding, prefill] = [0, 0];
    function schedule(entry: Entry): void {
      const tokens = Math.min(budget, Math.max(1, entry.length - entry.computed));
      if (tokens === 1 && entry.length > entry.sequence.promptTokens) decoding++;
      else prefill += tokens;
      budget -= tokens;
      entry.computed += tokens;
      if (entry.computed >= entry.length) due.push(entry);
    }
    for (const entry of this.running) if (budget > 0 && !isComplete(entry)) schedule(entry);
    while (!mustPreempt && budget > 0 && this.running.length < (slots ?? Number.POSITIVE_INFINITY)) {
      const [entry] = this.waiting;
      if (!entry || entry.length + 1 > room) break;
      this.running.push(this.waiting.shift() as Entry);
      room -= entry.length + 1;
      entry.cached ??= entry.sequence.onStart();
      entry.computed = entry.cached;
      schedule(entry);
    }
    if (decoding + prefill === 0) return null;
    const crowding = 1 + batch_slowdown * Math.max(0, decoding - 1);
    return {
      seconds: (crowding / decodeSpeed + prefill / prefill_tok_s) / pace,
      finish() {
        for (const entry of due) {
          entry.length++;
          entry.sequence.onToken();
        }
      },
    };
  }

  /** Null where the KV cache has no limit. */
  get kvUsage(): number | null {
    const { kv_tokens } = this.options;
    return kv_tokens && Math.min(1, this.held() / kv_tokens);
  }

  /** Requests that have had a turn, and wait for another. */
  get preempted(): number {
    return countOf(this.waiting, ({ cached }) => cached !== null);
  }

  /** With room for each one's next token. */
  private held(): number {
    return this.running.reduce((total, { length }) => total + length + 1, 0);
  }
}

const isComplete = ({ sequence, length }: Entry): boolean =>
  length >= sequence.promptTokens + Math.max(1, sequence.outputTokens);
