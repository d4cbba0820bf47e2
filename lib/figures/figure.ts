import type { MeasuredCell, MeasuredRound, Stretch } from "../read/run.js";
import type { NumberField, RowReader } from "../read/stream-table.js";
import { isWindowed } from "../read/windows.js";
import { sumOf } from "../util/collections.js";
import { type Distribution, distributionOf, known, medianOf, quantileOf } from "../util/distribution.js";
import { joulesOf, meteredIn, meteredOver } from "./energy.js";
import { powerOf, sensorShortfall } from "./power.js";
import { amountSent, hasHeldCalls, rateOf } from "./stream-values.js";

export type Quantile = "min" | "p50" | "p90" | "p99";

/** A figure's columns in a summary's tables, which go by ascending `place`. */
export interface Columns {
  table: "main" | "extra" | "server";
  place: number;
  group: string;
  /** One column's title, or the quantiles of a distribution. */
  titles: string | Quantile[];
  /** The table has it whatever the figure's `when` says. */
  always?: true;
}

/** The part of a stream that a figure tells of. A `pause` may come at any time. */
type Part = "wait" | "decode" | "pause";

/** A row of `FIGURES`. Its key there is its name in the summary. */
export interface Figure {
  /** As it stands inside a sentence. */
  label: string;
  unit: string;
  better?: "lower" | "higher";
  /** It is null in cells of the other kind. */
  of?: "text" | "speech";

  /** The five fields from here on come from `ofStreams`, `perSecond`, `perOutput`, `tailOf`, `ofCell` or a file of their own. */
  shape: "streams" | "rate" | "sessions" | "energy" | "tail" | "cell" | "total" | "answer";
  part?: Part;
  /** What is printed: its value over all of a cell's streams. NaN and null are unknown. */
  value(cell: MeasuredCell): Distribution | number | null | undefined;
  /** A round's value, from which its estimate is made. */
  ofRound?(cell: MeasuredCell, among?: (row: number) => boolean): (round: MeasuredRound) => number;
  /** One stream's value, or what it adds to a total. */
  ofStream?(cell: MeasuredCell): RowReader;
  /** What physics allows, by default anything from 0 up. The readings behind it have their own, in `readings.ts`. */
  range?: readonly [least: number, most: number];

  /** The object of the summary's cell in which it stands, if not the cell itself. */
  within?: "power" | "memory" | "server" | "sessions" | "per_answer";
  /** Its name in that object, where that is not its own. */
  key?: string;
  /** It follows from other figures, so `precision` leaves it alone. It is also how different cards compare. */
  isDerived?: true;
  /** It rests on energy, though that is not its shape. */
  needsPower?: true;
  /** Its name in a comparison. With one, it gets an estimate and `compare` judges it. */
  compared?: string;
  /** It counts tokens, so it does not compare across tokenizers. Where it has a like in characters, that name. */
  inTokens?: string | true;
  /** It is a share, shown as a percentage. Any other figure gets three significant digits. */
  percent?: true;
  columns?: Columns;
  /** The report draws it as boxes, or against the load, the power cap or one user's speed. With any list, it has ratios. */
  charts?: readonly ("box" | "load" | "cap" | "speed")[];
  /** Its name in the charts' files, where that is not its own. */
  file?: string;
  /** It is shown only for cells in which it tells something. */
  when?:
    | "no_ttft"
    | "thinks_first"
    | "cold"
    | "stalls"
    | "positive"
    | "all_whole"
    | "own_lengths"
    | "several_gpus";
  /** What differs in a speech cell. */
  speech?: Partial<Pick<Figure, "label" | "compared" | "columns" | "file">>;
}

type Read = (cell: MeasuredCell) => RowReader;

/** Reads a field of the stream lines. */
export const field =
  (name: NumberField): Read =>
  ({ table }) =>
    table.numbers[name].read;

/** A distribution over the ok streams. A round's value is its median. */
export const ofStreams = (ofStream: Read, part?: Part) =>
  ({
    shape: "streams",
    part,
    ofStream,
    value: (cell: MeasuredCell) => distributionOf(cell.okRows, ofStream(cell)),
    ofRound(cell: MeasuredCell) {
      const [rowsOf, read] = [judgedRows(cell, part), ofStream(cell)];
      return (round: MeasuredRound) => medianOf(rowsOf(round), read);
    },
  }) as const;

/** In a smaller round, the p90 is little else than the median. */
const TAIL_STREAMS = 4;

/** The p90 of each round's streams, which only estimates and verdicts have. */
export const tailOf = (ofStream: Read, part: Part) =>
  ({
    shape: "tail",
    part,
    value: () => null,
    ofRound(cell: MeasuredCell) {
      const [rowsOf, read] = [judgedRows(cell, part), ofStream(cell)];
      return (round: MeasuredRound) => {
        const rows = rowsOf(round);
        return rows.length < TAIL_STREAMS ? Number.NaN : quantileOf(rows, read, 0.9);
      };
    },
  }) as const;

/** The ok streams' total, a second of the spans. */
export const perSecond = (ofStream: Read) =>
  ({
    shape: "rate",
    ofStream,
    value: (cell: MeasuredCell) => known(rateOf(cell.rounds, ofStream(cell))),
    ofRound(cell: MeasuredCell) {
      const [windowOf, read] = [judgedWindow(cell), ofStream(cell)];
      return (round: MeasuredRound) => {
        const window = windowOf(round);
        return window
          ? amountSent(cell, round, window, read) / (window.end - window.start)
          : rateOf([round], read);
      };
    },
  }) as const;

/** All energy over the ok streams' total. */
export const perOutput = (name: "j_per_token" | "j_per_audio_s", ofStream: Read) =>
  ({
    shape: "energy",
    within: "power",
    value: (cell: MeasuredCell) => powerOf(cell)?.[name] ?? null,
    ofRound(cell: MeasuredCell) {
      const [windowOf, read] = [judgedWindow(cell), ofStream(cell)];
      // Such an energy is shown with its finding, but no interval or verdict may rest on it.
      if (!powerOf(cell) || sensorShortfall(cell)) return () => Number.NaN;
      return (round: MeasuredRound) => {
        const window = windowOf(round);
        return window
          ? joulesOf(meteredOver([window], cell, round)) / amountSent(cell, round, window, read)
          : joulesOf(meteredIn(cell, round)) / sumOf(round.okRows, read);
      };
    },
  }) as const;

/** It is worked out for the cell as a whole, and has no estimate. */
export const ofCell = <Value extends Distribution | number | null>(value: (cell: MeasuredCell) => Value) =>
  ({ shape: "cell", value }) as const;

/** A closed loop's opening burst and its drain would favour the server that is fast when empty. */
function judgedWindow(cell: MeasuredCell): (round: MeasuredRound) => Stretch | null {
  return isWindowed(cell) ? ({ sending }) => sending : () => null;
}

/** The ok streams that a round's value rests on: of a closed loop, no wait of the burst and no decoding of the drain. */
export function judgedRows(cell: MeasuredCell, part?: Part): (round: MeasuredRound) => number[] {
  const [windowOf, { table, settings }] = [judgedWindow(cell), cell];
  // The streams that show their parts are then no fair sample, and not the same ones as in another arm.
  if (part && hasHeldCalls(cell)) return () => [];
  return (round) => {
    const window = windowOf(round);
    if (!window) return round.okRows;
    if (part !== "wait" && part !== "pause")
      return round.okRows.filter((row) => table.endOf(row) <= window.end);
    const later = round.okRows.filter(
      (row) => table.numbers.stream_index.at(row) >= (settings.concurrency ?? 0),
    );
    return later.length > 0 ? later : round.okRows;
  };
}
