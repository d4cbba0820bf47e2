import type { LengthRange, LengthSource } from "../schema/lengths.js";
import { normal, type Random } from "../util/random.js";
import { type CellPrompts, extrasFor, framed, SPEECH_TEXTS } from "./cell-prompts.js";
import type { Message, Prompt } from "./prompt.js";
import { turnsOf, usedMessages } from "./prompt-record.js";
import type { Reader } from "./prose.js";
import type { Session, Turn } from "./session.js";
import type { Writer } from "./writer.js";

const MAX_REDRAWS = 100;

function draw(range: LengthRange, random: Random): number {
  const { min, max } = range;
  if (range.shape === "uniform") return min + Math.floor(random() * (max - min + 1));
  const { mean, stdev } = range;
  const variance = Math.log1p((stdev / mean) ** 2);
  const next = () =>
    Math.round(
      range.shape === "normal"
        ? mean + stdev * normal(random)
        : mean * Math.exp(Math.sqrt(variance) * normal(random) - variance / 2),
    );
  // Drawn again, as cutting it off would pile streams up at the bounds.
  let length = next();
  for (let count = 0; count < MAX_REDRAWS && (length < min || length > max); count++) length = next();
  return Math.min(max, Math.max(min, length));
}

/** Where in the corpus a session reads: spread evenly, and alike in every arm and every run. */
export const placeOf = (position: number, repeat = 0): number => {
  const place = (position * (Math.sqrt(5) - 1)) / 2 + repeat * Math.SQRT2;
  return place - Math.floor(place);
};

/**
 * The session at `position`, of the user's prompts or of generated ones. `draws` gives the numbers that its lengths and
 * pauses are drawn from, and is called only if they vary.
 */
export function sessionAt(prompts: CellPrompts, position: number, draws: () => Random, repeat = 0): Session {
  const { settings, own, sizes } = prompts;
  const { ranges, history } = settings;
  const chat = own?.at(position % own.length);
  const script = chat && settings.turns ? turnsOf(chat) : null;
  const count =
    settings.turns &&
    Math.min(
      settings.turns === "all" ? Number.POSITIVE_INFINITY : settings.turns,
      script?.length ?? Number.POSITIVE_INFINITY,
    );
  const random = (ranges && draws()) as Random;
  const lengthOf = (source: LengthSource | undefined, usual: number | null) =>
    typeof source === "object" ? draw(source, random) : usual;
  // Only a cell that generates text has these, or needs them.
  const { writer, frame, turn: turnTokens } = sizes as { writer: Writer; frame: number; turn: number };
  const isReused = settings.prefix_cache === "reuse";
  const read = sizes.writer?.prose.from(isReused ? 0 : placeOf(position, repeat)) as Reader;
  const depth = settings.context_depth ?? 0;
  const context = depth > 0 ? writer.paragraph(depth, writer.marked(read)) : "";
  const { labels: ofRecord, ...extras } = extrasFor(prompts, chat);

  function opening(length: number | null): Pick<Turn, "messages" | "labels"> {
    const { text_length: spoken } = settings;
    const question = (): Prompt => [
      {
        role: "user",
        content: spoken ? SPEECH_TEXTS[spoken] : writer.question((length as number) - frame, read),
      },
    ];
    return {
      messages: framed(
        prompts,
        chat ? usedMessages(chat, settings.turns && 1) : question(),
        context,
        position,
      ),
      labels: { context_tokens: depth, cacheable_tokens: depth || cacheableAtFirst(prompts) },
    };
  }

  function following(turn: number, length: number | null, lastLimit: number): Partial<Turn> {
    const { reply: recorded, question } = script?.[turn] ?? {};
    const between =
      history === "live"
        ? (recorded?.filter(({ role }) => role !== "assistant") ?? [])
        : (recorded ?? [{ role: "assistant", content: writer.reply(lastLimit, read) }]);
    return {
      after: [turn - 1],
      base: turn - 1,
      pauseS: settings.think_time_s ?? 0,
      reply: history === "live" ? "live" : script ? undefined : lastLimit,
      messages: [
        ...between,
        question ?? { role: "user", content: writer.question((length as number) - turnTokens, read) },
      ],
    };
  }

  const turns: Turn[] = [];
  for (let turn = 0; turn < (count ?? 1); turn++) {
    const length =
      (turn > 0 && settings.turn_length) || lengthOf(ranges?.prompt_length, settings.prompt_length);
    const maxTokens =
      ranges?.max_tokens === "file"
        ? (chat?.maxTokens as number)
        : lengthOf(ranges?.max_tokens, settings.max_tokens);
    const parts = turn === 0 ? opening(length) : following(turn, length, turns.at(-1)?.maxTokens as number);
    const prompt_id = chat?.id ?? (length !== null && !isReused ? String(position) : null);
    const labels = {
      prompt_length: length,
      max_tokens: maxTokens,
      turns: count,
      turn,
      prompt_id,
      ...ofRecord,
      ...parts.labels,
    };
    turns.push({ after: [], pauseS: 0, messages: [], ...parts, maxTokens, labels });
  }
  // After the lengths, so that those are the same with any pauses.
  const pauses = ranges?.think_time_s;
  if (typeof pauses === "object")
    for (const [at, turn] of turns.entries()) {
      turn.pauseS = at === 0 ? 0 : pauses.min + random() * (pauses.max - pauses.min);
      turn.labels = { ...turn.labels, think_time_s: turn.pauseS };
    }
  return { ...extras, turns, fill: context ? upTo(context, (turns[0] as Turn).messages) : undefined };
}

function cacheableAtFirst({ settings }: CellPrompts): number | null {
  const { prefix_cache, shared_prefix_length, system_prompt } = settings;
  if (prefix_cache === "defeat") return 0;
  return prefix_cache === "shared" && !system_prompt ? shared_prefix_length : null;
}

/** The messages up to the end of the context, which is in the first question. */
function upTo(context: string, messages: Prompt): Prompt {
  const at = messages.findIndex(({ role }) => role === "user");
  const { content } = messages[at] as Message;
  return [
    ...messages.slice(0, at),
    { role: "user", content: content.slice(0, content.indexOf(context) + context.length) },
  ];
}
