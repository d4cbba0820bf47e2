import type { Cell, Settings, SettingValues } from "../plan/cell.js";
import { settingsWhere } from "../schema/settings.js";
import { ensure, groupBy, keyOf, maxOf, sumOf } from "../util/collections.js";
import { imagesIn, promptText } from "./prompt.js";
import { type Chat, turnsOf, usedMessages } from "./prompt-record.js";
import { demandOf } from "./replay.js";
import { type Demand, demandOfText, requestText } from "./request.js";
import type { Sources } from "./sources.js";

const WORKLOAD = settingsWhere(({ group }) => group === "workload").filter(
  (name) => name !== "concurrency" && name !== "rate",
);
const STEP = 256;
const TEMPLATE_ALLOWANCE = 256;
/** What most vision models take for a large image. */
const IMAGE_ALLOWANCE = 2048;

/** How far a prompt may miss its length. */
export const lengthTolerance = (target: number): number => Math.max(3, target / 100);

/**
 * For cells whose requests set the context: the most that any cell on that server and model needs. It must be
 * the same on every request, since a change reloads the model.
 */
export function setDefaultContexts(cells: Cell[], sources: Sources): void {
  // Each may take a pass over a large file.
  const needs = new Map<string, number>();
  for (const group of groupBy(cells, ({ settings }) => `${settings.url} ${settings.model}`)) {
    const most = maxOf(group, ({ settings }) =>
      ensure(needs, needKey(settings), () => need(settings, sources)),
    );
    for (const cell of group.filter(({ settings }) => settings.context_length === null)) {
      cell.settings.context_length = Math.max(2 * STEP, Math.ceil(most / STEP) * STEP);
      cell.contextIsDefault = true;
    }
  }
}

const needKey = (settings: Settings): string =>
  keyOf(settings.ranges, ...WORKLOAD.map((name) => (settings as SettingValues)[name]));

const turnCount = ({ turns }: Settings): number => (typeof turns === "number" ? turns : 1);

/** The tokens that a generated session holds at its last turn's end, at the most. */
export const generatedContext = (settings: Settings): number =>
  (settings.context_depth ?? 0) +
  (settings.prompt_length ?? 0) +
  (turnCount(settings) - 1) * (settings.turn_length ?? settings.prompt_length ?? 0) +
  turnCount(settings) * (settings.max_tokens ?? 0);

/** No token is shorter than a byte; in a long text the mean is over three. */
const likelyMost = (bytes: number): number => Math.min(bytes, 2048 + bytes / 3);

function need(settings: Settings, sources: Sources): number {
  if (settings.sessions_file) return longestSession(settings, sources);
  const { ownPrompts, traceOf } = sources;
  const { prompt_length, shared_prefix_length, context_depth } = settings;
  const [own, trace] = [ownPrompts(settings), traceOf(settings)];
  if (trace) {
    const most = maxOf([...trace.needs.keys()], Number);
    return trace.hasText ? 3 * most + TEMPLATE_ALLOWANCE : most + lengthTolerance(most);
  }
  const depthError = context_depth ? lengthTolerance(context_depth) : 0;
  if (!own)
    return (
      generatedContext(settings) +
      depthError +
      lengthTolerance(prompt_length ?? 0) +
      (turnCount(settings) - 1) * lengthTolerance(settings.turn_length ?? prompt_length ?? 0)
    );
  const depth = (context_depth ?? 0) + depthError;
  let most = 0;
  for (const chat of own) most = Math.max(most, chatNeed(chat, settings));
  return most + TEMPLATE_ALLOWANCE + (shared_prefix_length ?? 0) + depth;
}

export function longestSession(settings: Settings, { sessionsOf }: Sources): number {
  let most = 0;
  for (const session of sessionsOf(settings)?.sessions ?? []) {
    const { text, tokens } = demandOf(settings, session);
    most = Math.max(most, likelyMost(Buffer.byteLength(text)) + tokens + lengthTolerance(tokens));
  }
  return Math.ceil(most);
}

/** Of its last turn. A live reply takes the place of the recorded one, and may reach the limit. */
export function demandOfChat(settings: Settings, chat: Chat): Demand {
  const { turns, history, ranges, max_tokens } = settings;
  const used = usedMessages(chat, turns);
  const output = (ranges?.max_tokens === "file" ? chat.maxTokens : max_tokens) ?? 0;
  if (history !== "live") return demandOfText(settings, { ...chat, messages: used }, output);
  const script = turnsOf({ ...chat, messages: used });
  const unsent = new Set(script.flatMap(({ reply }) => reply));
  const messages = used.map((message) =>
    unsent.has(message) ? { role: message.role, content: "" } : message,
  );
  return demandOfText(settings, { ...chat, messages }, script.length * output);
}

function chatNeed(chat: Chat, { turns, history, ranges, max_tokens, system_prompt }: Settings): number {
  const messages = usedMessages(chat, turns);
  const script = turns ? turnsOf({ ...chat, messages }) : [];
  const isLive = history === "live";
  const unsent = isLive ? sumOf(script, ({ reply }) => Buffer.byteLength(promptText(reply))) : 0;
  const bytes =
    Buffer.byteLength(requestText({ ...chat, messages })) - unsent + Buffer.byteLength(system_prompt ?? "");
  const output = (ranges?.max_tokens === "file" ? chat.maxTokens : max_tokens) ?? 0;
  const later = Math.max(0, script.length - 1);
  return (
    likelyMost(bytes) +
    IMAGE_ALLOWANCE * messages.flatMap(imagesIn).length +
    output +
    later * (TEMPLATE_ALLOWANCE / 8 + (isLive ? output : 0))
  );
}
