import { HTTPParser } from "http-parser-js";
import { now } from "../util/clock.js";
import { later } from "./later.js";
import {
  cutOff,
  type Ending,
  type Failure,
  isOverReplyLimit,
  type Limits,
  overdue,
  REPLY_TOO_LARGE,
  type ReplyReader,
} from "./link.js";
import { ReadLog } from "./read-log.js";

const CHUNKED = Buffer.from("chunked");
const LAST_CHUNK = Buffer.from("0\r\n\r\n");
const PARSE_AT_BYTES = 96 * 1024;
// A server may finish its stream and not its HTTP reply; only parsing finds that out.
const PARSE_WHEN_QUIET_S = 0.5;
const PARSE_WHEN_OLD_S = 10;
/** The streams of a wave end together. This lets all get their last stamp before one is parsed. */
const PARSE_DELAY_MS = 10;
const WATCH_MS = 100;

const open = new Set<Exchange>();
let watcher: NodeJS.Timeout | undefined;

function watch(): void {
  const t = now();
  for (const exchange of open) exchange.check(t);
}

/** One request's reply. Reads are stamped and copied as they come, and parsed when the reply may be over. */
export class Exchange {
  /** The connection may carry another request. */
  keepsAlive = false;
  tSend = now();
  private readonly reads = new ReadLog();
  private readonly parser = new HTTPParser(HTTPParser.RESPONSE);
  private tRead = this.tSend;
  private tParsed = this.tSend;
  private received = 0;
  /** A guess from the first read. A wrong one only makes the parsing come sooner or later. */
  private isChunked = false;
  private hasHead = false;
  private complete = false;
  private parsing = false;
  private stop: { t: number; failure(): Failure | null } | null = null;

  constructor(
    private readonly reader: ReplyReader,
    private readonly limits: Limits,
    private readonly onEnd: (ending: Ending) => void,
  ) {
    let keepAlive = false;
    this.parser[HTTPParser.kOnHeadersComplete] = ({ statusCode, headers, shouldKeepAlive }): void => {
      if (statusCode < 200) return;
      this.hasHead = true;
      keepAlive = shouldKeepAlive;
      reader.head(statusCode, headerMap(headers));
    };
    this.parser[HTTPParser.kOnBody] = (bytes): void => reader.body(bytes, this.tParsed);
    this.parser[HTTPParser.kOnMessageComplete] = (): void => {
      this.complete = this.hasHead;
      this.keepsAlive = keepAlive;
    };
    open.add(this);
    watcher ??= setInterval(watch, WATCH_MS);
  }

  /** The timed path: all that happens while a token waits for its stamp is in here. */
  onRead(bytes: Buffer, length: number, t: number): void {
    if (this.stop) return;
    this.tRead = t;
    if (this.received === 0) this.isChunked = bytes.subarray(0, length).includes(CHUNKED);
    this.received += length;
    this.reads.add(bytes, length, t);
    const mayBeOver = !this.isChunked || endsInLastChunk(bytes, length);
    if (isOverReplyLimit(this.received)) this.interrupt(REPLY_TOO_LARGE);
    else if (mayBeOver || this.reads.pendingBytes >= PARSE_AT_BYTES) this.parseSoon();
  }

  onClose(reused: boolean, error?: unknown): void {
    this.stopWith(() => {
      // A reply without a length ends when its connection does.
      if (!error) this.parser.finish();
      this.keepsAlive = false;
      return this.complete ? null : cutOff(this.hasHead, reused, error);
    });
  }

  interrupt(failure: Failure): void {
    this.stopWith(() => failure);
  }

  check(t: number): void {
    const failure = overdue(this.limits, t - this.tSend, t - this.tRead);
    if (failure) this.interrupt(failure);
    else if (this.reader.done) this.stopWith(() => null);
    else if (this.reads.pendingBytes === 0) return;
    else if (t - this.tRead > PARSE_WHEN_QUIET_S || t - this.reads.oldest > PARSE_WHEN_OLD_S)
      this.parseSoon();
  }

  private stopWith(failure: () => Failure | null): void {
    this.stop ??= { t: now(), failure };
    this.parseSoon();
  }

  private parseSoon(): void {
    if (this.parsing || !open.has(this)) return;
    this.parsing = true;
    const parse = (): void => later((until) => this.parse(until));
    if (this.limits.isUrgent) parse();
    else setTimeout(parse, PARSE_DELAY_MS);
  }

  private parse(until: number): boolean {
    let invalid = false;
    const execute = (bytes: Buffer, start: number, length: number, t: number): void => {
      this.tParsed = t;
      invalid = this.parser.execute(bytes, start, length) instanceof Error;
    };
    while (this.reads.pendingBytes > 0 && !this.complete && !invalid) {
      if (now() > until) return false;
      this.reads.take(execute);
    }
    this.parsing = false;
    if (this.complete) this.end(this.tParsed, null);
    else if (invalid) this.end(this.tParsed, NOT_HTTP);
    else if (this.stop && this.reader.done) this.end(this.tParsed, null);
    else if (this.stop) this.end(this.stop.t, this.stop.failure());
    return true;
  }

  private end(tEnd: number, failure: Failure | null): void {
    open.delete(this);
    if (open.size === 0) {
      clearInterval(watcher);
      watcher = undefined;
    }
    if (this.stop) this.keepsAlive = false;
    this.onEnd({ tSend: this.tSend, tEnd, failure });
  }
}

const NOT_HTTP: Failure = {
  kind: "protocol",
  message: "the reply is not HTTP/1.1. Check the url's scheme and port",
};

function endsInLastChunk(bytes: Buffer, length: number): boolean {
  for (let back = Math.min(length, LAST_CHUNK.length); back > 0; back--) {
    if (bytes[length - back] !== LAST_CHUNK[LAST_CHUNK.length - back]) return false;
  }
  return true;
}

function headerMap(flat: string[]): Map<string, string> {
  const headers = new Map<string, string>();
  for (let at = 0; at < flat.length; at += 2) {
    const name = String(flat[at]).toLowerCase();
    const earlier = headers.get(name);
    headers.set(name, earlier === undefined ? String(flat[at + 1]) : `${earlier}, ${flat[at + 1]}`);
  }
  return headers;
}
