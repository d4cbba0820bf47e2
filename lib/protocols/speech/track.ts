import { createHash } from "node:crypto";
import { type AudioFormat, frameBytes, wavHeader } from "../../util/wav-header.js";
import { BLOCK_BYTES, giveBack, takeBlock, whenIdle } from "./backlog.js";
import { AudioChecks, type CheckedFields } from "./checks.js";
import { wholeFrames } from "./format.js";

/** Far below one sample, and far above the rounding of two stamps. */
const ROUNDING_S = 1e-7;

/** A player that starts at the first audio, stops when it runs dry, and goes on as soon as more arrives. */
class Playback {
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

/** A file in pieces, which are good until `release`. */
export interface Recording {
  pieces: Buffer[];
  release(): void;
}

/** One stream's samples. Their timing is noted at once; all work on the samples themselves waits its turn. */
export class Track {
  readonly playback = new Playback();
  private received = 0;
  private block: Buffer | null = null;
  private filled = 0;
  private readonly hash = createHash("sha256");
  private readonly checks: AudioChecks;
  private readonly kept: { block: Buffer; frames: Buffer }[] | null;

  constructor(
    readonly format: AudioFormat,
    keep: boolean,
  ) {
    this.checks = new AudioChecks(format);
    this.kept = keep ? [] : null;
  }

  /** Of whole frames. */
  get bytes(): number {
    return wholeFrames(this.received, this.format);
  }

  get seconds(): number {
    return this.bytes / frameBytes(this.format) / this.format.sampleRate;
  }

  get heldBytes(): number {
    return (this.kept?.length ?? 0) * BLOCK_BYTES;
  }

  get endsInMidFrame(): boolean {
    return this.received > this.bytes;
  }

  add(piece: Buffer, t: number): void {
    const earlierS = this.seconds;
    this.received += piece.length;
    if (this.seconds > earlierS) this.playback.arrive(t, earlierS);
    const room = wholeFrames(BLOCK_BYTES, this.format);
    for (let at = 0; at < piece.length; ) {
      this.block ??= takeBlock();
      const copied = piece.copy(this.block, this.filled, at, Math.min(piece.length, at + room - this.filled));
      at += copied;
      this.filled += copied;
      if (this.filled === room) this.passOn();
    }
  }

  /** Call it once, after the last piece. */
  async inspect(): Promise<CheckedFields & { audio_sha256: string }> {
    this.passOn();
    await new Promise<void>((resolve) => whenIdle(0, resolve));
    return { audio_sha256: this.hash.digest("hex"), ...this.checks.figures() };
  }

  /** After `inspect`: a WAV file with true sizes, if the samples were kept. */
  recording(): Recording | null {
    const kept = this.kept?.splice(0);
    if (!kept) return null;
    return {
      pieces: [wavHeader(this.format, this.bytes), ...kept.map(({ frames }) => frames)],
      release: () => {
        for (const { block } of kept) giveBack(block);
      },
    };
  }

  private passOn(): void {
    const { block, kept } = this;
    if (!block) return;
    const frames = block.subarray(0, wholeFrames(this.filled, this.format));
    [this.block, this.filled] = [null, 0];
    kept?.push({ block, frames });
    whenIdle(BLOCK_BYTES, () => {
      this.hash.update(frames);
      this.checks.add(frames);
      if (!kept) giveBack(block);
    });
  }
}
