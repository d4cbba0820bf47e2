import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { builtPath } from "../../util/built.js";
import { sumOf, unique } from "../../util/collections.js";
import { clip, plural } from "../../util/text.js";
import { VERSION } from "../../util/version.js";
import { capitalized, listed, numeral } from "../../util/words.js";
import type { Comparison } from "../comparison.js";
import type { Analysis, Summary, ToldFinding } from "../summary.js";
import { comparisonSections } from "../text/comparison-sentences.js";
import { joined, simulatedNotice } from "../text/layout.js";
import { selectionOf } from "../text/lead.js";
import { setupLine } from "../text/setup-line.js";
import { workloadLine } from "../text/summary-sentences.js";
import { answer, furtherAnswers, sections } from "./answer.js";
import { ChartedCells, type PageData } from "./charted-cells.js";
import { ROOMS } from "./charts/panels.js";
import { folded, html, Markup } from "./markup.js";
import { methodsParagraph } from "./methods.js";
import { STYLE } from "./style.js";
import { comparisonTable, summaryTables } from "./summary-tables.js";

export interface Page {
  html: string;
  /** The methods paragraph, as plain text. */
  methods: string;
  /** The arm that the others are compared with; null when there is no comparison. */
  baseline: string | null;
}

/** A section by its id. One of charts alone has no content, and is hidden until the script has drawn some. */
type Part = [id: string, content?: Markup | false];

export function pageOf(analysis: Analysis, data: PageData): Page {
  const { summary, comparison } = data;
  const chosen = new ChartedCells(data, ROOMS.page);
  const methods = methodsParagraph(analysis, comparison);
  const parts: Part[] = [
    ["history"],
    ["search"],
    ["fidelity"],
    ["power"],
    ["findings", summary.findings.length > 0 && findingsList(summary.findings)],
    ["frontier"],
    ["details", furtherAnswers(chosen)],
    ["load"],
    ["distributions"],
    ["timeline"],
    ["comparison", comparison !== null && comparisonPart(comparison, summary)],
    ["table", summary.cells.length > 0 && summaryTables(summary)],
    ["methods", html`<p>${methods}</p>`],
  ];
  const present = parts.filter(([, content]) => content !== false);
  const { source } = documentOf(analysis, chosen, present, data);
  return { html: source, methods, baseline: comparison?.baseline ?? null };
}

const chartsOf = (id: string): Markup => html`<div data-charts="${id}"></div>`;

function findingsList(findings: ToldFinding[]): Markup {
  const items = findings.map(
    ({ code, evidence, remedy }) =>
      html`<li><code>${code}</code> ${evidence}<div class="remedy">→ ${remedy}</div></li>\n`,
  );
  return html`<ol>${items}</ol>`;
}

function comparisonPart(comparison: Comparison, summary: Summary): Markup {
  return html`<p>The baseline is <b>${comparison.baseline}</b>; <code>--baseline</code> names another.</p>
${chartsOf("comparison")}${folded("The ratios as a table", comparisonTable(comparison, summary))}
${folded("What else differs, and notes", sections(comparisonSections(comparison)))}`;
}

function documentOf(analysis: Analysis, chosen: ChartedCells, parts: Part[], data: PageData): Markup {
  const {
    summary: { cells, setup },
    files: runs,
  } = analysis;
  const { labels } = chosen.legend;
  const names = unique(runs.map(({ name }) => name));
  const arms = unique(cells.map((cell) => labels.bare(cell) + labels.mark(cell)));
  const ofArms = arms.length > 2 ? `${numeral(arms.length)} arms compared` : listed(arms);
  const title = clip(names.length > 0 ? listed(names) : ofArms, 120);
  const total = (name: "streams" | "failed") => sumOf(cells, (cell) => cell[name]);
  const counts = [
    plural(arms.length, "arm"),
    plural(cells.length, "cell"),
    plural(total("streams"), "stream"),
    total("failed") > 0 && `${numeral(total("failed"))} failed`,
  ];
  const notices = [simulatedNotice(cells), selectionOf(analysis.summary)].map(
    (text) => text && html`<p class="notice">${text}</p>`,
  );
  const script = readFileSync(builtPath("show/html/page-script.js"), "utf8");
  // The page can load nothing and run no script but its own, whatever a name holds.
  const policy = `default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-${createHash("sha256").update(script).digest("base64")}'`;
  const packed = gzipSync(JSON.stringify(data)).toString("base64");
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="streambench ${VERSION}">
<link rel="icon" href="data:,">
<title>${title} · streambench</title>
<style>${new Markup(STYLE)}</style></head>
<body><header><h1>${title}</h1></header>
<main>${notices}<section id="answer">${answer(chosen)}</section>
<p class="setup">${setupLine(setup)} ${cells.length > 0 && workloadLine(cells)} ${joined(counts, ", ")}.</p>
<nav>${parts.map(([id, content]) => html`<a href="#${id}"${!content && html` hidden`}>${capitalized(id)}</a>`)}</nav>
<noscript><p class="notice">The charts need scripts. <code>streambench report --figures</code> writes them as files.</p></noscript>
<details id="choice" hidden></details>
${parts.map(([id, content]) => html`<section id="${id}"${!content && html` hidden`}><h2>${capitalized(id)}</h2>\n${content ?? chartsOf(id)}</section>\n`)}</main>
<dialog></dialog><div id="tip" role="status" popover="manual"></div>
<script type="application/gzip" id="data">${new Markup(packed)}</script>
<script type="module">${new Markup(script)}</script></body></html>
`;
}
