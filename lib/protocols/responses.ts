// OpenAI's Responses API.

import type { ResponseCreateParams } from "openai/resources/responses/responses";
import type { Settings } from "../plan/cell.js";
import { count, errorText, record, records, text } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { isRecord } from "../util/text.js";
import type { Image, Message, Prompt } from "../workload/prompt.js";
import { FEATURES, type Request } from "../workload/request.js";
import { readTimings } from "./chat.js";
import {
  type BackendRequest,
  type CallPiece,
  type Decoder,
  type Protocol,
  type Spellings,
  type StreamEvent,
  spelt,
  speltAlike,
} from "./protocol.js";

const SPELLINGS: Spellings = {
  ...speltAlike("temperature", "top_p", "parallel_tool_calls", "truncation", "include"),
  reasoning_effort: (effort) => ({ reasoning: { effort } }),
  tool_choice: (choice) => ({
    tool_choice: isRecord(choice) ? { type: "function", name: record(choice.function).name } : choice,
  }),
  response_format: (format) => ({
    text: { format: { type: record(format).type, ...record(record(format).json_schema) } },
  }),
};
const CARRIED = new Set([...Object.values(FEATURES), ...Object.keys(SPELLINGS)]);

function itemsOf(
  { role, content, parts, reasoning, toolCalls = [], resultOf }: Message,
  at: number,
): object[] {
  const partOf = (part: Image | string): object =>
    typeof part === "string"
      ? { type: "input_text", text: part }
      : { type: "input_image", image_url: part.url, detail: part.detail ?? "auto" };
  const said = parts ? [content, ...parts].filter(Boolean).map(partOf) : content;
  if (resultOf) return [{ type: "function_call_output", call_id: resultOf.id, output: said }];
  const thought = [{ type: "reasoning_text", text: reasoning }];
  return [
    ...(reasoning ? [{ type: "reasoning", id: `rs_${at}`, summary: [], content: thought }] : []),
    // llama.cpp refuses an assistant's message without the type.
    ...(said || toolCalls.length === 0 ? [{ type: "message", role, content: said }] : []),
    ...toolCalls.map(({ id, ...call }) => ({ type: "function_call", call_id: id, ...call })),
  ];
}

export const responseItems = (prompt: Prompt): JsonObject[] => prompt.flatMap(itemsOf) as JsonObject[];

function encode(settings: Settings, request: Request): BackendRequest {
  const { thinking, thinking_level } = settings;
  const body = {
    model: settings.model ?? undefined,
    input: responseItems(request.messages),
    // Unlike chat, this API holds calls to the schema unless it is told not to.
    tools: request.tools?.map((tool) => ({ type: "function", strict: false, ...tool })),
    max_output_tokens: settings.max_tokens,
    temperature: settings.temperature ?? undefined,
    reasoning: thinking === null ? undefined : { effort: thinking ? (thinking_level ?? "medium") : "none" },
    stream: settings.stream,
    store: false,
  };
  return { path: "/v1/responses", body: spelt(SPELLINGS, request, body) };
}

const textsOf = (parts: unknown): string =>
  records(parts)
    .map((part) => text(part.text ?? part.refusal) ?? "")
    .join("");

/** Closing events repeat what the deltas have said, so they count only for a call that had none. */
function decoder({ max_tokens: limit }: Settings): Decoder {
  const calls: { id: unknown; hasArguments: boolean }[] = [];
  const indexOf = (id: unknown): number => calls.findLastIndex((call) => !id || !call.id || call.id === id);

  function pieceAt(index: number, json: unknown, name?: unknown): CallPiece[] {
    const call = calls[index];
    if (call && text(json)) call.hasArguments = true;
    return [{ index, name: text(name), arguments: text(json) }];
  }
  const opened = ({ id, name, arguments: json }: JsonObject): CallPiece[] =>
    pieceAt(calls.push({ id, hasArguments: false }) - 1, json, name);
  function closed(item: JsonObject): CallPiece[] | undefined {
    const index = indexOf(item.id);
    if (index < 0) return opened(item);
    return calls[index]?.hasArguments ? undefined : pieceAt(index, item.arguments);
  }

  function ending(response: JsonObject, timings: unknown): StreamEvent {
    const [usage, { reason }] = [record(response.usage), record(response.incomplete_details)];
    if (response.status === "failed" || response.error) return { error: errorText(response) };
    const made = records(response.output).filter(({ type }) => type === "function_call");
    const toolCall = calls.length === 0 ? made.flatMap(opened) : undefined;
    const event: StreamEvent = { done: true, model: text(response.model), toolCall };
    if (timings) readTimings(record(timings), event);
    event.promptTokens = count(usage.input_tokens);
    event.completionTokens = count(usage.output_tokens);
    event.cachedTokens = count(record(usage.input_tokens_details).cached_tokens) ?? event.cachedTokens;
    event.reasoningTokens = count(record(usage.output_tokens_details).reasoning_tokens);
    // Ollama and llama.cpp say `completed` at the limit too.
    const isAtLimit = reason === "max_output_tokens" || Number(event.completionTokens) >= Number(limit);
    event.finishReason = isAtLimit ? "length" : calls.length > 0 ? "tool_calls" : "stop";
    if (!isAtLimit && response.status !== "completed" && response.status)
      event.error = `the server ended the stream: ${text(reason) ?? response.status}`;
    return event;
  }

  function whole(response: JsonObject): StreamEvent {
    const ofType = (type: string) => records(response.output).filter((item) => item.type === type);
    return {
      answer: ofType("message")
        .map(({ content }) => textsOf(content))
        .join(""),
      reasoning: ofType("reasoning")
        .map(({ content, summary }) => textsOf(content) || textsOf(summary))
        .join(""),
      ...ending(response, response.timings),
    };
  }

  return (payload) => {
    const item = record(payload.item);
    switch (payload.type) {
      case "response.output_text.delta":
      case "response.refusal.delta":
        return { answer: text(payload.delta) };
      case "response.reasoning_text.delta":
      case "response.reasoning_summary_text.delta":
        return { reasoning: text(payload.delta) };
      case "response.function_call_arguments.delta":
        return { toolCall: pieceAt(indexOf(payload.item_id), payload.delta) };
      case "response.output_item.added":
        return item.type === "function_call" ? { toolCall: opened(item) } : {};
      case "response.output_item.done":
        return item.type === "function_call" ? { toolCall: closed(item) } : {};
      case "response.completed":
      case "response.incomplete":
      case "response.failed":
        return ending(record(payload.response), payload.timings);
    }
    if (payload.error || payload.type === "error") return { error: errorText(payload) };
    return payload.output ? whole(payload) : {};
  };
}

export const responses: Protocol = {
  encode,
  decoder,
  carries: (feature) => CARRIED.has(feature),
  viaSdk: ({ openai }, { body }) => openai.responses.create(body as typeof body & ResponseCreateParams),
};
