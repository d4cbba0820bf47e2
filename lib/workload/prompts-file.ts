import { explained, UsageError } from "../util/errors.js";
import { plainKey } from "../util/spelling.js";
import { LineSplitter, ObjectSplitter, type Piece, type Splitter } from "../util/split-json.js";
import { MIB, plural } from "../util/text.js";
import { isLargerThan } from "../util/text-file.js";
import {
  bodyOf,
  type Chat,
  chatOf,
  fieldsOf,
  isPromptKey,
  keyList,
  LIMIT_KEYS,
  type Prompts,
  turnsOf,
  usedMessages,
} from "./prompt-record.js";
import { Features } from "./request.js";
import { Spool } from "./spool.js";
import { type Header, headerOf, isTable, readTable, textOf } from "./table-file.js";

const [MAX_MIB, MAX_RECORD_MIB] = [2048, 64];
const JSON_START =
  /^\s*(```\w*\s*)?(\{\s*"(prompt|messages|conversations|id|question_id|custom_id|instruction)"|\[\s*[{"])/;
/** What copying from a page or a chat adds. */
const WRAPPING = /^(```|\/\/)/;

/** What the cells that use a file want of it. */
export interface PromptsWanted {
  field: string | null;
  /** Each cell's `turns`. Messages that none of them sends are not kept. */
  turns: (number | "all" | null)[];
  recordedReplies: boolean;
  liveReplies?: boolean;
  ownLimits: boolean;
  /** For speech, where a record's audio is what the text should sound like. */
  isSpoken?: boolean;
  /** Commit 45b77f9 read a table as text, header and all, and its runs resume so. */
  asText?: boolean;
}

type Entry = [place: string, content: unknown];

/** Text with a prompt a line; JSONL or a JSON array of records; or a table with a header. */
export async function readPromptsFile(
  path: string,
  wanted: PromptsWanted,
  warn: (message: string) => void = () => {},
  features = new Features(),
): Promise<Prompts> {
  const chats = new Spool<Chat>();
  const skipped = { count: 0, first: "" };
  const most = Math.max(...wanted.turns.map((turns) => (typeof turns === "number" ? turns : 1)));
  const [seen, used] = [new Set<string>(), new Set(wanted.ownLimits ? LIMIT_KEYS : [])];
  let short = 0;
  for await (const entries of entriesOf(path, wanted, warn)) {
    for (const [place, entry] of entries) {
      const fields = fieldsOf(entry);
      for (const key in fields) if (seen.size < 100) seen.add(key);
      if (wanted.isSpoken) fields.audio = null;
      const chat = explained(
        () =>
          checked(chatOf(fields, wanted.field, used, wanted.isSpoken ? undefined : bodyOf(entry)), wanted),
        (cause) => `${place}: ${cause}`,
      );
      if (!chat) {
        if (skipped.count++ === 0) skipped.first = place;
        continue;
      }
      chat.id ??= String(chats.length + skipped.count + 1);
      chat.messages = keptMessages(chat, wanted);
      if (most > 1 && turnsOf(chat).length < most) short++;
      features.note(chat, place);
      chats.add(chat);
    }
  }
  if (chats.length === 0) throw new UsageError(`${path}: the prompts file holds no prompt. Add one a line.`);
  if (skipped.count > 0)
    warn(
      `${skipped.first}: skipped ${plural(skipped.count, "conversation")} without a human turn, from here on.`,
    );
  const ignored = [...seen].filter((key) => !used.has(key));
  if (ignored.length > 0) warn(ignoredKeys(path, ignored));
  if (short > 0)
    warn(
      `${path}: of ${plural(chats.length, "conversation")}, ${short.toLocaleString("en-US")} have fewer than ${most} turns, and end early.`,
    );
  return chats;
}

function checked(chat: Chat | null, { ownLimits, recordedReplies, liveReplies }: PromptsWanted): Chat | null {
  if (chat && ownLimits && chat.maxTokens === null)
    throw new Error(
      `max_tokens is file, but this record has no whole number under ${LIMIT_KEYS.join(", ")}. Add one, or give max_tokens a number.`,
    );
  const hasNoReplies = chat?.messages.every(({ role }) => role !== "assistant");
  if (recordedReplies && hasNoReplies && turnsOf(chat as Chat).length > 1)
    throw new Error("history is recorded, but this record has no replies. Use history: live.");
  if (liveReplies && chat && turnsOf(chat).some(({ reply }) => reply.some(({ resultOf }) => resultOf)))
    throw new Error(
      "this record's tool results answer its recorded calls, and not the arm's own. Use history: recorded.",
    );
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
  return `${path}: these keys are ignored: ${keyList(keys)}.${hints.filter(Boolean).join("")}`;
}

async function* entriesOf(
  path: string,
  wanted: PromptsWanted,
  onWarning: (message: string) => void,
): AsyncGenerator<Entry[]> {
  if (isLargerThan(path, MAX_MIB))
    throw new UsageError(`${path}: the prompts file is over the limit of ${MAX_MIB} MiB. Use a part of it.`);
  const header = isTable(path) && !wanted.asText ? await tableHeader(path, wanted.field) : null;
  if (header) {
    for await (const batch of readTable(path, header, { onWarning }))
      yield batch.map(({ line, value }) => [`${path}:${line}`, value]);
    return;
  }
  let [splitter, isJson, isArray, count] = [null as Splitter | null, false, false, 0];
  const entries = (pieces: Piece[]): Entry[] =>
    pieces.flatMap(({ line, text: untrimmed }): Entry[] => {
      const text = untrimmed.trim();
      if (!text || (isJson && WRAPPING.test(text))) return [];
      const place = isArray ? `${path}: record ${++count}` : `${path}:${line}`;
      return [[place, isJson ? parseRecord(place, text) : text]];
    });
  for await (const chunk of textOf(path, { onWarning })) {
    if (!splitter) {
      isJson = /\.(json|jsonl|ndjson)(\.gz)?$/i.test(path) || JSON_START.test(chunk);
      isArray = isJson && chunk.trimStart().startsWith("[");
      splitter = isJson ? new ObjectSplitter(true) : new LineSplitter();
    }
    yield entries(splitter.push(chunk));
    if (splitter instanceof ObjectSplitter && splitter.arrays > 1)
      throw new UsageError(
        `${path}: it holds several lists. Give one array of records, or put each list under "turns" or "messages".`,
      );
    if (splitter.pending.text.length > MAX_RECORD_MIB * MIB)
      throw new UsageError(
        `${path}:${splitter.pending.line}: this record does not end within ${MAX_RECORD_MIB} MiB. Give one prompt a record, and check its quotes and brackets.`,
      );
  }
  if (splitter) yield entries([splitter.pending]);
  if (splitter instanceof ObjectSplitter && splitter.isInArray)
    throw new UsageError(`${path}: its array is not closed, so it may have been cut off. End it with "]".`);
}

const parseRecord = (place: string, json: string): unknown =>
  explained(
    () => JSON.parse(json),
    (cause) => `${place}: not valid JSON (${cause.replace(/\s+/g, " ")}). Mend or remove that record.`,
  );

/** Null for a file that is a table only by its name. */
async function tableHeader(path: string, field: string | null): Promise<Header | null> {
  const isKnown = (key: string) => (field === null ? isPromptKey(key) : key === plainKey(field));
  const header = await headerOf(path, isKnown);
  if (!header || /^[[{]/.test(header.names[0] as string)) return null;
  const { line, names } = header;
  if (field !== null || names.map(plainKey).some(isKnown)) return header;
  throw new UsageError(
    `${path}:${line}: no column is named as a prompt among ${keyList(names)}. If that row is data, the header is missing: ` +
      'add a first row that names the columns, with "prompt" above the prompts. Otherwise name the column in prompt_field.',
  );
}
