import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test, vi } from "vitest";
import { MAX_BODY_BYTES } from "../../lib/simulator/connection.js";
import { now } from "../../lib/util/clock.js";
import { readLines } from "../helpers/cli.js";
import { chatBody, sha256, simulator } from "./helpers.js";

const POST = "POST /v1/chat/completions HTTP/1.1\r\n";

async function open({ url }) {
  const socket = connect({ host: "127.0.0.1", port: Number(new URL(url).port), noDelay: true });
  await once(socket, "connect");
  return socket;
}

function lastRequest(body) {
  const json = JSON.stringify(chatBody(body));
  return Buffer.from(`${POST}connection: close\r\ncontent-length: ${Buffer.byteLength(json)}\r\n\r\n${json}`);
}

test("a request is received with its last byte, wherever it is split", async () => {
  const sim = await simulator();
  const socket = await open(sim);
  const request = lastRequest({ content: "中" });
  const split = request.indexOf("中") + 1;
  socket.write(request.subarray(0, split));
  // By the time it has answered a later request, the server has read the first part.
  await fetch(`${sim.url}/health`);
  const completed = now();
  socket.write(request.subarray(split));
  await text(socket);
  const [line] = await sim.truth();
  expect(line.t_received).toBeGreaterThan(completed);
  expect(line.prompt_sha256).toBe(sha256("中"));
});

test("requests on one socket are answered in order", async () => {
  const socket = await open(await simulator());
  socket.write(`GET /nowhere HTTP/1.1\r\n\r\nGET /health?x=1 HTTP/1.1\r\n\r\n${lastRequest()}`);
  const replies = await text(socket);
  expect(replies.match(/HTTP\/1.1 \d+/g)).toEqual(["HTTP/1.1 404", "HTTP/1.1 200", "HTTP/1.1 200"]);
  expect(replies.match(/x-streambench-simulated: 1/g)).toHaveLength(3);
});

test.each([
  ["no HTTP", "hello\r\n\r\n", 400],
  ["a negative length", `${POST}content-length: -5\r\n\r\nabc`, 400],
  ["a negative chunk", `${POST}transfer-encoding: chunked\r\n\r\n-6\r\nabc`, 400],
  ["a declared length over the limit", `${POST}content-length: ${MAX_BODY_BYTES + 1}\r\n\r\n`, 413],
  [
    "chunks over the limit",
    `${POST}transfer-encoding: chunked\r\n\r\n2000000\r\n${"a".repeat(MAX_BODY_BYTES + 1)}`,
    413,
  ],
])("%s is refused, and the server lives on", async (_name, request, status) => {
  const sim = await simulator();
  const socket = await open(sim);
  socket.write(request);
  expect(await text(socket)).toContain(`HTTP/1.1 ${status}`);
  expect((await fetch(`${sim.url}/health`)).status).toBe(200);
});

test("a client that reads late still gets every byte in order", async () => {
  const sim = await simulator();
  const socket = await open(sim);
  socket.pause().write(lastRequest({ max_tokens: 60_000, model: "模型" }));
  await vi.waitUntil(() => readLines(sim.log).length > 0, 60_000);
  const words = [...(await text(socket)).matchAll(/"content":"( \w+)"/g)].map((match) => match[1]);
  expect(words).toHaveLength(60_000);
  expect(sha256(words.join(""))).toBe((await sim.truth())[0].text_sha256);
});
