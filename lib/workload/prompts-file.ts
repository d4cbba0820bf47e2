import { extname } from "node:path";
import { LineSplitter } from "../records/split-json.js";
import { explained, UsageError } from "../util/errors.js";
import { isRecord, parseJson, plural, withoutWrapping } from "../util/text.js";
import { readTextFile } from "../util/text-file.js";
import type { Message, Prompt } from "./prompt.js";

const MAX_PROMPTS_FILE_MIB = 256;
const SHAPES = 'Give each record a "prompt", "messages", or ShareGPT\'s "conversations".';
const ASSISTANTS = ["gpt", "chatgpt", "bard", "bing"];

/** Text with a prompt a line; or JSONL or a JSON array of `prompt`, `messages` or ShareGPT records. */
export function readPromptsFile(path: string, onWarning?: (message: string) => void): Prompt[] {
  const skipped: string[] = [];
  const entries = entriesOf(readTextFile(path, "prompts file", MAX_PROMPTS_FILE_MIB), path);
  const prompts = entries.flatMap(([place, entry]) => {
    const explain = (cause: string): string => `${place}: ${cause}`;
    const prompt = explained(() => promptOf(entry), explain);
    if (!prompt) skipped.push(place);
    return prompt ? [prompt] : [];
  });
  if (prompts.length === 0)
    throw new UsageError(`${path}: the prompts file holds no prompt. Add one a line.`);
  if (skipped[0])
    onWarning?.(
      `${skipped[0]}: skipped ${plural(skipped.length, "conversation")} without a human turn, from here on.`,
    );
  return prompts;
}

type Entry<Content> = [place: string, content: Content];

const linesOf = (text: string, path: string): Entry<string>[] =>
  LineSplitter.all(text.replace(/\r\n?/g, "\n"))
    .filter((piece) => piece.text.trim())
    .map((piece) => [`${path}:${piece.line}`, piece.text.trim()]);

function entriesOf(text: string, path: string): Entry<unknown>[] {
  const looksLikeJson = /^\s*(\{\s*"(prompt|messages|conversations|id)"|\[\s*[{"])/.test(text);
  if (!/^\.(json|jsonl|ndjson)$/i.test(extname(path)) && !looksLikeJson) return linesOf(text, path);
  const json = withoutWrapping(text);
  const whole = json.trimStart().startsWith("[") ? parseRecord(path, json) : parseJson(json);
  if (whole === undefined)
    return linesOf(json, path).map(([place, line]) => [place, parseRecord(place, line)]);
  return [whole].flat().map((entry, index) => [`${path}: record ${index + 1}`, entry]);
}

const parseRecord = (place: string, json: string): unknown =>
  explained(
    () => JSON.parse(json),
    (cause) => `${place}: not valid JSON (${cause.replace(/\s+/g, " ")}). Mend or remove that record.`,
  );

/** Null for a ShareGPT conversation without a question, of which the published sets have many. */
function promptOf(entry: unknown): Prompt | null {
  const fields = isRecord(entry) ? lowerCaseKeys(entry) : { prompt: entry };
  const turns = fields.messages ?? fields.conversations ?? fields.conversation ?? fields.prompt;
  if (typeof turns === "string" && turns.trim()) return [{ role: "user", content: turns }];
  if (!Array.isArray(turns)) throw new Error(`this record has no prompt. ${SHAPES}`);

  const messages = turns.map(messageOf);
  const isUser = ({ role, content }: Message): boolean => role === "user" && content.trim() !== "";
  // A ShareGPT record is a finished conversation, whose opening question is the prompt.
  const last = fields.messages ? messages.findLastIndex(isUser) : messages.findIndex(isUser);
  if (last < 0 && (fields.conversations ?? fields.conversation)) return null;
  if (last < 0)
    throw new Error('this record has no text with the role "user". Add one, or remove the record.');
  return messages.slice(0, last + 1);
}

const lowerCaseKeys = (entry: Record<string, unknown>): Record<string, unknown> =>
  Object.fromEntries(Object.entries(entry).map(([key, value]) => [key.trim().toLowerCase(), value]));

function messageOf(turn: unknown): Message {
  const { role, from, content, value } = isRecord(turn) ? turn : ({} as Record<string, unknown>);
  const speaker = role ?? from;
  const parts = [content ?? value].flat().map((part) => (isRecord(part) ? part.text : part));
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
