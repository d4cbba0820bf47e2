import type { ServerFacts } from "../backends/backend.js";
import type { Gpu } from "../host/gpu/gpus.js";
import type { Cell, Settings } from "../plan/cell.js";
import type { ServerRecord } from "../schema/run-file.js";
import type { Target } from "../send/client.js";
import { GiveUp } from "../send/setbacks.js";
import { thisMachine } from "../store/provenance.js";
import { isOnThisMachine, showUrl } from "../util/url.js";

export function modelList({ models }: ServerFacts): string {
  if (!models?.length) return models ? "It has no models." : "";
  return `It has: ${models.slice(0, 30).join(", ")}${models.length > 30 ? ", …" : ""}.`;
}

/** Checks a cell's labels against what the server says of itself, and fills in those that were left out. */
export function reconcile(cell: Cell, target: Target, facts: ServerFacts): Partial<Settings> {
  return {
    model: modelOf(target, facts),
    quantization: quantizationOf(cell.settings, facts),
    context_length: contextOf(cell, facts),
  };
}

function modelOf({ settings: { model, url }, backend }: Target, facts: ServerFacts): string | null {
  const { models } = facts;
  if (model === null && models && models.length > 1) {
    throw new GiveUp(
      "arm",
      `${showUrl(url)} serves several models, so model must be set. ${modelList(facts)}`,
    );
  }
  if (model !== null && backend.listsEveryModel && models && !models.includes(model)) {
    throw new GiveUp("arm", `${showUrl(url)} has no model "${model}". ${modelList(facts)}`);
  }
  return model ?? models?.[0] ?? null;
}

function quantizationOf(
  { quantization: given, model }: Settings,
  { quantization: real }: ServerFacts,
): string | null {
  if (!given || !real) return given ?? real ?? null;
  const simplify = (name: string): string =>
    `${name.toLowerCase().replace(/^fp/, "f").replaceAll("-", "_")}_`;
  // q4 is a true, if loose, name for Q4_K_M.
  if (simplify(real).startsWith(simplify(given))) return given;
  throw new GiveUp(
    "arm",
    `quantization is ${given}, but the server says that ${model} is ${real}. Correct one of the two.`,
  );
}

function contextOf({ settings, contextIsDefault }: Cell, { contextLimit }: ServerFacts): number | null {
  const { context_length: asked, prompt_length, max_tokens, backend } = settings;
  const setsContext = backend === "ollama";
  if (setsContext && !contextIsDefault && asked && contextLimit && asked > contextLimit) {
    throw new GiveUp(
      "arm",
      `context_length ${asked} is above the model's ${contextLimit}, to which Ollama would cut it. Lower it.`,
    );
  }
  const held = setsContext && asked ? Math.min(asked, contextLimit ?? asked) : contextLimit;
  if (held && prompt_length && prompt_length + (max_tokens ?? 0) > held) {
    throw new GiveUp(
      "cell",
      `prompt_length ${prompt_length} and max_tokens ${max_tokens} do not fit the context of ${held} tokens. ` +
        `Lower them, or raise ${setsContext && !contextIsDefault ? "context_length" : "the server's context"}.`,
    );
  }
  return setsContext ? (held ?? null) : asked;
}

export function serverRecord({ settings }: Target, facts: ServerFacts, gpus: Gpu[]): ServerRecord {
  const { url, nvidia_smi, backend, context_length } = settings;
  // A local port may be a tunnel's end, of which a command that goes through ssh is the sign.
  const isLocal = isOnThisMachine(url) && !nvidia_smi?.some((word) => /(^|\/)ssh$/.test(word));
  return {
    url: showUrl(url),
    machine: isLocal ? thisMachine() : null,
    version: facts.version ?? null,
    model: settings.model,
    model_digest: facts.modelDigest ?? null,
    quantization: facts.quantization ?? null,
    context_length: backend === "ollama" ? context_length : (facts.contextLimit ?? null),
    slots: facts.slots ?? null,
    gpus: gpus.map((gpu) => gpu.record),
  };
}
