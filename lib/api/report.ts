import { mkdirSync, readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { FILES } from "../schema/files.js";
import { comparisonFor } from "../show/html/baseline.js";
import type { DrawnChart } from "../show/html/draw.js";
import { figureFiles, SPEC_ENDING } from "../show/html/figure-files.js";
import { type Page, pageOf } from "../show/html/page.js";
import { pageDataOf } from "../show/html/page-data.js";
import type { Analysis } from "../show/summary.js";
import { describeError, UsageError } from "../util/errors.js";
import { replaceFile } from "../util/replace-file.js";
import { isFolder } from "../util/text-file.js";
import { listed } from "../util/words.js";
import { type ResultsInput, readAndAnalyze, type SummarizeOptions } from "./summarize.js";

export type { DrawnChart as Figure } from "../show/html/draw.js";

export interface ReportOptions extends SummarizeOptions {
  /** The HTML file to write, or an existing folder for `report.html`. Without it, the page is only returned. */
  out?: string;
  /** A folder for each chart as SVG, CSV and a Vega-Lite spec, and for the table and the methods as LaTeX. */
  figures?: string;
  /** The arm to compare the others with. By default the first, or the highest cap of its power sweep. */
  baseline?: string;
  /** Draws `figures` for one column of a paper, 3.33 inches wide, or for two, 7 inches. */
  columns?: 1 | 2;
  /** Leaves the titles and notes of `figures` out of the drawings, for their caption files. */
  captions?: boolean;
}

export interface Report extends Page {
  figures: DrawnChart[];
  /** Where the page was written; null without `out`. */
  path: string | null;
}

/** Makes one self-contained HTML page of the results. */
export async function report(input: ResultsInput, options: ReportOptions = {}): Promise<Report> {
  checkOptions(options);
  return reportOn(await readAndAnalyze(input, options), options, true);
}

/** As `report`, for results that have been read already. The page draws its own charts, so `figures` may stay empty. */
export async function reportOn(
  analysis: Analysis,
  options: ReportOptions,
  draws = options.figures !== undefined,
): Promise<Report> {
  const { out, figures } = options;
  const data = pageDataOf(analysis, comparisonFor(analysis, options.baseline));
  const page = pageOf(analysis, data);
  // Vega takes longer to load than most commands take to run.
  const drawn = draws ? await (await import("../show/html/draw.js")).drawFigures(data, options) : [];
  const path = out === undefined ? null : isFolder(out) ? join(out, FILES.report) : out;
  if (path !== null) save(path, page.html);
  if (figures !== undefined) {
    const files = new Map(figureFiles(analysis.summary, drawn, page.methods));
    for (const [name, text] of files) save(join(figures, name), text);
    // A paper may still use them, so they are not deleted.
    const stale = (isFolder(figures) ? readdirSync(figures) : [])
      .filter((name) => name.endsWith(SPEC_ENDING) && !files.has(name))
      .map((name) => basename(name, SPEC_ENDING));
    if (stale.length > 0)
      options.onWarning?.(`${figures} also holds figures that this export did not make: ${listed(stale)}.`);
  }
  return { ...page, figures: drawn, path };
}

export function checkOptions({ out, figures, columns }: ReportOptions): void {
  if (![undefined, 1, 2].includes(columns))
    throw new UsageError(`columns is 1 or 2, not ${JSON.stringify(columns)}.`);
  // The ending keeps a slip such as `--out streams.jsonl` from replacing the results.
  if (out !== undefined && !/\.html?$/i.test(out) && !isFolder(out)) {
    throw new UsageError(
      `The report cannot be written to ${JSON.stringify(out)}. Give a name that ends in .html, or a folder that exists.`,
    );
  }
  if (figures === "")
    throw new UsageError("The folder for the figures has no name. Give one, such as figures.");
}

function save(path: string, text: string): void {
  try {
    mkdirSync(dirname(path), { recursive: true });
    replaceFile(path, [text]);
  } catch (error) {
    const cause = describeError((error as Error).cause ?? error).replace(/\.$/, "");
    throw new UsageError(`Cannot save ${path}: ${cause}. Choose a place that can be written to.`);
  }
}
