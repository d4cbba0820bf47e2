// The least that a Node client can add to a timing: bare sockets that stamp and copy, and parse only after the wave.
//   tsx tests/bench/floor.ts URL [STREAMS=16] [MAX_TOKENS=128] [WAVES=3] [PROMPT_WORDS=1024]
// Prints a JSON line a stream, then one line with `cpu_s`. It is made for the simulator's OpenAI chat route.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import net from "node:net";
import { setImmediate as yieldToReads } from "node:timers/promises";
import tls from "node:tls";
import { createParser } from "eventsource-parser";
import { HTTPParser } from "http-parser-js";
import { now } from "../../lib/util/clock.js";
import { favourClockThread } from "../../lib/util/favour-clock.js";

const SENDS_BETWEEN_YIELDS = 8;
const BYTES_PER_TOKEN = 256;
const LAST_CHUNK = Buffer.from("\r\n0\r\n\r\n");
const readBuffer = Buffer.alloc(2 ** 16);

function buildRequest(url, maxTokens, promptWords) {
  const body = JSON.stringify({
    model: "sim",
    messages: [{ role: "user", content: `${randomUUID()}${" word".repeat(promptWords)}` }],
    max_tokens: maxTokens,
    stream: true,
    stream_options: { include_usage: true },
  });
  const headers = `host: ${url.host}\r\ncontent-type: application/json\r\ncontent-length: ${body.length}`;
  return Buffer.from(`POST /v1/chat/completions HTTP/1.1\r\n${headers}\r\n\r\n${body}`);
}

async function openStream(url, request, maxTokens) {
  const stream = {
    request,
    sent: 0,
    bytes: Buffer.alloc((maxTokens + 8) * BYTES_PER_TOKEN),
    length: 0,
    times: [],
    ends: [],
  };
  const onRead = (length) => {
    stream.times.push(now());
    if (stream.length + length > stream.bytes.length)
      stream.bytes = Buffer.concat([stream.bytes], 2 * (stream.length + length));
    stream.length += readBuffer.copy(stream.bytes, stream.length, 0, length);
    stream.ends.push(stream.length);
    if (endsReply(stream)) finish();
  };
  const onread = { buffer: readBuffer, callback: onRead };
  const isSecure = url.protocol === "https:";
  const socket = (isSecure ? tls : net)
    .connect({ host: url.hostname, port: Number(url.port), onread })
    .setNoDelay();
  let finish;
  const ended = new Promise((resolve) => {
    finish = resolve;
  });
  // A refusal has no last chunk, and would be waited on for ever.
  socket.on("close", finish).on("error", finish);
  await once(socket, isSecure ? "secureConnect" : "connect");
  return { stream, socket, ended };
}

function endsReply({ bytes, length, ends }) {
  if (ends.length === 1 && bytes.toString("latin1", 9, 12) !== "200") return true;
  return bytes[length - 5] === 0x30 && LAST_CHUNK.compare(bytes, length - LAST_CHUNK.length, length) === 0;
}

function decode({ sent, bytes, times, ends }) {
  const line = {
    id: null,
    ok: false,
    t_send: sent,
    t_first_token: null,
    t_last_token: null,
    tokens: null,
    chunks: 0,
  };
  let time;
  const events = createParser({
    onEvent({ data }) {
      if (data === "[DONE]") return;
      const { id, choices, usage } = JSON.parse(data);
      line.id ??= id;
      if (usage) Object.assign(line, { ok: true, tokens: usage.completion_tokens });
      if (!choices?.[0]?.delta.content && !choices?.[0]?.delta.reasoning) return;
      line.t_first_token ??= time;
      line.t_last_token = time;
      line.chunks++;
    },
  });
  const http = new HTTPParser(HTTPParser.RESPONSE);
  http[HTTPParser.kOnBody] = (body) => events.feed(body.toString());
  for (const [index, end] of ends.entries()) {
    time = times[index];
    http.execute(bytes.subarray(ends[index - 1] ?? 0, end));
  }
  return line;
}

async function runWave(url, streams, maxTokens, promptWords) {
  const requests = Array.from({ length: streams }, () => buildRequest(url, maxTokens, promptWords));
  const opened = await Promise.all(requests.map((request) => openStream(url, request, maxTokens)));
  // The server takes connections in order, so its answer on a later one shows that it has taken them all.
  await (await fetch(new URL("/health", url), { headers: { connection: "close" } })).text();
  for (const [index, { stream, socket }] of opened.entries()) {
    stream.sent = now();
    socket.write(stream.request);
    if ((index + 1) % SENDS_BETWEEN_YIELDS === 0) await yieldToReads();
  }
  await Promise.all(opened.map(({ ended }) => ended));
  for (const { socket } of opened) socket.destroy();
  return opened.map(({ stream }) => decode(stream));
}

const [address = "", ...numbers] = process.argv.slice(2);
const [streams = 16, maxTokens = 128, waves = 3, promptWords = 1024] = numbers.map(Number);
if (!URL.canParse(address) || !numbers.every((text) => /^[1-9]\d*$/.test(text))) {
  console.error("usage: floor.ts URL [STREAMS=16] [MAX_TOKENS=128] [WAVES=3] [PROMPT_WORDS=1024]");
  process.exit(2);
}

favourClockThread();
const cpuBefore = process.cpuUsage();
let chunks = 0;
for (let wave = 0; wave < waves; wave++) {
  const lines = await runWave(new URL(address), streams, maxTokens, promptWords);
  console.log(lines.map((line) => JSON.stringify({ wave, ...line })).join("\n"));
  chunks += lines.reduce((sum, line) => sum + line.chunks, 0);
  if (lines.some((line) => !line.ok)) process.exitCode = 1;
}
const { user, system } = process.cpuUsage(cpuBefore);
const cpuSeconds = (user + system) / 1e6;
const perChunk = chunks > 0 ? (user + system) / chunks : null;
console.log(JSON.stringify({ cpu_s: cpuSeconds, chunks, cpu_us_per_chunk: perChunk }));
