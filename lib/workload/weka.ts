import { countOf, maxOf } from "../util/collections.js";
import { records } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
import { BlockTree } from "./block-tree.js";
import { countedRecurrence, type Recurrence } from "./cache-miss.js";
import type { RecordedTurn } from "./session.js";
import { inRow, type Row, type SessionFormat, timeAt, tokensAt } from "./sessions-file.js";

// Weka's traces of Claude Code, and AgentX's in their form: a session a record, with block ids and sub-agents.

/** The original files give a request's time in whole seconds. */
const ROUNDING_S = 1;

/** A request that has become a turn, with its times in the session. */
interface Placed {
  turn: number;
  start: number;
  /** Its start, unless it `isTimed`. */
  end: number;
  isTimed: boolean;
  ids: unknown[];
}

function secondsAt(entry: JsonObject): number {
  const t = timeAt(entry, "t");
  if (t !== undefined) return t;
  throw new Error('each of "requests" needs its time in seconds, under "t". Mend or remove this session.');
}

/**
 * When a sub-agent ran, and from when its requests' times count. In AgentX's files, its `t` is its start and theirs are
 * the session's. In the original ones, its `t` is its end and theirs start at 0.
 */
function spanOf(entry: JsonObject, origin: number): { start: number; end: number | null; origin: number } {
  const [t, lengthS] = [secondsAt(entry), (timeAt(entry, "duration_ms") ?? 0) / 1000];
  const isOriginal = secondsAt(records(entry.requests)[0] as JsonObject) < Math.min(ROUNDING_S, t);
  const start = origin + (isOriginal ? t - lengthS : t);
  // Nothing waits for one that ran in the background.
  return {
    start,
    end: entry.status === "async_launched" ? null : start + lengthS,
    origin: isOriginal ? start : origin,
  };
}

function recurrenceOf(
  before: unknown[],
  ids: unknown[],
  last: { tokens: number; output: number },
  tokens: number,
  blockTokens: number,
): Recurrence {
  const differing = before.findIndex((id, at) => id !== ids[at]);
  const same = differing < 0 ? before.length : differing;
  const later = new Set(same < before.length ? ids.slice(same) : []);
  return countedRecurrence(
    last,
    tokens,
    same * blockTokens,
    countOf(before.slice(same), (id) => later.has(id)) * blockTokens,
  );
}

function recordedTurns(session: JsonObject): RecordedTurn[] {
  const blockTokens = tokensAt(session, "block_size");
  const [turns, tree] = [[] as RecordedTurn[], new BlockTree()];

  /** Adds an agent's requests and those of its sub-agents, and returns its last. `parent` is the request that started it. */
  function addAgent(
    entries: JsonObject[],
    origin: number,
    isDelegated: boolean,
    parent?: Placed,
  ): Placed | undefined {
    const own: Placed[] = [];
    let running: { last: Placed; end: number }[] = [];
    for (const entry of entries) {
      if (entry.type === "subagent") {
        if (records(entry.requests).length === 0) continue;
        const { start, end, origin: inner } = spanOf(entry, origin);
        const last = addAgent(
          records(entry.requests),
          inner,
          true,
          own.findLast((each) => each.start <= start) ?? parent,
        );
        if (last && end !== null) running.push({ last, end: end > start ? end : last.end });
        continue;
      }
      const start = origin + secondsAt(entry);
      const joined = running.filter(({ end }) => end <= start + ROUNDING_S);
      running = running.filter((each) => !joined.includes(each));
      const before = [own.at(-1) ?? parent ?? [], joined.map(({ last }) => last)].flat();
      // The recorded pause runs from the agent's last reply that has a time, over any sub-agents and requests since.
      const recorded = own.at(-1)?.isTimed && joined.length === 0 ? timeAt(entry, "think_time") : undefined;
      const pauseS =
        before.length === 0 ? 0 : (recorded ?? Math.max(0, start - maxOf(before, ({ end }) => end)));
      const tokens = tokensAt(entry, "in");
      const ids: unknown[] = Array.isArray(entry.hash_ids) ? entry.hash_ids : [];
      const { base, blocks } = tree.add(ids);
      const last = own.at(-1);
      const recurrence =
        last && recurrenceOf(last.ids, ids, turns[last.turn] as Required<RecordedTurn>, tokens, blockTokens);
      const shared = Math.min(tokens, turns[base ?? -1]?.tokens ?? 0, blocks * blockTokens);
      const replyS = timeAt(entry, "api_time");
      own.push({ turn: turns.length, start, end: start + (replyS ?? 0), isTimed: replyS !== undefined, ids });
      const after = before.map(({ turn }) => turn);
      turns.push({
        after,
        pauseS,
        base,
        tokens,
        shared,
        recurrence,
        output: tokensAt(entry, "out"),
        ...(isDelegated && { isDelegated }),
      });
    }
    return own.at(-1);
  }
  addAgent(records(session.requests), 0, false);
  return turns;
}

export const weka: SessionFormat = {
  name: "Weka",
  keys: ["id", "block_size", "requests"],
  isWhole: true,
  read: ([row]) => [{ turns: inRow(row as Row, recordedTurns) }],
};
