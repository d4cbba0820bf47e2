import { roundSize, type Settings } from "../plan/cell.js";
import type { RoundLine } from "../schema/round-line.js";
import type { StreamLine } from "../schema/stream-line.js";
import type { Random } from "../util/random.js";
import { arrivalCount, arrivals } from "./arrivals.js";
import { type CellPrompts, promptAt } from "./cell-prompts.js";
import type { Prompt } from "./prompt.js";

/** What one stream asks of a server. */
export interface Request {
  messages: Prompt;
  /** Null for speech. */
  maxTokens: number | null;
  /** Under a rate: seconds from the round's start. */
  dueS?: number;
  /** The fields of its line that are not as the cell's settings have them. */
  labels?: Partial<StreamLine>;
}

/** What one round sends, and how. */
export interface Workload {
  purpose: StreamLine["purpose"];
  /** Waves and closed loops keep `lanes` streams open; a schedule sends each request when it is due. */
  shape: "wave" | "closed" | "schedule";
  lanes: number;
  /** How long it goes on sending; 0 is one wave. */
  durationS: number;
  /** Endless, but under a schedule. */
  requests: IterableIterator<Request>;
}

const PROBE = [
  { role: "user", content: "Explain in detail how a lighthouse works, and why ships need one." },
];
export const PROBE_TOKENS = 32;
const MAX_WARMUP_UNDER_A_RATE = 64;

function* endless(requestAt: (index: number) => Request): Generator<Request> {
  for (let index = 0; ; index++) yield requestAt(index);
}

/** `first` is the position of its first prompt, and `random` draws its arrivals. */
export function measuredWorkload(prompts: CellPrompts, first: number, random: Random): Workload {
  const { load, concurrency, rate, duration_s, max_tokens: maxTokens } = prompts.settings;
  const common = { purpose: "measured", lanes: concurrency ?? 1, durationS: duration_s ?? 0 } as const;
  const requestAt = (index: number): Request => ({ messages: promptAt(prompts, first + index), maxTokens });
  if (load === "wave" || load === "closed") return { ...common, shape: load, requests: endless(requestAt) };
  function* whenDue(times: Iterable<number>): Generator<Request> {
    let index = 0;
    for (const dueS of times) yield { ...requestAt(index++), dueS };
  }
  const requests = whenDue(arrivals(load, rate ?? 1, common.durationS, random));
  return { ...common, shape: "schedule", requests };
}

function oneWave(
  purpose: Workload["purpose"],
  lanes: number,
  requestAt: (index: number) => Request,
): Workload {
  const wave = { load: "wave", concurrency: lanes, rate: null, duration_s: null, warm_state: "warm" };
  const requests = endless((index) => {
    const request = requestAt(index);
    return { ...request, labels: { ...wave, max_tokens: request.maxTokens, ...request.labels } };
  });
  return { purpose, shape: "wave", lanes, durationS: 0, requests };
}

/** One wave as wide as the cell's load. A timed round is not repeated at its full length. */
export function warmUpWorkload(prompts: CellPrompts, repeat: number): Workload {
  const { concurrency, rate, max_tokens: maxTokens } = prompts.settings;
  const lanes = concurrency ?? Math.min(MAX_WARMUP_UNDER_A_RATE, Math.ceil(rate ?? 1));
  // From the far end of the user's prompts, or the first round would find exactly its own in the cache.
  return oneWave("warmup", lanes, (index) => ({
    messages: promptAt(prompts, -1 - repeat * lanes - index),
    maxTokens,
  }));
}

/** The same prompt and length in every arm, so that the answers' hashes can be compared. */
export function probeWorkload({ max_tokens, prefix_cache }: Settings, lanes = 1): Workload {
  const unsized = { prompt_length: null, shared_prefix_length: null, text_length: null };
  const labels = { ...unsized, prefix_cache: prefix_cache && "reuse" };
  return oneWave("probe", lanes, () => ({ messages: PROBE, maxTokens: max_tokens && PROBE_TOKENS, labels }));
}

/**
 * Where among the user's prompts a repeat begins: past those of the earlier repeats, and at the same place in
 * every arm. `others` gives the finished rounds of this workload and these prompts, in any arm.
 */
export function firstPrompt(prompts: CellPrompts, repeat: number, others: () => RoundLine[]): number {
  const { settings, own } = prompts;
  const { rate, duration_s, concurrency, repeats } = settings;
  const size = rate === null ? roundSize(settings) : arrivalCount(rate, duration_s ?? 0);
  if (size !== null || !own || own.length === 1) return repeat * (size ?? 0);
  // A faster arm sends more in the same time, so each repeat gets a share of the file.
  let first = Math.floor((repeat * own.length) / repeats);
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
