import { grammarOf, type Settings } from "../../plan/cell.js";
import { chat, completions } from "../../protocols/chat.js";
import { latin1Logprobs } from "../../protocols/logprobs.js";
import { messages } from "../../protocols/messages.js";
import { departing, type Protocol } from "../../protocols/protocol.js";
import { responses } from "../../protocols/responses.js";
import type { ServerFacts, ServerKind } from "../../send/server-kind.js";
import { count, record, records, text } from "../../util/loose.js";
import { type Control, optional } from "../../wire/control.js";

export const byEndpoint =
  (protocols: Record<NonNullable<Settings["endpoint"]>, Protocol>): ServerKind["protocol"] =>
  ({ endpoint }) =>
    protocols[endpoint ?? "chat"];

/** For the backends that force the length by default. */
export function naturalLengthUnderGrammar(settings: Settings): void {
  if (settings.thinking === null && grammarOf(settings)) settings.ignore_eos ??= false;
}

/** On the servers that can force a length, that is the default. */
export const isForced = ({ ignore_eos, thinking }: Settings): boolean => ignore_eos ?? thinking === null;

/** Chat templates differ in the name of the switch, and ignore names that they lack. */
export const templateSwitches = ({ thinking, thinking_level }: Settings): Record<string, unknown> => ({
  chat_template_kwargs:
    thinking === null
      ? undefined
      : { enable_thinking: thinking, thinking, reasoning_effort: thinking_level ?? undefined },
});

/** The extensions of chat and completions that vLLM, SGLang and llama.cpp share. */
export const selfHostedFields = (settings: Settings): Record<string, unknown> => ({
  reasoning_effort: settings.thinking_level ?? undefined,
  ignore_eos: isForced(settings) || undefined,
  ...templateSwitches(settings),
});

export const listedModels = async (control: Control): Promise<Record<string, unknown>[]> =>
  records(record(await optional(control.get("/v1/models"))).data);

/** SGLang lists a LoRA under a name that selects the base weights. */
export const nameToSend = ({ id, parent, owned_by }: Record<string, unknown>): string | undefined =>
  owned_by === "sglang" && text(parent) && parent !== id ? `${parent}:${id}` : text(id);

export const listModels = async (control: Control, settings: Settings): Promise<ServerFacts> =>
  factsOf(await listedModels(control), settings);

export function factsOf(listed: Record<string, unknown>[], { model }: Settings): ServerFacts {
  const own = listed.find((entry) => nameToSend(entry) === model) ?? (model === null ? listed[0] : undefined);
  const base = listed.find(({ id }) => id === own?.parent);
  const misnamed = own ? undefined : listed.find(({ id }) => id === model);
  const models = listed.flatMap((entry) => nameToSend(entry) ?? []);
  return {
    models: models.length > 0 ? models : undefined,
    owner: text((own ?? listed[0])?.owned_by),
    // A llama-server with one model answers with it under any name.
    modelBytes: count(record((own ?? (listed.length === 1 ? listed[0] : undefined))?.meta).size),
    contextLimit: count(own?.max_model_len ?? base?.max_model_len),
    modelProblem:
      misnamed &&
      `answers "${model}" with the base weights. To measure that LoRA, set model: ${nameToSend(misnamed)}`,
  };
}

const askedFor = ({ ignore_eos }: Settings): Record<string, unknown> => ({
  ignore_eos: ignore_eos || undefined,
});

const withEffort = (settings: Settings): Record<string, unknown> => ({
  ...askedFor(settings),
  reasoning_effort:
    settings.thinking === null
      ? undefined
      : settings.thinking
        ? (settings.thinking_level ?? "medium")
        : "none",
});

/** Any server that speaks OpenAI's or Anthropic's protocols. It is sent nothing that they would refuse. */
export const openai: ServerKind = {
  defaultUrl: () => "http://127.0.0.1:8000",
  healthPath: "/v1/models",
  protocol: byEndpoint({
    chat: departing(chat, { adds: withEffort }),
    completions: departing(completions, { adds: withEffort }),
    responses: departing(responses, { adds: askedFor }),
    messages: departing(messages, { adds: askedFor }),
  }),
  logprobs: latin1Logprobs,
  async inspect(control, settings) {
    const facts = await listModels(control, settings);
    // Ollama does not name itself there, but gives every model a tag.
    const isTagged = facts.models?.every((name) => name.includes(":"));
    const isOllama = isTagged && record(await optional(control.get("/api/version"))).version;
    return isOllama ? { ...facts, owner: "ollama" } : facts;
  },
};
