// OpenAI's chat completions, and its plain completions, whose replies are alike.

import type { ChatCompletionCreateParams, CompletionCreateParams } from "openai/resources";
import type { Settings } from "../plan/cell.js";
import { amount, count, errorText, record, records, text } from "../util/loose.js";
import { isRecord } from "../util/text.js";
import { type Image, type Message, type Prompt, promptText } from "../workload/prompt.js";
import { FEATURES, type Request } from "../workload/request.js";
import type { CallPiece, Protocol, StreamEvent } from "./protocol.js";

const MAX_PART_DEPTH = 6;
const FAILED_FINISHES = new Set(["abort", "error", "content_filter"]);

/** What every compatible server takes. `max_completion_tokens` is left out: Ollama ignores it. */
const common = (settings: Settings, { fields }: Request): Record<string, unknown> => ({
  max_tokens: settings.max_tokens,
  temperature: settings.temperature ?? undefined,
  seed: settings.seed ?? undefined,
  stream: settings.stream,
  stream_options: settings.stream ? { include_usage: true } : undefined,
  ...fields,
});

function messageOf({ role, name, content, parts, reasoning, toolCalls, resultOf }: Message): object {
  const partOf = (part: Image | string): object =>
    typeof part === "string"
      ? { type: "text", text: part }
      : { type: "image_url", image_url: { url: part.url, detail: part.detail } };
  return {
    role,
    name,
    content: parts ? [content, ...parts].filter(Boolean).map(partOf) : content,
    reasoning_content: reasoning,
    tool_calls: toolCalls?.map(({ id, ...call }) => ({ id, type: "function", function: call })),
    tool_call_id: resultOf?.id,
  };
}

export const functionTools = ({ tools }: Request): object[] | undefined =>
  tools?.map((tool) => ({ type: "function", function: tool }));

export const chatMessages = (prompt: Prompt): object[] => prompt.map(messageOf);

export const chat: Protocol = {
  encode: (settings, request) => ({
    path: "/v1/chat/completions",
    body: {
      model: settings.model ?? undefined,
      messages: chatMessages(request.messages),
      tools: functionTools(request),
      ...common(settings, request),
    },
  }),
  decoder: () => decode,
  carries: () => true,
  viaSdk: ({ openai }, { body }) =>
    openai.chat.completions.create(body as typeof body & ChatCompletionCreateParams),
};

const NEEDS_TEMPLATE: string[] = [FEATURES.tools, FEATURES.calls, FEATURES.images];

export const completions: Protocol = {
  encode: (settings, request) => ({
    path: "/v1/completions",
    body: {
      model: settings.model ?? undefined,
      prompt: promptText(request.messages),
      ...common(settings, request),
    },
  }),
  decoder: () => decode,
  carries: (feature) => !NEEDS_TEMPLATE.includes(feature),
  viaSdk: ({ openai }, { body }) => openai.completions.create(body as typeof body & CompletionCreateParams),
};

export function decode(payload: Record<string, unknown>): StreamEvent {
  if (payload.error || payload.object === "error") return { error: errorText(payload) };
  const choices = Array.isArray(payload.choices) ? payload.choices : [];
  const choice = record(choices[0]);
  if (choices.length > 1 || count(choice.index)) {
    return { error: "the reply has several choices, which one line cannot time. Remove n from extra_body" };
  }
  const delta = record(choice.delta ?? choice.message);
  const finishReason = text(choice.finish_reason);
  const event: StreamEvent = {
    answer:
      text(delta.content) ?? text(choice.text) ?? text(delta.refusal) ?? partsText(delta.content, false),
    // Servers send the same reasoning under several of these names.
    reasoning:
      textIn(delta.reasoning) ??
      textIn(delta.reasoning_content) ??
      textIn(delta.thinking ?? delta.reasoning_text ?? delta.reasoning_details ?? delta.thinking_blocks) ??
      partsText(delta.content, true),
    toolCall: delta.tool_calls ? records(delta.tool_calls).map(callPiece) : undefined,
    finishReason,
    error:
      finishReason && FAILED_FINISHES.has(finishReason)
        ? `the server ended the stream: ${finishReason}`
        : undefined,
    model: text(payload.model),
    mayBeRunning: choices.length > 0,
  };
  if (payload.timings) readTimings(record(payload.timings), event);
  if (payload.metrics) readMetrics(record(payload.metrics), event);
  if (payload.usage) readUsage(record(payload.usage), event);
  return event;
}

function callPiece({ index, id, function: called }: Record<string, unknown>): CallPiece {
  const { name, arguments: json } = record(called);
  return {
    index,
    id: text(id),
    name: text(name),
    arguments: isRecord(json) ? JSON.stringify(json) : text(json),
  };
}

/** The text of a value that is text, a typed part, or a list of either. */
function textIn(value: unknown, depth = 0): string | undefined {
  if (typeof value !== "object" || value === null || depth > MAX_PART_DEPTH) return text(value);
  if (Array.isArray(value)) return text(value.map((part) => textIn(part, depth + 1) ?? "").join(""));
  const part = record(value);
  return textIn(
    part.text ?? part.thinking ?? part.reasoning ?? part.summary ?? part.content ?? part.refusal,
    depth + 1,
  );
}

/** Of a `content` that is made of typed parts, the reasoning or the rest. */
function partsText(content: unknown, ofReasoning: boolean): string | undefined {
  if (typeof content !== "object" || content === null) return undefined;
  const isReasoning = (part: unknown): boolean =>
    /think|reason|thought/.test(String(record(part).type)) || record(part).thought === true;
  return textIn([content].flat().filter((part) => isReasoning(part) === ofReasoning));
}

/** llama.cpp's, which also reach `backend: openai`. */
export function readTimings(timings: Record<string, unknown>, event: StreamEvent): void {
  const fresh = count(timings.prompt_n);
  event.cachedTokens = count(timings.cache_n);
  event.promptTokens = fresh === undefined ? undefined : fresh + (event.cachedTokens ?? 0);
  event.completionTokens = count(timings.predicted_n);
  event.draftTokens = count(timings.draft_n);
  event.acceptedDraftTokens = count(timings.draft_n_accepted);
  event.prefillMs = amount(timings.prompt_ms);
  event.decodeMs = amount(timings.predicted_ms);
}

/** vLLM's, under --enable-per-request-metrics. Its time to the first token starts when the queue ends. */
function readMetrics(metrics: Record<string, unknown>, event: StreamEvent): void {
  const speculation = record(metrics.speculative_decoding);
  event.queueMs = amount(metrics.queue_time_ms);
  event.prefillMs ??= amount(metrics.time_to_first_token_ms);
  event.decodeMs ??= amount(metrics.generation_time_ms);
  event.draftTokens ??= count(speculation.num_draft_tokens);
  event.acceptedDraftTokens ??= count(speculation.num_accepted_draft_tokens);
}

function readUsage(usage: Record<string, unknown>, event: StreamEvent): void {
  event.promptTokens = count(usage.prompt_tokens) || event.promptTokens;
  event.completionTokens = count(usage.completion_tokens) || event.completionTokens;
  event.totalTokens = count(usage.total_tokens) || undefined;
  event.cachedTokens = count(record(usage.prompt_tokens_details).cached_tokens) ?? event.cachedTokens;
  event.reasoningTokens = count(
    record(usage.completion_tokens_details).reasoning_tokens ?? usage.reasoning_tokens,
  );
}
