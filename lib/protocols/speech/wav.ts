import { MIB } from "../../util/text.js";
import type { AudioFormat } from "../../util/wav-header.js";
import { MAX_REPLY_MIB } from "../../wire/failures.js";
import { AudioError, COMPRESSED_REMEDY, checkFormat } from "./format.js";

const [INTEGER, FLOAT, EXTENSIBLE] = [1, 3, 0xfffe];
const CHUNK_HEAD_BYTES = 8;
const MAX_FORMAT_BYTES = 1024;
const NOTHING = Buffer.alloc(0);

export const startsWav = (bytes: Buffer): boolean =>
  /^(RIFF|RF64)....WAVE/s.test(bytes.toString("latin1", 0, 12));

/** Where another file starts, or may do once more bytes have come; else the end. */
function nextFileAt(bytes: Buffer): number {
  for (let at = bytes.indexOf("WAVE", 8); at >= 0; at = bytes.indexOf("WAVE", at + 1))
    if (startsWav(bytes.subarray(at - 8))) return at - 8;
  const tail = bytes.toString("latin1", Math.max(0, bytes.length - 11));
  return bytes.length - (/R(IF?|F6?)?$|R(IFF|F64)(.{0,4}|.{4}W(AV?)?)$/s.exec(tail)?.[0].length ?? 0);
}

/** Streaming writers put many large numbers where they do not know a size. No real reply is that long. */
const isPlaceholder = (size: number): boolean => size > MAX_REPLY_MIB * MIB;

/** Takes the samples out of WAV bytes, wherever they are cut. Files that follow one another are one sound. */
export class WavReader {
  private format: AudioFormat | null = null;
  private hasData = false;
  /** The start of a header that is not yet whole. */
  private held: Buffer = NOTHING;
  private samplesLeft = 0;
  private skipLeft = 0;
  private padLeft = 0;
  /** What the file's own size leaves after the chunks so far. */
  private fileLeft = 0;

  constructor(private readonly onSamples: (bytes: Buffer, format: AudioFormat) => void) {}

  feed(piece: Buffer): void {
    let bytes = this.held.length > 0 ? Buffer.concat([this.held, piece]) : piece;
    while (bytes.length > 0) {
      const used = this.step(bytes);
      if (used === 0) break;
      bytes = bytes.subarray(used);
    }
    this.held = bytes.length > 0 ? Buffer.from(bytes) : NOTHING;
  }

  /** Throws unless the bytes so far are a whole file. */
  end(): void {
    if (this.samplesLeft === Number.POSITIVE_INFINITY) {
      this.onSamples(this.held, this.format as AudioFormat);
      return;
    }
    if (this.samplesLeft > 0) {
      throw new AudioError(
        `the audio stopped ${this.samplesLeft} bytes short of the size in its WAV header`,
        "truncated",
      );
    }
    if (!this.hasData || this.held.length > 0 || this.skipLeft > 0)
      throw new AudioError("the reply stopped in the middle of a WAV header", "truncated");
  }

  /** Says how many bytes it used: none when it needs more. */
  private step(bytes: Buffer): number {
    const isOpenEnded = this.samplesLeft === Number.POSITIVE_INFINITY;
    if (isOpenEnded && startsWav(bytes)) this.samplesLeft = 0;
    if (this.samplesLeft > 0) {
      const used = isOpenEnded ? nextFileAt(bytes) : Math.min(this.samplesLeft, bytes.length);
      this.samplesLeft -= used;
      this.onSamples(bytes.subarray(0, used), this.format as AudioFormat);
      return used;
    }
    if (this.skipLeft > 0) {
      const used = Math.min(this.skipLeft, bytes.length);
      this.skipLeft -= used;
      return used;
    }
    // Not every writer pads a chunk of odd size.
    const isPad = this.padLeft > 0 && bytes[0] === 0;
    this.padLeft = 0;
    return isPad ? 1 : bytes.length < CHUNK_HEAD_BYTES ? 0 : this.chunk(bytes);
  }

  private chunk(bytes: Buffer): number {
    const [id, size] = [bytes.toString("latin1", 0, 4), bytes.readUInt32LE(4)];
    if (id === "RIFF" || id === "RF64") {
      this.fileLeft = isPlaceholder(size) ? 0 : size - 4;
      this.skipLeft = "WAVE".length;
      return CHUNK_HEAD_BYTES;
    }
    if (id === "fmt ") {
      if (size < 16 || size > MAX_FORMAT_BYTES) throw this.damaged();
      if (bytes.length < CHUNK_HEAD_BYTES + size) return 0;
      this.format = readFormat(bytes.subarray(CHUNK_HEAD_BYTES, CHUNK_HEAD_BYTES + size));
    }
    this.fileLeft -= CHUNK_HEAD_BYTES + size;
    this.padLeft = size % 2;
    if (id === "data" && this.format) {
      this.hasData = true;
      // A size of 0 is unknown too, unless the file's size shows that it was written with care.
      const isUnknown = isPlaceholder(size) || (size === 0 && this.fileLeft <= 0);
      this.samplesLeft = isUnknown ? Number.POSITIVE_INFINITY : size;
    } else if (id === "data" || isPlaceholder(size) || !/^[ -~]{4}$/.test(id)) throw this.damaged();
    else this.skipLeft = size;
    return CHUNK_HEAD_BYTES;
  }

  private damaged(): AudioError {
    const fault = this.hasData ? "more audio came than its WAV header declares" : "the WAV header is damaged";
    return new AudioError(`${fault}. Try response_format: pcm`);
  }
}

function readFormat(chunk: Buffer): AudioFormat {
  const outer = chunk.readUInt16LE(0);
  const tag = outer === EXTENSIBLE && chunk.length >= 26 ? chunk.readUInt16LE(24) : outer;
  if (tag !== INTEGER && tag !== FLOAT)
    throw new AudioError(`the WAV holds compressed audio (format ${tag}), ${COMPRESSED_REMEDY}`);
  return checkFormat({
    channels: chunk.readUInt16LE(2),
    sampleRate: chunk.readUInt32LE(4),
    bits: chunk.readUInt16LE(14),
    isFloat: tag === FLOAT,
  });
}
