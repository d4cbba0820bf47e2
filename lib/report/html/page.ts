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
import { workloadLine } from "../text/summary-sentences.js";
import { answer, sections } from "./answer.js";
import { SCRIPT, STYLE } from "./assets.js";
import { comparisonFor } from "./baseline.js";
import { ChartedCells } from "./charted-cells.js";
import type { Chart } from "./charts/chart.js";
import { comparisonCharts } from "./charts/comparison.js";
import { distributionCharts } from "./charts/distributions.js";
import { fidelityCharts } from "./charts/fidelity.js";
import { lengthCharts, turnCharts } from "./charts/lengths.js";
import { loadCharts } from "./charts/load.js";
import { powerCharts } from "./charts/power.js";
import { searchCharts } from "./charts/search.js";
import { timelineCharts } from "./charts/timeline.js";
import { draw, type Figure } from "./draw.js";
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
  signal?: AbortSignal;
  onWarning?(message: string): void;
}

type Part = [title: string, content: Markup | false];

const MAX_BYTES = 5_000_000;
const MAX_CHARTED_CELLS = 512;
const MIN_CHARTED_CELLS = 64;

// The page can load nothing and run no script but its own, whatever a name holds.
const POLICY = `default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-${createHash("sha256").update(SCRIPT).digest("base64")}'`;

export async function pageOf(analysis: Analysis, options: PageOptions): Promise<Page> {
  const comparison = comparisonFor(analysis, options.baseline);
  for (let maxCells = MAX_CHARTED_CELLS; ; maxCells /= 2) {
    const chosen = new ChartedCells(analysis, maxCells);
    const page = await compose(analysis, chosen, comparison, options.signal);
    if (Buffer.byteLength(page.html) > MAX_BYTES && maxCells > MIN_CHARTED_CELLS) continue;
    if (chosen.omission) options.onWarning?.(chosen.omission);
    return page;
  }
}

async function compose(
  analysis: Analysis,
  chosen: ChartedCells,
  comparison: Comparison | null,
  signal?: AbortSignal,
): Promise<Page> {
  const figures: Figure[] = [];

  async function shown(charts: Chart[]): Promise<Markup | false> {
    const [open, closed]: [Markup[], Markup[]] = [[], []];
    for (const chart of charts) {
      // Drawing never waits, so a signal would otherwise go unheard until the end.
      await setImmediate(undefined, { signal });
      const figure = await draw(chart);
      figures.push(figure);
      const markup = html`<figure id="${figure.id}">${new Markup(figure.svg)}</figure>\n`;
      if (chart.foldedAs) closed.push(folded(chart.foldedAs, markup));
      else open.push(markup);
    }
    return charts.length > 0 && html`<div class="figures">${open}</div>${closed}`;
  }

  const methods = methodsParagraph(analysis, comparison);
  const parts: Part[] = [
    ["Search", await shown(searchCharts(chosen))],
    ["Fidelity", await shown(fidelityCharts(chosen))],
    ["Findings", findingsList(analysis.summary.findings)],
    ["Distributions", await shown(distributionCharts(chosen))],
    ["Load", await shown([...loadCharts(chosen), ...lengthCharts(chosen), ...turnCharts(chosen)])],
    ["Power", await shown(powerCharts(chosen))],
    ["Timeline", await shown(timelineCharts(chosen))],
    [
      "Comparison",
      comparison !== null && comparisonPart(comparison, await shown(comparisonCharts(chosen, comparison))),
    ],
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
  { summary: { cells }, cells: measured, runs }: Analysis,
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
<body><header><h1>${title}</h1><p>${joined(counts, ", ")}. ${cells.length > 0 && workloadLine(cells)}</p>
<nav>${parts.map(([name]) => html`<a href="#${name.toLowerCase()}">${name}</a>`)}</nav></header>
<main>${notices}<section id="answer">${answer(chosen, measured)}</section>
${parts.map(([name, content]) => html`<section id="${name.toLowerCase()}"><h2>${name}</h2>\n${content}</section>\n`)}</main>
<div id="tip" role="tooltip" hidden></div>
<script>${new Markup(SCRIPT)}</script></body></html>
`;
}
