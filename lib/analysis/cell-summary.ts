import type { Cell } from "./cell.js";
import { groupBy, sumOf } from "./collections.js";
import { type Distribution, distributionOf, known, tallyHashes } from "./distribution.js";
import { type CellGoodput, goodputOf, type Slo } from "./goodput.js";
import { type Interval, intervalOf } from "./intervals.js";
import {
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
import { NOT_NUMERIC } from "./stream-table.js";
import { peakOverlap, rateOf, steadyRate } from "./throughput.js";

export interface CellKey {
  run_id: string | null;
  arm: string;
  cell: string;
}

interface CellFigures {
  simulated: boolean;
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

/** A cell with its figures. `roundValues` holds each headline figure round by round, NaN where unknown. */
export interface SummarizedCell extends Cell {
  summary: CellSummary;
  roundValues: Record<HeadlineName, number[]>;
}

export const cellKey = ({ run_id, arm, cell }: CellKey): CellKey => ({ run_id, arm, cell });

export function summarizeCell(cell: Cell, slo: Slo | null): SummarizedCell {
  const { table, rounds, okRows, settings } = cell;
  const roundValues = mapMetrics(HEADLINES, ({ ofRound }) => rounds.map((round) => ofRound(round, cell)));
  const summary: CellSummary = {
    ...cellKey(cell),
    ...settings,
    simulated: cell.simulated,
    ...countsOf(cell),
    ...mapMetrics(DISTRIBUTIONS, (reader) => distributionOf(okRows, reader(cell))),
    ...headerDistributions(cell),
    ...mapMetrics(RATES, (reader) => known(rateOf(rounds, reader(cell)))),
    steady_output_tok_s: (settings.load ?? "wave") === "wave" ? null : known(steadyRate(rounds, table)),
    peak_overlap: overlapOf(cell),
    drift_pct: driftOf(roundValues.decode_tok_s),
    server_start_ms: distributionOf(rounds, (round) => round.line?.server_start_ms),
    intervals: mapMetrics(roundValues, intervalOf),
    power: powerOf(rounds, cell.samples, RATES.output_tok_s(cell)),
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
