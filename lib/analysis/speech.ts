import type { Cell } from "./cell.js";
import { countOf } from "./collections.js";
import { known } from "./distribution.js";

const VERDICTS = ["pass", "warn", "fail"] as const;

/** Of a speech cell's ok streams. Both are null in a text cell. */
export interface SpeechCounts {
  /** The share that a player starting at the first audio could not play through. null when not streamed. */
  stalled_share: number | null;
  audio_verdicts: Record<(typeof VERDICTS)[number], number> | null;
}

export function speechCounts({ speech, table, okRows }: Cell): SpeechCounts {
  const rows = speech ? okRows : [];
  const { underruns } = table.numbers;
  const played = countOf(rows, (row) => underruns.at(row) >= 0);
  const counts = VERDICTS.map(
    (verdict) => [verdict, countOf(rows, (row) => table.texts.audio_verdict.at(row) === verdict)] as const,
  );
  return {
    stalled_share: known(countOf(rows, (row) => underruns.at(row) > 0) / played),
    audio_verdicts: counts.some(([, count]) => count > 0)
      ? (Object.fromEntries(counts) as SpeechCounts["audio_verdicts"])
      : null,
  };
}
