import { now } from "../util/clock.js";
import { MIB } from "../util/text.js";
import { cutOff, isOverReplyLimit, notHttp, REPLY_TOO_LARGE } from "./failures.js";
import { HttpParser } from "./http-parser.js";
import { later } from "./later.js";
import type { Ending, Failure, Limits, ReplyReader } from "./link.js";
import { OpenReply } from "./open-reply.js";
import { ReadLog } from "./read-log.js";

const CHUNKED = Buffer.from("chunked");
const LAST_CHUNK = Buffer.from("0\r\n\r\n");
const PARSE_AT_BYTES = 96 * 1024;
/** So much is parsed between two looks at the clock. */
const BYTES_BETWEEN_LOOKS = 2048;
/** A reply that comes faster than it is parsed is past this parsed as it comes, which slows its sender down. */
const MAX_UNPARSED_BYTES = 16 * MIB;
// A server may finish its stream and not its HTTP reply; only parsing finds that out.
const PARSE_WHEN_QUIET_S = 0.5;
const PARSE_WHEN_OLD_S = 10;
/** The streams of a wave end together. This lets all get their last stamp before one is parsed. */
const PARSE_DELAY_MS = 10;

/** One request's reply. Reads are stamped and copied as they come, and parsed when the reply may be over. */
export class Exchange extends OpenReply {
  tSend = now();
  private readonly reads = new ReadLog();
  private readonly parser: HttpParser;
  private tRead = this.tSend;
  private tParsed = this.tSend;
  private received = 0;
  /** A guess from the first read. A wrong one only makes the parsing come sooner or later. */
  private isChunked = false;
  private parsing = false;
  private stop: { t: number; failure(): Failure | null } | null = null;

  constructor(
    private readonly reader: ReplyReader,
    private readonly limits: Limits,
    private readonly onEnd: (ending: Ending) => void,
  ) {
    super();
    this.parser = new HttpParser(reader);
  }

  /** The connection may carry another request. */
  get keepsAlive(): boolean {
    return this.parser.isComplete && this.parser.keepsAlive && !this.stop && this.reads.pendingBytes === 0;
  }

  /** The timed path: all that happens while a token waits for its stamp is in here. */
  onRead(bytes: Buffer, length: number, t: number, blindS = 0): void {
    if (this.stop) return;
    this.tRead = t;
    if (this.received === 0) this.isChunked = bytes.subarray(0, length).includes(CHUNKED);
    this.received += length;
    const { heldBytes } = this.reads;
    this.reads.add(bytes, length, t, blindS);
    const mayBeOver = !this.isChunked || endsInLastChunk(bytes, length);
    if (isOverReplyLimit(this.received)) this.interrupt(REPLY_TOO_LARGE);
    else if (mayBeOver || this.reads.pendingBytes >= PARSE_AT_BYTES) this.parseSoon();
    if (this.reads.heldBytes === heldBytes) return;
    while (this.reads.pendingBytes > MAX_UNPARSED_BYTES) this.reads.take(this.feed);
    this.account();
  }

  onClose(reused: boolean, error?: unknown): void {
    const { parser } = this;
    this.stopWith(() => (parser.endsAtClose && !error ? null : cutOff(parser.hasHead, reused, error)));
  }

  interrupt(failure: Failure): void {
    this.stopWith(() => failure);
  }

  protected check(t: number): void {
    const failure = this.overdue(this.limits, t, this.tSend, this.tRead);
    if (failure) this.interrupt(failure);
    else if (this.reader.done) this.stopWith(() => null);
    else if (this.reads.pendingBytes === 0) return;
    else if (t - this.tRead > PARSE_WHEN_QUIET_S || t - this.reads.oldest > PARSE_WHEN_OLD_S)
      this.parseSoon();
  }

  protected get heldBytes(): number {
    return this.reads.heldBytes + (this.stop ? 0 : (this.reader.heldBytes ?? 0));
  }

  protected override get unparsedBytes(): number {
    return this.reads.pendingBytes;
  }

  protected override parseNow(): void {
    while (this.reads.pendingBytes > 0) this.reads.take(this.feed);
    this.parseSoon();
  }

  private readonly feed = (bytes: Buffer, start: number, end: number, t: number, blindS: number): void => {
    if (!this.parser.isOver) this.tParsed = t;
    this.parser.feed(bytes, start, end, t, blindS);
  };

  private stopWith(failure: () => Failure | null): void {
    this.stop ??= { t: now(), failure };
    this.parseSoon();
  }

  private parseSoon(): void {
    if (this.parsing) return;
    this.parsing = true;
    const parse = (): void => later((until) => this.parse(until));
    if (this.limits.isUrgent) parse();
    else setTimeout(parse, PARSE_DELAY_MS);
  }

  private parse(until: number): boolean {
    const { parser, reads, tSend } = this;
    while (reads.pendingBytes > 0 && !parser.isOver && now() <= until) {
      const left = Math.max(0, reads.pendingBytes - BYTES_BETWEEN_LOOKS);
      while (reads.pendingBytes > left && !parser.isOver) reads.take(this.feed);
    }
    this.account();
    if (reads.pendingBytes > 0 && !parser.isOver) return false;
    // It stays set for good once the reply has ended.
    this.parsing = parser.isOver || this.stop !== null;
    if (!this.parsing) return true;
    this.close();
    if (parser.fault) this.onEnd({ tSend, tEnd: this.tParsed, failure: notHttp(parser.fault) });
    else if (parser.isComplete || this.reader.done || !this.stop)
      this.onEnd({ tSend, tEnd: this.tParsed, failure: null });
    else this.onEnd({ tSend, tEnd: this.stop.t, failure: this.stop.failure() });
    return true;
  }
}

function endsInLastChunk(bytes: Buffer, length: number): boolean {
  for (let back = Math.min(length, LAST_CHUNK.length); back > 0; back--) {
    if (bytes[length - back] !== LAST_CHUNK[LAST_CHUNK.length - back]) return false;
  }
  return true;
}
