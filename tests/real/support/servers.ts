import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { join as joinCommand, split as splitCommand } from "shlex";
import { freePort } from "../../../lib/host/ports.js";
import { findLlamaServer, findOllama } from "./programs.js";
import { makeTinyModel } from "./tiny-model.js";

export const TINY_QUANTIZATIONS = ["q8_0", "q4_K_M"];

export const loopbackUrl = (port) => `http://127.0.0.1:${port}`;

/** An arm's `server` setting for an Ollama that keeps all its state in `folder`. */
export async function ollamaServer({ folder, port, parallel = 1, maxQueue = 512 }) {
  const env = {
    HOME: join(folder, "home"),
    OLLAMA_MODELS: join(folder, "models"),
    OLLAMA_HOST: `127.0.0.1:${port}`,
    OLLAMA_NUM_PARALLEL: String(parallel),
    OLLAMA_MAX_QUEUE: String(maxQueue),
    OLLAMA_NO_CLOUD: "1",
  };
  mkdirSync(env.HOME, { recursive: true });
  return { command: joinCommand([await findOllama(), "serve"]), env };
}

/** An arm's `server` setting for a llama-server that serves the GGUF file `model` as `alias`. */
export async function llamaServer({ model, port, alias = "tiny", slots = 4, slotContext = 2048, args = [] }) {
  const command = joinCommand([
    await findLlamaServer(),
    ...["-m", model, "--alias", alias, "--host", "127.0.0.1", "--port", String(port)],
    ...["-np", String(slots), "-c", String(slots * slotContext), "-t", "1", "-tb", "1"],
    ...["--metrics", "--offline", "--no-webui", ...args],
  ]);
  return { command, env: {} };
}

/** Starts a `server` setting and waits until `url + readyPath` answers 200. */
export async function startServer({ command, env }, { url, readyPath, timeoutS = 60 }) {
  const [program, ...args] = splitCommand(command);
  const child = execa(program, args, { env, all: true, reject: false, forceKillAfterDelay: 15_000 });
  let running = true;
  const ended = child.finally(() => {
    running = false;
  });
  const stop = () => {
    child.kill();
    return ended;
  };
  const deadline = performance.now() + timeoutS * 1000;
  while (running && performance.now() < deadline) {
    if (await answers(url + readyPath)) return { url, pid: child.pid, stop };
    await sleep(100);
  }
  const { all, shortMessage } = await stop();
  throw new Error(`${command} did not become ready: ${shortMessage ?? ""}\n${all?.slice(-4000) ?? ""}`);
}

async function answers(url) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(2000) });
    await response.arrayBuffer();
    return response.ok;
  } catch {
    return false;
  }
}

/** Starts what `describe` gives for `options`, on a free port unless they name one. */
export async function startOnPort(describe, options, readiness) {
  const port = options.port ?? (await freePort());
  return startServer(await describe({ ...options, port }), { url: loopbackUrl(port), ...readiness });
}

export const startOllama = (options) => startOnPort(ollamaServer, options, { readyPath: "/api/version" });
export const startLlamaServer = (options) => startOnPort(llamaServer, options, { readyPath: "/health" });

/** Creates a model from the Modelfile in `folder`, on the Ollama at `url`. */
export async function ollamaCreate({ folder, url }, ...args) {
  const env = { OLLAMA_HOST: url, HOME: join(folder, "home") };
  await execa(await findOllama(), ["create", ...args], { cwd: folder, env });
}

/** Creates `tiny:q8_0` and `tiny:q4_K_M` for `ollamaServer({folder})`. Returns the GGUF they come from. */
export async function prepareOllamaModels(folder) {
  mkdirSync(folder, { recursive: true });
  const model = makeTinyModel(join(folder, "tiny.gguf"));
  writeFileSync(join(folder, "Modelfile"), "FROM tiny.gguf\nPARAMETER num_thread 1\n");
  const { url, stop } = await startOllama({ folder });
  try {
    for (const quantization of TINY_QUANTIZATIONS) {
      await ollamaCreate({ folder, url }, `tiny:${quantization}`, "--quantize", quantization);
    }
  } finally {
    await stop();
  }
  return model;
}
