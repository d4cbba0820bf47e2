import type { Settings } from "../plan/cell.js";
import { maxOf, recordOf } from "../util/collections.js";
import type { Random } from "../util/random.js";
import { type CellPrompts, framed } from "./cell-prompts.js";
import { placeOf } from "./conversations.js";
import type { Prompt } from "./prompt.js";
import { type Demand, demandOfText } from "./request.js";
import type { Passage, RecordedSession, RecordedTurn, Session, Turn } from "./session.js";

// A file's sessions as a cell sends them.

const scaled = ({ length_scale }: Settings, tokens: number): number =>
  Math.round(tokens * (length_scale ?? 1));

const limitOf = (settings: Settings, { output }: RecordedTurn): number =>
  output === undefined ? (settings.max_tokens as number) : Math.max(1, scaled(settings, output));

export const keptPause = ({ speedup, max_pause_s }: Settings, { pauseS }: RecordedTurn): number =>
  Math.min(pauseS / (speedup ?? 1), max_pause_s ?? Number.POSITIVE_INFINITY);

/** Each text keeps its start. Calls stay whole, as their arguments must still parse. */
function shortened(settings: Settings, messages: Prompt): Prompt {
  if (settings.length_scale === 1) return messages;
  const cut = (whole: string): string =>
    whole.slice(0, Math.max(1, scaled(settings, whole.length))).toWellFormed();
  return messages.map((each) => ({
    ...each,
    content: cut(each.content),
    reasoning: each.reasoning && cut(each.reasoning),
  }));
}

/** What its longest request needs. A session with text only grows. */
export function demandOf(settings: Settings, { turns, tools }: RecordedSession): Demand {
  if (!turns[0]?.messages)
    return {
      text: "",
      tokens: maxOf(turns, (turn) => scaled(settings, turn.tokens as number) + limitOf(settings, turn)),
    };
  const messages = shortened(
    settings,
    turns.flatMap((turn) => turn.messages ?? []),
  );
  return demandOfText(settings, { messages, tools }, settings.max_tokens as number);
}

/** What makes one replay's text its own: the messages that open it, with their marker, and its place in the corpus. */
export interface Salt {
  opening: Prompt;
  place: number;
}

export const saltFor = (prompts: CellPrompts, { turns }: RecordedSession, place: number): Salt => ({
  opening: framed(
    prompts,
    shortened(prompts.settings, turns[0]?.messages ?? [{ role: "user", content: "" }]),
  ),
  place,
});

/** A recording knows what its sessions had in common, so one pass over it has one salt. */
export const sharesText = ({ turns }: RecordedSession): boolean => turns[0]?.branch !== undefined;

export function replayed(settings: Settings, session: RecordedSession, { opening, place }: Salt): Session {
  const { id, turns, tools } = session;
  const passageOf = (branch: number, tokens: number, shared: number): Passage => ({
    tokens: Math.max(1, scaled(settings, tokens)),
    shared: scaled(settings, shared),
    place: (place + placeOf(branch)) % 1,
  });
  const turnOf = (recorded: RecordedTurn, turn: number): Turn => {
    const { after, base, messages, tokens, shared = 0, branch = turn } = recorded;
    const pauseS = keptPause(settings, recorded);
    const trunk = recorded.trunk?.map((each) => passageOf(each.branch, each.tokens, each.shared));
    const passage = tokens === undefined ? undefined : { ...passageOf(branch, tokens, shared), trunk };
    const recurrence = recorded.recurrence && {
      ...recorded.recurrence,
      ...recordOf(["prefix", "changed", "reply"] as const, (name) =>
        scaled(settings, recorded.recurrence?.[name] ?? 0),
      ),
      doubt: 0,
    };
    const maxTokens = limitOf(settings, recorded);
    const labels = {
      prompt_length: passage?.tokens ?? null,
      max_tokens: maxTokens,
      turns: turns.length,
      turn,
      prompt_id: id,
      context_tokens: 0,
      cacheable_tokens: 0,
      think_time_s: pauseS,
      pause_cut_s: recorded.pauseS / (settings.speedup ?? 1) - pauseS,
    };
    return {
      after,
      base,
      pauseS,
      maxTokens,
      labels,
      passage,
      recurrence,
      messages: messages && turn > 0 ? shortened(settings, messages) : opening,
    };
  };
  return { tools, turns: turns.map(turnOf), goesOn: true, sharesText: sharesText(session) };
}

/**
 * Joins a session at a turn of its main agent. Unless it `leads`, it also waits for a part of that turn's pause, or all
 * agents would send at once.
 */
export function joinedAtRandom(
  session: Session,
  { turns }: RecordedSession,
  random: Random,
  leads: boolean,
): Session {
  const own = turns.flatMap(({ isDelegated }, at) => (isDelegated ? [] : at));
  const turn = own[Math.floor(random() * own.length)] ?? 0;
  const first = session.turns[turn] as Turn;
  const delayS = leads ? 0 : random() * first.pauseS;
  first.labels = { ...first.labels, think_time_s: delayS, pause_cut_s: 0 };
  return { ...session, joined: { turn, delayS } };
}
