// Finds what each recorded request continues and shares, from hashes and times alone.

import { sum } from "simple-statistics";
import { BLOCK_CHARS, type HashedMessage, type RecordingLine } from "../schema/recording-line.js";
import { bestBy, countOf, firstPassing, sumOf, tally, unique } from "../util/collections.js";
import { BlockTree } from "./block-tree.js";
import type { Recurrence } from "./cache-miss.js";

/** A recorded request, with its place among the others. */
export interface LinkedRequest {
  line: RecordingLine;
  /** By the server's count, or else estimated. */
  tokens: number;
  session: number;
  /** The request that it continues, and what it holds of that. */
  previous?: number;
  recurrence?: Recurrence;
  /** That one, or else the one whose tool call gave it its task. */
  parent?: number;
  /** The request, of any session, with which it shares the longest start, and the tokens of that. */
  base?: number;
  shared: number;
}

/** What a chat template adds to a message, in characters. */
const MESSAGE_CHARS = 16;
/** Tokens that are worked out from characters may be off by this share. */
const ESTIMATE_DOUBT = 0.1;
/** A request is held against so many of the likeliest, as a common message such as "ok" may end thousands. */
const MOST_CANDIDATES = 32;

const weightOf = (messages: HashedMessage[]): number => sumOf(messages, ({ chars }) => chars + MESSAGE_CHARS);

/** Every request of an app has the same system prompt and tools, so those tell nothing of sessions. */
const spoken = ({ message_hashes }: RecordingLine): HashedMessage[] =>
  message_hashes.filter(({ role }) => role !== "system" && role !== "tools");

const holds = (line: RecordingLine, hash: number | null): boolean =>
  line.message_hashes.some((each) => each.hash === hash);

/** None where it only repeats an example, as a classifier's does, since that is in every prompt. */
const ownReply = (line: RecordingLine): number[] =>
  holds(line, line.reply_hash) ? [] : [line.reply_hash ?? []].flat();

/** The messages that open several conversations. An opening is a prompt that holds no reply of the recording. */
function commonMessages(lines: RecordingLine[]): Set<number> {
  const replies = new Set(lines.flatMap(ownReply));
  const openings = lines
    .map((line) => unique(spoken(line).map(({ hash }) => hash)))
    .filter((hashes) => !hashes.some((hash) => replies.has(hash)));
  return new Set(tally(openings.flat()).flatMap(([hash, count]) => (count > 1 ? hash : [])));
}

/** For each request, the one that had ended before it and with which it shares the most messages. */
function predecessors(lines: RecordingLine[]): (number | undefined)[] {
  const common = commonMessages(lines);
  /** By hash: the requests whose question or reply it is, and the latest that hold it anywhere. */
  const [endedBy, heldBy] = [new Map<number, number[]>(), new Map<number, number[]>()];
  const continued = new Set<number>();
  return lines.map((line, index) => {
    const hashes = spoken(line).map(({ hash }) => hash);
    // Its own question is left out, or a second run of the same task would continue the first.
    const history = hashes.slice(0, -1);
    const own = new Set(history);
    const candidates = new Set<number>();
    for (const hash of history.toReversed()) {
      for (const other of [endedBy.get(hash) ?? [], common.has(hash) ? [] : (heldBy.get(hash) ?? [])]
        .flat()
        .reverse())
        if (candidates.size < MOST_CANDIDATES && (lines[other] as RecordingLine).t_end <= line.t_send)
          candidates.add(other);
      if (candidates.size >= MOST_CANDIDATES) break;
    }
    const scoreOf = (other: number): number => {
      const earlier = lines[other] as RecordingLine;
      const messages = spoken(earlier);
      const shared =
        countOf(messages, ({ hash }) => own.has(hash)) + Number(own.has(earlier.reply_hash as number));
      // Of equals: one whose question it holds, then one that nothing has continued, then the latest.
      return (
        8 * shared +
        4 * Number(own.has(messages.at(-1)?.hash as number)) +
        2 * Number(!continued.has(other)) +
        other / lines.length
      );
    };
    const previous = bestBy(candidates, scoreOf);
    if (previous !== undefined) continued.add(previous);
    const note = (map: Map<number, number[]>, hash: number) =>
      map.set(hash, [...(map.get(hash) ?? []), index].slice(-MOST_CANDIDATES));
    for (const hash of [...hashes.slice(-1), ...ownReply(line)]) note(endedBy, hash);
    for (const hash of hashes) heldBy.set(hash, [index]);
    return previous;
  });
}

/** Where a prompt's first so many blocks end: in which message, and after what share of the prompt. */
function placeAfter(
  { message_hashes: messages }: RecordingLine,
  blocks: number,
): { at: number; within: number; share: number } {
  let [at, left] = [0, blocks];
  for (; at < messages.length && left >= (messages[at] as HashedMessage).blocks.length; at++)
    left -= (messages[at] as HashedMessage).blocks.length;
  const within = left * BLOCK_CHARS;
  return { at, within, share: (weightOf(messages.slice(0, at)) + within) / weightOf(messages) };
}

const blocksOf = ({ message_hashes }: RecordingLine): number[] =>
  message_hashes.flatMap(({ blocks }) => blocks);

/**
 * Many chat templates drop the reasoning of a run of tool calls once the user speaks again. If the server's counts show
 * that, these are the blocks of the last prompt that stand before it.
 */
function blocksBeforeDropped(last: LinkedRequest, line: RecordingLine, tokens: number): number | undefined {
  const messages = last.line.message_hashes;
  const [asked, added] = [
    messages.findLastIndex(({ role }) => role === "user"),
    line.message_hashes.slice(messages.length),
  ];
  const first = messages.findIndex(({ reasoning_chars }, at) => at > asked && reasoning_chars);
  if (first < 0 || !added.some(({ role }) => role === "user")) return undefined;
  const reasoning = sumOf([...messages.slice(first), ...added], ({ reasoning_chars = 0 }) => reasoning_chars);
  const grown = ((tokens - last.tokens) * weightOf(messages)) / last.tokens;
  return grown < weightOf(added) - reasoning / 2
    ? sumOf(messages.slice(0, first), ({ blocks }) => blocks.length)
    : undefined;
}

function recurrenceOf(previous: LinkedRequest, line: RecordingLine, tokens: number): Recurrence | undefined {
  const { line: last, tokens: lastTokens } = previous;
  if (last.model_hash !== line.model_hash) return undefined;
  const [before, now, messages] = [blocksOf(last), blocksOf(line), line.message_hashes];
  const same = firstPassing(before.length, (block) => before[block] !== now[block]);
  const { at, within, share } = placeAfter(
    last,
    Math.min(same, blocksBeforeDropped(previous, line, tokens) ?? same),
  );
  const [sizes, tails] = [
    new Map(messages.map(({ hash, chars }) => [hash, chars])),
    new Set(messages.flatMap((each) => each.tails)),
  ];
  const rest = last.message_hashes.slice(at);
  const recurring = rest.map(({ hash, chars, tails: own }, nth) => {
    const behind = Math.min(chars, sizes.get(hash) ?? chars) - (nth === 0 ? within : 0);
    return sizes.has(hash)
      ? behind + MESSAGE_CHARS
      : Math.min(behind, BLOCK_CHARS * countOf(own, (tail) => tails.has(tail)));
  });
  const changed = (lastTokens * Math.max(0, sum(recurring))) / weightOf(last.message_hashes);
  const question = messages.findLastIndex(
    ({ hash }, nth) => hash === last.message_hashes.at(-1)?.hash && nth < messages.length - 1,
  );
  const answer = messages[rest.length === 0 ? at : question + 1];
  const isAnswered = answer?.role === "assistant" && (rest.length === 0 || question >= 0);
  const isReplyChanged = answer?.hash !== last.reply_hash || last.reasoned;
  const sized = isAnswered ? (tokens * answer.chars) / weightOf(messages) : 0;
  const reply = isAnswered && !isReplyChanged ? Number(last.completion_tokens) : sized;
  const [prefix, role] = [lastTokens * share, rest[0]?.role];
  return {
    prefix,
    changed,
    reply,
    isReplyChanged,
    message:
      role === "tools"
        ? undefined
        : countOf(last.message_hashes.slice(0, at), (each) => each.role !== "tools"),
    // Where messages were trimmed, what follows has moved.
    isInReply: role === "assistant" && rest[1]?.hash === messages[at + 1]?.hash,
    doubt: rest.length === 0 ? 0 : ESTIMATE_DOUBT * prefix,
  };
}

/** A request that was refused did no work, and one whose prompt was not seen cannot be placed. */
const isReplayable = ({ completion_tokens, message_hashes }: RecordingLine): boolean =>
  !!completion_tokens && message_hashes.length > 0;

/** The requests of one recording that can be replayed, in the order of their sends. */
export function linkRequests(all: RecordingLine[]): LinkedRequest[] {
  const lines = all.filter(isReplayable).sort((a, b) => a.t_send - b.t_send);
  if (lines.length === 0) return [];
  const counted = lines.filter(({ prompt_tokens }) => prompt_tokens);
  const factor =
    sumOf(counted, ({ prompt_tokens }) => Number(prompt_tokens)) /
      sumOf(counted, ({ rough_tokens }) => rough_tokens) || 1;
  const [previousOf, tree, requests] = [predecessors(lines), new BlockTree(), [] as LinkedRequest[]];
  const callers = new Map<number, number>();
  let sessions = 0;
  for (const [index, line] of lines.entries()) {
    const tokens = line.prompt_tokens || Math.round(factor * line.rough_tokens);
    const [{ base, blocks }, previous] = [tree.add(blocksOf(line)), previousOf[index]];
    const [from, last] = [requests[base ?? -1], requests[previous ?? -1]];
    const shared = from ? Math.min(tokens, Math.round(from.tokens * placeAfter(from.line, blocks).share)) : 0;
    const task = line.message_hashes.at(-1) as HashedMessage;
    const parent = [previous, callers.get(task.tails[0] ?? task.hash)].find(
      (other) => other !== undefined && (lines[other] as RecordingLine).t_end <= line.t_send,
    );
    for (const hash of line.argument_hashes) callers.set(hash, index);
    requests.push({
      line,
      tokens,
      session: requests[parent ?? -1]?.session ?? sessions++,
      previous,
      parent,
      recurrence: last && recurrenceOf(last, line, tokens),
      base,
      shared,
    });
  }
  return requests;
}
