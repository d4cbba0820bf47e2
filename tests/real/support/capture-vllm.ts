// Rewrites tests/fixtures/vllm/ from a real vLLM: npx tsx tests/real/support/capture-vllm.ts
import { mkdirSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { startVllm, VLLM_MODEL } from "./vllm.js";

const FOLDER = fileURLToPath(new URL("../../fixtures/vllm", import.meta.url));

const ask = (content) => ({ messages: [{ role: "user", content }] });
const post = (path, defaults) => (fields) => ({
  method: "POST",
  path,
  body: { model: VLLM_MODEL, ...defaults, temperature: 0, max_tokens: 12, ...fields },
});
const chat = post("/v1/chat/completions", ask("Tell me about lighthouses."));
const completion = post("/v1/completions", { prompt: "A lighthouse is" });
const withUsage = { stream: true, stream_options: { include_usage: true } };
const withRunningUsage = {
  stream: true,
  stream_options: { include_usage: true, continuous_usage_stats: true },
};
const shortAnswer = { ...ask("What is the capital of France?"), max_tokens: 24 };
const tooLong = "word ".repeat(2100);

const REQUESTS = {
  "chat-stream": chat(withUsage),
  "chat-stream-continuous": chat(withRunningUsage),
  "chat-stream-no-usage": chat({ stream: true }),
  "chat-stream-stop": chat({ ...withRunningUsage, ...shortAnswer }),
  "chat-stream-ignore-eos": chat({ ...withRunningUsage, ...shortAnswer, ignore_eos: true }),
  "chat-stream-one-token": chat({ ...withRunningUsage, max_tokens: 1 }),
  "chat-whole": chat({ stream: false }),
  "completions-stream": completion(withUsage),
  "completions-stream-continuous": completion(withRunningUsage),
  "completions-stream-multibyte": completion({ ...withRunningUsage, prompt: "🌊 🌊 🌊 🌊 🌊 🌊" }),
  "completions-whole": completion({ stream: false }),
  "unknown-model": chat({ ...withUsage, model: "no-such-model" }),
  "chat-too-long": chat({ ...withUsage, ...ask(tooLong) }),
  "completions-too-long": completion({ ...withUsage, prompt: tooLong }),
  "max-tokens-too-large": chat({ ...withUsage, max_tokens: 2040 }),
  tokenize: {
    method: "POST",
    path: "/tokenize",
    body: { model: VLLM_MODEL, ...ask("Tell me about lighthouses.") },
  },
  models: { method: "GET", path: "/v1/models" },
  version: { method: "GET", path: "/version" },
};

function exchange(url, { method, path, body }) {
  const payload = body ? JSON.stringify(body) : "";
  const socket = connect(Number(url.port), url.hostname);
  socket.write(
    `${method} ${path} HTTP/1.1\r\nHost: ${url.host}\r\nConnection: close\r\nContent-Type: application/json\r\n` +
      `Content-Length: ${Buffer.byteLength(payload)}\r\n\r\n${payload}`,
  );
  return buffer(socket);
}

const server = await startVllm({ args: ["--dtype", "float32"] });
try {
  mkdirSync(FOLDER, { recursive: true });
  for (const [name, request] of Object.entries(REQUESTS)) {
    writeFileSync(join(FOLDER, `${name}.http`), await exchange(new URL(server.url), request));
    writeFileSync(join(FOLDER, `${name}.json`), `${JSON.stringify(request, null, 2)}\n`);
  }
} finally {
  await server.stop();
}
