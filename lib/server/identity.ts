import type { Card } from "../host/host.js";
import type { Cell, Settings } from "../plan/cell.js";
import { remoteProblem } from "../plan/rules.js";
import type { Protocol } from "../protocols/protocol.js";
import type { MachineRecord, ServerRecord } from "../schema/run-file.js";
import type { Client } from "../send/client.js";
import { GiveUp } from "../send/failures.js";
import type { ServerFacts, ServerKind } from "../send/server-kind.js";
import { unique } from "../util/collections.js";
import type { Log } from "../util/log.js";
import { MIB } from "../util/text.js";
import { showUrl } from "../util/url.js";
import { generatedContext } from "../workload/context.js";

export function modelList({ models }: ServerFacts): string {
  if (!models?.length) return models ? "It has no models." : "";
  return `It has: ${models.slice(0, 30).join(", ")}${models.length > 30 ? ", …" : ""}.`;
}

/** Checks a cell's labels against what the server says of itself, and fills in those that were left out. */
export function reconcile(
  cell: Cell,
  url: string,
  backend: ServerKind,
  facts: ServerFacts,
): Partial<Settings> {
  const { settings } = cell;
  const problem = facts.isRemote && remoteProblem(settings);
  if (problem) throw new GiveUp(problem.setting === "warm_state" ? "cell" : "arm", problem.message);
  requireThinking(settings, facts);
  return {
    model: modelOf(settings, url, backend, facts),
    quantization: quantizationOf(settings, facts),
    context_length: contextOf(cell, backend.protocol(settings), facts),
    extra_body: { ...(settings.stream && facts.streamFields), ...settings.extra_body },
  };
}

function requireThinking(
  { model, thinking, thinking_level }: Settings,
  { thinkingValues: values }: ServerFacts,
): void {
  const asked = thinking_level ?? thinking;
  // A model that has only levels thinks at its default one.
  const has = (value: unknown): boolean => value === asked || (asked === true && typeof value === "string");
  if (asked === null || !values?.length || values.some(has)) return;
  throw new GiveUp(
    "arm",
    `thinking is ${asked}, which ${model} does not have, so the server would use its default. Give one of: ${values.join(", ")}.`,
  );
}

function modelOf({ model }: Settings, url: string, backend: ServerKind, facts: ServerFacts): string | null {
  const { models } = facts;
  const refusal = (cause: string): GiveUp =>
    new GiveUp("arm", `${showUrl(url)} ${cause}. ${modelList(facts)}`);
  if (facts.modelProblem) throw new GiveUp("arm", `${showUrl(url)} ${facts.modelProblem}`);
  if (model === null && models && models.length > 1)
    throw refusal("serves several models, so model must be set");
  if (model !== null && backend.listsEveryModel && models && !models.includes(model))
    throw refusal(`has no model "${model}"`);
  return model ?? models?.[0] ?? null;
}

function quantizationOf({ quantization: given, model }: Settings, facts: ServerFacts): string | null {
  const real = facts.quantization;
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

function contextOf(
  cell: Cell,
  { setsContext }: Protocol,
  { contextLimit, contextSetBy }: ServerFacts,
): number | null {
  const { settings, contextIsDefault } = cell;
  const { context_length: asked, prompt_length, max_tokens, turns, context_depth } = settings;
  if (setsContext && !contextIsDefault && asked && contextLimit && asked > contextLimit) {
    throw new GiveUp(
      "arm",
      `context_length ${asked} is above the ${contextLimit} to which the server cuts it for this model. Lower it.`,
    );
  }
  if (contextSetBy && asked && contextLimit && asked > contextLimit)
    throw new GiveUp(
      "arm",
      `context_length ${asked} cannot be asked for on this endpoint, and the server holds ${contextLimit} tokens. Start it with ${contextSetBy}=${asked}.`,
    );
  const held = setsContext && asked ? Math.min(asked, contextLimit ?? asked) : contextLimit;
  if (held && prompt_length && generatedContext(settings) > held) {
    throw new GiveUp(
      "cell",
      `prompt_length ${prompt_length} and max_tokens ${max_tokens}${turns ? ` over ${turns} turns` : ""}${context_depth ? ` at context_depth ${context_depth}` : ""} do not fit the context of ${held} tokens. ` +
        `Lower them, or raise ${setsContext && !contextIsDefault ? "context_length" : (contextSetBy ?? "the server's context")}.`,
    );
  }
  return setsContext ? (held ?? null) : asked;
}

export function serverRecord(
  { settings, protocol }: Client,
  facts: ServerFacts,
  gpus: Card[],
  /** Its host's, if it is there. */
  machine: MachineRecord | null,
): ServerRecord {
  const { url, nvidia_smi, context_length } = settings;
  // A command that goes through ssh shows a tunnel too, even one that is hidden from this user.
  const isElsewhere = nvidia_smi?.some((word) => /(^|\/)ssh$/.test(word));
  return {
    url: showUrl(url),
    machine: isElsewhere ? null : machine,
    version: facts.version ?? null,
    model: settings.model,
    model_digest: facts.modelDigest ?? null,
    model_mib: facts.modelBytes && !facts.isRemote ? facts.modelBytes / MIB : null,
    quantization: facts.quantization ?? null,
    context_length: protocol.setsContext ? context_length : (facts.contextLimit ?? null),
    slots: facts.slots ?? null,
    gpus: gpus.map((gpu) => gpu.record),
  };
}

const identityOf = (record: ServerRecord): Record<string, string | null> => ({
  model: record.model,
  "model digest": record.model_digest,
  quantization: record.quantization,
  version: record.version,
  GPU: unique(record.gpus.map(({ name }) => name)).join(" and "),
});

/**
 * The record of an arm's server, now that it has been seen again. Rounds from before and after an upgrade,
 * a new pull or a move to other hardware would be pooled under one name, so those are refused.
 */
export function sameServer(arm: string, before: ServerRecord, now: ServerRecord, log: Log): ServerRecord {
  const was = identityOf(before);
  for (const [name, is] of Object.entries(identityOf(now))) {
    if (!is || !was[name] || is === was[name]) continue;
    throw new GiveUp(
      "arm",
      `the server's ${name} was ${was[name]} in the earlier rounds, and is now ${is}. Give another --out.`,
    );
  }
  const [from, to] = [before.machine?.host, now.machine?.host];
  if (from && to && from !== to && before.gpus.length === 0)
    log.warn(
      `${arm} now runs on ${to}, and its earlier rounds on ${from}. Machines differ by a few percent.`,
    );
  const added = now.gpus.filter(({ uuid }) => !before.gpus.some((gpu) => gpu.uuid === uuid));
  const real = added.filter(({ simulated }) => !simulated);
  if (real.length > 0 && before.gpus.length > 0) {
    log.warn(
      `${arm} now runs on ${real[0]?.uuid}, and its earlier rounds on another card of that kind. Cards differ by a few percent.`,
    );
  }
  return { ...now, gpus: real.length > 0 || added.length === 0 ? [...before.gpus, ...added] : now.gpus };
}
