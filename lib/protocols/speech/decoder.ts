import type { AudioFormat } from "../../util/wav-header.js";
import { AudioError, COMPRESSED_REMEDY, checkFormat, isSameFormat } from "./format.js";
import { Opening } from "./opening.js";
import { Track } from "./track.js";
import { startsWav, WavReader } from "./wav.js";

const COMPRESSED_STARTS: [RegExp, string][] = [
  [/^ID3/, "mp3"],
  [/^OggS/, "ogg"],
  [/^fLaC/, "flac"],
  [/^....ftyp/s, "mp4"],
  [/^.E\xdf\xa3/s, "webm"],
];
const COMPRESSED_TYPE =
  /^audio\/(?:x-)?(mpeg|mp3|mp4|m4a|aac|ogg|opus|flac|webm|basic|pcm[au]|mulaw|alaw)\b/i;

/** What someone says of raw samples. */
interface Stated {
  sampleRate?: number;
  channels?: number;
}

/** Turns the bytes of a WAV file or of raw 16-bit samples into a track. Throws an AudioError on all else. */
export class AudioDecoder {
  track: Track | null = null;
  rateSource: "wav" | "server" | "setting" | null = null;
  contentType = "";
  /** From the reply's headers and events. */
  readonly server: Stated = {};
  private wav: WavReader | null = null;
  private t = 0;
  private readonly opening = new Opening((start) => this.readerFor(start));

  constructor(
    private readonly asked: Stated & { isRaw: boolean },
    private readonly keep: boolean,
  ) {}

  feed(bytes: Buffer, t: number): void {
    this.opening.feed(bytes, t);
  }

  /** Throws unless whole audio has come. */
  end(): void {
    if (this.opening.isUndecided) throw new AudioError("the reply stopped after a few bytes", "truncated");
    this.wav?.end();
    if (this.track?.endsInMidFrame)
      throw new AudioError("the audio stopped in the middle of a sample", "truncated");
    if (!this.track?.bytes)
      throw new AudioError("the reply held no audio. Read the server's log, and check voice", "empty");
  }

  private readerFor(start: Buffer): (bytes: Buffer, t: number) => void {
    if (startsWav(start)) this.wav = new WavReader((bytes, format) => this.take(bytes, format));
    else this.refuseAllButRaw(start.toString("latin1"));
    return (bytes, t) => {
      this.t = t;
      if (this.wav) this.wav.feed(bytes);
      else this.take(bytes, this.rawFormat());
    };
  }

  private refuseAllButRaw(start: string): void {
    const codec =
      COMPRESSED_STARTS.find(([pattern]) => pattern.test(start))?.[1] ??
      COMPRESSED_TYPE.exec(this.contentType)?.[1];
    if (codec)
      throw new AudioError(`the server sent ${codec} audio, ${COMPRESSED_REMEDY}, whichever it supports`);
    if (/^[\t\n\r -~]+$/.test(start) && !this.contentType.startsWith("audio/"))
      throw new AudioError(`expected audio, got ${JSON.stringify(`${start}…`)}. Check url and backend`);
    if (!this.asked.isRaw)
      throw new AudioError("the reply has no WAV header. If it is raw samples, set response_format: pcm");
  }

  private rawFormat(): AudioFormat {
    const sampleRate = this.agreed("sampleRate", "sample_rate");
    if (sampleRate === undefined) {
      throw new AudioError(
        "the server does not state the rate of its raw audio. Set sample_rate (24000 for OpenAI and Kokoro), or response_format: wav",
      );
    }
    const channels = this.agreed("channels", "channels") ?? 1;
    return checkFormat({ sampleRate, channels, bits: 16, isFloat: false });
  }

  private agreed(name: keyof Stated, setting: string): number | undefined {
    const [told, given] = [this.server[name], this.asked[name]];
    if (told === undefined || given === undefined || told === given) return told ?? given;
    throw new AudioError(
      `${setting} is ${given}, but the server states ${told}. Correct or remove the setting`,
    );
  }

  private take(bytes: Buffer, format: AudioFormat): void {
    this.track ??= new Track(format, this.keep);
    this.rateSource ??= this.wav ? "wav" : this.server.sampleRate === undefined ? "setting" : "server";
    if (!isSameFormat(format, this.track.format))
      throw new AudioError("the audio's format changed in the middle of the reply");
    this.track.add(bytes, this.t);
  }
}
