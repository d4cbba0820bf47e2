import { unique } from "../../../util/collections.js";
import type { Series } from "../legend.js";
import type { Spec } from "./chart.js";

// Left to choose the digits, Vega labels a tick at 450 as 500.
export const EXACT = ",.12~r";

export const quantity = (field: string, more: Spec = {}): Spec => ({ field, type: "quantitative", ...more });

/** Colour or shape by series. With `width`, it has a legend of about that many pixels. */
export function seriesChannel(series: Series[], property: "color" | "shape", width = 0): Spec {
  const longest = Math.max(...series.map(({ name }) => name.length));
  const columns = Math.max(1, Math.floor(width / (6 * longest + 30)));
  return {
    field: "series",
    type: "nominal",
    scale: { domain: series.map(({ name }) => name), range: series.map((each) => each[property]) },
    legend: width > 0 ? { title: null, columns } : null,
  };
}

/** An axis with a row for each name, in this order. */
export const rowAxis = (names: string[], labels = true): Spec => ({
  field: "row",
  type: "nominal",
  scale: { domain: unique(names) },
  axis: {
    title: null,
    labels,
    ticks: false,
    domain: false,
    grid: true,
    gridColor: "#f1f3f5",
    labelPadding: 8,
  },
});

export const rowStep = (rows: number): number => (rows > 16 ? 13 : rows > 4 ? 22 : rows > 1 ? 32 : 56);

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
