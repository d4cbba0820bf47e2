import type { StreamLine } from "../schema/stream-line.js";

/** Chunks that share a read would have filled about this much of the gap before it, had they come at an even pace. */
const EVEN_SHARE = 0.4;
/** The closing events follow the last chunk at once as a rule, so a doubt counts only from this share of the stream's time. */
const LAST_SHARE = 0.05;

/** When each chunk of a reply's output arrived. Chunks of one read share its time. */
export class Arrivals {
  readonly times: number[] = [];
  reads = 0;
  /** Of the read that is being decoded: how long before its time it may have begun. */
  blindS = 0;
  private doubtful = 0;
  private firstDoubtS = 0;
  private gapS = 0;
  private tFollowed = 0;

  get heldBytes(): number {
    return this.times.length * Float64Array.BYTES_PER_ELEMENT;
  }

  add(t: number): void {
    const { times, blindS } = this;
    const last = times.length > 0 ? (times[times.length - 1] as number) : t;
    if (times.push(t) === 1 || t !== last) {
      this.reads++;
      this.gapS = t - last;
    } else if (blindS > EVEN_SHARE * this.gapS) {
      // Behind a shorter blind span, it was the server that sent them together.
      this.doubtful++;
      if (this.reads === 1) this.firstDoubtS = blindS;
    }
  }

  /** An event without output. In the last chunk's read, it may have been the packet whose time that chunk got. */
  addOther(t: number): void {
    const { times, blindS } = this;
    if (t !== times.at(-1) || t === this.tFollowed || !(blindS > LAST_SHARE * (t - (times[0] as number))))
      return;
    this.tFollowed = t;
    this.doubtful++;
    if (this.reads === 1) this.firstDoubtS = blindS;
  }

  /** Forgets the first chunks, and the reads that brought no other. */
  drop(count: number): void {
    this.reads -= new Set(this.times.splice(0, count).filter((t) => t !== this.times[0])).size;
  }

  /** What the client's own lateness may have done to these times. Chunks that shared one packet lost nothing. */
  doubts(mergedPackets = Number.POSITIVE_INFINITY): Pick<StreamLine, "doubtful_chunks" | "ttft_doubt_ms"> {
    const doubtful_chunks = Math.min(this.doubtful, mergedPackets);
    return { doubtful_chunks, ttft_doubt_ms: doubtful_chunks > 0 ? 1000 * this.firstDoubtS : 0 };
  }
}
