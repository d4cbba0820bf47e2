import { statSync } from "node:fs";
import { readJson } from "../records/read-json.js";
import { LineSplitter } from "../records/split-json.js";
import { bestBy, countOf } from "../util/collections.js";
import { explained, UsageError, unlessThrown } from "../util/errors.js";
import { onDemand } from "../util/on-demand.js";
import { clip, MIB, parseJson, plural, withoutWrapping } from "../util/text.js";
import { readTextFile } from "../util/text-file.js";
import {
  type Chat,
  chatOf,
  fieldsOf,
  hasPromptKey,
  LIMIT_KEYS,
  turnsOf,
  usedMessages,
} from "./prompt-record.js";

/** Up to the first, a file is read whole. A larger one must be JSON, and is streamed. */
const [MAX_WHOLE_MIB, MAX_MIB] = [256, 2048];
const csv = onDemand<typeof import("csv-parse/sync")>("csv-parse/sync");

/** What the cells that use a file want of it. */
export interface PromptsWanted {
  field: string | null;
  /** Each cell's `turns`. Messages that none of them sends are not kept. */
  turns: (number | "all" | null)[];
  recordedReplies: boolean;
  ownLimits: boolean;
  /** Release 0.1.0 read a table as text, header and all, and its runs resume so. */
  asText?: boolean;
}

type Entry<Content = unknown> = [place: string, content: Content];

export const isTable = (path: string): boolean => /\.[ct]sv$/i.test(path);

/** Text with a prompt a line; JSONL or a JSON array of records; or a table with a header. */
export async function readPromptsFile(
  path: string,
  wanted: PromptsWanted,
  warn: (message: string) => void = () => {},
): Promise<Chat[]> {
  const [chats, skipped]: [Chat[], string[]] = [[], []];
  const [seen, used] = [new Set<string>(), new Set(wanted.ownLimits ? LIMIT_KEYS : [])];
  let count = 0;
  for await (const entries of entriesOf(path, wanted, warn)) {
    for (const [place, entry] of entries) {
      const fields = fieldsOf(entry);
      for (const key in fields) if (seen.size < 100) seen.add(key);
      const chat = explained(
        () => checked(chatOf(fields, wanted.field, used), wanted),
        (cause) => `${place}: ${cause}`,
      );
      count++;
      if (chat) chats.push({ ...chat, id: chat.id ?? String(count), messages: keptMessages(chat, wanted) });
      else skipped.push(place);
    }
  }
  if (chats.length === 0) throw new UsageError(`${path}: the prompts file holds no prompt. Add one a line.`);
  if (skipped[0])
    warn(
      `${skipped[0]}: skipped ${plural(skipped.length, "conversation")} without a human turn, from here on.`,
    );
  const ignored = [...seen].filter((key) => !used.has(key));
  if (ignored.length > 0) warn(ignoredKeys(path, ignored));
  const most = Math.max(...wanted.turns.map((turns) => (typeof turns === "number" ? turns : 1)));
  const short = most > 1 ? countOf(chats, (chat) => turnsOf(chat).length < most) : 0;
  if (short > 0)
    warn(
      `${path}: of ${plural(chats.length, "conversation")}, ${short.toLocaleString("en-US")} have fewer than ${most} turns, and end early.`,
    );
  return chats;
}

function checked(chat: Chat | null, { ownLimits, recordedReplies }: PromptsWanted): Chat | null {
  if (chat && ownLimits && chat.maxTokens === null)
    throw new Error(
      `max_tokens is file, but this record has no whole number under ${LIMIT_KEYS.join(", ")}. Add one, or give max_tokens a number.`,
    );
  const hasNoReplies = chat?.messages.every(({ role }) => role !== "assistant");
  if (recordedReplies && hasNoReplies && turnsOf(chat as Chat).length > 1)
    throw new Error("history is recorded, but this record has no replies. Use history: live.");
  return chat;
}

function keptMessages(chat: Chat, { turns }: PromptsWanted): Chat["messages"] {
  return chat.messages.slice(0, Math.max(...turns.map((each) => usedMessages(chat, each).length)));
}

function ignoredKeys(path: string, keys: string[]): string {
  const hints = [
    keys.some((key) => LIMIT_KEYS.includes(key)) && " max_tokens: file would take each record's own limit.",
    keys.includes("timestamp") &&
      " As a trace_file, under load: trace, it would be sent on its own schedule.",
  ];
  const names = keys.slice(0, 12).map((key) => JSON.stringify(clip(key, 40)));
  return `${path}: these keys are ignored: ${names.join(", ")}${keys.length > 12 ? ", …" : ""}.${hints.filter(Boolean).join("")}`;
}

async function* entriesOf(
  path: string,
  wanted: PromptsWanted,
  onWarning: (message: string) => void,
): AsyncGenerator<Entry[]> {
  const mib = (unlessThrown(() => statSync(path).size) ?? 0) / MIB;
  const isJson = /\.(json|jsonl|ndjson)(\.gz)?$/i.test(path);
  if (isJson && mib > MAX_MIB)
    throw new UsageError(`${path}: the prompts file is over the limit of ${MAX_MIB} MiB. Use a part of it.`);
  if (isJson && (mib > MAX_WHOLE_MIB || /\.gz$/i.test(path))) {
    for await (const batch of readJson(path, { onWarning }))
      yield batch.map(({ line, value }) => [`${path}:${line}`, value]);
    return;
  }
  const text = readTextFile(path, "prompts file", MAX_WHOLE_MIB);
  const looksLikeJson =
    /^\s*(\{\s*"(prompt|messages|conversations|id|question_id|custom_id|instruction)"|\[\s*[{"])/.test(text);
  if (isJson || looksLikeJson) yield recordsOf(withoutWrapping(text), path);
  else yield (isTable(path) && !wanted.asText && rowsOf(text, path, wanted.field)) || linesOf(text, path);
}

const linesOf = (text: string, path: string): Entry<string>[] =>
  LineSplitter.all(text.replace(/\r\n?/g, "\n"))
    .filter((piece) => piece.text.trim())
    .map((piece) => [`${path}:${piece.line}`, piece.text.trim()]);

function recordsOf(json: string, path: string): Entry[] {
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

/** A table's delimiter: whichever its header has most of, as spreadsheets in many countries write semicolons. */
export const delimiterOf = (header: string): string =>
  bestBy([",", "\t", ";"], (mark) => header.split(mark).length) as string;

/** Null for a file whose first line is a sentence, and so no header. */
function rowsOf(text: string, path: string, field: string | null): Entry[] | null {
  const table = text.trimStart().replace(/\r\n?/g, "\n");
  const [header = ""] = table.split("\n", 1);
  const delimiter = delimiterOf(header);
  const names = header.split(delimiter).map((name) => name.replaceAll('"', "").trim());
  if (field === null && !hasPromptKey(names) && names.some((name) => /[?.!]$|\s.*\s/.test(name))) return null;
  const options = {
    // A lone column needs no quotes around its commas.
    delimiter: names.length > 1 ? delimiter : "\0",
    columns: true,
    info: true,
    skip_records_with_empty_values: true,
    skip_empty_lines: true,
    relax_quotes: true,
  } as const;
  const rows = explained(
    () => csv().parse<{ record: object; info: { lines: number } }>(table, options),
    (cause) =>
      `${path}: not a valid table (${cause}). Put quotes around a prompt that holds a comma or a line break.`,
  );
  return rows.map(({ record, info }) => [`${path}:${info.lines}`, record]);
}
