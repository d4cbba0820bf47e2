import { count, errorText, text } from "../../util/loose.js";
import { clip, isRecord, MIB, parseJson } from "../../util/text.js";
import { Framer, MAX_EVENT_MIB } from "../framing.js";
import { BLOCK_BYTES, giveBack, takeBlock } from "./backlog.js";
import { AudioError } from "./format.js";

const AUDIO_KEY = /"audio"\s{0,8}:\s{0,8}"/;
const BLOCK_CHARS = 4 * Math.floor(BLOCK_BYTES / 3);
const LONGEST_KEY = 32;
const OPEN_ESCAPE = /\\(u[\da-f]{0,3})?$/i;

export interface SpeechEvent {
  /** Good only during the call. */
  audio: Buffer[];
  sampleRate?: number;
  channels?: number;
  done: boolean;
}

/**
 * Reads server-sent speech events. An event's base64 audio can run to megabytes, and parsing it in one go
 * would hold up other streams' stamps. So it is decoded read by read, and only the rest is parsed as JSON.
 */
export class SpeechEvents {
  count = 0;
  private readonly framer = new Framer("whole", (data, type) => this.onData(data, type));
  private inAudio = false;
  /** The end of the text that has gone to the framer, in which the key may have begun. */
  private passed = "";
  private openEscape = "";
  private openQuartet = "";
  private readonly audio: { block: Buffer; length: number }[] = [];
  private audioChars = 0;

  constructor(private readonly onEvent: (event: SpeechEvent) => void) {}

  get heldBytes(): number {
    return this.framer.heldBytes + this.audio.length * BLOCK_BYTES;
  }

  feed(bytes: Buffer): void {
    let rest = bytes.toString("latin1");
    while (rest) rest = this.inAudio ? this.readAudio(rest) : this.readAround(rest);
    if (this.framer.isOverLimit) throw tooLarge();
  }

  /** Hands over a last event that lacks its delimiter. */
  flush(): void {
    this.framer.flush();
    if (this.count === 0 && this.framer.stray) throw notAnEvent(this.framer.stray);
  }

  /** Lets go of an event that will never be whole. */
  discard(): void {
    this.framer.discard();
    for (const { block } of this.audio.splice(0)) giveBack(block);
  }

  private readAround(part: string): string {
    const seen = this.passed + part;
    const key = AUDIO_KEY.exec(seen);
    const end = key ? key.index + key[0].length - this.passed.length : part.length;
    this.inAudio = key !== null;
    this.passed = key ? "" : seen.slice(-LONGEST_KEY);
    this.framer.feed(Buffer.from(part.slice(0, end), "latin1"));
    return part.slice(end);
  }

  private readAudio(part: string): string {
    const quote = part.indexOf('"');
    this.inAudio = quote < 0;
    const own = this.inAudio ? part : part.slice(0, quote);
    this.audioChars += own.length;
    if (this.audioChars > MAX_EVENT_MIB * MIB) throw tooLarge();
    const base64 = this.openQuartet + this.unescaped(own);
    // The last quartet waits for the string's end, as only there it may be padded.
    const whole = this.inAudio ? Math.max(0, base64.length - 4 - (base64.length % 4)) : base64.length;
    for (let at = 0; at < whole; at += BLOCK_CHARS) {
      const end = Math.min(whole, at + BLOCK_CHARS);
      this.decode(base64.slice(at, end), !this.inAudio && end === whole);
    }
    this.openQuartet = base64.slice(whole);
    return part.slice(own.length);
  }

  private decode(base64: string, isLast: boolean): void {
    const expected = isLast ? Buffer.byteLength(base64, "base64") : (base64.length * 3) / 4;
    // Small reads share a block.
    const last = this.audio.at(-1);
    const piece = last && last.length + expected <= BLOCK_BYTES ? last : { block: takeBlock(), length: 0 };
    if (piece !== last) this.audio.push(piece);
    const length = piece.block.write(base64, piece.length, "base64");
    piece.length += length;
    const hasTrueLength = base64.endsWith("=") ? base64.length % 4 === 0 : base64.length % 4 !== 1;
    // Node skips what is not base64, which would shorten the audio unseen.
    if (length < expected || !hasTrueLength)
      throw new AudioError("an event's audio is not base64. Try stream_format: audio");
  }

  /** Some JSON writers escape the slash or the plus, and some encoders break lines. */
  private unescaped(part: string): string {
    const escaped = this.openEscape + part;
    if (!escaped.includes("\\")) return escaped;
    this.openEscape = OPEN_ESCAPE.exec(escaped.slice(-5))?.[0] ?? "";
    return escaped
      .slice(0, escaped.length - this.openEscape.length)
      .replaceAll("\\/", "/")
      .replace(/\\u([\da-f]{4})/gi, (_, code) => String.fromCharCode(Number.parseInt(code, 16)))
      .replace(/\\[nr]/g, "");
  }

  private onData(data: string, name?: string): void {
    const blocks = this.audio.splice(0);
    this.audioChars = 0;
    const audio = blocks.map(({ block, length }) => block.subarray(0, length));
    if (name !== "ping") this.read(data, name, audio);
    for (const { block } of blocks) giveBack(block);
  }

  private read(data: string, name: string | undefined, audio: Buffer[]): void {
    const payload = data.startsWith("[DONE]") ? { type: "speech.audio.done" } : parseJson(data);
    const type = (isRecord(payload) && text(payload.type)) || name || "";
    if (type.endsWith("error") || (isRecord(payload) && (payload.error || payload.detail)))
      throw new AudioError(errorText(payload ?? data), "server");
    if (!isRecord(payload) || (!type && audio.length === 0 && this.count === 0)) throw notAnEvent(data);
    this.count++;
    const [sampleRate, channels] = [count(payload.sample_rate), count(payload.channels)];
    this.onEvent({ audio, sampleRate, channels, done: type === "speech.audio.done" });
  }
}

const tooLarge = (): AudioError =>
  new AudioError(
    `one event passed the limit of ${MAX_EVENT_MIB} MiB. Use stream_format: audio, or a shorter text`,
    "client_limit",
  );

const notAnEvent = (data: string): AudioError =>
  new AudioError(
    `expected audio or a speech event, got ${JSON.stringify(clip(data, 120))}. Check url and backend`,
  );
