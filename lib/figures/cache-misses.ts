import type { MeasuredCell } from "../read/run.js";
import { CACHE_MISS_CAUSES, type CacheMissCause } from "../schema/feature-fields.js";
import { bestBy, recordOf, sumOf } from "../util/collections.js";
import { known, quantileOf, UNKNOWN } from "../util/distribution.js";

interface Cost {
  tokens: number;
  /** Of prefill; null if no stream shows how long that takes. */
  seconds: number | null;
}

/** What later turns had computed again, although it recurred. */
export interface CacheMisses extends Cost {
  by_cause: Record<CacheMissCause, Cost>;
  /** Where the prompt changed in the stream that lost the most by that. */
  changed_at: { message: number | null; token: number } | null;
}

/** One request. NaN is unknown. */
export interface MissedStream {
  missed: number;
  cause: string | null;
  message: number;
  token: number;
  /** The prompt tokens that were computed, the server's own time for them, and the wait for the first token. */
  computed: number;
  prefillS: number;
  waitS: number;
}

/** Null unless a stream has the count. */
export function cacheMissesAmong(streams: MissedStream[]): CacheMisses | null {
  const counted = streams.filter(({ missed }) => missed >= 0);
  if (counted.length === 0) return null;
  // A wait also holds a queue, so without the server's own times the quickest prefill gives the pace.
  const pace = quantileOf(
    streams,
    ({ waitS, computed }) => (computed > 0 ? waitS / computed : Number.NaN),
    0,
  );
  const costOf = (own: MissedStream[]): Cost => ({
    tokens: sumOf(own, ({ missed }) => missed),
    seconds: known(
      sumOf(own, ({ missed, computed, prefillS }) => missed && missed * (prefillS / computed || pace)),
    ),
  });
  const changed = bestBy(counted, ({ cause, missed }) => (cause === "prompt_changed" ? missed : null));
  return {
    ...costOf(counted),
    by_cause: recordOf(CACHE_MISS_CAUSES, (name) => costOf(counted.filter(({ cause }) => cause === name))),
    changed_at: changed ? { message: known(changed.message), token: changed.token } : null,
  };
}

export function cacheMissesOf({
  table: { numbers, texts },
  okRows,
  voided,
}: MeasuredCell): CacheMisses | null {
  if (
    numbers.cache_missed_tokens.read === UNKNOWN ||
    voided.includes("cached_tokens") ||
    voided.includes("prompt_tokens")
  )
    return null;
  return cacheMissesAmong(
    okRows.map((row) => ({
      missed: numbers.cache_missed_tokens.at(row),
      cause: texts.cache_miss_cause.at(row),
      message: numbers.changed_message.at(row),
      token: numbers.changed_token.at(row),
      computed: numbers.prompt_tokens.at(row) - (numbers.cached_tokens.at(row) || 0),
      prefillS: numbers.server_prefill_ms.at(row) / 1000,
      waitS: numbers.ttft_ms.at(row) / 1000,
    })),
  );
}
