import { clip } from "../util/text.js";
import type { ReplyReader } from "./link.js";

const [LF, CR] = [10, 13];
const HEX = Int8Array.from({ length: 256 }, (_, byte) =>
  "0123456789abcdef".indexOf(String.fromCharCode(byte).toLowerCase()),
);
const MAX_HEAD_BYTES = 80 * 1024;
const MAX_CHUNK_LINE_BYTES = 1024;
/** No reply is this long, so it is the length that is wrong. */
const IMPOSSIBLE_LENGTH = 2 ** 31 - 1;
const STATUS_LINE = /^HTTP\/1\.([01]) ([1-9]\d\d)(?: |$)/;
const CHUNK_LINE = /^[\da-f]+[ \t]*(?:;|$)/i;

type Part = "status" | "headers" | "size" | "chunk" | "chunk end" | "trailers" | "body" | "end";

/** Reads one HTTP/1.1 reply, wherever its bytes are cut. Every step uses up a byte, so no input can make it loop. */
export class HttpParser {
  hasHead = false;
  keepsAlive = false;
  /** What is wrong with the reply. Nothing is read after that. */
  fault: string | null = null;
  private part: Part = "status";
  private status = 0;
  private isOldVersion = false;
  private headers = new Map<string, string>();
  private line = "";
  /** The bytes that this part has left: its length, or for lines, their limit. */
  private left = MAX_HEAD_BYTES;

  constructor(private readonly listener: Pick<ReplyReader, "head" | "body">) {}

  get isComplete(): boolean {
    return this.part === "end";
  }

  get isOver(): boolean {
    return this.isComplete || this.fault !== null;
  }

  /** A reply without a length ends when its connection does. */
  get endsAtClose(): boolean {
    return this.left === Number.POSITIVE_INFINITY;
  }

  feed(bytes: Buffer, start: number, end: number, t: number, blindS = 0): void {
    for (let at = start; at < end && !this.fault; ) {
      if (this.part === "end") {
        // Bytes that nobody asked for show a server that cannot be trusted with the next request.
        this.keepsAlive = false;
        return;
      }
      const next = this.part === "size" && !this.line ? this.readChunk(bytes, at, end, t, blindS) : at;
      if (next > at) {
        at = next;
        continue;
      }
      const limit = Math.min(end, at + this.left);
      if (this.part === "chunk" || this.part === "body") {
        this.listener.body(bytes.subarray(at, limit), t, blindS);
        this.left -= limit - at;
        at = limit;
        if (this.left === 0) this.enter(this.part === "chunk" ? "chunk end" : "end", 2);
      } else at = this.readLine(bytes, at, limit);
    }
  }

  /** Takes a chunk in one step if it is plain and whole, as nearly all are. Returns where that ends, or `start`. */
  private readChunk(bytes: Buffer, start: number, end: number, t: number, blindS: number): number {
    let size = 0;
    let at = start;
    for (; at < start + 6 && (HEX[bytes[at] as number] as number) >= 0; at++)
      size = 16 * size + (HEX[bytes[at] as number] as number);
    const last = at + 2 + size;
    const isFramed = bytes[at] === CR && bytes[at + 1] === LF && bytes[last] === CR && bytes[last + 1] === LF;
    if (size === 0 || last + 2 > end || !isFramed) return start;
    this.listener.body(bytes.subarray(at + 2, last), t, blindS);
    return last + 2;
  }

  private enter(part: Part, left: number): void {
    this.part = part;
    this.left = left;
  }

  private readLine(bytes: Buffer, start: number, limit: number): number {
    let at = start;
    while (at < limit && bytes[at] !== LF) at++;
    this.line += bytes.toString("latin1", start, at);
    const isWhole = at < limit;
    if (isWhole) at++;
    this.left -= at - start;
    if (isWhole) {
      const { line } = this;
      this.line = "";
      this.onLine(line.endsWith("\r") ? line.slice(0, -1) : line);
    }
    if (this.left === 0 && !this.isComplete)
      this.fault ??= this.part === "chunk end" ? "a chunk is longer than its size" : "a line has no end";
    return at;
  }

  private onLine(line: string): void {
    if (this.part === "size") this.onSize(line);
    else if (this.part === "chunk end") {
      if (line) this.fault = "a chunk is longer than its size";
      else this.enter("size", MAX_CHUNK_LINE_BYTES);
    } else if (this.part === "trailers") {
      if (!line) this.part = "end";
    } else if (this.part === "headers") {
      if (line) this.onHeader(line);
      else this.onHead();
    } else if (line) this.onStatus(line);
  }

  private onStatus(line: string): void {
    const match = STATUS_LINE.exec(line);
    if (!match) this.fault = `it starts with ${quoted(line)}`;
    this.isOldVersion = match?.[1] === "0";
    this.status = Number(match?.[2]);
    this.headers = new Map();
    this.part = "headers";
  }

  private onHeader(line: string): void {
    const colon = line.indexOf(":");
    if (colon < 1) return;
    const [name, value] = [line.slice(0, colon).trimEnd().toLowerCase(), line.slice(colon + 1).trim()];
    this.headers.set(name, this.headers.has(name) ? `${this.headers.get(name)}, ${value}` : value);
  }

  private onHead(): void {
    const { status, headers } = this;
    if (status < 200) {
      this.part = "status";
      return;
    }
    this.hasHead = true;
    this.listener.head(status, headers);
    const connection = headers.get("connection") ?? "";
    this.keepsAlive = this.isOldVersion ? /keep-alive/i.test(connection) : !/close/i.test(connection);
    const coding = headers.get("transfer-encoding")?.toLowerCase() ?? "identity";
    const stated = headers.get("content-length");
    // A proxy may repeat the length.
    const length = Number(/^(\d+)(?:, ?\1)*$/.exec(stated ?? "")?.[1]);
    if (stated !== undefined && !(length < IMPOSSIBLE_LENGTH))
      this.fault = `its Content-Length is ${quoted(stated)}`;
    else if (/^chunked(, ?chunked)*$/.test(coding)) this.enter("size", MAX_CHUNK_LINE_BYTES);
    else if (coding !== "identity") this.fault = `its Transfer-Encoding is ${quoted(coding)}`;
    else if (length === 0 || status === 204 || status === 304) this.part = "end";
    else this.enter("body", stated === undefined ? Number.POSITIVE_INFINITY : length);
  }

  private onSize(line: string): void {
    const size = CHUNK_LINE.test(line) ? Number.parseInt(line, 16) : Number.NaN;
    if (size === 0) this.enter("trailers", MAX_HEAD_BYTES);
    else if (size < IMPOSSIBLE_LENGTH) this.enter("chunk", size);
    else this.fault = `a chunk's size is ${quoted(line)}`;
  }
}

const quoted = (text: string): string => JSON.stringify(clip(text, 40));
