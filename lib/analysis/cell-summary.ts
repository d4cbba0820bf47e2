import type { Cell } from "./cell.js";
import { groupBy, sumOf } from "./collections.js";
import { type Distribution, distributionOf, known, tallyHashes } from "./distribution.js";
import { type CellGoodput, goodputOf, type Slo } from "./goodput.js";
import { type Interval, intervalOf } from "./intervals.js";
import {
  appliesTo,
  DISTRIBUTIONS,
  type DistributionName,
  HEADLINES,
  type HeadlineName,
  mapMetrics,
  RATES,
  type RateName,
} from "./metrics.js";
import { type Power, powerOf } from "./power.js";
import type { CellSettings } from "./settings.js";
import { type SpeechCounts, speechCounts } from "./speech.js";
import { NOT_NUMERIC } from "./stream-table.js";
import { peakOverlap, rateOf, steadyRate } from "./throughput.js";

export interface CellKey {
  run_id: string | null;
  arm: string;
  cell: string;
}

interface CellFigures extends SpeechCounts {
  simulated: boolean;
  /** Its streams are audio: `ttft_ms` is to the first audio, and token figures are null. */
  speech: boolean;
  rounds: number;
  rounds_abandoned: number;
  streams: number;
  ok: number;
  failed: number;
  /** Lines of waves and rounds that were cut short. They count in nothing else. */
  streams_excluded: number;
  errors: Record<string, number>;
  distinct_texts: number;
  steady_output_tok_s: number | null;
  peak_overlap: number | null;
  drift_pct: number | null;
  /** From spawning a managed server to its being ready, over the rounds that followed a start. */
  server_start_ms: Distribution | null;
  intervals: Record<HeadlineName, Interval | null>;
  power: Power | null;
  goodput: CellGoodput | null;
  findings: { code: string; message: string }[];
  [name: `header_${string}`]: Distribution;
}

export type CellSummary = CellKey &
  CellSettings &
  CellFigures &
  Record<DistributionName, Distribution | null> &
  Record<RateName, number | null>;

/** A cell with its figures. `roundValues` holds each headline figure round by round, NaN where unknown, or none where it does not apply. */
export interface SummarizedCell extends Cell {
  summary: CellSummary;
  roundValues: Record<HeadlineName, number[]>;
}

export const cellKey = ({ run_id, arm, cell }: CellKey): CellKey => ({ run_id, arm, cell });

/** Each round's median speed of a stream: tokens a second, or for speech, times real time. */
export const roundSpeeds = ({
  speech,
  roundValues,
}: Pick<SummarizedCell, "speech" | "roundValues">): number[] =>
  speech ? roundValues.rtf.map((rtf) => 1 / rtf) : roundValues.decode_tok_s;

export function summarizeCell(cell: Cell, slo: Slo | null): SummarizedCell {
  const { table, rounds, okRows, settings } = cell;
  const roundValues = mapMetrics(HEADLINES, ({ ofRound }, name) =>
    appliesTo(cell, name) ? rounds.map((round) => ofRound(round, cell)) : [],
  );
  const summary: CellSummary = {
    ...cellKey(cell),
    ...settings,
    simulated: cell.simulated,
    speech: cell.speech,
    ...countsOf(cell),
    ...mapMetrics(DISTRIBUTIONS, (reader, name) =>
      appliesTo(cell, name) ? distributionOf(okRows, reader(cell)) : null,
    ),
    ...headerDistributions(cell),
    ...mapMetrics(RATES, (reader, name) =>
      appliesTo(cell, name) ? known(rateOf(rounds, reader(cell))) : null,
    ),
    ...speechCounts(cell),
    steady_output_tok_s:
      cell.speech || (settings.load ?? "wave") === "wave" ? null : known(steadyRate(rounds, table)),
    peak_overlap: overlapOf(cell),
    drift_pct: driftOf(roundSpeeds({ ...cell, roundValues })),
    server_start_ms: distributionOf(rounds, (round) => round.line?.server_start_ms),
    intervals: mapMetrics(roundValues, intervalOf),
    power: powerOf(
      rounds,
      cell.samples,
      RATES.output_tok_s(cell),
      cell.speech ? RATES.audio_s_per_s(cell) : undefined,
    ),
    goodput: slo && goodputOf(cell, slo),
    findings: [],
  };
  return { ...cell, summary, roundValues };
}

function countsOf({ table, rounds, rows, okRows, abandoned, cutShort }: Cell) {
  const failures = groupBy(
    rows.filter((row) => !table.isOk(row)),
    (row) => table.errorKind.at(row),
  );
  return {
    rounds: rounds.length,
    rounds_abandoned: abandoned.size,
    streams: rows.length,
    ok: okRows.length,
    failed: rows.length - okRows.length,
    streams_excluded: sumOf(cutShort, (span) => span.rows.length),
    errors: Object.fromEntries(failures.map((group) => [table.errorKind.at(group[0]), group.length])),
    distinct_texts: tallyHashes(okRows, table.textHash.read).distinct,
  };
}

function headerDistributions({ table, okRows }: Cell): Record<`header_${string}`, Distribution> {
  const numeric = [...table.headers].filter(
    ([, column]) => !okRows.some((row) => column.at(row) === NOT_NUMERIC),
  );
  const entries = numeric.map(([name, column]) => [name, distributionOf(okRows, column.read)]);
  return Object.fromEntries(entries.filter(([, distribution]) => distribution !== null));
}

function overlapOf({ table, rounds, settings }: Cell): number | null {
  if (settings.stream === false) return null;
  const { t_first_token: first, t_last_token: last } = table.numbers;
  return (
    rounds.reduce((peak, { rows }) => Math.max(peak, peakOverlap(rows, first.read, last.read)), 0) || null
  );
}

function driftOf(decodeRates: number[]): number | null {
  const rates = decodeRates.filter(Number.isFinite);
  return rates.length < 2 ? null : known(100 * ((rates.at(-1) as number) / (rates[0] as number) - 1));
}
