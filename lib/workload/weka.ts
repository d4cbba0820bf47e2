import { keyOf, maxOf } from "../util/collections.js";
import { records } from "../util/loose.js";
import type { JsonObject } from "../util/parse-json.js";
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
}

/** Finds, for each prompt, the earlier one with which it shares the most blocks. */
class BlockTree {
  private readonly prompts: unknown[][] = [];
  /** By the prompt that it leaves, the place where it does, and its block there. */
  private readonly branches = new Map<string, number>();

  /** The prompts are numbered as they are added. */
  add(ids: unknown[]): { base: number | undefined; blocks: number } {
    let [base, blocks] = [undefined as number | undefined, 0];
    while (blocks < ids.length) {
      const key = keyOf(base, blocks, ids[blocks]);
      const next = this.branches.get(key);
      if (next === undefined) {
        this.branches.set(key, this.prompts.length);
        break;
      }
      const known = this.prompts[next] as unknown[];
      base = next;
      do blocks++;
      while (blocks < ids.length && known[blocks] === ids[blocks]);
    }
    this.prompts.push(ids);
    return { base, blocks };
  }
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
      const { base, blocks } = tree.add(Array.isArray(entry.hash_ids) ? entry.hash_ids : []);
      const shared = Math.min(tokens, turns[base ?? -1]?.tokens ?? 0, blocks * blockTokens);
      const replyS = timeAt(entry, "api_time");
      own.push({ turn: turns.length, start, end: start + (replyS ?? 0), isTimed: replyS !== undefined });
      const after = before.map(({ turn }) => turn);
      turns.push({
        after,
        pauseS,
        base,
        tokens,
        shared,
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
  read: ([row]) => ({ turns: inRow(row as Row, recordedTurns) }),
};
