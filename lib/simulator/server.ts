import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { createSecureContext } from "node:tls";
import { describeError, UsageError } from "../util/errors.js";
import { favourClockThread } from "../util/favour-clock.js";
import { kernelReader } from "../wire/kernel-reader.js";
import { Connection, type HttpRequest } from "./connection.js";
import { Engine } from "./engine.js";
import { openHardware } from "./hardware.js";
import { Models } from "./models.js";
import { parseOptions, type SimOptionsInput, simOptionsSchema } from "./options.js";
import { HttpError, type Reply } from "./reply.js";
import { anthropicError } from "./routes/agent-formats.js";
import { METRICS_ROUTES } from "./routes/metrics.js";
import { OLLAMA_ROUTES } from "./routes/ollama.js";
import { ollamaError } from "./routes/ollama-format.js";
import { OPENAI_ROUTES } from "./routes/openai.js";
import { openAiError } from "./routes/openai-format.js";
import type { RouteCall, Routes } from "./routes/route.js";
import { SPEECH_ROUTES } from "./routes/speech.js";
import { Timeline } from "./timeline.js";
import { TruthLog } from "./truth-log.js";

export interface Simulator {
  url: string;
  /** Drops every connection and flushes the truth log. */
  close(): Promise<void>;
  /** Resolves once `crash_after` has closed the server. */
  crashed: Promise<void>;
}

/** Starts the simulated server in this process, on 127.0.0.1. A simulated GPU in `gpuDir` sets its speed. */
export async function startSimulator(
  input: SimOptionsInput = {},
  { port = 0, gpuDir, tls }: { port?: number; gpuDir?: string; tls?: { key: string; cert: string } } = {},
): Promise<Simulator> {
  const options = parseOptions(simOptionsSchema, input);
  await sleep(options.start_ms);
  // No token is due before ttft_ms, so part of that time is free.
  const timeline = new Timeline(Math.min(0.04, (0.4 * options.ttft_ms) / 1000));
  const hardware = await openHardware(options, gpuDir);
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true, pauseOnConnect: true });
  // A log judges clients, so this process's own waits for a core must stay out of it.
  const kernel = options.log ? await kernelReader() : undefined;
  const secureContext = tls && createSecureContext(tls);
  let closing: Promise<void> | undefined;
  let crash = () => {};

  async function shutDown(): Promise<void> {
    timeline.stop();
    engine.stop();
    engine.log?.close();
    hardware.close();
    for (const socket of sockets) socket.destroy();
    await new Promise((resolve) => server.close(resolve));
  }
  const close = () => (closing ??= shutDown());
  const crashed = new Promise<void>((resolve) => {
    crash = () => resolve(close());
  });
  const engine = new Engine(options, timeline, hardware, crash);
  const models = new Models(options);
  // Ids stay unique when a restarted server appends to the same log.
  const prefix = `sim-${randomBytes(4).toString("hex")}-`;
  let requests = 0;
  const nextId = (): string => prefix + requests++;
  server.on("connection", (socket) => {
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    const handle = (request: HttpRequest, reply: Reply): void =>
      route({ ...request, reply, options, engine, models });
    new Connection(
      socket,
      timeline,
      nextId,
      handle,
      typeof kernel === "object" ? kernel : undefined,
      secureContext,
    );
  });

  try {
    if (options.log) engine.log = new TruthLog(options.log, engine);
    return { url: `${tls ? "https" : "http"}://${await listen(server, port)}`, close, crashed };
  } catch (error) {
    await close();
    throw error;
  }
}

async function listen(server: Server, port: number): Promise<string> {
  // The kernel cuts the backlog to its own limit. An overflow would cost a client a one-second retry.
  await once(server.listen({ host: "127.0.0.1", port, backlog: 65_535 }), "listening").catch((error) => {
    const remedy = "Give another, or 0 for any free one.";
    throw new UsageError(`Cannot listen on port ${port}: ${describeError(error)}. ${remedy}`);
  });
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** Serves until a signal or a simulated crash, closes the server, and resolves to the exit code. */
export async function serveUntilStopped(
  simulator: Simulator,
  onReady: (url: string) => void,
): Promise<number> {
  const stopped = new Promise<number>((resolve) => {
    // The listeners stay, so that a second signal cannot cut the log short.
    for (const signal of SIGNALS) process.on(signal, () => resolve(128 + constants.signals[signal]));
    simulator.crashed.then(() => resolve(1));
  });
  favourClockThread();
  onReady(simulator.url);
  const exitCode = await stopped;
  await simulator.close();
  return exitCode;
}

const ROUTES: Routes = { ...OPENAI_ROUTES, ...METRICS_ROUTES, ...SPEECH_ROUTES, ...OLLAMA_ROUTES };

/** Hands a request to its route, and words any refusal in the protocol that the path belongs to. */
export function route(call: RouteCall): void {
  try {
    if (call.refusal) throw call.refusal;
    const key = `${call.method} ${call.path}`;
    const serve = ROUTES[key];
    if (!serve) throw new HttpError(404, `no route for ${key}`);
    serve(call);
  } catch (error) {
    const status = error instanceof HttpError ? error.status : 500;
    const bodyOf = call.path.startsWith("/api/")
      ? ollamaError
      : call.path === "/v1/messages"
        ? anthropicError
        : openAiError;
    call.reply.json(bodyOf(describeError(error), status), status);
  }
}
