import { now } from "../util/clock.js";
import { sleep } from "../util/wait.js";
import type { Session } from "../workload/session.js";
import type { Workload } from "../workload/workload.js";
import type { WaveEnd } from "./desk.js";
import { PAUSE_AFTER_FAILURE_S } from "./session.js";

/** Gathers a value from every sender, and gives them all one answer. */
export class Barrier<Value, Answer> {
  private arrived: { value: Value; resolve(answer: Answer | Promise<Answer>): void }[] = [];

  constructor(
    private count: number,
    private readonly decide: (values: Value[]) => Answer | Promise<Answer>,
  ) {}

  arrive(value: Value): Promise<Answer> {
    return new Promise((resolve) => {
      this.arrived.push({ value, resolve });
      this.release();
    });
  }

  /** From now on no one waits, as a sender will never come. */
  open(): void {
    this.count = 1;
    this.release();
  }

  private release(): void {
    if (this.arrived.length < this.count) return;
    const all = this.arrived.splice(0);
    const answer = this.decide(all.map(({ value }) => value));
    for (const { resolve } of all) resolve(answer);
  }
}

/** So many of `total` fall to a sender, when they are dealt in turn. */
export const shareOf = (total: number, sender: number, senders: number): number =>
  Math.ceil((total - sender) / senders);

/** Divides one workload among a round's senders, so that the load does not depend on their number. */
export class Dealer {
  /** When the first burst, or the schedule, began. */
  origin: number | undefined;
  requestsLeft: number;
  /** Gives the next wave's size, or 0 when there is none. */
  readonly waves: Barrier<WaveEnd | null, number>;
  /** Gives the time at which to begin, once all are ready to. */
  readonly starts: Barrier<void, number>;
  private readonly dealt: Session[][];
  private turn = 0;
  private sessionsLeft: number;
  private taking: Promise<unknown> = Promise.resolve();

  /** `leadS` is how long the word to begin may take to reach every sender. */
  constructor(
    private readonly workload: Workload,
    senders: number,
    leadS: number,
    private readonly isStopped: () => boolean,
  ) {
    this.requestsLeft = this.sessionsLeft = workload.requests ?? Number.POSITIVE_INFINITY;
    this.dealt = Array.from({ length: senders }, () => []);
    this.waves = new Barrier(senders, (ends) => this.nextWave(ends));
    this.starts = new Barrier(senders, () => {
      const t = now() + leadS;
      this.origin ??= t;
      return t;
    });
  }

  /** A sender's next session, in the order of its calls. Null when there is none. */
  take(sender: number): Promise<Session | null> {
    const taken = this.taking.then(() => this.dealTo(sender));
    this.taking = taken.catch(() => {});
    return taken;
  }

  private async dealTo(sender: number): Promise<Session | null> {
    const own = this.dealt[sender] as Session[];
    // Past a closed loop's first burst, a session goes to the lane that is free.
    const goesToAsker = this.workload.shape === "closed" && this.origin !== undefined;
    while (own.length === 0) {
      if (this.sessionsLeft-- <= 0) return null;
      const { done, value } = await this.workload.sessions.next();
      if (done) return null;
      this.dealt[goesToAsker ? sender : this.turn++ % this.dealt.length]?.push(value);
    }
    return own.shift() as Session;
  }

  private async nextWave(ends: (WaveEnd | null)[]): Promise<number> {
    const { lanes, durationS } = this.workload;
    if (this.origin !== undefined) {
      if (ends.some((end) => end?.isLate)) return 0;
      if (durationS > 0 && ends.every((end) => end?.hasFailed)) await sleep(PAUSE_AFTER_FAILURE_S);
      if (!(durationS > 0 && now() - this.origin < durationS)) return 0;
    }
    this.turn = 0;
    return this.isStopped() ? 0 : Math.min(lanes, this.requestsLeft);
  }
}
