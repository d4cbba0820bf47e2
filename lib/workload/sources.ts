import { createHash } from "node:crypto";
import type { Cell, Settings } from "../plan/cell.js";
import { SESSION_TOKENS } from "../plan/resolve.js";
import { ensure, groupBy, keyOf, unique } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { builtInCorpus, readCorpus } from "./corpus.js";
import { type Prompts, usedMessages } from "./prompt-record.js";
import { type PromptsWanted, readPromptsFile } from "./prompts-file.js";
import { extrasText, Features } from "./request.js";
import { SESSION_FORMATS } from "./session-formats.js";
import { readSessionsFile, type SessionsFile } from "./sessions-file.js";
import { scanTrace, type Trace } from "./trace.js";

/** What a plan's cells read from the user's files. */
export interface Sources {
  /** Null where prompts are generated. */
  ownPrompts(settings: Settings): Prompts | null;
  /** Of all that a cell reads from its prompts file. */
  promptsHashOf(settings: Settings): string;
  traceOf(settings: Settings): Trace | null;
  sessionsOf(settings: Settings): SessionsFile | null;
  /** What its files ask a protocol to carry. */
  featuresOf(settings: Settings): Features;
  /** The text that generated prompts are cut from. */
  corpusOf(settings: Settings): string;
}

const promptsKey = ({ prompts_file, prompt_field }: Settings): string => keyOf(prompts_file, prompt_field);
const traceKey = ({
  trace_file,
  trace_time_unit,
  prompt_field,
  speedup,
  length_scale,
  duration_s,
  max_tokens,
}: Settings): string =>
  keyOf(trace_file, trace_time_unit, prompt_field, speedup, length_scale, duration_s, max_tokens);

/** Reads each file once for all the cells that use it alike. `isText` says which tables are to be read as text. */
export async function readSources(
  cells: Cell[],
  warn: (message: string) => void,
  isText: (settings: Settings) => Promise<boolean>,
): Promise<Sources> {
  const all = cells.map(({ settings }) => settings);
  const told = new Set<string>();
  function tell(message: string): void {
    if (!told.has(message)) warn(message);
    told.add(message);
  }
  const [files, traces] = [new Map<string, Prompts>(), new Map<string, Trace>()];
  const features = new Map<string, Features>();
  for (const users of groupBy(
    all.filter(({ prompts_file }) => prompts_file),
    promptsKey,
  )) {
    const [first] = users;
    const wanted: PromptsWanted = {
      field: first.prompt_field,
      turns: unique(users.map(({ turns }) => turns)),
      recordedReplies: users.some(({ history, turns }) => history === "recorded" && turns !== 1),
      liveReplies: users.some(({ history, turns }) => history === "live" && turns !== 1),
      ownLimits: users.some(({ ranges }) => ranges?.max_tokens === "file"),
      isSpoken: users.every(({ backend }) => backend === "speech"),
      asText: await isText(first),
    };
    const found = ensure(features, promptsKey(first), () => new Features());
    files.set(promptsKey(first), await readPromptsFile(first.prompts_file as string, wanted, tell, found));
  }
  const sessions = new Map<string | null, SessionsFile>();
  for (const path of unique(all.flatMap(({ sessions_file }) => sessions_file ?? []))) {
    const file = await readSessionsFile(path, SESSION_FORMATS, tell);
    if (
      file.hasText &&
      all.some(({ sessions_file, length_scale }) => sessions_file === path && Number(length_scale) > 1)
    )
      throw new UsageError(
        `${path}: its sessions are text, which length_scale can only shorten. Give 1 or less.`,
      );
    if (
      !file.hasText &&
      all.some(({ sessions_file, max_tokens }) => sessions_file === path && max_tokens !== SESSION_TOKENS)
    )
      tell(`${path}: its requests have their own lengths, so max_tokens has no effect.`);
    sessions.set(path, file);
  }
  for (const [first] of groupBy(
    all.filter(({ trace_file }) => trace_file),
    traceKey,
  ))
    traces.set(traceKey(first), await scanTrace(first, tell));
  for (const users of groupBy(all, ({ trace_file, duration_s }) => keyOf(trace_file, duration_s))) {
    const counts = unique(users.map((settings) => traces.get(traceKey(settings))?.requests));
    if (counts.length > 1)
      tell(
        `${users[0].trace_file}: duration_s ends each speedup at another row, so they differ in their requests too. To replay the same, cut the file instead.`,
      );
  }
  const corpora = new Map(
    unique(all.flatMap(({ corpus_file }) => corpus_file ?? [])).map((path) => [path, readCorpus(path)]),
  );
  const hashes = new Map<string, string>();
  return {
    corpusOf: ({ corpus_file }) => corpora.get(corpus_file ?? "") ?? builtInCorpus(),
    promptsHashOf: (settings) =>
      ensure(
        hashes,
        keyOf(promptsKey(settings), settings.turns, settings.ranges?.max_tokens === "file"),
        () => promptsHash(files.get(promptsKey(settings)) as Prompts, settings),
      ),
    ownPrompts(settings) {
      const { prompt, prompts_file } = settings;
      if (prompts_file) return files.get(promptsKey(settings)) as Prompts;
      return prompt
        ? [{ id: null, messages: [{ role: "user", content: prompt }], single: 1, maxTokens: null }]
        : null;
    },
    sessionsOf: ({ sessions_file }) => sessions.get(sessions_file) ?? null,
    featuresOf: (settings) =>
      (sessions.get(settings.sessions_file) ?? traces.get(traceKey(settings)))?.features ??
      features.get(promptsKey(settings)) ??
      new Features(),
    traceOf: (settings) => (settings.trace_file ? (traces.get(traceKey(settings)) as Trace) : null),
  };
}

/** Of a JSON array of the prompts, which is too large to build at once. */
export function promptsHash(chats: Prompts, { turns, ranges }: Pick<Settings, "turns" | "ranges">): string {
  const hash = createHash("sha256");
  let opening = "[";
  for (const chat of chats) {
    const messages = usedMessages(chat, turns);
    hash.update(
      opening +
        JSON.stringify(ranges?.max_tokens === "file" ? [messages, chat.maxTokens] : messages) +
        extrasText(chat),
    );
    opening = ",";
  }
  return hash.update("]").digest("hex");
}
