import { groupBy, keyOf, unique } from "../../util/collections.js";
import { plural } from "../../util/text.js";
import { listed } from "../../util/words.js";
import type { Setup } from "../setup.js";
import { joined } from "./layout.js";

export const BACKEND_NAMES = new Map([
  ["ollama", "Ollama"],
  ["vllm", "vLLM"],
  ["llamacpp", "llama.cpp"],
  ["sglang", "SGLang"],
  ["openai", "an OpenAI-compatible server"],
  ["speech", "a speech server"],
  ["sim", "streambench's simulated server"],
]);

function machineText({ gpus, cpu, cores, has_gpu, hardware }: Setup["machines"][number]): string {
  if (gpus.length > 0) return gpus.join(" + ");
  if (hardware) return hardware;
  if (cores === null) return "hardware not recorded";
  return `${cpu ?? "CPU"} with ${plural(cores, "core")}, ${has_gpu === false ? "no GPU" : "GPU not recorded"}`;
}

/** Whole names, since any part of one may be another model. Tags of one stem share it: `smollm2:{q4_K_M,q8_0}`. */
function modelNames(models: string[]): string {
  const stemOf = (model: string): string => /^\S+[:-](?=\S+$)/.exec(model)?.[0] ?? model;
  const families = groupBy(models, stemOf).map((own) => {
    const stem = stemOf(own[0]);
    return own.length > 1 ? `${stem}{${own.map((model) => model.slice(stem.length))}}` : own[0];
  });
  return listed(families);
}

/** Model, server and hardware in one line. */
export function setupLine(setup: Setup): string | false {
  if (setup.servers.length === 0) return false;
  const systems = groupBy(setup.servers, ({ models }) => keyOf(models)).map((alike) => {
    const servers = alike.map(({ backend, version }) =>
      joined([backend && (BACKEND_NAMES.get(backend) ?? backend), backend !== "sim" && version]),
    );
    return (
      joined([modelNames(alike[0].models), listed(servers.filter(Boolean))], " on ") || "server not recorded"
    );
  });
  const shared = Object.entries(setup.shared).map(([name, value]) =>
    name === "quantization" ? String(value) : `${name.replace(/^var_/, "")}=${value}`,
  );
  const told = shared.filter((text) => !systems.every((system) => system.includes(text)));
  return `Setup: ${[...systems, ...told, listed(unique(setup.machines.map(machineText)))].join("; ")}.`;
}
