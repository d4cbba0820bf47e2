// Rewrites tests/fixtures/NAME/ from a real server: npx tsx tests/real/support/capture/main.ts ollama llamacpp vllm
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { captureLlamacpp } from "./llamacpp.js";
import { captureOllama } from "./ollama.js";
import { captureVllm } from "./vllm.js";

const CAPTURES = { ollama: captureOllama, llamacpp: captureLlamacpp, vllm: captureVllm };
const FIXTURES = fileURLToPath(new URL("../../../fixtures", import.meta.url));
const MIDWAY_BYTES = 1000;

/** Keeps every byte of the reply, and when it came. `midway` is called once, a few tokens into it. */
async function exchange(url, request, midway) {
  const payload = request.body ? JSON.stringify(request.body) : "";
  const socket = connect(Number(url.port), url.hostname);
  const start = performance.now();
  socket.write(
    `${request.method} ${request.path} HTTP/1.1\r\nHost: ${url.host}\r\nConnection: close\r\n` +
      `Content-Type: application/json\r\nContent-Length: ${Buffer.byteLength(payload)}\r\n\r\n${payload}`,
  );
  let bytes = Buffer.alloc(0);
  const reads = [];
  for await (const read of socket) {
    reads.push([Number((performance.now() - start).toFixed(2)), read.length]);
    if (bytes.length < MIDWAY_BYTES && bytes.length + read.length >= MIDWAY_BYTES) midway?.();
    bytes = Buffer.concat([bytes, read]);
  }
  return { request, bytes, reads };
}

async function capture(name, folder) {
  mkdirSync(join(FIXTURES, name), { recursive: true });
  const save = (title, { request, bytes, reads }) => {
    const json = JSON.stringify({ ...request, reads_ms_bytes: reads }, null, 2);
    writeFileSync(join(FIXTURES, name, `${title}.http`), bytes);
    writeFileSync(
      join(FIXTURES, name, `${title}.json`),
      `${json.replaceAll(/\[\s+([\d.]+),\s+(\d+)\s+\]/g, "[$1, $2]")}\n`,
    );
  };
  const serving = async (starting, use) => {
    const server = await starting;
    const send = (request, midway) => exchange(new URL(server.url), request, midway);
    const recordAll = async (requests) => {
      for (const [title, request] of Object.entries(requests)) save(title, await send(request));
    };
    await use({ ...server, send, save, recordAll }).finally(server.stop);
  };
  await CAPTURES[name]({ folder, serving });
}

const names = process.argv.slice(2);
if (names.length === 0 || !names.every((name) => Object.hasOwn(CAPTURES, name))) {
  throw new Error(`Name one or more of: ${Object.keys(CAPTURES).join(", ")}`);
}
for (const name of names) {
  const folder = mkdtempSync(join(tmpdir(), "streambench-capture-"));
  await capture(name, folder).finally(() => rmSync(folder, { recursive: true, force: true }));
}
