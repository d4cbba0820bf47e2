import { createHash } from "node:crypto";
import { once } from "node:events";
import { join } from "node:path";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { createSimulatedGpu } from "../../lib/simulator/gpu-state.js";
import { startSimulator } from "../../lib/simulator/server.js";
import { ROOT, readLines, tempFolder } from "../helpers/cli.js";

export const FAST = { ttft_ms: 0, prefill_tok_s: 1e9, decode_tok_s: 1e6 };

/** A server that is as fast as can be, unless told otherwise. `truth` closes it and returns its log. */
export async function simulator(options = {}, placement = {}) {
  const log = join(tempFolder(), "truth.jsonl");
  const server = await startSimulator({ ...FAST, log, ...options }, placement);
  onTestFinished(server.close);
  const post = (path, body, signal) =>
    fetch(server.url + path, { method: "POST", body: JSON.stringify(body), signal });
  return {
    ...server,
    log,
    post,
    chat: (body = {}, signal) => post("/v1/chat/completions", chatBody(body), signal),
    truth: () => server.close().then(() => readLines(log)),
  };
}

export function chatBody({ content = "Tell me a story.", ...rest } = {}) {
  const streaming = { stream: true, stream_options: { include_usage: true } };
  return { model: "sim", messages: [{ role: "user", content }], max_tokens: 8, ...streaming, ...rest };
}

/** The data of each event, parsed where it is JSON. */
export async function eventsOf(response) {
  const blocks = (await (await response).text()).split("\n\n").filter(Boolean);
  return blocks
    .map((block) => block.replace(/^data: /, ""))
    .map((data) => (data === "[DONE]" ? data : JSON.parse(data)));
}

/** Fetch hangs up on a reply that is garbage-collected unread, unless it has a reader. */
export async function keepOpen(response) {
  (await response).body.getReader().closed.catch(() => {});
}

export async function collect(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}

export function sha256(text) {
  return createHash("sha256").update(text).digest("hex");
}

/** Waits for a server process to print its URL, and kills it when the test ends. */
export async function urlOf(child) {
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await child;
  });
  return String(await once(child.stdout, "data")).trim();
}

export function spawnEntry(argument) {
  return execa(process.execPath, [join(ROOT, "dist/lib/simulator/entry.js"), JSON.stringify(argument)], {
    reject: false,
  });
}

/** Whether a query is still silent after two that were started later, on a sound card, have come and gone. */
export async function hangs(query) {
  const sound = await simulatedGpu();
  for (const _ of [1, 2]) await sound.read("index");
  query.kill();
  const { isTerminated, stdout } = await query;
  return isTerminated && stdout === "";
}

export async function simulatedGpu(options = {}, dir = tempFolder()) {
  const [file, ...prefix] = await createSimulatedGpu(dir, options);
  const smi = (args, more) => execa(file, [...prefix, ...args], { reject: false, ...more });
  const read = async (fields) =>
    (await smi([`--query-gpu=${fields}`, "--format=csv,noheader,nounits"])).stdout;
  return { dir, smi, read };
}
