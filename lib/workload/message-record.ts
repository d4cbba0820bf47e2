import { record, records, text } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { clip, isRecord, sha256 } from "../util/text.js";
import type { Image, Message, Prompt, ToolCall } from "./prompt.js";

// Messages as files hold them: in the words of OpenAI's two APIs, Anthropic's, Ollama's, or a data set's.

/** Parts of a prompt that cannot be sent, as keys of a record or of a message. */
const UNSENT_KEYS = ["history", "previous_response_id", "audio", "audios", "video", "videos", "attachments"];
const UNSENT_ROLES = ["function_call", "function_response", "observation"];
const IMAGE_KEYS = ["image", "images", "image_url"];
const TEXT_TYPES = [undefined, "message", "text", "input_text", "output_text"];
const ROLES = new Map([
  ["human", "user"],
  ...["gpt", "chatgpt", "bard", "bing"].map((name) => [name, "assistant"] as const),
  ...["function", "ipython"].map((name) => [name, "tool"] as const),
]);
/** How each kind of image starts in base64. Ollama's files do not name the kind, and the other APIs need it. */
const IMAGE_STARTS = { iVBORw0KGg: "png", "/9j/": "jpeg", R0lGOD: "gif", UklGR: "webp" };

export const isEmpty = (value: unknown): boolean =>
  !value || value === "[]" || (Array.isArray(value) && value.length === 0);

export const unsent = (part: string, remedy = "remove that part or the record"): Error =>
  new Error(
    `this record has ${part}, which cannot be sent. Without it the prompt would be another, so ${remedy}, or name a text that stands alone in prompt_field.`,
  );

export function refuseUnsent(fields: JsonObject): void {
  const key = UNSENT_KEYS.find((each) => !isEmpty(fields[each]));
  if (key) throw unsent(`"${key}"`);
}

function imageOf(value: unknown): Image {
  const { url: address = value, detail, data, media_type } = record(value);
  const given = text(data) ?? text(address) ?? "";
  const kind = Object.entries(IMAGE_STARTS).find(([start]) => given.startsWith(start))?.[1];
  const mediaType = text(media_type) ?? (kind && `image/${kind}`);
  const url = /^(data:[^,]*;base64,|https?:\/\/)/.test(given)
    ? given
    : mediaType && `data:${mediaType};base64,${given}`;
  if (!url)
    throw unsent(
      "an image that is neither base64 nor an http address",
      "put the image into the file as a data: URL",
    );
  return { url, detail: text(detail), sha256: sha256(url) };
}

export function imagesUnder(fields: JsonObject, used?: Set<string>): Image[] {
  const keys = IMAGE_KEYS.filter((key) => !isEmpty(fields[key]));
  for (const key of keys) used?.add(key);
  return keys.flatMap((key) => [fields[key]].flat().map(imageOf));
}

function callOf(value: unknown): ToolCall {
  const { id, call_id, function: called = value } = record(value);
  const { name, input, arguments: given = input ?? {} } = record(called);
  if (!text(name)) throw new Error('a tool call needs a "name". Mend or remove this record.');
  return {
    id: text(call_id ?? id) ?? "",
    name: name as string,
    arguments: typeof given === "string" ? given : JSON.stringify(given),
  };
}

const malformed = (): Error =>
  new Error('a message needs a "role" and a text "content". Mend or remove this record.');

/** The message that a content makes, after any tool results that it holds. */
function withContent(role: string, content: unknown[]): Prompt {
  const [message, results] = [{ role, content: "" } as Message, [] as Prompt];
  const parts: (Image | string)[] = [];
  for (const each of content) {
    const part = isRecord(each) ? each : { text: each };
    const { type } = part;
    if (type === "tool_use") message.toolCalls = [...(message.toolCalls ?? []), callOf(part)];
    else if (type === "tool_result") results.push(resultOf(part.tool_use_id, part.content));
    else if (type === "thinking" || type === "redacted_thinking") message.reasoning = text(part.thinking);
    else if (type === "image_url" || type === "image")
      parts.push(imageOf(part.image_url ?? part.source ?? part.image ?? part));
    else if (type === "input_image") parts.push(imageOf({ url: part.image_url, detail: part.detail }));
    else if (!TEXT_TYPES.includes(type as string))
      throw unsent(`a part of the type ${JSON.stringify(clip(String(type), 40))}`);
    else if (typeof part.text !== "string") throw malformed();
    else parts.push(typeof parts.at(-1) === "string" ? `${parts.pop()}\n${part.text}` : part.text);
  }
  if (results.length > 0 && parts.length === 0) return results;
  if (typeof parts[0] === "string") message.content = parts.shift() as string;
  return [...results, parts.length > 0 ? { ...message, parts } : message];
}

const resultOf = (id: unknown, content: unknown): Message => ({
  ...(withContent("tool", [content ?? ""].flat())[0] as Message),
  resultOf: { id: text(id) ?? "", name: "" },
});

export function entryMessages(entry: unknown): Prompt {
  const fields: JsonObject = isRecord(entry) ? entry : { content: entry };
  const { type, role, from, tool_results } = fields;
  if (type === "function_call") return [{ role: "assistant", content: "", toolCalls: [callOf(fields)] }];
  if (type === "function_call_output") return [resultOf(fields.call_id, fields.output)];
  if (type === "reasoning") {
    const thoughts = records(isEmpty(fields.content) ? fields.summary : fields.content).map(
      (part) => part.text,
    );
    return [{ role: "assistant", content: "", reasoning: text(thoughts.join("\n")) }];
  }
  // A list may hold typed parts in place of messages. MT-Bench and its like list only the user's turns.
  if (!(role ?? from) && !TEXT_TYPES.includes(type as string)) return withContent("user", [fields]);
  const speaker = role ?? from ?? "user";
  if (typeof speaker !== "string") throw malformed();
  const name = ROLES.get(speaker.trim().toLowerCase()) ?? speaker.trim().toLowerCase();
  if (UNSENT_ROLES.includes(name))
    throw unsent(`a message with the role "${name}"`, "write calls and results as OpenAI's API does");
  refuseUnsent(fields);
  const said = fields.content ?? fields.value ?? fields.text;
  if (name === "tool")
    return (tool_results ? records(tool_results) : [{ ...fields, content: said }]).map((each: JsonObject) =>
      resultOf(each.tool_call_id, each.content),
    );
  const calls = [fields.tool_calls, fields.function_call]
    .flatMap((each) => (isEmpty(each) ? [] : each))
    .map(callOf);
  const images = imagesUnder(fields).map((image_url) => ({ type: "image_url", image_url }));
  const reasoning = text(fields.reasoning_content ?? fields.reasoning ?? fields.thinking);
  if (said == null && calls.length + images.length === 0 && !reasoning) throw malformed();
  const own = withContent(name, [said ?? [], images].flat());
  return own.map((message) =>
    message.resultOf
      ? message
      : {
          ...message,
          ...(text(fields.name) && { name: text(fields.name) }),
          ...(reasoning && { reasoning }),
          ...(calls.length > 0 && { toolCalls: calls }),
        },
  );
}

/** The Responses API has a reply's reasoning, its text and each of its calls as items of their own. */
function joinReply(messages: Prompt, entry: unknown, next: Message): boolean {
  const last = messages.at(-1);
  const isOpen = last?.content === "" && "reasoning" in last && !last.toolCalls;
  if (
    last?.role !== "assistant" ||
    next.role !== "assistant" ||
    !(isOpen || record(entry).type === "function_call")
  )
    return false;
  last.content ||= next.content;
  if (next.toolCalls) last.toolCalls = [...(last.toolCalls ?? []), ...next.toolCalls];
  return true;
}

/** Ollama's files give calls no ids, and the others give results no names. Each API needs one or the other. */
function linkResults(messages: Prompt): void {
  let [open, count] = [[] as ToolCall[], 0];
  for (const message of messages) {
    // Mistral's template wants nine letters and digits.
    for (const call of message.toolCalls ?? []) call.id ||= `call${String(++count).padStart(5, "0")}`;
    open = message.toolCalls ?? open;
    const { resultOf: result } = message;
    if (!result) continue;
    const call = open.find(({ id }) => id === result.id || !result.id);
    if (!call && !result.id) throw new Error("a tool's result follows no call. Mend or remove this record.");
    if (call) message.resultOf = { id: call.id, name: call.name };
    open = open.filter((each) => each !== call);
  }
}

/** As they stand, with each reply as one message. */
export function joinedMessages(entries: unknown[]): Prompt {
  const messages: Prompt = [];
  for (const entry of entries)
    for (const message of entryMessages(entry))
      if (!joinReply(messages, entry, message)) messages.push(message);
  return messages;
}

/** Chat templates show earlier reasoning only among tool calls, so without any it is left out. */
export function messagesOf(entries: unknown[]): Prompt {
  const messages = joinedMessages(entries);
  linkResults(messages);
  if (!messages.some(({ toolCalls }) => toolCalls)) for (const message of messages) delete message.reasoning;
  return messages;
}
