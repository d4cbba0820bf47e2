import { createHash } from "node:crypto";
import type { Settings } from "../plan/cell.js";
import { SETTINGS } from "../schema/settings.js";
import { maxOf, sumOf } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { plural, sha256 } from "../util/text.js";
import { type CellPrompts, extrasFor, framed, prefixed } from "./cell-prompts.js";
import { placeOf } from "./conversations.js";
import { marker, markerWords } from "./prompt.js";
import { keyList, usedMessages } from "./prompt-record.js";
import { extrasText, Features } from "./request.js";
import { SeenPrefixes } from "./seen-prefixes.js";
import { type Session, sessionOf } from "./session.js";
import { readTrace, type TraceNotes, type TraceRow } from "./trace-file.js";
import type { Branch, Writer } from "./writer.js";

/** What one pass over the part of a trace that a cell replays has found. */
export interface Trace {
  /** Of those rows, by which a resumed run knows them again. */
  sha256: string;
  requests: number;
  seconds: number;
  /** How many requests need each number of tokens of context, as scaled. Those with their own text are estimated. */
  needs: Map<number, number>;
  hasText: boolean;
  features: Features;
}

/** A row as a cell sends it: `t` is from the round's start. */
type Replayed = TraceRow & { output: number };

interface ReplayNotes extends TraceNotes {
  failed: number;
  /** Rows with no output length of their own. */
  unlimited: number;
}

/** The rows up to `duration_s`, scaled. A row without input or output is a request that failed, and is left out. */
async function* replayedRows(
  settings: Settings,
  notes: ReplayNotes = { failed: 0, unlimited: 0 },
): AsyncGenerator<Replayed[]> {
  const { trace_file, duration_s, max_tokens } = settings;
  const scaled = (tokens: number) => Math.max(1, Math.round(tokens * (settings.length_scale ?? 1)));
  let origin: number | undefined;
  for await (const rows of readTrace(trace_file as string, settings, notes)) {
    const batch: Replayed[] = [];
    for (const row of rows) {
      origin ??= row.t;
      row.t = (row.t - origin) / (settings.speedup ?? 1);
      if (row.t >= (duration_s ?? Number.POSITIVE_INFINITY)) return yield batch;
      if (row.output === 0 || !(row.input || row.chat)) {
        notes.failed++;
        continue;
      }
      if (row.output === null) notes.unlimited++;
      row.input &&= scaled(row.input);
      row.output = row.output ? scaled(row.output) : max_tokens;
      batch.push(row as Replayed);
    }
    yield batch;
  }
}

/** No text has many more bytes a token than this, so a request is never left out on a guess. */
const MOST_CHARS_A_TOKEN = 8;

const charsOf = ({ chat }: TraceRow): number =>
  chat ? sumOf(usedMessages(chat, null), ({ content }) => content.length) : 0;
const leastNeed = (row: Replayed): number =>
  (row.input ?? Math.floor(charsOf(row) / MOST_CHARS_A_TOKEN)) + row.output;

export async function scanTrace(settings: Settings, tell: (message: string) => void): Promise<Trace> {
  const path = settings.trace_file as string;
  const notes: ReplayNotes = { onWarning: tell, failed: 0, unlimited: 0 };
  const trace = {
    requests: 0,
    seconds: 0,
    needs: new Map<number, number>(),
    hasText: false,
    features: new Features(),
  };
  const hash = createHash("sha256");
  for await (const rows of replayedRows(settings, notes)) {
    let text = "";
    for (const row of rows) {
      trace.requests++;
      trace.seconds = row.t;
      trace.hasText ||= row.chat !== null;
      if (row.chat)
        trace.features.note({ ...row.chat, messages: usedMessages(row.chat, null) }, `${path}:${row.line}`);
      trace.needs.set(leastNeed(row), (trace.needs.get(leastNeed(row)) ?? 0) + 1);
      text += `${row.t} ${row.input} ${row.output} ${row.ids} ${row.chat && JSON.stringify(row.chat.messages) + extrasText(row.chat)}\n`;
    }
    hash.update(text);
  }
  if (trace.requests === 0)
    throw new UsageError(`${path}: the trace holds no request to send. Check the file.`);
  for (const remark of remarksOn(trace, notes, settings)) if (remark) tell(`${path}: ${remark}.`);
  return { ...trace, sha256: hash.digest("hex") };
}

function remarksOn(
  { requests, seconds, hasText }: Omit<Trace, "sha256">,
  { format, ignoredKeys = [], failed, unlimited }: ReplayNotes,
  { max_tokens, length_scale }: Settings,
): (string | false)[] {
  const kind = format?.keys.length ? `a trace in ${format.name}'s format` : "a trace of your own";
  return [
    `${kind}, of ${plural(requests, "request")} over ${Number(seconds.toFixed(1)).toLocaleString("en-US")} s a round`,
    failed > 0 &&
      `${plural(failed, "row")} without input or output tokens ${failed === 1 ? "is" : "are"} left out`,
    unlimited > 0 &&
      `max_tokens, ${max_tokens}, is the limit for ${plural(unlimited, "row")} without an output length`,
    unlimited === 0 &&
      max_tokens !== SETTINGS.max_tokens.default &&
      "its rows have their own lengths, so max_tokens has no effect",
    ignoredKeys.length > 0 && `these keys are ignored: ${keyList(ignoredKeys)}`,
    hasText && length_scale !== 1 && "its prompts are text, so length_scale acts only on the output",
  ];
}

/** Null when every request fits the context. */
export function tooLong(
  { needs, requests }: Trace,
  context: number,
  setBy = "the context",
): { count: number; message: string } | null {
  const count = sumOf([...needs], ([tokens, each]) => (tokens > context ? each : 0));
  const [many, room, most] = [count, context, maxOf([...needs.keys()], Number)].map((each) =>
    each.toLocaleString("en-US"),
  );
  const message =
    `${many} of the trace's ${plural(requests, "request")} cannot fit the context of ${room} tokens, and will not be sent. ` +
    `The longest needs ${most}: raise ${setBy}, or lower length_scale.`;
  return count > 0 ? { count, message } : null;
}

/** The requests that fit `context`, in order. Their text is new in every replay, or the second would find all in the cache. */
export async function* replay(
  prompts: CellPrompts,
  context: number,
  repeat: number,
): AsyncGenerator<Session> {
  const { settings, sizes } = prompts;
  const { writer, frame } = sizes as { writer: Writer; frame: number };
  const prefix = marker();
  const seen = new SeenPrefixes();
  /** By its first block, the text that no earlier request had. */
  const branches = new Map<number, Omit<Branch, "start">>();
  for await (const rows of replayedRows(settings)) {
    for (const row of rows) {
      if (leastNeed(row) > context) continue;
      const { t: dueS, input, output, chat, line } = row;
      const labels = {
        prompt_length: input,
        max_tokens: output,
        turn: 0,
        prompt_id: chat?.id ?? String(line),
        context_tokens: 0,
      };
      if (chat) {
        // One prefix for the whole replay keeps what its prompts share.
        const messages = prefixed(framed(prompts, usedMessages(chat, null)), 0, prefix);
        const extras = extrasFor(prompts, chat);
        yield {
          ...sessionOf({ ...extras, messages, maxTokens: output, labels: { ...labels, ...extras.labels } }),
          dueS,
        };
        continue;
      }
      const blockTokens = row.blockTokens * (settings.length_scale ?? 1);
      const blocks = chainOf(row.ids ?? []);
      const known = seen.add(blocks);
      const own = { words: markerWords(), place: placeOf(line, repeat) };
      if (known < blocks.length) branches.set(blocks[known] as number, own);
      // What no id covers is the prompt's own too.
      const path = [...blocks.map((block) => branches.get(block)), known < blocks.length ? undefined : own];
      const starts = path.flatMap((branch, block) =>
        branch ? { ...branch, start: Math.round(block * blockTokens) } : [],
      );
      const content = writer.question((input as number) - frame, writer.along(starts));
      const shared = (settings.system_prompt ? frame : 0) + known * blockTokens;
      const cacheable_tokens = Math.min(input as number, Math.round(shared));
      const messages = framed(prompts, [{ role: "user", content }]);
      yield { ...sessionOf({ messages, maxTokens: output, labels: { ...labels, cacheable_tokens } }), dueS };
    }
  }
}

/** For each block, a hash of the ids up to it: a cache shares a block only behind the same beginning. */
function chainOf(ids: string[]): number[] {
  let key = "";
  return ids.map((id) => {
    key = sha256(`${key} ${id}`).slice(0, 13);
    return Number.parseInt(key, 16);
  });
}
