import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { constants } from "node:os";
import { getSystemErrorName } from "node:util";
import { now } from "../util/clock.js";
import { describeError, errorCode } from "../util/errors.js";
import { waitUntil } from "../util/wait.js";
import { type Linux, loadLinux } from "./linux.js";

/** The most time between two looks at the sockets: while reads are batched or close together, and otherwise. */
const [QUICK_TICK_MS, SLOW_TICK_MS] = [1, 5];
/** A look that comes this long after its tick was due is late. Node's timers are good to a millisecond. */
const LATE_S = 0.0015;
/** Reads of one socket that are closer than this could merge in a batch. They keep batching off for a while. */
const [CLOSE_S, CLOSE_LASTS_S] = [0.005, 0.05];
/** Waking for each packet costs more than reading it. From this many reads a second, they are taken a tick at a time. */
const BATCH_FROM_PER_S = 4000;
const RATE_WINDOW_S = 0.02;
const TRIAL_S = 3;
/** The two clocks cannot be aligned much closer than this on a busy core. A larger change is a step of the wall clock. */
const STEP_S = 0.001;

export interface SocketListener {
  /**
   * The bytes are good only during the call. `t` is when the last of them arrived, or NaN if the kernel did not say.
   * After a late look, `blindS` is how long before `t` the first of them may have arrived; otherwise it is 0.
   */
  onPacket(bytes: Buffer, length: number, t: number, blindS: number): void;
  onClose(error?: unknown): void;
}

export interface WatchedSocket {
  readonly socket: Socket;
  readonly fd: number;
  readonly listener: SocketListener;
  reads: number;
  tRead: number;
}

/** -1 where it has none. */
export const descriptorOf = (socket: Socket): number =>
  (socket as { _handle?: { fd?: number } })._handle?.fd ?? -1;

let loading: Promise<KernelReader | string> | undefined;

/** The process's reader, or the reason why the kernel's times cannot be had here. */
export function kernelReader(): Promise<KernelReader | string> {
  loading ??= KernelReader.open().catch((error) =>
    errorCode(error) === "MODULE_NOT_FOUND"
      ? "the optional package koffi is not installed"
      : describeError(error),
  );
  return loading;
}

/** Reads sockets in Node's place, as Node drops the time at which the kernel received each packet. */
export class KernelReader {
  private readonly buffer = Buffer.allocUnsafeSlow(256 * 1024);
  private readonly linux: Linux = loadLinux(this.buffer);
  private readonly watched = new Map<number, WatchedSocket>();
  /** From the stamps' clock to ours. It changes only when the wall clock is set. */
  private offset = 0;
  /** What it was before such a step, until a whole look has followed it. */
  private offsetBeforeStep: number | null = null;
  private replies = 0;
  private urgentReplies = 0;
  private timer: NodeJS.Timeout | undefined;
  private tickMs = 0;
  private wakes = false;
  private tLook = 0;
  private tLastLook = 0;
  /** If the present look is late, when the one before it was. */
  private tBlindFrom = Number.POSITIVE_INFINITY;
  private tCloseReads = 0;
  private readonly rate = { since: 0, reads: 0, isHigh: false };

  /** Proves the stamps on a connection of its own. That stays open, as the kernel takes a while to begin stamping. */
  static async open(): Promise<KernelReader> {
    const reader = new KernelReader();
    const server = createServer({ noDelay: true }).listen(0, "127.0.0.1");
    await once(server, "listening");
    const receiver = connect((server.address() as AddressInfo).port, "127.0.0.1").pause();
    const [[sender]] = await Promise.all([once(server, "connection"), once(receiver, "connect")]).finally(
      () => server.close(),
    );
    for (const socket of [sender as Socket, receiver]) socket.on("error", () => {}).unref();
    const { linux } = reader;
    const fd = descriptorOf(receiver);
    const before = now();
    const isStamped = (): boolean => {
      sender.write("?");
      // Each time, as an interrupted reading leaves the offset milliseconds off.
      reader.alignClocks();
      const t = linux.read(fd) > 0 ? linux.lastStamp() + reader.offset : Number.NaN;
      return t > before && t < now();
    };
    if (linux.stamp(fd, false) && (await waitUntil(isStamped, TRIAL_S))) return reader;
    receiver.destroy();
    throw new Error("this kernel does not stamp the packets of TCP sockets");
  }

  /** Takes over the socket's reading. Null if that fails, and then Node goes on reading it. */
  watch(socket: Socket, listener: SocketListener, stampsSends: boolean): WatchedSocket | null {
    const fd = descriptorOf(socket);
    if (!this.linux.watch(fd)) return null;
    if (!this.linux.stamp(fd, stampsSends)) {
      this.linux.unwatch(fd);
      return null;
    }
    const own = { socket: socket.pause(), fd, listener, reads: 0, tRead: 0 };
    this.watched.set(fd, own);
    this.pace(now());
    return own;
  }

  unwatch(own: WatchedSocket): void {
    // A closed socket's descriptor may already belong to another.
    if (this.watched.get(own.fd) !== own) return;
    this.watched.delete(own.fd);
    if (!own.socket.destroyed) this.linux.unwatch(own.fd);
    this.pace(now());
  }

  /** Counts the replies that are being timed, by 1 or -1. While another request waits on one, no read is put off. */
  count(change: number, isUrgent: boolean): void {
    if (this.replies === 0) this.tLook = this.alignClocks();
    this.replies += change;
    if (isUrgent) this.urgentReplies += change;
    this.pace(now());
  }

  /** When the write that began at `before` left, so that losing the core in the middle of it adds nothing to a time. */
  sentAt({ fd, socket }: WatchedSocket, before: number): number {
    if (socket.destroyed || !this.linux.takeSendNotice(fd)) return before;
    const after = this.alignClocks();
    const t = this.linux.lastStamp() + this.offset;
    return t > before && t < after ? t : before;
  }

  /** The socket's packets so far that shared a read with a later one. NaN if that is unknown. */
  mergedPackets({ fd, socket, reads }: WatchedSocket): number {
    return socket.destroyed ? Number.NaN : Math.max(0, this.linux.packetsIn(fd) - reads);
  }

  /** Returns the time. An interrupted reading of the clocks has a wide margin, within which the offset stays as it is. */
  private alignClocks(): number {
    const [before, wall, after] = [now(), this.linux.wallClock(), now()];
    const offset = (before + after) / 2 - wall;
    const beyondMargin = Math.abs(offset - this.offset) - (after - before) / 2;
    if (beyondMargin > STEP_S && this.replies > 0) this.offsetBeforeStep ??= this.offset;
    if (beyondMargin > 0) this.offset = offset;
    return after;
  }

  /** When the last read arrived. Around a step of the wall clock, by the offset that puts it after the last look; NaN if both do. */
  private arrival(): number {
    const stamp = this.linux.lastStamp();
    if (!this.mayBeArrival(stamp + this.offset)) this.alignClocks();
    if (this.offsetBeforeStep === null) return stamp + this.offset;
    const times = [stamp + this.offset, stamp + this.offsetBeforeStep].filter((t) => this.mayBeArrival(t));
    return times.length === 1 ? (times[0] as number) : Number.NaN;
  }

  private mayBeArrival(t: number): boolean {
    return t > this.tLastLook - STEP_S && (t < this.tLook || t < now() + STEP_S);
  }

  private readonly look = (): void => {
    const t = this.alignClocks();
    const isLate = t - this.tLook > this.tickMs / 1000 + LATE_S;
    this.tBlindFrom = isLate ? this.tLook : Number.POSITIVE_INFINITY;
    this.tLastLook = this.tLook;
    this.tLook = t;
    const hadStepped = this.offsetBeforeStep !== null;
    this.linux.eachReady(this.read);
    if (hadStepped) this.offsetBeforeStep = null;
    this.pace(t);
  };

  private readonly read = (fd: number): void => {
    const { linux } = this;
    const own = this.watched.get(fd);
    if (!own) return;
    const length = linux.read(fd);
    if (length > 0) {
      const t = this.arrival();
      const blindS = t - Math.max(this.tBlindFrom, own.tRead);
      if (t - own.tRead < CLOSE_S) this.tCloseReads = t;
      own.tRead = t;
      own.reads++;
      this.rate.reads++;
      own.listener.onPacket(this.buffer, length, t, Math.max(0, blindS || 0));
    } else if (length === -constants.errno.EAGAIN) linux.takeSendNotice(fd);
    else {
      this.unwatch(own);
      own.listener.onClose(length < 0 ? new Error(`read ${getSystemErrorName(length)}`) : undefined);
    }
  };

  /** Chooses between waking for each packet and reading in batches, and sets the tick that shows a look to be late. */
  private pace(t: number): void {
    const { rate } = this;
    if (t - rate.since > RATE_WINDOW_S)
      Object.assign(rate, { since: t, reads: 0, isHigh: rate.reads > BATCH_FROM_PER_S * (t - rate.since) });
    const hasCloseReads = t - this.tCloseReads < CLOSE_LASTS_S;
    const batches = this.replies > 0 && this.urgentReplies === 0 && rate.isHigh && !hasCloseReads;
    const wakes = this.watched.size > 0 && !batches;
    if (wakes && !this.wakes) this.linux.wakeup.start(this.look);
    else if (this.wakes && !wakes) this.linux.wakeup.stop();
    this.wakes = wakes;
    const tickMs = this.replies === 0 ? 0 : batches || hasCloseReads ? QUICK_TICK_MS : SLOW_TICK_MS;
    if (tickMs === this.tickMs) return;
    clearInterval(this.timer);
    this.tickMs = tickMs;
    if (tickMs > 0) this.timer = setInterval(this.look, tickMs);
  }
}
