import { roundSize, type Settings } from "../plan/cell.js";
import type { RoundLine } from "../schema/round-line.js";
import type { StreamLine } from "../schema/stream-line.js";
import { type Random, seededRandom } from "../util/random.js";
import { arrivalCount, arrivals } from "./arrivals.js";
import type { CellPrompts, Sizes } from "./cell-prompts.js";
import { placeOf, sessionAt } from "./conversations.js";
import { OpenSession } from "./open-session.js";
import { joinedAtRandom, replayed, type Salt, saltFor, sharesText } from "./replay.js";
import type { Request } from "./request.js";
import { type RecordedSession, type Session, sessionOf, type Turn } from "./session.js";
import type { Records } from "./spool.js";
import { replay } from "./trace.js";

/** What one round sends, and how. */
export interface Workload {
  purpose: StreamLine["purpose"];
  /** Waves and closed loops keep `lanes` sessions open; a schedule starts each when it is due. */
  shape: "wave" | "closed" | "schedule";
  lanes: number;
  /** How long it goes on sending; 0 is one wave. */
  durationS: number;
  /** No turn starts after `durationS`. Otherwise a session that has begun runs to its end. */
  hasDeadline?: boolean;
  /** It ends once so many have been sent. */
  requests?: number;
  /** Endless, but under a schedule, and where a file of sessions is sent once. */
  sessions: IterableIterator<Session> | AsyncIterableIterator<Session>;
  sizes: Sizes;
}

export const PROBE = [
  { role: "user", content: "Explain in detail how a lighthouse works, and why ships need one." },
];
export const PROBE_TOKENS = 32;
const MAX_WARMUP_UNDER_A_RATE = 64;
const TRACE_WARMUP = 4;

function* endless(make: (index: number) => Session): Generator<Session> {
  for (let index = 0; ; index++) yield make(index);
}

/** What decides a round's requests, besides its cell. */
export interface RoundDraws {
  /** The position of its first prompt. */
  first: number;
  repeat: number;
  arrivals: Random;
  /** For the lengths and the depth of its session number `index`. */
  lengths(index: number): Random;
  /** The most tokens that a request of a trace may need. */
  context: number;
  /** The positions of a file's sessions that do not fit it. */
  unfit?: Set<number>;
}

export function measuredWorkload(prompts: CellPrompts, draws: RoundDraws): Workload {
  const { first, repeat, arrivals: random, lengths, context } = draws;
  const { load, concurrency, rate, duration_s, requests } = prompts.settings;
  const common = {
    purpose: "measured",
    lanes: concurrency ?? 1,
    durationS: duration_s ?? (requests || load !== "wave" ? Number.POSITIVE_INFINITY : 0),
    requests: requests ?? undefined,
    sizes: prompts.sizes,
  } as const;
  if (load === "trace")
    return {
      ...common,
      shape: "schedule",
      durationS: Number.POSITIVE_INFINITY,
      sessions: replay(prompts, context, repeat),
    };
  const make = (index: number): Session => sessionAt(prompts, first + index, () => lengths(index), repeat);
  if (load === "wave" || load === "closed") {
    if (!prompts.recorded) return { ...common, shape: load, sessions: endless(make) };
    return { ...common, shape: load, hasDeadline: true, sessions: recordedSessions(prompts, draws) };
  }
  function* whenDue(times: Iterable<number>): Generator<Session> {
    let index = 0;
    for (const dueS of times) yield { ...make(index++), dueS };
  }
  const seconds = duration_s ?? Number(requests) / Number(rate);
  return { ...common, shape: "schedule", sessions: whenDue(arrivals(load, rate ?? 1, seconds, random)) };
}

/** In the file's order: the whole file in a closed loop without an end of its own, and otherwise without end. */
function* recordedSessions(prompts: CellPrompts, { repeat, lengths, unfit }: RoundDraws): Generator<Session> {
  const { load, concurrency, duration_s, requests } = prompts.settings;
  const [all, lanes] = [prompts.recorded as Records<RecordedSession>, concurrency ?? 1];
  const isCutOff = (duration_s ?? requests) !== null;
  const first = isCutOff ? Math.floor(lengths(-1)() * all.length) : load === "wave" ? repeat * lanes : 0;
  const count = isCutOff || load === "wave" ? Number.POSITIVE_INFINITY : all.length;
  let last: { replay: number; salt: Salt } | undefined;
  for (let [taken, sent] = [0, 0]; taken < count || sent < lanes; taken++) {
    const position = (first + taken) % all.length;
    if (unfit?.has(position)) continue;
    const recorded = all.at(position) as RecordedSession;
    const replay = sharesText(recorded) ? -1 - Math.floor((first + taken) / all.length) : first + taken;
    if (replay !== last?.replay)
      last = { replay, salt: saltFor(prompts, recorded, placeOf(0, Math.abs(replay) + repeat / Math.PI)) };
    const session = replayed(prompts.settings, recorded, last.salt);
    yield isCutOff && sent < lanes ? joinedAtRandom(session, recorded, lengths(taken), sent === 0) : session;
    sent++;
  }
}

function waves(
  purpose: Workload["purpose"],
  lanes: number,
  sizes: Sizes,
  make: (index: number) => Session,
): Workload {
  const wave = {
    load: "wave",
    concurrency: lanes,
    rate: null,
    duration_s: null,
    warm_state: "warm",
    turns: null,
  };
  const sessions = endless((index) => {
    const { turns, ...session } = make(index);
    const [first] = turns as [Turn];
    return {
      ...session,
      turns: [{ ...first, labels: { ...wave, max_tokens: first.maxTokens, ...first.labels } }],
    };
  });
  return { purpose, shape: "wave", lanes, durationS: 0, sessions, sizes };
}

/** One wave as wide as the cell's load, or as many as send every shared prefix. A timed round is not repeated at its full length. */
export function warmUpWorkload(prompts: CellPrompts, repeat: number): Workload {
  const { concurrency, rate, shared_prefixes } = prompts.settings;
  const lanes = concurrency ?? Math.min(MAX_WARMUP_UNDER_A_RATE, Math.ceil(rate ?? TRACE_WARMUP));
  // From the far end of the user's prompts, or the first round would find exactly its own in the cache.
  const workload = waves("warmup", lanes, prompts.sizes, (index) =>
    trialSession(prompts, -1 - repeat * lanes - index),
  );
  if (lanes >= (shared_prefixes ?? 1)) return workload;
  return { ...workload, durationS: Number.POSITIVE_INFINITY, requests: Number(shared_prefixes) };
}

/** A session that opens as the cell's do. Where a file has only counts, which may be large, it is a plain one. */
function trialSession(prompts: CellPrompts, position: number): Session {
  const { settings, recorded } = prompts;
  const own = recorded?.at(position % recorded.length);
  if (own?.turns[0]?.messages) return replayed(settings, own, saltFor(prompts, own, 0));
  const plain = { prompt_length: 256, max_tokens: 64, prefix_cache: "defeat", ranges: undefined } as const;
  const isPlain = own || settings.load === "trace";
  const trial = isPlain
    ? { ...prompts, settings: { ...settings, ...plain, turns: settings.turns && 1 } }
    : prompts;
  return sessionAt(trial, position, () => seededRandom(position));
}

export const trialRequest = (prompts: CellPrompts): Request =>
  new OpenSession(trialSession(prompts, 0), prompts.sizes).requestAt(0);

/** The same prompt and length in every arm, so that the answers' hashes can be compared. */
export function probeWorkload({ max_tokens, prefix_cache }: Settings, lanes = 1): Workload {
  const unsized = { prompt_length: null, shared_prefix_length: null, text_length: null, context_depth: null };
  const labels = { ...unsized, prefix_cache: prefix_cache && "reuse" };
  return waves("probe", lanes, {}, () => sessionOf({ ...probeRequest({ max_tokens }), labels }));
}

export const probeRequest = ({ max_tokens }: Pick<Settings, "max_tokens">): Request => ({
  messages: PROBE,
  maxTokens: max_tokens && PROBE_TOKENS,
});

/**
 * Where among the user's prompts a repeat begins: past those of the earlier repeats, and at the same place in
 * every arm. `others` gives the finished rounds of this workload and these prompts, in any arm.
 */
export function firstPrompt(prompts: CellPrompts, repeat: number, others: () => RoundLine[]): number {
  const { settings, own } = prompts;
  const { rate, duration_s, concurrency, repeats, max_repeats } = settings;
  if (settings.load === "trace" || settings.sessions_file) return 0;
  const size = rate === null || duration_s === null ? roundSize(settings) : arrivalCount(rate, duration_s);
  if (size !== null || !own || own.length === 1) return repeat * (size ?? 0);
  // A faster arm sends more in the same time, so each repeat gets a share of the file.
  let first = Math.floor((repeat * own.length) / (max_repeats ?? repeats));
  const placed = others().flatMap(({ first_prompt: from, ...round }) =>
    from == null ? [] : { ...round, from },
  );
  const twin = placed.find((round) => round.repeat === repeat);
  if (twin) return twin.from;
  for (const { from, streams } of placed.sort((a, b) => a.from - b.from)) {
    // Each lane of a closed loop ends holding a prompt that it never sends, while others send later ones.
    const end = from + streams + (concurrency ?? 1) - 1;
    if (from <= first && first < end) first = end;
  }
  return first;
}
