import type { Settings } from "../../plan/cell.js";
import { MAX_REPLY_MIB, REPLY_TOO_LARGE } from "../../wire/failures.js";
import type { Failure } from "../../wire/link.js";
import { type Measured, Meter } from "../meter.js";
import { AudioDecoder } from "./decoder.js";
import { AudioError } from "./format.js";
import { Opening } from "./opening.js";
import { type SpeechEvent, SpeechEvents } from "./speech-events.js";
import type { Recording, Track } from "./track.js";

const STARTS_AS_EVENTS = /^\s*(data:|event:|id:|retry:|:[ -~\r\n]{8}|\{\s*"[ -~]{4})/;
const NO_END: Failure = {
  kind: "truncated",
  message: "the events stopped without speech.audio.done. Read the server's log",
};
const TOO_FEW_BYTES: Failure = { kind: "truncated", message: "the reply stopped after a few bytes" };
const TOO_LARGE: Failure = {
  kind: "client_limit",
  message: `the reply passed the limit of ${MAX_REPLY_MIB} MiB. Use a shorter text, and check that the server stops`,
};

type SpeechSettings = Pick<
  Settings,
  "stream" | "response_format" | "sample_rate" | "channels" | "save_audio"
>;

/** Measures a reply of audio, as bytes or in events. The first bytes decide which, as servers differ. */
export class SpeechMeter extends Meter {
  private readonly decoder: AudioDecoder;
  private events: SpeechEvents | null = null;
  private readonly opening = new Opening((start) => this.readerFor(start.toString("latin1")));
  private t = 0;

  constructor(
    private readonly settings: SpeechSettings,
    private readonly inputChars: number,
  ) {
    super();
    const { response_format, sample_rate, channels, save_audio } = settings;
    const stated = { sampleRate: sample_rate ?? undefined, channels: channels ?? undefined };
    this.decoder = new AudioDecoder({ ...stated, isRaw: response_format === "pcm" }, save_audio === true);
  }

  override head(status: number, headers: Map<string, string>): void {
    super.head(status, headers);
    const type = headers.get("content-type") ?? "";
    const stated = (name: string, parameter: RegExp): number | undefined => {
      const value = headers.get(`x-audio-${name}`) ?? headers.get(`x-${name}`) ?? parameter.exec(type)?.[1];
      return value === undefined ? undefined : Number(value);
    };
    this.decoder.contentType = type;
    this.decoder.server.sampleRate = stated("sample-rate", /;\s*rate=(\d+)/i);
    this.decoder.server.channels = stated("channels", /;\s*channels=(\d+)/i);
  }

  override afterwards(): Promise<Measured> | null {
    return this.track?.inspect() ?? null;
  }

  override recording(): Recording | null {
    return this.track?.recording() ?? null;
  }

  get heldBytes(): number {
    return this.arrivals.heldBytes + (this.events?.heldBytes ?? 0) + (this.track?.heldBytes ?? 0);
  }

  private get track(): Track | null {
    return this.decoder.track?.bytes ? this.decoder.track : null;
  }

  protected content(bytes: Buffer, t: number): void {
    this.failure ??= attempt(() => this.opening.feed(bytes, t));
  }

  protected conclude(transport: Failure | null): Failure | null {
    if (this.failure) return null;
    if (transport && !this.ended) return transport === REPLY_TOO_LARGE ? TOO_LARGE : transport;
    if (this.opening.isUndecided) return TOO_FEW_BYTES;
    const unread = attempt(() => {
      if (!this.ended) this.events?.flush();
    });
    // Half an event at the very end of a stream is a cut, not a foreign protocol.
    const isCut = this.events?.count && !this.ended && (!unread || unread.kind === "protocol");
    return isCut ? NO_END : (unread ?? attempt(() => this.decoder.end()));
  }

  protected figures(tSend: number, ok: boolean): Measured {
    const { track } = this;
    this.events?.discard();
    const counted = { input_chars: this.inputChars, audio_bytes: track?.bytes ?? 0 };
    if (!track) return { ...counted, chunks: 0, reads: 0 };
    const { tFirst, tLast, reads, underruns, stallS } = track.playback;
    const seen: Measured = {
      ...counted,
      t_first_token: tFirst,
      t_last_token: tLast,
      chunks: this.arrivals.times.length,
      reads,
      audio_seconds: track.seconds,
      sample_rate: track.format.sampleRate,
      sample_rate_source: this.decoder.rateSource,
      channels: track.format.channels,
    };
    if (!ok) return seen;
    const total_s = (tLast as number) - tSend;
    const whole = { ...seen, total_s, rtf: total_s / track.seconds, speed_x: track.seconds / total_s };
    if (!this.settings.stream) return whole;
    const ttft_ms = 1000 * ((tFirst as number) - tSend);
    return { ...whole, ttft_ms, underruns, stall_ms: 1000 * stallS, min_prebuffer_ms: 1000 * stallS };
  }

  private readerFor(start: string): (bytes: Buffer, t: number) => void {
    const isLabelled = this.decoder.contentType.startsWith("text/event-stream") && /^[\s -~]*$/.test(start);
    if (!isLabelled && !STARTS_AS_EVENTS.test(start)) return (bytes, t) => this.onAudio([bytes], t);
    const events = new SpeechEvents((event) => this.onEvent(event));
    this.events = events;
    return (bytes, t) => {
      this.t = t;
      events.feed(bytes);
    };
  }

  private onEvent({ audio, sampleRate, channels, done }: SpeechEvent): void {
    if (this.ended) return;
    const { server } = this.decoder;
    server.sampleRate = sampleRate ?? server.sampleRate;
    server.channels = channels ?? server.channels;
    this.onAudio(audio, this.t);
    this.ended = done;
  }

  /** A chunk is an event with audio, or where there are no events, a read. */
  private onAudio(pieces: Buffer[], t: number): void {
    const before = this.track?.bytes;
    try {
      for (const bytes of pieces) this.decoder.feed(bytes, t);
    } finally {
      const isChunk = this.track?.bytes !== before && (this.events || t !== this.arrivals.times.at(-1));
      if (isChunk) this.arrivals.add(t);
    }
  }
}

function attempt(work: () => void): Failure | null {
  try {
    work();
    return null;
  } catch (error) {
    if (error instanceof AudioError) return { kind: error.kind, message: error.message };
    throw error;
  }
}
