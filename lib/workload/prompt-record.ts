import { clip, isRecord } from "../util/text.js";
import type { Message, Prompt } from "./prompt.js";

/** One record of a prompts file. */
export interface Chat {
  id: string | null;
  messages: Prompt;
  /** How many of them are sent when the record is one request, and no conversation. */
  single: number;
  maxTokens: number | null;
}

type Fields = Record<string, unknown>;

/** Keys that hold the prompt, the likeliest first. Those of the first list hold finished conversations. */
const CONVERSATION_KEYS = ["conversations", "conversation"];
const PROMPT_KEYS = [
  ...["messages", ...CONVERSATION_KEYS, "prompt", "turns", "instruction"],
  ...["question", "problem", "query", "text_input", "text", "texts", "input"],
];
/** What an instruction works on. */
const SUBJECT_KEYS = ["input", "context"];
export const LIMIT_KEYS = [
  ...["max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens"],
  ...["output_length", "output_len", "output_tokens", "output_tokens_count"],
];
const ID_KEYS = ["custom_id", "question_id", "prompt_id", "id", "uid", "task_id"];
const ASSISTANTS = ["gpt", "chatgpt", "bard", "bing"];

/** A spreadsheet's "Max Tokens" is max_tokens. */
export const plainKey = (key: string): string => key.trim().toLowerCase().replaceAll(" ", "_");

/** A record's fields, by their plain keys. A line of an OpenAI batch has its request under `body`. */
export function fieldsOf(entry: unknown): Fields {
  if (!isRecord(entry)) return { prompt: entry };
  const own = Object.fromEntries(Object.entries(entry).map(([key, value]) => [plainKey(key), value]));
  const { body, method, url, ...rest } = own;
  return isRecord(body) && !("prompt" in own || "messages" in own) ? { ...rest, ...fieldsOf(body) } : own;
}

export const firstKey = (fields: Fields, keys: string[]): string | undefined =>
  keys.find((key) => fields[key] != null && fields[key] !== "");

export const isPromptKey = (key: string): boolean => PROMPT_KEYS.includes(key);

export const promptKeyOf = (fields: Fields, promptField: string | null): string | undefined =>
  promptField === null ? firstKey(fields, PROMPT_KEYS) : plainKey(promptField).replace(/\..*/, "");

/** NaN for what is no whole number. Three zeros after a point may be thousands, as some spreadsheets write them. */
export const countIn = (value: unknown): number =>
  /^\s*\d+(\.00?)?\s*$/.test(String(value)) ? Number(value) : Number.NaN;

/** Keys as a message lists them. */
export const keyList = (keys: string[]): string =>
  [...keys.slice(0, 20).map((key) => JSON.stringify(clip(key, 40))), ...(keys.length > 20 ? ["…"] : [])].join(
    ", ",
  );

/** The value at a key, or at a path such as `data.question`. */
function valueAt(fields: Fields, path: string): unknown {
  const step = (value: unknown, key: string) =>
    Array.isArray(value) ? value[Number(key)] : fieldsOf(value)[key];
  return fields[plainKey(path)] ?? plainKey(path).split(".").reduce<unknown>(step, fields);
}

/**
 * Null for a conversation without a question, of which the published sets have many. `used` gains the keys
 * that were read.
 */
export function chatOf(fields: Fields, promptField: string | null, used: Set<string>): Chat | null {
  const key = promptKeyOf(fields, promptField);
  const value = promptField === null ? fields[key ?? ""] : valueAt(fields, promptField);
  const inputKey = key === "instruction" ? firstKey(fields, SUBJECT_KEYS) : undefined;
  const [idKey, limitKey] = [firstKey(fields, ID_KEYS), firstKey(fields, LIMIT_KEYS)];
  for (const each of [key, idKey, ...(key === "instruction" ? SUBJECT_KEYS : [])]) if (each) used.add(each);
  const [id, limit] = [fields[idKey ?? ""], countIn(fields[limitKey ?? ""])];
  const about = {
    // JSON has rounded a larger number, which may then be another record's too.
    id: idKey && !(typeof id === "number" && id > Number.MAX_SAFE_INTEGER) ? String(id) : null,
    maxTokens: limit || null,
  };
  if (typeof value === "string" && value.trim()) {
    const input = typeof fields[inputKey ?? ""] === "string" ? String(fields[inputKey ?? ""]) : "";
    return {
      ...about,
      messages: [{ role: "user", content: input.trim() ? `${value}\n\n${input}` : value }],
      single: 1,
    };
  }
  if (!Array.isArray(value)) {
    const keys = Object.keys(fields);
    const empty = key ?? keys.find(isPromptKey);
    if (empty && String(fields[empty] ?? "?").trim() === "")
      throw new Error(`"${empty}" is empty. Fill it, or remove this record.`);
    const wanted = promptField === null ? "prompt" : `text under ${JSON.stringify(promptField)}`;
    throw new Error(
      `this record has no ${wanted}. Its keys are ${keyList(keys) || "none"}: name one in prompt_field.`,
    );
  }
  const messages = value.map(messageOf);
  // Under "messages" a record is a request, history and all. Any other list is opened by its first question.
  const last = key === "messages" ? messages.findLastIndex(isQuestion) : messages.findIndex(isQuestion);
  if (last < 0 && CONVERSATION_KEYS.includes(key as string)) return null;
  if (last < 0)
    throw new Error('this record has no text with the role "user". Add one, or remove the record.');
  return { ...about, messages, single: last + 1 };
}

const isQuestion = ({ role, content }: Message): boolean => role === "user" && content.trim() !== "";

function messageOf(turn: unknown): Message {
  const { role, from, content, value, text } = isRecord(turn) ? turn : ({ content: turn } as Fields);
  // MT-Bench and its like list only the user's turns.
  const speaker = role ?? from ?? "user";
  const parts = [content ?? value ?? text].flat().map((part) => (isRecord(part) ? part.text : part));
  if (typeof speaker !== "string" || !parts.every((part) => typeof part === "string")) {
    throw new Error(
      'a message needs a "role" and a text "content". Images and tool calls are not supported.',
    );
  }
  const name = speaker.trim().toLowerCase();
  return {
    role: name === "human" ? "user" : ASSISTANTS.includes(name) ? "assistant" : name,
    content: parts.join("\n"),
  };
}

export interface Turn {
  question: Message;
  /** What the record has between the question before and this one. */
  reply: Prompt;
}

export function turnsOf({ messages }: Chat): Turn[] {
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
