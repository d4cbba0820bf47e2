import { sumOf } from "./collections.js";
import { medianOf, quantileOf, sortedValues } from "./distribution.js";
import type { Round } from "./rounds.js";
import type { StreamTable } from "./stream-table.js";

/** A total over the ok streams, a second of the spans. NaN when a stream's amount is unknown. */
export function rateOf(rounds: Round[], amountOf: (row: number) => number): number {
  if (rounds.length === 0) return Number.NaN;
  const total = sumOf(rounds, (round) => sumOf(round.okRows, amountOf));
  return total === 0 ? 0 : total / sumOf(rounds, (round) => round.seconds);
}

/** The most rows that lie between their `from` and `to` at one instant. 0 when none has both. */
export function peakOverlap(
  rows: number[],
  from: (row: number) => number,
  to: (row: number) => number,
): number {
  let lastStart = Number.NEGATIVE_INFINITY;
  let firstEnd = Number.POSITIVE_INFINITY;
  for (const row of rows) {
    lastStart = Math.max(lastStart, from(row));
    firstEnd = Math.min(firstEnd, to(row));
  }
  // In a healthy wave all streams overlap, which needs no sorting.
  if (lastStart < firstEnd) return rows.length;
  const lasting = rows.filter((row) => to(row) > from(row));
  const [starts, ends] = [sortedValues(lasting, from), sortedValues(lasting, to)];
  let peak = rows.some((row) => to(row) === from(row)) ? 1 : 0;
  let ended = 0;
  for (let started = 0; started < starts.length; started++) {
    while ((ends[ended] as number) <= (starts[started] as number)) ended++;
    peak = Math.max(peak, started + 1 - ended);
  }
  return peak;
}

/**
 * Tokens a second between ramp-up and drain: from one median stream's time after a round's first send, to its
 * last send. A stream's tokens count as spread evenly from its first to its last. NaN when that leaves too little.
 */
export function steadyRate(rounds: Round[], table: StreamTable): number {
  const { t_send, t_first_token, t_last_token, total_s, completion_tokens, ttft_ms } = table.numbers;
  let [tokens, seconds] = [0, 0];
  for (const round of rounds) {
    // A round with no success has no ramp-up to leave out, and all its time counts.
    const lifetime = round.okRows.length > 0 ? medianOf(round.okRows, total_s.read) : 0;
    const start = quantileOf(round.rows, t_send.read, 0) + lifetime;
    const end = quantileOf(round.rows, t_send.read, 1);
    if (end - start < lifetime / 2) return Number.NaN;
    seconds += end - start;
    tokens += sumOf(round.okRows, (row) => {
      const first = Number.isNaN(ttft_ms.at(row)) ? t_send.at(row) : t_first_token.at(row);
      return completion_tokens.at(row) * shareWithin(first, t_last_token.at(row), start, end);
    });
  }
  return tokens / seconds;
}

function shareWithin(first: number, last: number, start: number, end: number): number {
  if (last === first) return first > start && first <= end ? 1 : 0;
  return Math.max(0, Math.min(last, end) - Math.max(first, start)) / (last - first);
}
