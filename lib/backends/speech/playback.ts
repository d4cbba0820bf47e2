/** Far below one sample, and far above the rounding of two stamps. */
const ROUNDING_S = 1e-7;

/** A player that starts at the first audio, stops when it runs dry, and goes on as soon as more arrives. */
export class Playback {
  tFirst: number | null = null;
  tLast: number | null = null;
  reads = 0;
  underruns = 0;
  /** Each stall delays all that follows, so their sum is also the least wait that would have avoided them. */
  stallS = 0;

  /** More audio arrived at `t`, after `earlierS` seconds of it. */
  arrive(t: number, earlierS: number): void {
    this.tFirst ??= t;
    if (t !== this.tLast) this.reads++;
    this.tLast = t;
    const lateS = t - this.tFirst - earlierS;
    if (lateS <= this.stallS + ROUNDING_S) return;
    this.underruns++;
    this.stallS = lateS;
  }
}
