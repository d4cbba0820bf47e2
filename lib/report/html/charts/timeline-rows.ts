import type { SummarizedCell } from "../../../analysis/cell-summary.js";
import { known } from "../../../analysis/distribution.js";
import type { MeasuredRound, Span } from "../../../analysis/rounds.js";
import { isInWaves } from "../../../analysis/settings.js";
import { figure, numeral } from "../../../analysis/words.js";
import type { ChartRow } from "./chart.js";

const MAX_BARS = 128;
const MAX_READINGS = 400;

/** The part of a cell that a timeline shows. */
export interface Excerpt {
  cell: SummarizedCell;
  round: MeasuredRound;
  span: Span;
  isWave: boolean;
  /** The streams that get a bar, from the top down. */
  shown: number[];
  seconds: number;
}

/** The round of median length; of several waves, its first. */
export function excerptOf(cell: SummarizedCell): Excerpt {
  const { t_send, t_first_token } = cell.table.numbers;
  const byLength = cell.rounds.filter(({ seconds }) => seconds > 0).sort((a, b) => a.seconds - b.seconds);
  const round = byLength[Math.floor(byLength.length / 2)] as MeasuredRound;
  const span = round.spans.find(({ start, end }) => end > start) as Span;
  const isWave = isInWaves(cell.settings) && cell.settings.rate === null;
  const placeOf = isWave
    ? (row: number) => known(t_first_token.at(row)) ?? cell.table.endOf(row)
    : t_send.read;
  const rows = span.rows
    .filter((row) => !Number.isNaN(t_send.at(row)))
    .sort((a, b) => placeOf(a) - placeOf(b));
  const shown = isWave ? thinned(rows, MAX_BARS) : rows.slice(0, MAX_BARS);
  return { cell, round, span, isWave, shown, seconds: Math.max(...shown.map(cell.table.endOf)) - span.start };
}

/** At most `count` items at even steps, with the first and the last. */
function thinned<Item>(items: Item[], count: number): Item[] {
  if (items.length <= count) return items;
  const step = (items.length - 1) / (count - 1);
  return Array.from({ length: count }, (_, index) => items[Math.round(index * step)] as Item);
}

const identity = ({ cell: { run_id, arm, cell, simulated }, round }: Excerpt) => ({
  run_id,
  arm,
  cell,
  simulated,
  repeat: round.repeat,
});

/** Up to two rows a stream: its wait, and its decoding or failure. */
export function streamRows(excerpt: Excerpt): ChartRow[] {
  const { cell, span, shown } = excerpt;
  const { table } = cell;
  return shown.flatMap((row, place) => {
    const value = (name: keyof typeof table.numbers) => known(table.numbers[name].at(row));
    const [sent, end] = [value("t_send") as number, table.endOf(row)];
    const first = value("t_first_token");
    const phases: [string, number, number][] = [["waiting", sent, first ?? end]];
    if (!table.isOk(row)) phases.push(["failed", first ?? end, end]);
    else if (first !== null && end > first)
      phases.push([cell.speech ? "synthesizing" : "decoding", first, end]);
    const told = (name: Parameters<typeof value>[0], say: (text: string) => string, show = figure) =>
      value(name) === null ? [] : [say(show(value(name) as number))];
    const tip = [
      ...told("stream_index", (index) => `Stream ${index}`, numeral),
      ...(table.isOk(row) ? [] : [`failed: ${table.errorKind.at(row)}`]),
      ...told("ttft_ms", (ms) => `first ${cell.speech ? "audio" : "token"} after ${ms} ms`),
      ...told("completion_tokens", (count) => `${count} tokens`, numeral),
      ...told("decode_tok_s", (speed) => `${speed} tok/s`),
      ...told("audio_seconds", (seconds) => `${seconds} s of audio`),
      ...told("rtf", (rtf) => `rtf ${rtf}`),
      ...told("underruns", (count) => `underruns: ${count}`, numeral),
    ];
    return phases.map(([kind, from, to]) => ({
      data: {
        kind,
        ...identity(excerpt),
        stream_index: value("stream_index"),
        start_s: from - span.start,
        end_s: to - span.start,
      },
      look: { place: place + 1 },
      tip,
    }));
  });
}

/** The readings of each of the round's GPUs. One that failed leaves a gap in the trace. */
export function powerRows(excerpt: Excerpt): ChartRow[] {
  const { cell, round, span, seconds } = excerpt;
  const { t, power_w, enforced_limit_w, power_limit_w } = cell.samples.columns;
  return round.gpus.flatMap(({ uuid, samples }) => {
    const inside = samples.filter((row) => t.at(row) >= span.start && t.at(row) <= span.start + seconds);
    if (!inside.some((row) => Number.isFinite(power_w.at(row)))) return [];
    return thinned(inside, Math.max(20, Math.floor(MAX_READINGS / round.gpus.length))).map((row) => {
      const [start_s, watts] = [t.at(row) - span.start, known(power_w.at(row))];
      const limit_w = known(enforced_limit_w.at(row) || power_limit_w.at(row));
      return {
        data: { kind: "power", ...identity(excerpt), start_s, gpu_uuid: uuid, power_w: watts, limit_w },
        look: { gpu: round.gpus.findIndex((gpu) => gpu.uuid === uuid) },
        tip: [watts === null ? "No reading" : `${figure(watts)} W`, `at ${figure(start_s)} s`],
      };
    });
  });
}
