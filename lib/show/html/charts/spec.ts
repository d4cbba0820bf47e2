import * as vega from "vega";
import { compile, type TopLevelSpec } from "vega-lite";
import { printable } from "../../../util/terminal.js";
import { TEXT_SIZE, wrapped } from "../text-width.js";
import { type Chart, FAINT, INK, MUTED, type Spec } from "./chart.js";

const TITLE_SIZE = 14;
const LABELS = { labelColor: INK, labelFontSize: TEXT_SIZE };
const THEME = {
  font: "Helvetica, Arial, 'Liberation Sans', sans-serif",
  background: "white",
  padding: 10,
  view: { stroke: null },
  title: {
    anchor: "start",
    color: INK,
    fontSize: TITLE_SIZE,
    offset: 12,
    subtitleColor: MUTED,
    subtitleFontSize: TEXT_SIZE,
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
    gridColor: FAINT,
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

/** The Vega-Lite spec that the page draws and `--figures` exports. A `captioned` one has no title and no notes. */
export function specOf(chart: Chart, captioned = false): { title: string; caption: string; spec: Spec } {
  const isSimulated = chart.rows.some(({ data }) => data.simulated);
  const title = isSimulated ? `SIMULATED: ${chart.title}` : chart.title;
  const notes = chart.notes.filter(Boolean).join(" ");
  const caption = `${title}. ${notes}`;
  const lines = wrapped(title, chart.width, TITLE_SIZE, true);
  const heading = { text: lines.length > 1 ? lines : title, subtitle: wrapped(notes, chart.width) };
  const values = chart.rows.map(({ data, look, tip }) => ({
    ...data,
    ...look,
    tip: tip.map(printable).join(" · "),
  }));
  const spec = {
    $schema: "https://vega.github.io/schema/vega-lite/v6.json",
    description: caption,
    // A figure can be parted from its caption, so the mark stays in it.
    title: captioned ? (isSimulated ? { text: "SIMULATED", fontSize: TEXT_SIZE } : undefined) : heading,
    ...chart.view,
    config: THEME,
    data: { values: [...values, ...(chart.guides ?? [])] },
  };
  // Vega-Lite takes a key that is undefined for one that is set.
  return { title, caption, spec: JSON.parse(JSON.stringify(spec)) };
}

/** Has `render` draw a spec. Vega would print its complaints and go on, leaving a chart that lacks data. */
export async function withView<Result>(
  spec: Spec,
  options: vega.ViewOptions,
  render: (view: vega.View) => Promise<Result>,
): Promise<Result> {
  const problems: unknown[] = [];
  const logger = vega.logger(vega.Error, undefined, (_method, _level, input) => problems.push(...input));
  const compiled = compile(structuredClone(spec) as unknown as TopLevelSpec, { logger }).spec;
  const view = new vega.View(vega.parse(compiled, undefined, { ast: !!options.expr }), {
    ...options,
    logger,
  });
  const result = await render(view).finally(() => view.finalize());
  if (problems.length > 0) throw new Error("cannot draw a chart", { cause: problems[0] });
  return result;
}
