import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import type { Analysis } from "../../analysis/analyze.js";
import type { Comparison } from "../../analysis/compare/comparison.js";
import type { Finding } from "../../analysis/findings/finding.js";
import { listed, numeral } from "../../analysis/words.js";
import { sumOf, tally, unique } from "../../util/collections.js";
import { clip, plural } from "../../util/text.js";
import { VERSION } from "../../util/version.js";
import { comparisonSections, verdictsOf } from "../text/comparison-sentences.js";
import { joined, simulatedNotice } from "../text/layout.js";
import { setupLine } from "../text/setup-line.js";
import { workloadLine } from "../text/summary-sentences.js";
import { answer, furtherAnswers, sections } from "./answer.js";
import { SCRIPT, STYLE } from "./assets.js";
import { comparisonFor } from "./baseline.js";
import { ChartedCells } from "./charted-cells.js";
import type { Chart } from "./charts/chart.js";
import { comparisonCharts } from "./charts/comparison.js";
import { distributionCharts } from "./charts/distributions.js";
import { fidelityCharts } from "./charts/fidelity.js";
import { frontierCharts } from "./charts/frontier.js";
import { lengthCharts, turnCharts } from "./charts/lengths.js";
import { loadCharts } from "./charts/load.js";
import { ROOMS } from "./charts/panels.js";
import { powerCharts } from "./charts/power.js";
import { searchCharts } from "./charts/search.js";
import { timelineCharts } from "./charts/timeline.js";
import { draw, type Figure, type Print } from "./draw.js";
import { folded, html, Markup } from "./markup.js";
import { methodsParagraph } from "./methods.js";
import { comparisonTable, summaryTables } from "./tables.js";

export interface Page {
  html: string;
  figures: Figure[];
  /** The methods paragraph, as plain text. */
  methods: string;
  /** The arm that the others are compared with; null when there is no comparison. */
  baseline: string | null;
}

export interface PageOptions {
  baseline?: string;
  columns?: 1 | 2;
  captions?: boolean;
  signal?: AbortSignal;
  onWarning?(message: string): void;
}

type Part = [title: string, content: Markup | false];

/** The text widths of ACM's and USENIX's pages. IEEE's are a little wider. */
const PAPER = {
  1: { room: ROOMS.oneColumn, inches: 3.33 },
  2: { room: ROOMS.twoColumns, inches: 7 },
};

const MAX_BYTES = 5_000_000;
const MAX_CHARTED_CELLS = 512;
const MIN_CHARTED_CELLS = 64;

// The page can load nothing and run no script but its own, whatever a name holds.
const POLICY = `default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-${createHash("sha256").update(SCRIPT).digest("base64")}'`;

export async function pageOf(analysis: Analysis, options: PageOptions): Promise<Page> {
  const comparison = comparisonFor(analysis, options.baseline);
  for (let maxCells = MAX_CHARTED_CELLS; ; maxCells /= 2) {
    const within = (room: number) => new ChartedCells(analysis, maxCells, room);
    const chosen = within(ROOMS.page);
    const page = await compose(analysis, chosen, within(ROOMS.oneColumn), comparison, options.signal);
    if (Buffer.byteLength(page.html) > MAX_BYTES && maxCells > MIN_CHARTED_CELLS) continue;
    if (chosen.omission) options.onWarning?.(chosen.omission);
    const { columns, captions: captioned } = options;
    if (!columns && !captioned) return page;
    const { room, inches } = columns ? PAPER[columns] : { room: ROOMS.page, inches: undefined };
    const charts = Object.values(chartsOf(within(room), comparison)).flat();
    return { ...page, figures: await drawAll(charts, options.signal, { captioned, inches }) };
  }
}

/** The charts of each part of the page. Those of the plan's question come first. */
const chartsOf = (chosen: ChartedCells, comparison: Comparison | null) => ({
  Search: searchCharts(chosen),
  Fidelity: fidelityCharts(chosen),
  Power: powerCharts(chosen),
  Frontier: frontierCharts(chosen),
  Load: [...loadCharts(chosen), ...lengthCharts(chosen), ...turnCharts(chosen)],
  Distributions: distributionCharts(chosen),
  Timeline: timelineCharts(chosen),
  Comparison: comparison ? comparisonCharts(chosen, comparison) : [],
});

async function drawAll(charts: Chart[], signal?: AbortSignal, print?: Print): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const chart of charts) {
    // Drawing never waits, so a signal would otherwise go unheard until the end.
    await setImmediate(undefined, { signal });
    figures.push(await draw(chart, print));
  }
  return figures;
}

/** Each chart is drawn twice: shrunk to a phone, the wide one could not be read. */
async function compose(
  analysis: Analysis,
  chosen: ChartedCells,
  onPhone: ChartedCells,
  comparison: Comparison | null,
  signal?: AbortSignal,
): Promise<Page> {
  const figures: Figure[] = [];
  const [charts, phoneCharts] = [chartsOf(chosen, comparison), chartsOf(onPhone, comparison)];

  async function shown(name: keyof typeof charts): Promise<Markup | false> {
    const [wide, narrow] = [await drawAll(charts[name], signal), await drawAll(phoneCharts[name], signal)];
    figures.push(...wide);
    const [open, closed]: [Markup[], Markup[]] = [[], []];
    for (const [at, { id, foldedAs }] of charts[name].entries()) {
      const svgs = [wide, narrow].map((own) => new Markup((own[at] as Figure).svg));
      const markup = html`<figure id="${id}">${svgs}</figure>\n`;
      if (foldedAs) closed.push(folded(foldedAs, markup));
      else open.push(markup);
    }
    return wide.length > 0 && html`<div class="figures">${open}</div>${closed}`;
  }
  const part = async (name: keyof typeof charts): Promise<Part> => [name, await shown(name)];

  const methods = methodsParagraph(analysis, comparison);
  const parts: Part[] = [
    await part("Search"),
    await part("Fidelity"),
    await part("Power"),
    ["Findings", findingsList(analysis.summary.findings)],
    await part("Frontier"),
    ["Details", furtherAnswers(chosen)],
    await part("Load"),
    await part("Distributions"),
    await part("Timeline"),
    ["Comparison", comparison !== null && comparisonPart(comparison, await shown("Comparison"))],
    ["Table", analysis.cells.length > 0 && summaryTables(analysis.summary)],
    ["Methods", html`<p>${methods}</p>`],
  ];
  const present = parts.filter(([, content]) => content);
  const { source } = documentOf(analysis, chosen, present);
  return { html: source, figures, methods, baseline: comparison?.baseline ?? null };
}

function findingsList(findings: Finding[]): Markup {
  if (findings.length === 0) return html`<p>No check found a reason to distrust these figures.</p>`;
  const items = findings.map(
    ({ code, evidence, remedy }) =>
      html`<li><code>${code}</code> ${evidence}<div class="remedy">→ ${remedy}</div></li>\n`,
  );
  return html`<ol>${items}</ol>`;
}

function comparisonPart(comparison: Comparison, charts: Markup | false): Markup {
  const verdicts = verdictsOf(comparison.cells).sort();
  const counts = tally(verdicts).map(([verdict, count]) => `${numeral(count)} ${verdict}`);
  return html`<p>The baseline is <b>${comparison.baseline}</b>; <code>--baseline</code> names another. ${counts.length > 0 && `Of ${plural(verdicts.length, "figure")}: ${counts.join(", ")}.`}</p>
${charts}${folded("The ratios as a table", comparisonTable(comparison))}
${folded("What else differs, and notes", sections(comparisonSections(comparison)))}`;
}

function documentOf(
  { summary: { cells, setup }, runs }: Analysis,
  chosen: ChartedCells,
  parts: Part[],
): Markup {
  const names = unique(runs.map(({ name }) => name));
  const arms = unique(cells.map((cell) => chosen.legend.name(cell)));
  const ofArms = arms.length > 2 ? `${numeral(arms.length)} arms compared` : listed(arms);
  const title = clip(names.length > 0 ? listed(names) : ofArms, 120);
  const total = (name: "streams" | "failed") => sumOf(cells, (cell) => cell[name]);
  const counts = [
    plural(arms.length, "arm"),
    plural(cells.length, "cell"),
    plural(total("streams"), "stream"),
    total("failed") > 0 && `${numeral(total("failed"))} failed`,
  ];
  const notices = [simulatedNotice(cells), chosen.omission].map(
    (text) => text && html`<p class="notice">${text}</p>`,
  );
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="streambench ${VERSION}">
<link rel="icon" href="data:,">
<title>${title} · streambench</title>
<style>${new Markup(STYLE)}</style></head>
<body><header><h1>${title}</h1></header>
<main>${notices}<section id="answer">${answer(chosen)}</section>
<p class="setup">${setupLine(setup)} ${cells.length > 0 && workloadLine(cells)} ${joined(counts, ", ")}.</p>
<nav>${parts.map(([name]) => html`<a href="#${name.toLowerCase()}">${name}</a>`)}</nav>
${parts.map(([name, content]) => html`<section id="${name.toLowerCase()}"><h2>${name}</h2>\n${content}</section>\n`)}</main>
<div id="tip" role="tooltip" hidden></div>
<script>${new Markup(SCRIPT)}</script></body></html>
`;
}
