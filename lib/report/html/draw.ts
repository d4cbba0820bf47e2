import stringWidth from "string-width";
import * as vega from "vega";
import { compile, type TopLevelSpec } from "vega-lite";
import { printable } from "../../util/terminal.js";
import { toCsv } from "../text/csv.js";
import { type Chart, INK, MUTED, type Spec } from "./charts/chart.js";

/** A chart that has been drawn. */
export interface Figure {
  /** The name of its files, without an extension. */
  id: string;
  title: string;
  svg: string;
  csv: string;
  /** A Vega-Lite spec that holds its data. */
  spec: Spec;
}

const NOTE_SIZE = 11;
const LABELS = { labelColor: INK, labelFontSize: 11 };
const THEME = {
  font: "Helvetica, Arial, 'Liberation Sans', sans-serif",
  background: "white",
  padding: 10,
  view: { stroke: null },
  title: {
    anchor: "start",
    color: INK,
    fontSize: 14,
    offset: 12,
    subtitleColor: MUTED,
    subtitleFontSize: NOTE_SIZE,
    subtitleLineHeight: 14,
    subtitlePadding: 6,
  },
  axis: {
    ...LABELS,
    labelLimit: 0,
    labelOverlap: "greedy",
    labelSeparation: 4,
    labelFlush: false,
    titleColor: INK,
    titleFontSize: 11,
    titleFontWeight: "normal",
    titlePadding: 7,
    gridColor: "#e6e9ed",
    domainColor: "#8c959f",
    tickColor: "#8c959f",
    tickSize: 4,
  },
  axisYDiscrete: { labelOverlap: false },
  legend: {
    orient: "bottom",
    ...LABELS,
    labelLimit: 0,
    offset: 12,
    columnPadding: 16,
    symbolLimit: 0,
    symbolOpacity: 1,
  },
  header: { ...LABELS, labelFontWeight: "bold", labelPadding: 6 },
  facet: { spacing: 18 },
};

export async function draw(chart: Chart): Promise<Figure> {
  const title = chart.rows.some(({ data }) => data.simulated) ? `SIMULATED: ${chart.title}` : chart.title;
  const notes = chart.notes.filter(Boolean).join(" ");
  const values = chart.rows.map(({ data, look, tip }) => ({
    ...data,
    ...look,
    tip: tip.map(printable).join(" · "),
  }));
  const spec = {
    $schema: "https://vega.github.io/schema/vega-lite/v6.json",
    description: `${title}. ${notes}`,
    title: { text: title, subtitle: wrapped(notes, chart.width) },
    ...chart.view,
    config: THEME,
    data: { values },
  };
  const csv = toCsv(chart.rows.map(({ data }) => data));
  return { id: chart.id, title, svg: await toSvg(spec), csv, spec };
}

/** Draws a Vega-Lite spec. Vega would print its complaints and go on, leaving a chart that lacks data. */
export async function toSvg(spec: Spec): Promise<string> {
  const problems: unknown[] = [];
  const logger = vega.logger(vega.Error, undefined, (_method, _level, input) => problems.push(...input));
  const compiled = compile(JSON.parse(JSON.stringify(spec)) as TopLevelSpec, { logger }).spec;
  const view = new vega.View(vega.parse(compiled), { renderer: "none", logger });
  const svg = await withTextWidths(() => view.toSVG()).finally(() => view.finalize());
  if (problems.length > 0) throw new Error("cannot draw a chart", { cause: problems[0] });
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
  textMetrics.width = ({ fontSize = 11, fontWeight }, text) =>
    pixelsOf(String(text ?? ""), fontSize) * (fontWeight === "bold" ? 1.08 : 1);
  try {
    return await work();
  } finally {
    if (--drawing === 0) textMetrics.width = vegasWidth;
  }
}

const EMS: [RegExp, number][] = [
  [/[ijlftI.,:;!|/'[\] ]/, 0.29],
  [/[r(){}-]/, 0.35],
  [/[mwMW%@…]/, 0.92],
  [/[A-Z&]/, 0.73],
  [/[ -~]/, 0.57],
];

/** A little more than the text takes in Helvetica. */
function pixelsOf(text: string, fontSize: number): number {
  let ems = 0;
  for (const char of text) ems += EMS.find(([chars]) => chars.test(char))?.[1] ?? 0.65 * stringWidth(char);
  return ems * fontSize;
}

function wrapped(text: string, width: number): string[] {
  const lines: string[] = [];
  for (const word of text.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length > 0 && pixelsOf(longer, NOTE_SIZE) <= width) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}
