import { record } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { plainKey } from "../util/spelling.js";
import { clip, isRecord, parseJson } from "../util/text.js";
import { extrasOf } from "./extras-record.js";
import { imagesUnder, messagesOf, refuseUnsent } from "./message-record.js";
import type { Image, Message, Prompt } from "./prompt.js";
import type { Extras } from "./request.js";
import type { Records } from "./spool.js";

/** One record of a prompts file. */
export interface Chat extends Extras {
  id: string | null;
  messages: Prompt;
  /** How many of them are sent when the record is one request, and no conversation. */
  single: number;
  maxTokens: number | null;
}

export type Prompts = Records<Chat>;

/** Keys that hold the prompt, the likeliest first. Those of the first list hold finished conversations. */
const CONVERSATION_KEYS = ["conversations", "conversation"];
const PROMPT_KEYS = [
  ...["messages", ...CONVERSATION_KEYS, "prompt", "turns", "instruction"],
  ...["question", "problem", "query", "text_input", "text", "texts", "input"],
];
/** In the Responses API, `text` is a mapping that shapes the reply. */
const BESIDE_TEXT = PROMPT_KEYS.filter((key) => key !== "text");
/** What a question is about, which goes before it; and what an instruction works on, which follows it. */
const PASSAGE_KEYS = ["context", "contexts", "passage", "passages"];
const SUBJECT_KEYS = ["input", ...PASSAGE_KEYS];
const CHOICE_KEYS = ["choices", "options"];
const SYSTEM_KEYS = ["system", "system_prompt", "system_message"];
/** A table's cell holds a list of messages as text. */
const MESSAGES_START = /^\s*\[\s*\{\s*["'](role|from|content)["']\s*:/;
export const LIMIT_KEYS = [
  ...["max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens"],
  ...["output_length", "output_len", "output_tokens", "output_tokens_count"],
];
const ID_KEYS = ["custom_id", "question_id", "prompt_id", "id", "uid", "task_id"];

/** The request of a line of a batch: OpenAI's has it under `body`, and Anthropic's under `params`. */
export function bodyOf(entry: unknown): JsonObject | undefined {
  const { body, params, custom_id, prompt, messages } = record(entry);
  const request = body ?? (custom_id === undefined ? undefined : params);
  return isRecord(request) && prompt === undefined && messages === undefined ? request : undefined;
}

/** A record's fields, and those of its body, by their plain keys. */
export function fieldsOf(entry: unknown): JsonObject {
  if (!isRecord(entry)) return { prompt: entry };
  const own = Object.fromEntries(Object.entries(entry).map(([key, value]) => [plainKey(key), value]));
  const request = bodyOf(own);
  if (!request) return own;
  const { body, params, method, url, ...rest } = own;
  return { ...rest, ...fieldsOf(request) };
}

export const firstKey = (fields: JsonObject, keys: string[]): string | undefined =>
  keys.find((key) => fields[key] != null && fields[key] !== "");

export const isPromptKey = (key: string): boolean => PROMPT_KEYS.includes(key);

export const promptKeyOf = (fields: JsonObject, promptField: string | null): string | undefined =>
  promptField === null
    ? firstKey(fields, isRecord(fields.text) ? BESIDE_TEXT : PROMPT_KEYS)
    : plainKey(promptField).replace(/\..*/, "");

/** NaN for what is no whole number. Three zeros after a point may be thousands, as some spreadsheets write them. */
export const countIn = (value: unknown): number =>
  /^\s*\d+(\.00?)?\s*$/.test(String(value)) ? Number(value) : Number.NaN;

/** Keys as a message lists them. */
export const keyList = (keys: string[]): string =>
  [...keys.slice(0, 20).map((key) => JSON.stringify(clip(key, 40))), ...(keys.length > 20 ? ["…"] : [])].join(
    ", ",
  );

/** The value at a key, or at a path such as `data.question`. */
function valueAt(fields: JsonObject, path: string): unknown {
  const step = (value: unknown, key: string) =>
    Array.isArray(value) ? value[Number(key)] : fieldsOf(value)[key];
  return fields[plainKey(path)] ?? plainKey(path).split(".").reduce<unknown>(step, fields);
}

/**
 * Null for a conversation without a question, of which the published sets have many. `used` gains the keys
 * that were read. All of a batch line's `body` is sent.
 */
export function chatOf(
  fields: JsonObject,
  promptField: string | null,
  used: Set<string>,
  body?: JsonObject,
): Chat | null {
  const key = promptKeyOf(fields, promptField);
  const value = promptField === null ? fields[key ?? ""] : valueAt(fields, promptField);
  const [idKey, limitKey] = [firstKey(fields, ID_KEYS), firstKey(fields, LIMIT_KEYS)];
  for (const each of [key, idKey]) if (each) used.add(each);
  const list = typeof value === "string" && MESSAGES_START.test(value) ? listIn(value) : value;
  // A text that prompt_field names is the whole prompt.
  const isWhole = promptField === null || typeof list !== "string";
  if (isWhole) refuseUnsent(fields);
  const images = isWhole ? imagesUnder(fields, used) : [];
  const textsUnder = (keys: string[]): string[] =>
    keys
      .filter((each) => each !== key && each in fields && used.add(each))
      .flatMap((each) => textsIn(each, fields[each]));
  const [id, limit] = [fields[idKey ?? ""], countIn(fields[limitKey ?? ""])];
  const about = {
    // JSON has rounded a larger number, which may then be another record's too.
    id: idKey && !(typeof id === "number" && id > Number.MAX_SAFE_INTEGER) ? String(id) : null,
    maxTokens: limit || null,
    ...(isWhole && extrasOf(fields, body, used)),
  };
  const added = (keys: string[]): string[] => (promptField === null ? textsUnder(keys) : []);
  const system = added(key === "input" ? [...SYSTEM_KEYS, "instructions"] : SYSTEM_KEYS).map((content) => ({
    role: "system",
    content,
  }));
  if (typeof list === "string" && list.trim()) {
    const parts =
      key === "instruction"
        ? [list, ...textsUnder(SUBJECT_KEYS)]
        : [
            ...added(PASSAGE_KEYS).filter((passage) => !list.includes(passage.trim())),
            list,
            ...added(key === "question" ? CHOICE_KEYS : []),
          ];
    const messages = withImages([...system, { role: "user", content: parts.join("\n\n") }], images);
    return { ...about, messages, single: messages.length };
  }
  if (!Array.isArray(list)) {
    const keys = Object.keys(fields);
    const empty = key ?? keys.find(isPromptKey);
    if (empty && String(fields[empty] ?? "?").trim() === "")
      throw new Error(`"${empty}" is empty. Fill it, or remove this record.`);
    const wanted = promptField === null ? "prompt" : `text under ${JSON.stringify(promptField)}`;
    throw new Error(
      `this record has no ${wanted}. Its keys are ${keyList(keys) || "none"}: name one in prompt_field.`,
    );
  }
  // BFCL has a list of messages for each turn.
  const own = messagesOf(list.flat());
  const messages = withImages(own[0]?.content === system[0]?.content ? own : [...system, ...own], images);
  const isConversation = CONVERSATION_KEYS.includes(key as string);
  const first = messages.findIndex(isQuestion);
  if (first < 0 && isConversation) return null;
  if (first < 0)
    throw new Error('this record has no text with the role "user". Add one, or remove the record.');
  // A finished conversation, or a list of turns, is opened by its first question. Any other list is one request.
  const isRequest = key === "messages" || !(isConversation || key === "turns" || !list.some(isRecord));
  const last = isRequest ? messages.findLastIndex(isAsked) : first;
  return { ...about, messages, single: last + 1 };
}

function textsIn(key: string, value: unknown): string[] {
  const parts = [value ?? []].flat().map((part) => (record(part).type === "text" ? record(part).text : part));
  if (!parts.every((part) => typeof part === "string"))
    throw new Error(
      `"${key}" is part of the prompt, and is not text. Make it text, or name the whole prompt in prompt_field.`,
    );
  return parts.filter((text) => text.trim());
}

function listIn(text: string): unknown {
  const list = parseJson(text);
  if (list) return list;
  throw new Error("this list of messages is not JSON. Export the file as JSONL.");
}

/** Replies that end a record are what the model is to write. */
const isAsked = ({ role, content, parts, resultOf }: Message): boolean =>
  role !== "assistant" && (content.trim() !== "" || !!(parts ?? resultOf));

const isQuestion = (message: Message): boolean => message.role === "user" && isAsked(message);

/** A record's own images follow its first question. */
function withImages(messages: Prompt, images: Image[]): Prompt {
  const at = images.length > 0 ? messages.findIndex(isQuestion) : -1;
  return messages.map((each, index) =>
    index === at ? { ...each, parts: [...(each.parts ?? []), ...images] } : each,
  );
}

interface Question {
  question: Message;
  /** What the record has between the question before and this one. */
  reply: Prompt;
}

export function turnsOf({ messages }: Chat): Question[] {
  const places = messages.flatMap((message, at) => (isQuestion(message) ? at : []));
  return places.map((at, turn) => ({
    question: messages[at] as Message,
    reply: messages.slice((places[turn - 1] ?? at) + 1, at),
  }));
}

/** The messages that a cell with so many `turns` reads; without turns, those of the one request. */
export function usedMessages({ messages, single }: Chat, turns: number | "all" | null | undefined): Prompt {
  if (!turns) return messages.slice(0, single);
  const places = messages.flatMap((message, at) => (isQuestion(message) ? at : []));
  return messages.slice(
    0,
    ((turns === "all" ? undefined : places[turns - 1]) ?? (places.at(-1) as number)) + 1,
  );
}
