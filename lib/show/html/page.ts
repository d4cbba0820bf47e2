import { createHash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { sumOf, tally, unique } from "../../util/collections.js";
import { clip, plural } from "../../util/text.js";
import { VERSION } from "../../util/version.js";
import { listed, numeral } from "../../util/words.js";
import type { Comparison } from "../comparison.js";
import type { Analysis, ToldFinding } from "../summary.js";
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
import { historyCharts } from "./charts/history.js";
import { lengthCharts, turnCharts } from "./charts/lengths.js";
import { loadCharts } from "./charts/load.js";
import { ROOMS } from "./charts/panels.js";
import { powerCharts } from "./charts/power.js";
import { searchCharts } from "./charts/search.js";
import { timelineCharts } from "./charts/timeline.js";
import { type DrawnChart, draw, type Print } from "./draw.js";
import { folded, html, Markup } from "./markup.js";
import { methodsParagraph } from "./methods.js";
import { comparisonTable, summaryTables } from "./tables.js";

export interface Page {
  html: string;
  figures: DrawnChart[];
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
    const charts = chartsOf(chosen, comparison);
    const figures = await drawAll(Object.values(charts).flat(), options.signal);
    const spare = MAX_BYTES - Buffer.byteLength(compose(analysis, chosen, comparison, charts, figures).html);
    if (spare < 0 && maxCells > MIN_CHARTED_CELLS) continue;
    const onPhone = await drawForPhone(chartsOf(within(ROOMS.oneColumn), comparison), spare, options.signal);
    const page = compose(analysis, chosen, comparison, charts, figures, onPhone);
    if (chosen.omission) options.onWarning?.(chosen.omission);
    const { columns, captions: captioned } = options;
    if (!columns && !captioned) return page;
    const { room, inches } = columns ? PAPER[columns] : { room: ROOMS.page, inches: undefined };
    const printed = Object.values(chartsOf(within(room), comparison)).flat();
    return { ...page, figures: await drawAll(printed, options.signal, { captioned, inches }) };
  }
}

/** The charts of each part of the page. Those of the plan's question come first. */
const chartsOf = (chosen: ChartedCells, comparison: Comparison | null) => ({
  History: historyCharts(chosen),
  Search: searchCharts(chosen),
  Fidelity: fidelityCharts(chosen),
  Power: powerCharts(chosen),
  Frontier: frontierCharts(chosen),
  Load: [...loadCharts(chosen), ...lengthCharts(chosen), ...turnCharts(chosen)],
  Distributions: distributionCharts(chosen),
  Timeline: timelineCharts(chosen),
  Comparison: comparison ? comparisonCharts(chosen, comparison) : [],
});

type Charts = ReturnType<typeof chartsOf>;

async function drawAll(charts: Chart[], signal?: AbortSignal, print?: Print): Promise<DrawnChart[]> {
  const figures: DrawnChart[] = [];
  for (const chart of charts) {
    // Drawing never waits, so a signal would otherwise go unheard until the end.
    await setImmediate(undefined, { signal });
    figures.push(await draw(chart, print));
  }
  return figures;
}

/** Shrunk to a phone, a wide chart could not be read. So each is drawn again for one, from the top, while `spare` bytes last. */
async function drawForPhone(
  charts: Charts,
  spare: number,
  signal?: AbortSignal,
): Promise<Map<string, string>> {
  const svgs = new Map<string, string>();
  const openFirst = Object.values(charts)
    .flat()
    .sort((a, b) => Number(!!a.foldedAs) - Number(!!b.foldedAs));
  let left = spare;
  for (const chart of openFirst) {
    const [{ svg }] = (await drawAll([chart], signal)) as [DrawnChart];
    left -= Buffer.byteLength(svg);
    if (left < 0) break;
    svgs.set(chart.id, svg);
  }
  return svgs;
}

function compose(
  analysis: Analysis,
  chosen: ChartedCells,
  comparison: Comparison | null,
  charts: Charts,
  figures: DrawnChart[],
  onPhone = new Map<string, string>(),
): Page {
  const wide = new Map(figures.map(({ id, svg }) => [id, svg]));

  function shown(name: keyof Charts): Markup | false {
    const [open, closed]: [Markup[], Markup[]] = [[], []];
    for (const { id, foldedAs } of charts[name]) {
      const svgs = [wide, onPhone].map((own) => new Markup(own.get(id) ?? ""));
      const markup = html`<figure id="${id}">${svgs}</figure>\n`;
      if (foldedAs) closed.push(folded(foldedAs, markup));
      else open.push(markup);
    }
    return charts[name].length > 0 && html`<div class="figures">${open}</div>${closed}`;
  }
  const part = (name: keyof Charts): Part => [name, shown(name)];

  const methods = methodsParagraph(analysis, comparison);
  const parts: Part[] = [
    part("History"),
    part("Search"),
    part("Fidelity"),
    part("Power"),
    ["Findings", findingsList(analysis.summary.findings)],
    part("Frontier"),
    ["Details", furtherAnswers(chosen)],
    part("Load"),
    part("Distributions"),
    part("Timeline"),
    ["Comparison", comparison !== null && comparisonPart(comparison, shown("Comparison"))],
    ["Table", analysis.cells.length > 0 && summaryTables(analysis.summary)],
    ["Methods", html`<p>${methods}</p>`],
  ];
  const present = parts.filter(([, content]) => content);
  const { source } = documentOf(analysis, chosen, present);
  return { html: source, figures, methods, baseline: comparison?.baseline ?? null };
}

function findingsList(findings: ToldFinding[]): Markup {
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
  { summary: { cells, setup }, files: runs }: Analysis,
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
