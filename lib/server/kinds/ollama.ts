import { SettingError, type Settings } from "../../plan/cell.js";
import { normalizeUrl } from "../../plan/url.js";
import { listedTokens, TOP_TOKENS } from "../../protocols/logprobs.js";
import { messages } from "../../protocols/messages.js";
import { ollamaChat, ollamaGenerate } from "../../protocols/ollama.js";
import { departing } from "../../protocols/protocol.js";
import { responseItems, responses } from "../../protocols/responses.js";
import type { LoadedModel, ServerFacts, ServerKind } from "../../send/server-kind.js";
import { amount, count, record, records, text } from "../../util/loose.js";
import { waitUntil } from "../../util/wait.js";
import { type Control, optional } from "../../wire/control.js";
import { FEATURES } from "../../workload/request.js";
import { vocabularyOf } from "./gguf.js";
import { byEndpoint } from "./openai.js";

const USUAL_URL = "http://127.0.0.1:11434";
const UNLOAD_TIMEOUT_S = 60;

const UNSUPPORTED = [FEATURES.linkedImages, "tool_choice", "parallel_tool_calls"];

const protocol = byEndpoint({
  chat: ollamaChat,
  completions: ollamaGenerate,
  responses: departing(responses, {
    // It reads earlier reasoning from this field alone, as plain text.
    adds: (_, { messages: prompt }) => ({
      input: responseItems(prompt).map((item) =>
        item.type === "reasoning" ? { ...item, encrypted_content: records(item.content)[0]?.text } : item,
      ),
    }),
    lacks: [...UNSUPPORTED, FEATURES.anyJson],
    // It gives 0 for what it has not counted.
    mends: (event) => ({
      ...event,
      cachedTokens: event.cachedTokens || undefined,
      reasoningTokens: undefined,
    }),
  }),
  messages: departing(messages, { lacks: [...UNSUPPORTED, "response_format"] }),
});

const fullName = (name: unknown): string =>
  String(name)
    .toLowerCase()
    .replace(/(^|\/)[^/:]+$/, "$&:latest");

const entryOf = (models: unknown, { model }: Settings): Record<string, unknown> | undefined =>
  records(models).find((entry) => fullName(entry.name ?? entry.model) === fullName(model));

/** The tag `cloud`, or one that ends in `-cloud`. */
const isCloudName = (model: unknown): boolean => /:([^:/]*-)?cloud$/i.test(String(model));

async function inspect(control: Control, settings: Settings): Promise<ServerFacts> {
  const tags = record(await optional(control.get("/api/tags"))).models;
  const entry = entryOf(tags, settings);
  const shown = record(await optional(control.post("/api/show", { model: settings.model })));
  const info = record(shown.model_info);
  const { values } = record(shown.thinking);
  const names = records(tags).flatMap((tag) => text(tag.name) ?? []);
  return {
    version: text(record(await optional(control.get("/api/version"))).version),
    // It knows a model under more names than it lists.
    models: entry || shown.details ? [String(settings.model)] : Array.isArray(tags) ? names : undefined,
    modelDigest: text(entry?.digest),
    modelBytes: count(entry?.size),
    quantization:
      text(record(shown.details ?? entry?.details).quantization_level)?.replace(/^unknown$/, "") || undefined,
    systemPrompt:
      text(shown.system) ?? (/\.(System|Messages)\b/.test(String(shown.template)) ? "" : undefined),
    thinkingValues: Array.isArray(values) ? values : undefined,
    isRemote: isCloudName(settings.model) || !!(entry?.remote_host ?? shown.remote_host),
    contextLimit: count(info[`${info["general.architecture"]}.context_length`]),
  };
}

async function recognize(control: Control): Promise<string[] | undefined> {
  const tags = record(await optional(control.get("/api/tags"))).models;
  // SGLang serves this route too.
  if (!Array.isArray(tags) || records(tags).some(({ details }) => record(details).format === "sglang"))
    return undefined;
  const local = records(tags).filter(({ name, remote_host }) => !remote_host && !isCloudName(name));
  const bySize = local.toSorted((a, b) => Number(a.size) - Number(b.size));
  return bySize.map(({ name }) => String(name));
}

async function loaded(control: Control, settings: Settings): Promise<LoadedModel | null> {
  const entry = entryOf(record(await control.get("/api/ps")).models, settings);
  if (!entry) return null;
  const [size, inGpu] = [amount(entry.size), amount(entry.size_vram)];
  return {
    contextLength: count(entry.context_length),
    gpuShare: size && inGpu !== undefined ? inGpu / size : undefined,
  };
}

async function unload(control: Control, settings: Settings): Promise<void> {
  await control.post("/api/generate", { model: settings.model, prompt: "", keep_alive: 0, stream: false });
  // The reply comes before the model is gone.
  if (await waitUntil(async () => !(await loaded(control, settings)), UNLOAD_TIMEOUT_S)) return;
  throw new Error(
    `Ollama still holds ${settings.model} after ${UNLOAD_TIMEOUT_S} s. Is another client using it?`,
  );
}

export const ollama: ServerKind = {
  defaultUrl: () => normalizeUrl(process.env.OLLAMA_HOST?.trim() || USUAL_URL, USUAL_URL),
  adjust: (settings, given) => {
    if (!settings.model)
      throw new SettingError("backend", "backend ollama needs model. `ollama list` shows the names.");
    // A managed server listens where its own environment says.
    const host = given.server?.env?.OLLAMA_HOST;
    if (host) given.url ??= String(host);
  },
  isRemote: ({ model }) => isCloudName(model),
  protocol,
  healthPath: "/api/version",
  listsEveryModel: true,
  contextSetting: "OLLAMA_CONTEXT_LENGTH",
  processName: /ollama|llama-server/i,
  serverEnv: ({ host }) => ({ OLLAMA_HOST: host }),
  recognize,
  logprobs: {
    // Under a model's own penalties it might end the text, and then it lists nothing.
    fields: {
      logprobs: true,
      top_logprobs: TOP_TOKENS,
      options: { repeat_penalty: 1, presence_penalty: 0, frequency_penalty: 0 },
    },
    read: ({ logprobs }) => listedTokens(logprobs),
  },
  inspect,
  vocabulary: async (control, { model }) =>
    vocabularyOf(record(record(await control.post("/api/show", { model, verbose: true })).model_info)),
  loaded,
  unload,
};
