import { setImmediate } from "node:timers/promises";
import * as vega from "vega";
import { listed } from "../../util/words.js";
import { toCsv } from "../text/csv.js";
import { ChartedCells, type PageData } from "./charted-cells.js";
import { CHARTS } from "./charts/all.js";
import type { Chart, Spec } from "./charts/chart.js";
import { ROOMS } from "./charts/panels.js";
import { specOf, withView } from "./charts/spec.js";
import { pixelsOf } from "./text-width.js";

/** A chart that has been drawn. */
export interface DrawnChart {
  /** The name of its files, without an extension. */
  id: string;
  title: string;
  svg: string;
  csv: string;
  /** A Vega-Lite spec that holds its data. */
  spec: Spec;
  /** Its title, and the notes on how to read it. */
  caption: string;
}

export interface FigureOptions {
  columns?: 1 | 2;
  captions?: boolean;
  signal?: AbortSignal;
  onWarning?(message: string): void;
}

/** The text widths of ACM's and USENIX's pages. IEEE's are a little wider. */
const PAPER = {
  1: { room: ROOMS.oneColumn, inches: 3.33 },
  2: { room: ROOMS.twoColumns, inches: 7 },
};

/** The height of their text. */
const PAGE_INCHES = 9;

export async function drawFigures(data: PageData, options: FigureOptions): Promise<DrawnChart[]> {
  const { columns, captions, signal } = options;
  const { room, inches } = columns ? PAPER[columns] : { room: ROOMS.page, inches: undefined };
  const chosen = new ChartedCells(data, room);
  const figures: DrawnChart[] = [];
  for (const chart of Object.values(CHARTS).flatMap((chartsOf) => chartsOf(chosen, data.comparison))) {
    // Drawing never waits, so a signal would otherwise go unheard until the end.
    await setImmediate(undefined, { signal });
    figures.push(await draw(chart, captions, inches));
  }
  const tall = figures.filter(({ svg }) => Number(/ height="([\d.]+)in"/.exec(svg)?.[1]) > PAGE_INCHES);
  if (tall.length > 0)
    options.onWarning?.(
      `Too tall for a page: ${listed(tall.map(({ id }) => id))}. Choose fewer cells with --only${columns === 1 ? ", or give --columns 2" : ""}.`,
    );
  return figures;
}

async function draw(chart: Chart, captioned?: boolean, inches?: number): Promise<DrawnChart> {
  const { title, caption, spec } = specOf(chart, captioned);
  const csv = toCsv(chart.rows.map(({ data }) => data));
  const svg = await toSvg(spec);
  return { id: chart.id, title, svg: inches ? sized(svg, inches) : svg, csv, spec, caption };
}

/** The view box scales the drawing to the size that the root element is given. */
const sized = (svg: string, inches: number): string =>
  svg.replace(
    / width="([\d.]+)" height="([\d.]+)"/,
    (_, width, height) => ` width="${inches}in" height="${((inches * height) / width).toFixed(3)}in"`,
  );

export async function toSvg(spec: Spec): Promise<string> {
  const svg = await withView(spec, { renderer: "none" }, (view) => withTextWidths(() => view.toSVG()));
  // XML cannot hold these, even as references.
  return compacted(svg)
    .toWellFormed()
    .replace(/[\ufffe\uffff]/g, "\ufffd");
}

/** Hundredths of a pixel are enough. It looks only inside tags, where a quote is never a user's. */
const compacted = (svg: string): string =>
  svg.replace(/<[^>]+>/g, (tag) =>
    tag
      .replace(/ aria-roledescription="[^"]*"| opacity="1"/g, "")
      .replace(/ (?:d|transform|x2|y2)="[^"]*"/g, (shape) =>
        shape.replace(/\d+\.\d{3,}(?:e-\d+)?/g, (number) => String(Number(Number(number).toFixed(2)))),
      ),
  );

/** Vega exports it, but does not declare it. */
type TextMetrics = { width(item: { fontSize?: number; fontWeight?: string }, text: unknown): number };

// With no canvas to measure on, Vega takes every letter for 0.8 em, which leaves margins half empty.
const { textMetrics } = vega as typeof vega & { textMetrics: TextMetrics };
const vegasWidth = textMetrics.width;
let drawing = 0;

async function withTextWidths<Result>(work: () => Promise<Result>): Promise<Result> {
  drawing++;
  textMetrics.width = ({ fontSize, fontWeight }, text) =>
    pixelsOf(String(text ?? ""), fontSize, fontWeight === "bold");
  try {
    return await work();
  } finally {
    if (--drawing === 0) textMetrics.width = vegasWidth;
  }
}
