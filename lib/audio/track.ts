import { createHash } from "node:crypto";
import { whenIdle } from "./backlog.js";
import { AudioChecks, type CheckedFields } from "./checks.js";
import { type AudioFormat, frameBytes, wholeFrames } from "./format.js";
import { Playback } from "./playback.js";
import { wavHeader } from "./wav.js";

/** Hashing and checking this much takes about 0.1 ms. */
const SLICE_BYTES = 16 * 1024;

/** One stream's samples. Their timing is noted at once; all work on the samples themselves waits its turn. */
export class Track {
  readonly playback = new Playback();
  /** Of whole frames. */
  bytes = 0;
  private partialFrame: Buffer = Buffer.alloc(0);
  private readonly hash = createHash("sha256");
  private readonly checks: AudioChecks;
  private readonly kept: Buffer[] | null;

  constructor(
    readonly format: AudioFormat,
    keep: boolean,
  ) {
    this.checks = new AudioChecks(format);
    this.kept = keep ? [] : null;
  }

  get seconds(): number {
    return this.bytes / frameBytes(this.format) / this.format.sampleRate;
  }

  get endsInMidFrame(): boolean {
    return this.partialFrame.length > 0;
  }

  /** Holds on to the bytes, which the caller must not reuse. */
  add(piece: Buffer, t: number): void {
    const lacking = this.endsInMidFrame ? frameBytes(this.format) - this.partialFrame.length : 0;
    if (piece.length < lacking) {
      this.partialFrame = Buffer.concat([this.partialFrame, piece]);
      return;
    }
    const end = lacking + wholeFrames(piece.length - lacking, this.format);
    if (lacking > 0) this.addFrames(Buffer.concat([this.partialFrame, piece.subarray(0, lacking)]), t);
    this.addFrames(piece.subarray(lacking, end), t);
    this.partialFrame = piece.subarray(end);
  }

  private addFrames(frames: Buffer, t: number): void {
    if (frames.length === 0) return;
    this.playback.arrive(t, this.seconds);
    this.bytes += frames.length;
    this.kept?.push(frames);
    const size = wholeFrames(SLICE_BYTES, this.format);
    for (let at = 0; at < frames.length; at += size) {
      const slice = frames.subarray(at, at + size);
      whenIdle(slice.length, () => {
        this.hash.update(slice);
        this.checks.add(slice);
      });
    }
  }

  /** Call it once, after the last piece. */
  async inspect(): Promise<CheckedFields & { audio_sha256: string }> {
    await new Promise<void>((resolve) => whenIdle(0, resolve));
    return { audio_sha256: this.hash.digest("hex"), ...this.checks.figures() };
  }

  /** The pieces of a WAV file with true sizes, if the samples were kept. */
  wavFile(): Buffer[] | null {
    return this.kept && [wavHeader(this.format, this.bytes), ...this.kept];
  }
}
