import type { Readable, Writable } from "node:stream";
import { describeError, UsageError } from "../util/errors.js";
import { LineSplitter } from "../util/split-json.js";
import { isRecord, parseJson } from "../util/text.js";

/** An object that may be in another process. Its methods take and give JSON, and one that is named `on…` gets no answer. */
export type Remote<Service> = {
  [Name in keyof Service]: Service[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Name extends `on${string}` ? void : Promise<Awaited<Result>>
    : never;
};

/** A call, with an `id` if it wants an answer; or that answer. */
interface Message {
  id?: number;
  call?: string;
  args?: unknown[];
  result?: unknown;
  error?: { message: string; isUsage: boolean };
}

type Methods = Record<string, (...args: unknown[]) => unknown>;

/** Calls between two processes, both ways, as JSON lines. Calls begin in the order in which they were made. */
export class Channel {
  /** Whether anything has come since this was last cleared. */
  hasHeard = false;
  private readonly waiting = new Map<
    number,
    { resolve(result: unknown): void; reject(error: Error): void }
  >();
  private calls = 0;
  private failure: Error | undefined;

  /** `serviceOf` gives the object that has the method which the other side calls. */
  constructor(
    input: Readable,
    private readonly output: Writable,
    private readonly serviceOf: (call: string) => object | undefined,
  ) {
    // Not readline, which also ends a line at separators that JSON leaves in a text.
    const lines = new LineSplitter();
    input.setEncoding("utf8").on("data", (chunk: string) => {
      this.hasHeard = true;
      for (const { text } of lines.push(chunk)) {
        const message = parseJson(text);
        // A login script may print anything.
        if (isRecord(message) && !this.failure) void this.receive(message);
      }
    });
    for (const stream of [input, output]) stream.on("error", () => {});
  }

  /** The other side's methods. */
  remote<Service>(): Remote<Service> {
    const methodOf = (call: string) =>
      call.startsWith("on")
        ? (...args: unknown[]) => this.write({ call, args })
        : (...args: unknown[]) => this.ask(call, args);
    // Without `then`, or it would pass for a promise.
    return new Proxy({} as Remote<Service>, {
      get: (_, call: string) => (call === "then" ? undefined : methodOf(call)),
    });
  }

  /** Fails every call that is open, and all later ones. */
  fail(error: Error): void {
    this.failure ??= error;
    for (const { reject } of this.waiting.values()) reject(this.failure);
    this.waiting.clear();
  }

  private ask(call: string, args: unknown[]): Promise<unknown> {
    if (this.failure) return Promise.reject(this.failure);
    const id = this.calls++;
    this.write({ id, call, args });
    return new Promise((resolve, reject) => this.waiting.set(id, { resolve, reject }));
  }

  /** The messages of one turn go in one write. */
  private write(message: Message): void {
    const { output } = this;
    if (!output.writable) return;
    output.cork();
    output.write(`${JSON.stringify(message)}\n`);
    process.nextTick(() => output.uncork());
  }

  private async receive({ id, call, args = [], result, error }: Message): Promise<void> {
    if (call === undefined) {
      const asker = this.waiting.get(id as number);
      this.waiting.delete(id as number);
      if (error) return asker?.reject(new (error.isUsage ? UsageError : Error)(error.message));
      return asker?.resolve(result);
    }
    const run = () => (this.serviceOf(call) as Methods | undefined)?.[call]?.(...args);
    if (id === undefined) return void run();
    try {
      this.write({ id, result: await run() });
    } catch (cause) {
      this.write({ id, error: { message: describeError(cause), isUsage: cause instanceof UsageError } });
    }
  }
}
