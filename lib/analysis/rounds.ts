import type { RoundLine } from "../schema/round-line.js";
import { groupBy, joinRows, sumOf } from "./collections.js";
import type { Bucket, Dataset, RawCell } from "./dataset.js";
import type { CellSettings } from "./settings.js";
import { splitBucket } from "./split-bucket.js";
import type { StreamTable } from "./stream-table.js";

/** A wave, or a whole round under another load shape: from its first send to its last token or failure. */
export interface Span {
  start: number;
  end: number;
  rows: number[];
}

/** A round that counts in the figures. */
export interface Round {
  repeat: number | null;
  launch: string | null;
  line: RoundLine | null;
  spans: Span[];
  rows: number[];
  okRows: number[];
  /** The sum of the spans. */
  seconds: number;
}

export interface CellRounds {
  rounds: Round[];
  /** Waves and rounds that were cut short, and stay out of the figures. */
  cutShort: Span[];
  duplicates: number[];
}

/** Sorts a cell's rows into whole rounds, in the order of their repeats, and the rest. */
export function roundsOf(cell: RawCell, dataset: Dataset): CellRounds {
  const { table } = dataset;
  const found: CellRounds = { rounds: [], cutShort: [], duplicates: [] };
  const joined = new Map<Round, number>();
  for (const bucket of cell.buckets.values()) {
    if (cell.abandoned.has(bucket.id)) continue;
    const line = dataset.roundLine(cell.run_id, bucket.id);
    const split = splitBucket(bucket, table, cell.settings.concurrency);
    for (const row of split.duplicates) found.duplicates.push(row);
    for (const [nth, rows] of split.rounds.entries()) {
      const isWhole = (span: Span) =>
        line ? rows.length >= line.streams : looksWhole(span, bucket, cell.settings, table);
      const spans = spansOf(rows, table);
      const whole = spans.every(isWhole) ? spans : spans.filter(isWhole);
      if (whole !== spans) for (const span of spans) if (!isWhole(span)) found.cutShort.push(span);
      if (whole.length === 0) continue;
      const round = roundFrom(whole, bucket, line, table);
      found.rounds.push(round);
      if (nth > 0) joined.set(round, nth);
    }
  }
  // Of joined files, all the first one's repeats come before the second one's.
  const nth = (round: Round) => joined.get(round) ?? 0;
  found.rounds.sort((a, b) => nth(a) - nth(b) || (a.repeat ?? 0) - (b.repeat ?? 0));
  return found;
}

function spansOf(rows: number[], table: StreamTable): Span[] {
  const { wave } = table.numbers;
  const firstWave = wave.at(rows[0] as number);
  const single = rows.every((row) => Object.is(wave.at(row), firstWave));
  return (single ? [rows] : groupBy(rows, wave.read))
    .map((each) => spanOf(each, table))
    .sort((a, b) => a.start - b.start);
}

function spanOf(rows: number[], table: StreamTable): Span {
  let [start, end] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  for (const row of rows) {
    const sent = table.numbers.t_send.at(row);
    if (sent < start) start = sent;
    end = Math.max(end, table.endOf(row));
  }
  // Failures with no stamps take no time that could be known.
  return start <= end ? { start, end, rows } : { start: 0, end: 0, rows };
}

function looksWhole(span: Span, bucket: Bucket, settings: CellSettings, table: StreamTable): boolean {
  if (bucket.needsCommit || span.rows.some((row) => table.errorKind.at(row) === "aborted")) return false;
  if ((settings.load ?? "wave") === "wave")
    return span.rows.length >= (bucket.size ?? settings.concurrency ?? 0);
  // Sends are numbered, so a gap is a stream that was still open when the file ended.
  const { stream_index } = table.numbers;
  if (span.rows.some((row) => stream_index.at(row) >= span.rows.length)) return false;
  const endedEarly = settings.load === "closed" && span.end - span.start < 0.9 * (settings.duration_s ?? 0);
  return !(endedEarly && span.rows.every(table.isOk));
}

function roundFrom(
  spans: Span[],
  { repeat, launch }: Bucket,
  line: RoundLine | null,
  table: StreamTable,
): Round {
  const rows = spans.length === 1 ? (spans[0] as Span).rows : joinRows(spans);
  const okRows = rows.every(table.isOk) ? rows : rows.filter(table.isOk);
  return {
    repeat,
    launch,
    line,
    spans,
    rows,
    okRows,
    seconds: sumOf(spans, ({ start, end }) => end - start),
  };
}
