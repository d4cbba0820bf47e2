import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { type SecureContext, TLSSocket } from "node:tls";
import { HTTPParser } from "http-parser-js";
import { now } from "../util/clock.js";
import type { KernelReader, SocketListener } from "../wire/kernel-reader.js";
import { HttpError, Reply } from "./reply.js";
import type { Timeline } from "./timeline.js";

export const MAX_BODY_BYTES = 16 * 2 ** 20;
const MAX_PIPELINED = 64;
const NOT_HTTP = "the request is not valid HTTP";

export interface HttpRequest {
  method: string;
  path: string;
  body: Buffer;
  /** When the read that completed the request arrived. */
  received: number;
  /** Why the request could not be read, if so. */
  refusal?: HttpError;
}

type Head = Parameters<InstanceType<typeof HTTPParser>[typeof HTTPParser.kOnHeadersComplete]>[0];

/** Turns a socket's bytes into requests, served one at a time. A read is only stamped; parsing is a chore. */
export class Connection implements SocketListener {
  private readonly parser = new HTTPParser(HTTPParser.REQUEST);
  private readonly waiting: { request: HttpRequest; keepAlive: boolean }[] = [];
  private reply: Reply | undefined;
  private head = { method: "", path: "", keepAlive: false };
  private body: Buffer[] = [];
  private bodyBytes = 0;
  private readAt = 0;
  private refused = false;
  private readonly socket: Socket;
  /** Under TLS, what it has for a socket. */
  private carrier: Duplex | undefined;

  constructor(
    plain: Socket,
    private readonly timeline: Timeline,
    private readonly nextId: () => string,
    private readonly handle: (request: HttpRequest, reply: Reply) => void,
    /** Gives each request the time at which it arrived, however late it is read. */
    kernel?: KernelReader,
    secureContext?: SecureContext,
  ) {
    this.socket = secureContext ? this.secured(plain, secureContext) : plain;
    this.parser[HTTPParser.kOnHeadersComplete] = (head) => this.onHead(head);
    this.parser[HTTPParser.kOnBody] = (bytes, _start, length) => this.onBody(bytes, length);
    this.parser[HTTPParser.kOnMessageComplete] = () => this.enqueue();
    // A reset is the client leaving, which "close" reports.
    plain.on("error", () => {});
    const watched = kernel?.watch(plain, this, false);
    if (!watched) plain.on("data", (bytes: Buffer) => this.onPacket(bytes, bytes.length, now())).resume();
    plain.on("close", () => {
      if (watched) kernel?.unwatch(watched);
      this.reply?.onAbandon?.();
    });
  }

  onPacket(read: Buffer, length: number, t: number): void {
    const [bytes, time] = [Buffer.from(read.subarray(0, length)), t || now()];
    this.timeline.noteArrival(time);
    this.timeline.soon(() => {
      this.readAt = time;
      if (this.carrier) this.carrier.push(bytes);
      else this.parse(bytes);
    });
  }

  onClose(): void {
    this.timeline.soon(() => this.socket.destroySoon());
  }

  /** The plain socket is still read here, so that a request keeps its packet's time. */
  private secured(plain: Socket, secureContext: SecureContext): Socket {
    const write = (bytes: Buffer, _: unknown, done: () => void) => plain.write(bytes, done);
    this.carrier = new Duplex({ read() {}, write });
    return new TLSSocket(this.carrier, { isServer: true, secureContext })
      .on("data", (bytes) => this.parse(bytes))
      .on("error", () => {})
      .on("close", () => plain.destroy());
  }

  private parse(bytes: Buffer): void {
    if (this.refused) return;
    try {
      if (typeof this.parser.execute(bytes) !== "number") throw new HttpError(400, NOT_HTTP);
    } catch (error) {
      this.enqueue(error as HttpError);
    }
    if (this.waiting.length > MAX_PIPELINED) this.socket.destroy();
    this.serveNext();
  }

  private onHead({ method, url, headers, shouldKeepAlive }: Head): void {
    const path = url.split("?", 1)[0] ?? "";
    const name = HTTPParser.methods[method] ?? "";
    // Every reply has a body, which after HEAD a client would take for the start of the next reply.
    this.head = { method: name, path, keepAlive: shouldKeepAlive && name !== "HEAD" };
    const header = (wanted: string) =>
      headers.find((_, at) => at % 2 === 1 && headers[at - 1]?.toLowerCase() === wanted);
    checkLength(Number(header("content-length") ?? 0));
    if (header("expect") === "100-continue") this.socket.write("HTTP/1.1 100 Continue\r\n\r\n");
  }

  private onBody(bytes: Buffer, length: number): void {
    checkLength(length);
    this.bodyBytes += length;
    checkLength(this.bodyBytes);
    this.body.push(bytes);
  }

  private enqueue(refusal?: HttpError): void {
    this.refused = refusal !== undefined;
    const { method, path, keepAlive } = this.head;
    const body = this.body.length === 1 ? (this.body[0] as Buffer) : Buffer.concat(this.body);
    this.waiting.push({
      request: { method, path, body, received: this.readAt, refusal },
      keepAlive: keepAlive && !refusal,
    });
    this.body = [];
    this.bodyBytes = 0;
  }

  private serveNext(): void {
    if (this.reply || this.socket.destroyed) return;
    const next = this.waiting.shift();
    if (!next) return;
    this.reply = new Reply(this.socket, this.nextId(), next.keepAlive, () => {
      this.reply = undefined;
      if (this.waiting.length > 0) this.timeline.soon(() => this.serveNext());
    });
    this.handle(next.request, this.reply);
  }
}

function checkLength(bytes: number): void {
  // On a negative length the parser would step backwards without end.
  if (!Number.isInteger(bytes) || bytes < 0) throw new HttpError(400, NOT_HTTP);
  if (bytes > MAX_BODY_BYTES)
    throw new HttpError(413, `the request body is over the limit of ${MAX_BODY_BYTES} bytes`);
}
