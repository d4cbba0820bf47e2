import { maxOf, unique } from "../../../util/collections.js";
import type { Series } from "../legend.js";
import { pixelsOf, wrapped } from "../text-width.js";
import { FAINT, type Spec } from "./chart.js";
import { ROOMS } from "./panels.js";

// Left to choose the digits, Vega labels a tick at 450 as 500.
export const EXACT = ",.12~r";

/** A legend begins where the plot does. */
const AXIS_ROOM = 40;

export const quantity = (field: string, more: Spec = {}): Spec => ({ field, type: "quantitative", ...more });

/** Colour or shape by series. With `width`, it has a legend of about that many pixels. */
export function seriesChannel(series: Series[], property: "color" | "shape", width = 0): Spec {
  const longest = Math.max(...series.map(({ name }) => pixelsOf(name)));
  const columns = Math.max(1, Math.floor((width - AXIS_ROOM) / (longest + 30)));
  return {
    field: "series",
    type: "nominal",
    scale: { domain: series.map(({ name }) => name), range: series.map((each) => each[property]) },
    legend: width > 0 ? { title: null, columns } : null,
  };
}

export interface RowAxis {
  /** The pixels that the names take beside the plot, and that each row takes. */
  margin: number;
  step: number;
  /** How thick a row's mark may be. */
  thickness: number;
  channel(labels?: boolean): Spec;
}

const LABEL_HEIGHT = 13;
/** Of a figure's width, the most that names take beside its rows. */
const NAMES_SHARE = 0.4;

/** An axis with a row for each name, in this order. Long names wrap, and in one column they stand above their rows. */
export function rowAxis(all: string[], room: number, mostStep = 56): RowAxis {
  const names = unique(all);
  const isAbove = room === ROOMS.oneColumn && names.some((name) => pixelsOf(name) > NAMES_SHARE * room);
  const labels = names.map((name) => wrapped(name, isAbove ? room - 30 : NAMES_SHARE * room));
  const [lines, longest] = [
    maxOf(labels, ({ length }) => length),
    maxOf(labels.flat(), (line) => pixelsOf(line)),
  ];
  const step = Math.min(
    mostStep,
    names.length > 16 ? 13 : names.length > 4 ? 22 : names.length > 1 ? 32 : 56,
  );
  const extra = (lines - 1) * LABEL_HEIGHT;
  const place = isAbove
    ? { labelAlign: "left", labelPadding: -2, labelOffset: -0.33 * step - 8 - extra, zindex: 1, grid: false }
    : { labelPadding: 8, labelOffset: -extra / 2 };
  const wrapping = lines > 1 && {
    labelExpr: `${JSON.stringify(labels)}[indexof(${JSON.stringify(names)}, datum.value)]`,
    labelLineHeight: LABEL_HEIGHT,
  };
  return {
    margin: isAbove ? 10 : longest + 10,
    step: isAbove ? step + lines * LABEL_HEIGHT : Math.max(step, lines > 1 ? extra + LABEL_HEIGHT + 5 : 0),
    thickness: Math.round(0.66 * step),
    channel: (isLabelled = true) => ({
      field: "row",
      type: "nominal",
      scale: { domain: names },
      axis: {
        title: null,
        labels: isLabelled,
        ticks: false,
        domain: false,
        grid: true,
        gridColor: FAINT,
        ...place,
        ...wrapping,
      },
    }),
  };
}

export function extentOf(values: (number | null)[]): [number, number] {
  const known = values.filter((value) => value !== null);
  return [Math.min(...known), Math.max(...known)];
}

/** Whether the largest value is over `factor` times the least, and all have a logarithm. */
export function spansOver(values: (number | null)[], factor: number): boolean {
  const [least, most] = extentOf(values);
  return least > 0 && most > factor * least;
}

/** The scale and axis of a logarithmic channel, with about `count` round ticks at most. */
export function logarithmic(values: (number | null)[], title: string | string[], count = 7): Spec {
  const [least, most] = extentOf(values);
  const decades = Math.log10(most / least);
  const steps = [[1, 2, 5], [1, 3], [1]].find(({ length }) => decades * length <= count) ?? [1];
  const first = Math.floor(Math.log10(least));
  const ticks = Array.from({ length: Math.ceil(decades) + 2 }, (_, index) => first + index).flatMap((power) =>
    steps.map((step) => Number(`${step}e${power}`)),
  );
  return {
    scale: { type: "log", nice: false, padding: 10 },
    axis: { title, values: ticks, format: EXACT },
  };
}
