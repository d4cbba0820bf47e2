import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { now } from "../util/clock.js";
import { isSecure } from "../util/url.js";
import { Exchange } from "./exchange.js";
import { ABORTED, ONLY_HTTP2, opensHttp2 } from "./failures.js";
import type { KernelReader, SocketListener, WatchedSocket } from "./kernel-reader.js";
import type { Ending, Failure, Limits, Link, Outgoing, ReplyReader } from "./link.js";
import { type Dial, openSocket, shakeHands } from "./socket.js";

// Every socket reads into this, and each read is copied out before the next.
const readBuffer = Buffer.allocUnsafeSlow(256 * 1024);

/** A read that fills the buffer is followed by the rest of its arrival. Pieces this close together are one. */
const SAME_ARRIVAL_S = 0.0002;

/** A bare socket, whose reads have the kernel's times, or else are stamped before any other code sees them. */
export class WireLink implements Link, SocketListener {
  connectMs: number | null = null;
  fault: Failure | undefined;
  private socket!: Socket;
  private current: Exchange | null = null;
  private closed = false;
  private hasRead = false;
  private tArrival = 0;
  private mayContinueUntil = 0;
  private kernel: { reader: KernelReader; watched: WatchedSocket } | null = null;
  private lacksStamps = false;
  private mergedBefore = 0;

  private blindS = 0;
  /** The exchange whose first bytes are yet to be written. */
  private unsent: Exchange | null = null;
  /** Under TLS: the stream that takes requests, and the one that it has for a socket. */
  private secure: Socket | undefined;
  private carrier: Duplex | undefined;

  /** With a `reader` it gets the kernel's times. */
  static async open(dial: Dial, reader?: KernelReader): Promise<WireLink> {
    const link = new WireLink();
    const { socket, connectMs } = await openSocket(dial, {
      buffer: readBuffer,
      callback: (length) => link.onRead(length),
    });
    link.socket = socket;
    link.connectMs = connectMs;
    const watched = reader?.watch(socket, link, true);
    if (reader && watched) link.kernel = { reader, watched };
    link.closeWith(socket);
    if (isSecure(dial.url)) await link.startTls(dial);
    return link;
  }

  get usable(): boolean {
    return !this.closed;
  }

  exchange(request: Outgoing, reader: ReplyReader, limits: Limits): Promise<Ending> {
    const { kernel } = this;
    return new Promise((resolve) => {
      const exchange = new Exchange(reader, limits, (ending) => {
        this.current = null;
        this.connectMs = null;
        kernel?.reader.count(-1, !!limits.isUrgent);
        const stamping = this.stamping();
        if (!exchange.keepsAlive) this.close();
        resolve({ ...ending, ...stamping });
      });
      this.current = exchange;
      this.mayContinueUntil = 0;
      kernel?.reader.count(1, !!limits.isUrgent);
      this.unsent = exchange;
      if (this.secure) this.secure.write(request.bytes);
      else this.write(request.bytes);
    });
  }

  close(): void {
    this.closed = true;
    this.current?.interrupt(this.fault ?? ABORTED);
    this.kernel?.reader.unwatch(this.kernel.watched);
    this.socket.destroy();
    this.secure?.destroy();
  }

  onPacket(bytes: Buffer, length: number, t: number, blindS: number): void {
    if (Number.isNaN(t)) this.lacksStamps = true;
    // Packets that overtook each other are read in order, with their own times.
    this.tArrival = Math.max(this.tArrival, t || now());
    this.blindS = blindS;
    this.receive(bytes, length);
  }

  onClose(error?: unknown): void {
    this.closed = true;
    this.kernel?.reader.unwatch(this.kernel.watched);
    this.current?.onClose(this.connectMs === null, error);
    // TLS then fails a handshake that was under way.
    this.carrier?.push(null);
  }

  private closeWith(socket: Socket): void {
    socket.on("error", (error) => this.onClose(error));
    for (const event of ["end", "close"]) socket.on(event, () => this.onClose());
  }

  /** The socket is still read and stamped as a plain one. Node decrypts within each push, so text has its packet's time. */
  private async startTls(dial: Dial): Promise<void> {
    this.carrier = new Duplex({
      read() {},
      write: (bytes, _encoding, done) => {
        this.write(bytes);
        done();
      },
    });
    try {
      this.secure = await shakeHands(dial, this.carrier);
    } catch (error) {
      this.close();
      throw error;
    }
    this.closeWith(this.secure.on("data", (bytes: Buffer) => this.deliver(bytes, bytes.length)));
    // The handshake's packets are no reply's.
    this.stamping();
  }

  private write(bytes: Buffer): void {
    const { kernel, unsent } = this;
    this.unsent = null;
    const before = now();
    this.socket.write(bytes);
    const t = kernel?.reader.sentAt(kernel.watched, before) ?? before;
    if (unsent) this.tArrival = unsent.tSend = t;
  }

  private stamping(): Pick<Ending, "hasKernelStamps" | "mergedPackets"> {
    if (!this.kernel || this.lacksStamps) return {};
    const merged = this.kernel.reader.mergedPackets(this.kernel.watched) - this.mergedBefore;
    this.mergedBefore += merged;
    return { hasKernelStamps: true, mergedPackets: Number.isNaN(merged) ? undefined : Math.max(0, merged) };
  }

  private receive(bytes: Buffer, length: number): void {
    if (this.carrier) this.carrier.push(Buffer.from(bytes.subarray(0, length)));
    else this.deliver(bytes, length);
  }

  private deliver(bytes: Buffer, length: number): void {
    if (!this.hasRead && opensHttp2(bytes, length)) this.fault = ONLY_HTTP2;
    this.hasRead = true;
    if (this.current && !this.fault) this.current.onRead(bytes, length, this.tArrival, this.blindS);
    // Bytes that nobody asked for, such as a 408, would pass for the next reply.
    else this.close();
  }

  private onRead(length: number): boolean {
    const t = now();
    if (t > this.mayContinueUntil) this.tArrival = t;
    this.receive(readBuffer, length);
    if (length === readBuffer.length) this.mayContinueUntil = now() + SAME_ARRIVAL_S;
    return true;
  }
}
