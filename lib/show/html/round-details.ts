import { meteredIn } from "../../figures/energy.js";
import { isPaged, samplesIn } from "../../figures/server-view.js";
import { sessionsIn } from "../../figures/sessions.js";
import type { ComparedName } from "../../figures/table.js";
import type { JudgedCell } from "../../judge/cell.js";
import type { MeasuredRound, Span } from "../../read/run.js";
import { PAGE_ID } from "../../read/sample-table.js";
import { isInWaves } from "../../read/settings.js";
import { maxOf, sumOf, thinned } from "../../util/collections.js";
import { known } from "../../util/distribution.js";
import { clip } from "../../util/text.js";

/** The fields of a stream's line that the page has. */
const NUMBERS = [
  "stream_index",
  "wave",
  "turn",
  "ttft_ms",
  "ttfa_ms",
  "decode_tok_s",
  "total_s",
  "itl_max_ms",
  "prompt_tokens",
  "cached_tokens",
  "cache_missed_tokens",
  "completion_tokens",
  "tool_calls",
  "audio_seconds",
  "rtf",
  "underruns",
  "http_status",
] as const;
const TEXTS = ["finish_reason", "cache_miss_cause", "audio_problems", "error"] as const;

export type StreamFields = Partial<
  Record<(typeof NUMBERS)[number], number> & Record<(typeof TEXTS)[number] | "error_kind", string>
>;

export interface StreamDetail {
  /** Its place among the round's streams. */
  place: number;
  /** What its line has. Only one that failed has an `error_kind`. */
  fields: StreamFields;
  /** Only in the timeline. */
  bar?: Bar;
}

/** Times are in seconds since the timeline's first send. */
export interface Bar {
  /** Its place from the top, or that of its session. */
  row: number;
  sent: number;
  first: number | null;
  end: number;
  stalls?: [from: number, to: number][];
}

/** A round's first wave, or its first with a stall. */
export interface Timeline {
  order: "first token" | "sending" | "session";
  /** The streams or sessions that it has, whether they get a row or not. */
  count: number;
  /** The wave's place, in a round of several. */
  wave: number | null;
  seconds: number;
  server: [t: number, running: number | null, waiting: number | null, kvUsage: number | null][];
  power: { uuid: string; readings: [t: number, watts: number | null, limit: number | null][] }[];
  /** There were more readings than it has. */
  isThinned: boolean;
}

export interface RoundDetail {
  repeat: number | null;
  startedAt: string | null;
  seconds: number | null;
  count: number;
  ok: number;
  /** What the cell's intervals rest on. */
  values: Partial<Record<ComparedName, number | null>>;
  /** All, or else those of the timeline, the failed and the slowest. */
  streams: StreamDetail[];
  /** Null for imported lines without stamps. */
  timeline: Timeline | null;
}

/** How many streams a round may have, and how many readings of each kind. */
export interface Room {
  streams: number;
  readings: number;
}

export const FULL_ROOM: Room = { streams: 1024, readings: 400 };
const [MAX_BARS, MAX_SESSIONS, MAX_STALLS_A_BAR] = [128, 32, 16];
const MAX_ERROR_CHARS = 600;

export function roundDetail(cell: JudgedCell, round: MeasuredRound, room: Room): Omit<RoundDetail, "values"> {
  const { table } = cell;
  const hasStall = ({ rows }: Span) => rows.some((row) => cell.chunks?.stalls.has(row));
  const span = round.spans.find(hasStall) ?? round.spans.find(({ start, end }) => end > start);
  const drawn = span && timelineOf(cell, round, span, room);
  const kept = new Set([...(drawn?.bars.keys() ?? []), ...notable(cell, round, room.streams)]);
  const streams = round.rows.flatMap((row, place): StreamDetail[] => {
    if (!kept.has(row)) return [];
    const entries = [
      ...NUMBERS.map((name) => [name, known(table.numbers[name].at(row))]),
      ["error_kind", table.errorKind.at(row)],
      ...TEXTS.map((name) => [name, clip(table.texts[name].at(row) ?? "", MAX_ERROR_CHARS) || null]),
    ];
    const fields = Object.fromEntries(entries.filter(([, value]) => value !== null));
    return [{ place, fields, bar: drawn?.bars.get(row) }];
  });
  return {
    repeat: round.repeat,
    startedAt: round.line?.started_at ?? null,
    seconds: known(round.seconds),
    count: round.rows.length,
    ok: round.okRows.length,
    streams,
    timeline: drawn?.timeline ?? null,
  };
}

function notable({ table }: JudgedCell, { rows, okRows }: MeasuredRound, most: number): number[] {
  if (rows.length <= most) return rows;
  const half = Math.ceil(most / 2);
  const wait = (row: number) => table.numbers.ttft_ms.at(row) || table.numbers.total_s.at(row) || 0;
  const failed = rows.filter((row) => !table.isOk(row));
  return [...thinned(failed, half), ...okRows.toSorted((a, b) => wait(b) - wait(a)).slice(0, half)];
}

/** Microseconds are finer than any stamp, and take half the bytes of a full number. */
const since = (start: number, t: number): number => Math.round(1e6 * (t - start)) / 1e6;

function timelineOf(cell: JudgedCell, round: MeasuredRound, span: Span, room: Room) {
  const { table } = cell;
  const { t_send, t_first_token } = table.numbers;
  const { order, count, shown } = rowsOf(cell, span, room.streams);
  const bars = new Map<number, Bar>();
  for (const [at, own] of shown.entries())
    for (const row of own) {
      const sent = since(span.start, t_send.at(row));
      bars.set(row, {
        row: at + 1,
        sent,
        first: known(since(span.start, t_first_token.at(row))),
        end: since(span.start, table.endOf(row)),
        stalls: cell.chunks?.stalls.has(row)
          ? thinned(cell.chunks.stalls.get(row) ?? [], MAX_STALLS_A_BAR).map(([from, to]) => [
              sent + from / 1000,
              sent + to / 1000,
            ])
          : undefined,
      });
    }
  const seconds = maxOf([...bars.values()], ({ end }) => end);
  const window = { start: span.start, seconds };
  const [server, power] = [serverReadings(cell, round, window), powerReadings(cell, round, window)];
  const aMeter = Math.max(2, Math.floor(room.readings / power.length));
  const timeline: Timeline = {
    order,
    count,
    wave: round.spans.length > 1 ? round.spans.indexOf(span) : null,
    seconds,
    server: thinned(server, room.readings),
    power: power.map(({ uuid, readings }) => ({ uuid, readings: thinned(readings, aMeter) })),
    isThinned: server.length > room.readings || power.some(({ readings }) => readings.length > aMeter),
  };
  return { timeline, bars };
}

/** The streams in each row of a timeline: a wave's at even steps, and otherwise the first. */
function rowsOf(cell: JudgedCell, span: Span, most: number) {
  const { table, settings } = cell;
  const { t_send, t_first_token } = table.numbers;
  const by = (timeOf: (row: number) => number) =>
    span.rows.filter((row) => !Number.isNaN(t_send.at(row))).sort((a, b) => timeOf(a) - timeOf(b));
  const sent = by(t_send.read);
  const sessions = sessionsIn(cell, sent);
  if (sessions.some(({ length }) => length > 1)) {
    // A session is drawn whole, or its gaps would pass for pauses.
    const shown = sessions
      .slice(0, MAX_SESSIONS)
      .filter((_, at) => sumOf(sessions.slice(0, at), ({ length }) => length) < most);
    return { order: "session" as const, count: sessions.length, shown };
  }
  const [isWave, bars] = [isInWaves(settings) && settings.rate === null, Math.min(MAX_BARS, most)];
  const rows = isWave
    ? thinned(
        by((row) => known(t_first_token.at(row)) ?? table.endOf(row)),
        bars,
      )
    : sent.slice(0, bars);
  const order = isWave ? ("first token" as const) : ("sending" as const);
  return { order, count: span.rows.length, shown: rows.map((row) => [row]) };
}

interface Window {
  start: number;
  seconds: number;
}

/** The samples of the server's metrics page. */
function serverReadings(cell: JudgedCell, round: MeasuredRound, { start, seconds }: Window) {
  const { t, requests_running, requests_waiting, kv_usage } = cell.samples.numbers;
  const inside = (isPaged(cell, round) ? samplesIn(cell, round, PAGE_ID) : []).filter(
    (row) => t.at(row) >= start && t.at(row) <= start + seconds,
  );
  return (inside.length > 1 ? inside : []).map((row): Timeline["server"][number] => [
    since(start, t.at(row)),
    known(requests_running.at(row)),
    known(requests_waiting.at(row)),
    known(kv_usage.at(row)),
  ]);
}

/** The readings of the round's meter, or of each of its GPUs. One that failed leaves a gap in the trace. */
function powerReadings(cell: JudgedCell, round: MeasuredRound, { start, seconds }: Window) {
  const { t, power_w, enforced_limit_w, power_limit_w } = cell.samples.numbers;
  return meteredIn(cell, round).flatMap(({ uuid, lagged, sensor }): Timeline["power"] => {
    const timeOf = (row: number) => since(start, t.at(row) - sensor.lag_ms / 1000);
    const inside = lagged.filter((row) => timeOf(row) >= 0 && timeOf(row) <= seconds);
    if (!inside.some((row) => Number.isFinite(power_w.at(row)))) return [];
    const readings = inside.map((row): [number, number | null, number | null] => [
      timeOf(row),
      known(power_w.at(row)),
      known(enforced_limit_w.at(row) || power_limit_w.at(row)),
    ]);
    return [{ uuid, readings }];
  });
}
