import { once } from "node:events";
import http, { IncomingMessage, type ServerResponse } from "node:http";
import https from "node:https";
import type { AddressInfo, Socket } from "node:net";
import { createProxyServer } from "httpxy";
import { now } from "../util/clock.js";
import { describeError, UsageError } from "../util/errors.js";
import { MIB } from "../util/text.js";
import { isOnThisMachine, isSecure, showUrl } from "../util/url.js";
import { MAX_IDLE_S } from "../wire/links.js";

/** One side of an exchange as it passed, with the time of each piece. */
export interface Copy {
  encoding: string | undefined;
  pieces: Uint8Array[];
  times: number[];
}

/** A request that generates, with its reply. Of the headers, only what is needed to read the bodies. */
export interface Exchange {
  path: string;
  status: number | null;
  request: Copy;
  reply: Copy;
  tSend: number;
  tEnd: number;
}

interface RunningProxy {
  url: string;
  /** Ends the requests that are in flight, which are then handed over too. */
  close(): Promise<void>;
}

/** A larger body still passes, and is not copied further. */
const MAX_COPY_BYTES = 64 * MIB;

function copy(from: IncomingMessage, into: Copy): void {
  let bytes = 0;
  into.encoding = from.headers["content-encoding"];
  from.on("data", (piece: Buffer) => {
    bytes += piece.length;
    if (bytes > MAX_COPY_BYTES) return;
    into.pieces.push(piece);
    into.times.push(now());
  });
}

/** Java and curl offer HTTP/2 as an upgrade, and Node would hand such a request over unread. Only WebSockets are. */
class Request extends IncomingMessage {
  get upgrade(): boolean {
    return /websocket/i.test(this.headers.upgrade ?? "");
  }

  set upgrade(_isOffered: boolean) {}
}

/** Passes everything on to `target`, and hands over a copy of each request that `isRecorded`, once it has ended. */
export async function startProxy(
  { target, port, keepAlive }: { target: string; port: number; keepAlive: boolean },
  isRecorded: (path: string) => boolean,
  onExchange: (exchange: Exchange) => void,
): Promise<RunningProxy> {
  const url = new URL(target);
  const agent = new (isSecure(url) ? https : http).Agent({
    keepAlive,
    noDelay: true,
    timeout: 1000 * MAX_IDLE_S,
  });
  // Ollama checks the Host header to keep web pages out, so a server on this machine gets the client's own.
  const changeOrigin = isSecure(url) || !isOnThisMachine(target);
  const proxy = createProxyServer({
    target: url,
    agent,
    changeOrigin,
    preserveHeaderKeyCase: true,
  });
  const [exchanges, sockets] = [new Map<ServerResponse, Exchange>(), new Set<Socket>()];

  proxy.on("proxyRes", (reply, _request, response) => {
    // The upstream's connection is ours, and says nothing of the client's.
    delete reply.headers["keep-alive"];
    reply.headers.connection = (response as ServerResponse).shouldKeepAlive ? "keep-alive" : "close";
    // Or the headers would wait for the first token.
    process.nextTick(() => response.flushHeaders());
    const exchange = exchanges.get(response as ServerResponse);
    if (!exchange) return;
    exchange.status = reply.statusCode ?? null;
    copy(reply, exchange.reply);
  });

  function record(request: IncomingMessage, response: ServerResponse, path: string): void {
    const side = (): Copy => ({ encoding: undefined, pieces: [], times: [] });
    const exchange = {
      path,
      status: null,
      request: side(),
      reply: side(),
      tSend: now(),
      tEnd: 0,
    };
    exchanges.set(response, exchange);
    // Paused, or copying would start the flow before the upstream has a socket.
    copy(request.pause(), exchange.request);
    response.on("close", () => {
      exchanges.delete(response);
      onExchange({ ...exchange, tEnd: now() });
    });
  }

  const server = http.createServer(
    { IncomingMessage: Request, noDelay: true, requestTimeout: 0 },
    (request, response) => {
      if (request.headers.upgrade)
        for (const name of ["upgrade", "http2-settings", "connection"]) delete request.headers[name];
      const [path = ""] = String(request.url).split("?");
      if (request.method === "POST" && isRecorded(path)) record(request, response, path);
      proxy.web(request, response).catch((error) => {
        if (response.headersSent) return void response.destroy();
        const message = `streambench record cannot reach ${showUrl(target)}: ${describeError(error)}`;
        response
          .writeHead(502, { "content-type": "application/json" })
          .end(JSON.stringify({ error: { message } }));
      });
    },
  );
  server.on("upgrade", (request, socket: Socket, head) =>
    proxy.ws(request, socket, {}, head).catch(() => socket.destroy()),
  );
  server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  // An agent's pauses are long, and it must not find its connection closed just as it sends.
  server.keepAliveTimeout = 0;
  await once(server.listen(port, "127.0.0.1"), "listening").catch((error) => {
    throw new UsageError(
      `Cannot listen on port ${port}: ${describeError(error)}. Give another, or 0 for any free one.`,
    );
  });
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async close() {
      const ended = [...exchanges.keys()].map((response) => once(response, "close"));
      server.close();
      for (const socket of sockets) socket.destroy();
      await Promise.all(ended);
      agent.destroy();
    },
  };
}
