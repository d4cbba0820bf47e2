import type { RoundLine } from "../schema/round-line.js";
import { countOf, ensure, groupBy, joinRows, sumOf } from "../util/collections.js";
import { UNKNOWN } from "../util/distribution.js";
import type { Collector, RawCell, RowGroup } from "./collector.js";
import type { MeasuredCell, MeasuredRound, RoundPairing, Span } from "./run.js";
import { type CellSettings, isInWaves, replaysSessions } from "./settings.js";
import type { RowReader, StreamTable } from "./stream-table.js";
import { sendingWindow } from "./windows.js";

export interface SortedRows extends Pick<MeasuredCell, "rounds" | "cutShort" | "paused"> {
  duplicates: number[];
}

/** Sorts a cell's rows into whole rounds, in the order of their repeats, and the rest. */
export function roundsOf(
  cell: RawCell,
  collector: Collector,
  pairingOf: (line: RoundLine) => RoundPairing,
): SortedRows {
  const { table } = collector;
  const found: SortedRows = { rounds: [], cutShort: [], paused: [], duplicates: [] };
  const joined = new Map<MeasuredRound, number>();
  for (const group of cell.groups.values()) {
    if (cell.abandoned.has(group.id)) continue;
    const line = collector.roundLine(cell.run_id, group.id);
    if (group.isPaused || line?.client_paused) {
      found.paused.push(group.rows);
      continue;
    }
    const split = splitGroup(group, table, cell.settings.concurrency, found.duplicates);
    for (const [nth, all] of split.entries()) {
      const spans = spansOf(all, table).filter((span) => {
        const isWhole = line ? all.length >= line.streams : looksWhole(span, group, cell.settings, table);
        if (!isWhole) found.cutShort.push(span.rows);
        return isWhole;
      });
      if (spans.length === 0) continue;
      // Agents may all be in a pause when their round ends.
      const last = spans.at(-1) as Span;
      if (replaysSessions(cell.settings) && !line?.server_lost)
        last.end = Math.max(last.end, (spans[0] as Span).start + (cell.settings.duration_s ?? 0));
      const rows = spans.length === 1 ? (spans[0] as Span).rows : joinRows(spans);
      const okRows = table.okAmong(rows);
      const isTimed = !okRows.some((row) => Number.isNaN(table.numbers.t_send.at(row)));
      const round = {
        id: group.id,
        repeat: group.repeat,
        launch: group.launch,
        line,
        spans,
        rows,
        okRows,
        seconds: isTimed ? sumOf(spans, ({ start, end }) => end - start) : Number.NaN,
        sending: sendingWindow(cell.settings, table, spans[0] as Span),
        leftOut: group.leftOut,
        pairing: line ? pairingOf(line) : UNPAIRED,
      };
      found.rounds.push(round);
      if (nth > 0) joined.set(round, nth);
    }
  }
  // Of joined files, all the first one's repeats come before the second one's.
  const nth = (round: MeasuredRound) => joined.get(round) ?? 0;
  found.rounds.sort((a, b) => nth(a) - nth(b) || (a.repeat ?? 0) - (b.repeat ?? 0));
  return found;
}

const UNPAIRED: RoundPairing = { repeat: null, prompt: null, arrivals: null };

function spansOf(rows: number[], table: StreamTable): Span[] {
  const { wave } = table.numbers;
  const firstWave = wave.at(rows[0] as number);
  const single = wave.read === UNKNOWN || rows.every((row) => Object.is(wave.at(row), firstWave));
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

function looksWhole(span: Span, group: RowGroup, settings: CellSettings, table: StreamTable): boolean {
  if (group.needsCommit || span.rows.some((row) => table.errorKind.at(row) === "aborted")) return false;
  const { turn, turns } = table.numbers;
  const endsSession = (row: number) => !table.isOk(row) || !(turn.at(row) + 1 < turns.at(row));
  // A deadline or a count of requests ends sessions in their midst.
  const isCutOff = settings.requests !== null || (replaysSessions(settings) && settings.duration_s !== null);
  if (!isCutOff && countOf(span.rows, endsSession) < countOf(span.rows, (row) => turn.at(row) === 0))
    return false;
  if (isInWaves(settings) && !isCutOff)
    return countOf(span.rows, endsSession) >= (group.size ?? settings.concurrency ?? 0);
  // Sends are numbered, so a gap is a stream that was still open when the file ended.
  const { stream_index } = table.numbers;
  if (span.rows.some((row) => stream_index.at(row) >= (isCutOff ? group : span).rows.length)) return false;
  if (isCutOff) return group.rows.length >= (settings.requests ?? 0);
  const endedEarly = settings.load === "closed" && span.end - span.start < 0.9 * (settings.duration_s ?? 0);
  return !(endedEarly && span.rows.every(table.isOk));
}

// A wave's sends are milliseconds apart, so one this long after all else has ended belongs to another.
const ROUND_GAP_S = 1;

/** Tells apart the rounds that joined files put under one `repeat`. Lines that were given twice go to `duplicates`. */
function splitGroup(
  { id, rows }: RowGroup,
  table: StreamTable,
  concurrency: number | null,
  duplicates: number[],
): number[][] {
  const { stream_index: indices, t_send: sends } = table.numbers;
  if (areDistinct(rows, indices.read)) return [rows];
  const sendsByIndex = new Map<number, Set<number>>();
  const fresh: number[] = [];
  for (const row of rows) {
    const seen = ensure(sendsByIndex, indices.at(row), () => new Set<number>());
    // With a round_id, the index alone tells a line that has no stamps.
    const identifiable = !Number.isNaN(indices.at(row) + (id === null ? sends.at(row) : 0));
    (identifiable && seen.has(sends.at(row)) ? duplicates : fresh).push(row);
    seen.add(sends.at(row));
  }
  // Time goes first, or a wave that was cut short would be made whole with the next file's lines.
  const timed = (concurrency ?? 0) > 1 && !fresh.some((row) => Number.isNaN(sends.at(row)));
  const stretches = timed ? splitByTime(fresh, table) : [fresh];
  return stretches.flatMap((stretch) => splitByIndex(stretch, table));
}

function areDistinct(rows: number[], indexOf: RowReader): boolean {
  const isRising = rows.every((row, at) => at === 0 || indexOf(row) > indexOf(rows[at - 1] as number));
  return isRising || new Set(rows.map(indexOf)).size === rows.length;
}

/** Keeps the order of the file, both within the stretches and among them. */
function splitByTime(rows: number[], table: StreamTable): number[][] {
  const sentAt = table.numbers.t_send.read;
  const stretchOf = new Map<number, number>();
  let [stretch, end] = [0, Number.NEGATIVE_INFINITY];
  for (const row of rows.toSorted((a, b) => sentAt(a) - sentAt(b))) {
    if (sentAt(row) > end + ROUND_GAP_S) stretch++;
    stretchOf.set(row, stretch);
    end = Math.max(end, table.endOf(row));
  }
  return groupBy(rows, (row) => stretchOf.get(row));
}

function splitByIndex(rows: number[], table: StreamTable): number[][] {
  const rounds: number[][] = [];
  const seen = new Set<number>();
  for (const row of rows) {
    const index = table.numbers.stream_index.at(row);
    if (rounds.length === 0 || seen.has(index)) {
      rounds.push([]);
      seen.clear();
    }
    rounds.at(-1)?.push(row);
    if (index >= 0) seen.add(index);
  }
  return rounds;
}
