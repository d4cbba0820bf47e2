import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const sse = (payload) =>
  `data: ${typeof payload === "string" ? payload : JSON.stringify(payload)}\n\n`;
export const delta = (fields, rest = {}) => sse({ choices: [{ index: 0, delta: fields }], ...rest });
export const finish = (reason = "stop") => sse({ choices: [{ index: 0, delta: {}, finish_reason: reason }] });
export const usage = (tokens, more = {}) =>
  sse({ choices: [], usage: { prompt_tokens: 9, completion_tokens: tokens, ...more } });
export const DONE = sse("[DONE]");
export const WHOLE_STREAM = delta({ content: "a" }) + finish() + usage(1) + DONE;

/** A server that answers each POST with `handle(reply, request)`, and knows no other route unless `routes` has it. */
export async function mockServer(handle = (reply) => reply.end(WHOLE_STREAM), { routes = {}, tls } = {}) {
  const requests = [];
  const listener = async (incoming, reply) => {
    if (incoming.url in routes) return reply.end(JSON.stringify(routes[incoming.url]));
    if (incoming.method !== "POST" || incoming.url === "/api/show")
      return reply.writeHead(404).end("no such page");
    const request = {
      path: incoming.url,
      headers: incoming.headers,
      port: incoming.socket.remotePort,
      body: await json(incoming),
    };
    requests.push(request);
    await handle(reply, request, requests.length - 1);
  };
  const server = tls ? createSecureServer(tls, listener) : createServer(listener);
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 2048 }), "listening");
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return { url: `http${tls ? "s" : ""}://127.0.0.1:${server.address().port}`, requests, close };
}
