import type { Socket } from "node:net";
import { Client, type RequestInit as UndiciInit, fetch as undiciFetch } from "undici";
import { now } from "../util/clock.js";
import { describeError, errorCode } from "../util/errors.js";
import { isSecure } from "../util/url.js";
import { ABORTED, cutOff, isOverReplyLimit, notHttp, REPLY_TOO_LARGE } from "./failures.js";
import type { Ending, Failure, Limits, Link, Outgoing, ReplyReader } from "./link.js";
import { OpenReply } from "./open-reply.js";
import { type Dial, openSocket, shakeHands } from "./socket.js";

const NOT_HTTP = /^HPE_|HEADERS_OVERFLOW|HTTP\/1\.1 protocol/;

/** Makes the request through an SDK that uses the given fetch. Resolves to its events, or to the whole reply. */
export type SdkCall = (request: Outgoing, fetch: typeof globalThis.fetch) => Promise<unknown>;

/** A connection that an SDK drives. Its stamps are when the SDK hands over events, as a script would see them. */
export class SdkLink implements Link {
  private readonly client: Client;
  private current: SdkExchange | null = null;

  private constructor(
    origin: string,
    private readonly socket: Socket,
    public connectMs: number | null,
    private readonly call: SdkCall,
  ) {
    let handedOver = false;
    this.client = new Client(origin, {
      headersTimeout: 0,
      bodyTimeout: 0,
      connect: (_options, connected) => {
        if (handedOver) return connected(new Error("the connection is closed"), null);
        handedOver = true;
        queueMicrotask(() => connected(null, socket));
      },
    });
  }

  static async open(dial: Dial, call: SdkCall): Promise<SdkLink> {
    const { socket, connectMs } = await openSocket(dial);
    return new SdkLink(
      dial.url.origin,
      isSecure(dial.url) ? await shakeHands(dial, socket) : socket,
      connectMs,
      call,
    );
  }

  get usable(): boolean {
    return !this.socket.destroyed && !this.socket.readableEnded;
  }

  async exchange(request: Outgoing, reader: ReplyReader, limits: Limits): Promise<Ending> {
    this.current = new SdkExchange(this.client, reader, limits, this.connectMs === null);
    const ending = await this.current.run((fetch) => this.call(request, fetch));
    if (!this.current.complete) this.close();
    this.current = null;
    this.connectMs = null;
    return ending;
  }

  close(): void {
    this.current?.interrupt(ABORTED);
    void this.client.destroy();
    this.socket.destroy();
  }
}

/**
 * Passes the reply's bytes to the SDK and to the reader alike. The SDKs skip bad lines and hide how a
 * stream ended, so they set only the times; what the reply means is the reader's to say.
 */
class SdkExchange extends OpenReply {
  complete = false;
  private readonly controller = new AbortController();
  private readonly tSend = now();
  private tRead = this.tSend;
  private source: ReadableStreamDefaultReader<Uint8Array> | undefined;
  private held: { bytes: Uint8Array; t: number; stamped: boolean } | null = null;
  private received = 0;
  /** The SDK keeps what it has not yet made an event of. */
  private sinceEvent = 0;
  private hasHead = false;
  private failure: Failure | null = null;

  constructor(
    private readonly client: Client,
    private readonly reader: ReplyReader,
    private readonly limits: Limits,
    private readonly reused: boolean,
  ) {
    super();
  }

  async run(call: (fetch: typeof globalThis.fetch) => Promise<unknown>): Promise<Ending> {
    try {
      const reply = await call((url, init) => this.fetch(String(url), init as UndiciInit));
      if (reply && typeof reply === "object" && Symbol.asyncIterator in reply) {
        for await (const _event of reply as AsyncIterable<unknown>) this.stamp();
      } else this.stamp();
    } catch (error) {
      if (!this.hasHead) this.failure ??= this.failureOf(error);
    }
    while (await this.pull());
    this.close();
    const failure = this.reader.done ? null : this.failure;
    return { tSend: this.tSend, tEnd: failure ? now() : this.tRead, failure };
  }

  interrupt(failure: Failure): void {
    this.failure ??= failure;
    this.controller.abort();
  }

  protected check(t: number): void {
    const failure = this.reader.done ? ABORTED : this.overdue(this.limits, t, this.tSend, this.tRead);
    if (failure) this.interrupt(failure);
  }

  protected get heldBytes(): number {
    return this.failure ? 0 : this.sinceEvent + (this.reader.heldBytes ?? 0);
  }

  private failureOf(error: unknown): Failure {
    const text = `${errorCode(error)} ${describeError(error)}`;
    if (text.includes("bad port"))
      return { kind: "client_limit", message: "the SDKs refuse this port. Use client: wire" };
    // Before the head is over, a mismatch is undici's word for a length that it cannot read.
    const isNotHttp = NOT_HTTP.test(text) || (!this.hasHead && text.includes("content-length"));
    return isNotHttp ? notHttp(describeError(error)) : cutOff(this.hasHead, this.reused, error);
  }

  private stamp(): void {
    this.sinceEvent = 0;
    if (!this.held || this.held.stamped) return;
    this.held.stamped = true;
    this.held.t = this.tRead = now();
  }

  private async fetch(url: string, init: UndiciInit): Promise<Response> {
    const { signal } = this.controller;
    const reply = await undiciFetch(url, { ...init, dispatcher: this.client, signal, redirect: "manual" });
    this.hasHead = true;
    this.tRead = now();
    this.reader.head(reply.status, new Map(reply.headers));
    this.source = reply.body?.getReader();
    // The ollama SDK would print to stdout about an error's body.
    if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
    const pull = async (stream: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
      const bytes = await this.pull();
      if (bytes) stream.enqueue(bytes);
      else stream.close();
    };
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), { headers: [...reply.headers] });
  }

  private async pull(): Promise<Uint8Array | undefined> {
    if (this.held) {
      const { bytes, t } = this.held;
      this.held = null;
      this.reader.body(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length), t);
    }
    if (this.failure || !this.source) return undefined;
    try {
      const { value } = await this.source.read();
      this.complete = !value;
      if (!value) return undefined;
      this.tRead = now();
      this.held = { bytes: value, t: this.tRead, stamped: false };
      this.received += value.length;
      this.sinceEvent += value.length;
      if (isOverReplyLimit(this.received)) this.interrupt(REPLY_TOO_LARGE);
      this.account();
      return value;
    } catch (error) {
      this.failure ??= this.failureOf(error);
      return undefined;
    }
  }
}
