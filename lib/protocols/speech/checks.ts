import type { OptionalFields } from "../../schema/feature-fields.js";
import type { AudioFormat } from "../../util/wav-header.js";
import { sampleReader } from "./format.js";

// Levels are shares of full scale.
/** -50 dBFS: above a vocoder's noise floor, and below any speech. */
const SILENCE_LEVEL = 0.00316;
/** A click is a step this large between two samples, and so many times the steps around it. Hiss builds up. */
const CLICK = { step: 0.5, contrast: 12, spanS: 0.005 };
/** Random bytes, as compressed or byte-swapped audio gives, step by 0.67 on average. Speech stays under 0.1. */
const NOISE_STEP = 0.4;

/** Above its first limit a figure warns, and above its second it fails. */
const LIMITS = {
  clipping: [0.0001, 0.01],
  non_finite: [0, 0],
  dc_offset: [0.02, 0.1],
  silence: [1, 3],
  clicks: [0, 5],
  noise: [NOISE_STEP, NOISE_STEP],
} as const;
type Problem = keyof typeof LIMITS;

export type CheckedFields = Pick<
  OptionalFields,
  | "clipped_samples"
  | "non_finite_samples"
  | "dc_offset"
  | "longest_silence_ms"
  | "clicks"
  | "audio_verdict"
  | "audio_problems"
>;

/** Looks at every sample once, in the order played, and keeps none. */
export class AudioChecks {
  private frames = 0;
  private clipped = 0;
  private nonFinite = 0;
  private clicks = 0;
  private lastClick = Number.NEGATIVE_INFINITY;
  private steps = 0;
  private usualStep = 0;
  private silence = 0;
  private longestSilence = 0;
  private readonly sums: Float64Array;
  private readonly previous: Float64Array;
  private readonly read: ReturnType<typeof sampleReader>;

  constructor(private readonly format: AudioFormat) {
    this.sums = new Float64Array(format.channels);
    this.previous = new Float64Array(format.channels);
    this.read = sampleReader(format);
  }

  /** Takes whole frames. */
  add(bytes: Buffer): void {
    const { format, sums, previous, read } = this;
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    const width = format.bits / 8;
    const ceiling = format.isFloat ? 1 : 1 - 2 ** (1 - format.bits);
    const clickFrames = CLICK.spanS * format.sampleRate;
    for (let at = 0; at < bytes.length; this.frames++) {
      let peak = 0;
      let step = 0;
      for (let channel = 0; channel < format.channels; channel++, at += width) {
        const sample = read(view, at);
        if (!Number.isFinite(sample)) {
          this.nonFinite++;
          continue;
        }
        const level = Math.abs(sample);
        if (level >= ceiling) this.clipped++;
        peak = Math.max(peak, level);
        step = Math.max(step, Math.abs(sample - (previous[channel] as number)));
        previous[channel] = sample;
        sums[channel] = (sums[channel] as number) + sample;
      }
      this.silence = peak < SILENCE_LEVEL ? this.silence + 1 : 0;
      if (this.silence > this.longestSilence) this.longestSilence = this.silence;
      if (step > CLICK.step && step > CLICK.contrast * this.usualStep) this.noteClick(clickFrames);
      this.steps += step;
      this.usualStep += (step - this.usualStep) / clickFrames;
    }
  }

  private noteClick(clickFrames: number): void {
    // A spike steps up and down again, and is heard once.
    if (this.frames - this.lastClick > clickFrames) this.clicks++;
    this.lastClick = this.frames;
  }

  figures(): CheckedFields {
    const { frames, format } = this;
    const offset = this.sums.reduce((most, sum) => (Math.abs(sum) > Math.abs(most) ? sum : most), 0) / frames;
    const seen: Record<Problem, number> = {
      clipping: this.clipped / (frames * format.channels),
      non_finite: this.nonFinite,
      dc_offset: Math.abs(offset),
      silence:
        this.longestSilence === frames ? Number.POSITIVE_INFINITY : this.longestSilence / format.sampleRate,
      clicks: (this.clicks * format.sampleRate) / Math.max(frames, format.sampleRate),
      noise: this.steps / frames,
    };
    const over = (limit: 0 | 1): Problem[] =>
      (Object.keys(LIMITS) as Problem[]).filter((name) => seen[name] > LIMITS[name][limit]);
    return {
      clipped_samples: this.clipped,
      non_finite_samples: this.nonFinite,
      dc_offset: offset,
      longest_silence_ms: (1000 * this.longestSilence) / format.sampleRate,
      clicks: this.clicks,
      audio_verdict: over(1).length > 0 ? "fail" : over(0).length > 0 ? "warn" : "pass",
      audio_problems: over(0).join(",") || null,
    };
  }
}
