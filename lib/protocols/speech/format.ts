import { MAX_CHANNELS, SAMPLE_RATES } from "../../schema/settings.js";
import type { ErrorKind } from "../../schema/stream-line.js";
import { type AudioFormat, frameBytes } from "../../util/wav-header.js";

/** Why some bytes are not audio that can be measured. */
export class AudioError extends Error {
  constructor(
    message: string,
    readonly kind: ErrorKind = "protocol",
  ) {
    super(message);
  }
}

export const isSameFormat = (a: AudioFormat, b: AudioFormat): boolean =>
  a.sampleRate === b.sampleRate && a.channels === b.channels && a.bits === b.bits && a.isFloat === b.isFloat;

export function checkFormat(format: AudioFormat): AudioFormat {
  const { sampleRate, channels, bits, isFloat } = format;
  const isWithin = (value: number, min: number, max: number): boolean =>
    Number.isInteger(value) && value >= min && value <= max;
  const isPlausible =
    isWithin(sampleRate, SAMPLE_RATES.min, SAMPLE_RATES.max) &&
    isWithin(channels, 1, MAX_CHANNELS) &&
    (isFloat ? [32, 64] : [8, 16, 24, 32]).includes(bits);
  if (isPlausible) return format;
  throw new AudioError(
    `the server states an audio format that cannot be: ${sampleRate} Hz, ${channels} channels, ${bits} bits. Check its headers`,
  );
}

/** Reads the sample at a byte offset, as a share of full scale. */
export function sampleReader({ bits, isFloat }: AudioFormat): (view: DataView, at: number) => number {
  if (isFloat)
    return bits === 32 ? (view, at) => view.getFloat32(at, true) : (view, at) => view.getFloat64(at, true);
  if (bits === 8) return (view, at) => (view.getUint8(at) - 128) / 128;
  if (bits === 16) return (view, at) => view.getInt16(at, true) / 2 ** 15;
  if (bits === 24) return (view, at) => (view.getUint16(at, true) + (view.getInt8(at + 2) << 16)) / 2 ** 23;
  return (view, at) => view.getInt32(at, true) / 2 ** 31;
}

export const COMPRESSED_REMEDY =
  "whose length and stalls cannot be told without decoding it. Use response_format: wav or pcm";

export const wholeFrames = (bytes: number, format: AudioFormat): number =>
  bytes - (bytes % frameBytes(format));
