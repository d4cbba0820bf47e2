// Ollama's own API. Its /v1 ignores num_ctx, cuts prompts in silence and loses errors.

import type { ChatRequest, GenerateRequest } from "ollama";
import type { Settings } from "../plan/cell.js";
import { recordOf } from "../util/collections.js";
import { amount, count, errorText, record, records, text } from "../util/loose.js";
import { parseJson } from "../util/text.js";
import { imagesIn, inlineImage, type Message, messageText, promptText } from "../workload/prompt.js";
import { FEATURES, type Request } from "../workload/request.js";
import { functionTools } from "./chat.js";
import { type CallPiece, type Protocol, type Spellings, type StreamEvent, spelt } from "./protocol.js";

const OPTIONS = ["temperature", "seed", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty"];
const SPELLINGS: Spellings = {
  ...recordOf(OPTIONS, (name) => (value: unknown) => ({ options: { [name]: value } })),
  stop: (stop) => ({ options: { stop: [stop].flat() } }),
  response_format: (format) => ({ format: record(record(format).json_schema).schema ?? "json" }),
};
const RAW = new Set([FEATURES.lateSystem, FEATURES.anyJson, ...Object.keys(SPELLINGS)]);
const TEMPLATED = new Set([...RAW, FEATURES.tools, FEATURES.calls, FEATURES.images]);

function bodyOf(settings: Settings, request: Request, prompt: object): Record<string, unknown> {
  return spelt(SPELLINGS, request, {
    model: settings.model,
    ...prompt,
    stream: settings.stream,
    think: settings.thinking_level ?? settings.thinking ?? undefined,
    // Otherwise Ollama drops what does not fit the context, and says nothing.
    truncate: false,
    shift: false,
    options: {
      num_predict: settings.max_tokens,
      num_ctx: settings.context_length ?? undefined,
      temperature: settings.temperature ?? undefined,
      seed: settings.seed ?? undefined,
    },
  });
}

function messageOf(message: Message): object {
  const { role, parts, reasoning, toolCalls, resultOf } = message;
  return {
    role,
    content: messageText({ ...message, toolCalls: undefined }),
    images: parts && imagesIn(message).map((image) => inlineImage(image)?.base64),
    thinking: reasoning,
    tool_calls: toolCalls?.map(({ id, name, arguments: json }) => ({
      id,
      function: { name, arguments: parseJson(json) },
    })),
    tool_call_id: resultOf?.id,
    tool_name: resultOf?.name,
  };
}

function milliseconds(nanoseconds: unknown): number | undefined {
  const value = amount(nanoseconds);
  return value === undefined ? undefined : value / 1e6;
}

function wholeCall({ function: called }: Record<string, unknown>): CallPiece {
  const { name, arguments: given } = record(called);
  return { name: text(name), arguments: JSON.stringify(given ?? {}) };
}

function decode(payload: Record<string, unknown>): StreamEvent {
  if (payload.error) return { error: errorText(payload) };
  const message = record(payload.message);
  return {
    answer: text(message.content) ?? text(payload.response),
    reasoning: text(message.thinking) ?? text(payload.thinking),
    toolCall: message.tool_calls ? records(message.tool_calls).map(wholeCall) : undefined,
    done: payload.done === true,
    finishReason: text(payload.done_reason),
    model: text(payload.model),
    promptTokens: count(payload.prompt_eval_count),
    completionTokens: count(payload.eval_count),
    cachedTokens: count(payload.prompt_eval_cached_count),
    loadMs: milliseconds(payload.load_duration),
    prefillMs: milliseconds(payload.prompt_eval_duration),
    decodeMs: milliseconds(payload.eval_duration),
  };
}

const common = { decoder: () => decode, framing: "ndjson", setsContext: true } as const;

// The SDK's overloads want to know `stream` at compile time; either kind of reply is handled.
export const ollamaChat: Protocol = {
  ...common,
  encode: (settings, request) => ({
    path: "/api/chat",
    body: bodyOf(settings, request, {
      messages: request.messages.map(messageOf),
      tools: functionTools(request),
    }),
  }),
  carries: (feature) => TEMPLATED.has(feature),
  viaSdk: ({ ollama }, { body }) => ollama.chat(body as typeof body & ChatRequest & { stream: true }),
};

export const ollamaGenerate: Protocol = {
  ...common,
  encode: (settings, request) => ({
    path: "/api/generate",
    body: bodyOf(settings, request, { prompt: promptText(request.messages), raw: true }),
  }),
  carries: (feature) => RAW.has(feature),
  viaSdk: ({ ollama }, { body }) => ollama.generate(body as typeof body & GenerateRequest & { stream: true }),
};
