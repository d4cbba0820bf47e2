import type { Socket } from "node:net";
import { now } from "../util/clock.js";
import { Exchange } from "./exchange.js";
import { ABORTED } from "./failures.js";
import type { Ending, Limits, Link, Outgoing, ReplyReader } from "./link.js";
import { type Dial, openSocket } from "./socket.js";

// Every socket reads into this, and each read is copied out before the next.
const readBuffer = Buffer.allocUnsafeSlow(256 * 1024);

/** TLS hands over one arrival record by record. Pieces this close together are one read. */
const SAME_ARRIVAL_S = 0.0002;

/** A bare socket, whose reads are stamped before any other code sees them. */
export class WireLink implements Link {
  connectMs: number | null = null;
  private socket!: Socket;
  private current: Exchange | null = null;
  private closed = false;
  private tArrival = 0;
  private mayContinueUntil = 0;

  private constructor(private readonly secure: boolean) {}

  static async open(dial: Dial): Promise<WireLink> {
    const link = new WireLink(dial.url.protocol === "https:");
    const { socket, connectMs } = await openSocket(dial, {
      buffer: readBuffer,
      callback: (length) => link.onRead(length),
    });
    link.socket = socket;
    link.connectMs = connectMs;
    socket.on("error", (error) => link.onClose(error));
    socket.on("end", () => link.onClose());
    socket.on("close", () => link.onClose());
    return link;
  }

  get usable(): boolean {
    return !this.closed;
  }

  exchange({ bytes }: Outgoing, reader: ReplyReader, limits: Limits): Promise<Ending> {
    return new Promise((resolve) => {
      const exchange = new Exchange(reader, limits, (ending) => {
        this.current = null;
        this.connectMs = null;
        if (!exchange.keepsAlive) this.close();
        resolve(ending);
      });
      this.current = exchange;
      this.mayContinueUntil = 0;
      exchange.tSend = now();
      this.socket.write(bytes);
    });
  }

  close(): void {
    this.closed = true;
    this.current?.interrupt(ABORTED);
    this.socket.destroy();
  }

  private onRead(length: number): boolean {
    const t = now();
    if (t > this.mayContinueUntil) this.tArrival = t;
    if (this.current) this.current.onRead(readBuffer, length, this.tArrival);
    // Bytes that nobody asked for, such as a 408, would pass for the next reply.
    else this.close();
    if (this.secure || length === readBuffer.length) this.mayContinueUntil = now() + SAME_ARRIVAL_S;
    return true;
  }

  private onClose(error?: unknown): void {
    this.closed = true;
    this.current?.onClose(this.connectMs === null, error);
  }
}
