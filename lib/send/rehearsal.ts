import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Settings } from "../plan/cell.js";
import { chat } from "../protocols/chat.js";
import { ollamaChat } from "../protocols/ollama.js";
import { probeWorkload } from "../workload/workload.js";
import { Client, kernelReaderFor } from "./client.js";
import type { LineFormat } from "./lines.js";
import { Round } from "./round.js";
import type { ServerKind } from "./server-kind.js";

const [LEAST_STREAMS, MOST_STREAMS] = [2, 48];
const CHUNKS = 64;

const httpChunk = (text: string): string => `${Buffer.byteLength(text).toString(16)}\r\n${text}\r\n`;
const HEAD = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
const REPLIES = {
  sse: ['data: {"model":"m","choices":[{"index":0,"delta":{"content":"a"}}]}\n\n', "data: [DONE]\n\n"],
  ndjson: ['{"model":"m","message":{"content":"a"},"done":false}\n', '{"done":true,"eval_count":64}\n'],
} as const;

/** Compiled code lasts as long as the process. */
const rehearsed = new Map<string, number>();

async function reply(socket: Socket, [token, end]: readonly [string, string]): Promise<void> {
  socket.write(HEAD);
  for (let count = 0; count < CHUNKS; count++) {
    socket.write(httpChunk(token));
    await nextTurn();
  }
  socket.end(httpChunk(end) + httpChunk(""));
}

/**
 * Runs the timed path once against a socket of our own, so that the engine has compiled it before a stamp
 * depends on it. A warm-up cannot do this for a cold round, or under `warmup: 0`.
 */
export async function rehearse(
  settings: Settings,
  /** The most streams that the run has open at once. */
  widest: number,
  real: ServerKind,
  format: LineFormat,
  signal: AbortSignal,
): Promise<void> {
  const framing = real.protocol(settings).framing ?? "sse";
  const path = `${framing} ${settings.client} ${settings.stamps}`;
  // Slow code costs the kernel's stamps nothing, as long as it keeps up.
  const needed = (await kernelReaderFor(settings)) ? widest : MOST_STREAMS;
  const streams = Math.max(LEAST_STREAMS, Math.min(MOST_STREAMS, needed));
  if (streams <= (rehearsed.get(path) ?? 0)) return;
  const backend = { protocol: () => (framing === "sse" ? chat : ollamaChat) };
  const server = createServer({ noDelay: true }, (socket) => {
    socket.on("error", () => {}).once("data", () => reply(socket, REPLIES[framing]));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const plain = { url, api_path: null, stream: true, headers: {}, api_key_env: null, extra_body: {} };
  try {
    await new Round({
      client: new Client({ ...settings, ...plain, connection: "fresh" }, backend, signal),
      workload: probeWorkload(settings, streams),
      format,
      labels: { round_id: "", cell: "", repeat: 0, simulated: true },
      isServerLost: async () => false,
      onLine: (line) => format.text(line),
    }).run();
    rehearsed.set(path, streams);
  } finally {
    server.close();
  }
}
