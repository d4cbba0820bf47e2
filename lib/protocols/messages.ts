// Anthropic's Messages API.

import type { Settings } from "../plan/cell.js";
import { sumOf } from "../util/collections.js";
import { count, errorText, record, records, text } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { isRecord, parseJson } from "../util/text.js";
import { type Image, inlineImage, type Message, type Prompt, promptText } from "../workload/prompt.js";
import { FEATURES, isSystem, type Request } from "../workload/request.js";
import {
  type BackendRequest,
  type Decoder,
  type Protocol,
  type Spellings,
  type StreamEvent,
  spelt,
  speltAlike,
} from "./protocol.js";

const SPELLINGS: Spellings = {
  ...speltAlike("temperature", "top_p", "top_k", "thinking"),
  reasoning_effort: (effort) => ({ output_config: { effort } }),
  stop: (stop) => ({ stop_sequences: [stop].flat() }),
  tool_choice: (choice) => ({
    tool_choice: isRecord(choice)
      ? { type: "tool", name: record(choice.function).name }
      : { type: choice === "required" ? "any" : choice },
  }),
  // The fields go in the order of their names, so a tool_choice then replaces this type.
  parallel_tool_calls: (allowed) =>
    allowed ? {} : { tool_choice: { type: "auto", disable_parallel_tool_use: true } },
  response_format: (format) => ({
    output_config: { format: { type: "json_schema", schema: record(record(format).json_schema).schema } },
  }),
};
const { tools, calls, images, linkedImages } = FEATURES;
const CARRIED = new Set([tools, calls, images, linkedImages, ...Object.keys(SPELLINGS)]);

/** In chat's words, so that `finish_reason` means the same on every endpoint. */
const FINISHES = new Map<unknown, string>([
  ["end_turn", "stop"],
  ["stop_sequence", "stop"],
  ["max_tokens", "length"],
  ["tool_use", "tool_calls"],
]);

function blockOf(part: Image | string): JsonObject {
  if (typeof part === "string") return { type: "text", text: part };
  const inline = inlineImage(part);
  const source = inline
    ? { type: "base64", media_type: inline.mediaType, data: inline.base64 }
    : { type: "url", url: part.url };
  return { type: "image", source };
}

function contentOf({ content, parts, reasoning, toolCalls, resultOf }: Message): string | JsonObject[] {
  const said = [content, ...(parts ?? [])].filter(Boolean).map(blockOf);
  if (resultOf) return [{ type: "tool_result", tool_use_id: resultOf.id, content: parts ? said : content }];
  if (!(parts || reasoning || toolCalls)) return content;
  return [
    ...(reasoning ? [{ type: "thinking", thinking: reasoning, signature: "" }] : []),
    ...said,
    ...(toolCalls ?? []).map(({ id, name, arguments: json }) => ({
      type: "tool_use",
      id,
      name,
      input: parseJson(json),
    })),
  ];
}

/** The results of one reply's calls go back together, as one message of the user's. */
function messageList(prompt: Prompt): JsonObject[] {
  const turns: { role: string; content: string | JsonObject[] }[] = [];
  for (const [at, message] of prompt.entries()) {
    const results = message.resultOf && prompt[at - 1]?.resultOf && turns.at(-1)?.content;
    if (Array.isArray(results)) results.push(...(contentOf(message) as JsonObject[]));
    else turns.push({ role: message.resultOf ? "user" : message.role, content: contentOf(message) });
  }
  return turns;
}

function encode(settings: Settings, request: Request): BackendRequest {
  const { thinking, thinking_level, max_tokens } = settings;
  const system = request.messages.filter(isSystem);
  const budget = { type: "enabled", budget_tokens: Math.max(1, Number(max_tokens) - 1) };
  const body = {
    model: settings.model ?? undefined,
    system: system.length > 0 ? promptText(system) : undefined,
    messages: messageList(request.messages.filter((message) => !isSystem(message))),
    tools: request.tools?.map(({ parameters, ...tool }) => ({
      ...tool,
      input_schema: parameters ?? { type: "object" },
    })),
    max_tokens,
    temperature: settings.temperature ?? undefined,
    thinking: thinking === null ? undefined : thinking ? budget : { type: "disabled" },
    output_config: thinking_level ? { effort: thinking_level } : undefined,
    stream: settings.stream,
  };
  return { path: "/v1/messages", body: spelt(SPELLINGS, request, body) };
}

function outputOf(blocks: JsonObject[], index?: unknown): StreamEvent {
  const joined = (key: string): string => blocks.map((block) => text(block[key]) ?? "").join("");
  const toolCall = blocks
    .filter(({ type }) => type === "tool_use")
    // A streamed call opens with an empty input, which its pieces then replace.
    .map(({ name, input }) => ({
      index,
      name: text(name),
      arguments: Object.keys(record(input)).length > 0 ? JSON.stringify(input) : undefined,
    }));
  return { answer: joined("text"), reasoning: joined("thinking"), toolCall };
}

/** Servers give the true counts in the first event or in the last, so each count's latest value holds. */
function decoder(): Decoder {
  const input: Record<string, number | undefined> = {};
  function counted(usage: JsonObject): StreamEvent {
    for (const name of ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"])
      input[name] = count(usage[name]) || (input[name] ?? count(usage[name]));
    return {
      promptTokens: sumOf(Object.values(input), (tokens) => tokens ?? 0),
      cachedTokens: input.cache_read_input_tokens,
    };
  }
  const ending = (reason: unknown, usage: JsonObject): StreamEvent => ({
    ...counted(usage),
    finishReason: FINISHES.get(reason) ?? text(reason),
    completionTokens: count(usage.output_tokens),
    reasoningTokens: count(record(usage.output_tokens_details).thinking_tokens),
  });

  return (payload) => {
    const [delta, message, { index }] = [record(payload.delta), record(payload.message), payload];
    switch (payload.type) {
      case "content_block_delta":
        return text(delta.partial_json)
          ? { toolCall: [{ index, arguments: text(delta.partial_json) }] }
          : { answer: text(delta.text), reasoning: text(delta.thinking) };
      case "content_block_start":
        return outputOf([record(payload.content_block)], index);
      case "message_start":
        return { model: text(message.model), ...counted(record(message.usage)) };
      case "message_delta":
        return ending(delta.stop_reason, record(payload.usage));
      case "message_stop":
        return { done: true };
      case "message":
        return {
          ...outputOf(records(payload.content)),
          ...ending(payload.stop_reason, record(payload.usage)),
          model: text(payload.model),
          done: true,
        };
    }
    return payload.error ? { error: errorText(payload) } : {};
  };
}

export const messages: Protocol = { encode, decoder, carries: (feature) => CARRIED.has(feature) };
