import TinyQueue from "tinyqueue";
import { now } from "../util/clock.js";
import { LONGEST_TIMER_MS } from "../util/wait.js";

// Sockets are read only between slices, so a slice's length bounds how late an arrival is stamped.
const SLICE_S = 0.0002;
/** A burst of arrivals is over after this much silence. */
const QUIET_S = 0.003;

interface Deadline {
  due: number;
  run(): void;
}

/** All of the server's work on one timer: deadlines first, then chores, in short slices. */
export class Timeline {
  private readonly deadlines = new TinyQueue<Deadline>([], (a, b) => a.due - b.due);
  private chores: (() => void)[] = [];
  private nextChore = 0;
  private timer: NodeJS.Timeout | undefined;
  private awake = false;
  private stopped = false;
  private heldSince = 0;
  private heldUntil = 0;

  /** `longestHold` is how long chores may wait for a burst of arrivals to end. */
  constructor(private readonly longestHold = 0) {}

  /** Keeps chores waiting while requests arrive: their garbage and compiling would make the next arrivals' stamps late. */
  noteArrival(time: number): void {
    if (this.nextChore >= this.chores.length) this.heldSince = time;
    this.heldUntil = Math.min(time + QUIET_S, this.heldSince + this.longestHold);
  }

  /** Runs `run` when the clock reaches `due`, and never earlier. */
  at(due: number, run: () => void): void {
    this.deadlines.push({ due, run });
    this.wake();
  }

  /** Runs `chore` once the sockets have been read. Chores keep their order. */
  soon(chore: () => void): void {
    this.chores.push(chore);
    this.wake();
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private wake(): void {
    if (this.awake) return;
    this.awake = true;
    clearTimeout(this.timer);
    setImmediate(this.runSlice);
  }

  private readonly runSlice = (): void => {
    this.awake = true;
    const end = now() + SLICE_S;
    // One chore comes first, or a server that is behind on tokens would never answer /health.
    if (!this.stopped) this.runChore();
    let time = now();
    while (time < end && this.runNext(time)) time = now();
    if (this.stopped) return;
    const choresDue = this.chores[this.nextChore] ? this.heldUntil : Number.POSITIVE_INFINITY;
    if (time >= end) setImmediate(this.runSlice);
    else this.sleep(Math.min(this.nextDue(), choresDue) - time);
  };

  private nextDue(): number {
    return this.deadlines.peek()?.due ?? Number.POSITIVE_INFINITY;
  }

  private runNext(time: number): boolean {
    if (this.stopped) return false;
    if (this.nextDue() > time) return this.runChore();
    this.deadlines.pop()?.run();
    return true;
  }

  private runChore(): boolean {
    const chore = this.chores[this.nextChore];
    if (!chore || now() < this.heldUntil) return false;
    // Array.shift is linear on long arrays, so finished chores are dropped in bulk.
    if (++this.nextChore * 2 >= this.chores.length) {
      this.chores = this.chores.slice(this.nextChore);
      this.nextChore = 0;
    }
    chore();
    return true;
  }

  private sleep(seconds: number): void {
    this.awake = false;
    const ms = Math.min(Math.max(1, Math.round(seconds * 1000)), LONGEST_TIMER_MS);
    if (Number.isFinite(seconds)) this.timer = setTimeout(this.runSlice, ms);
  }
}
