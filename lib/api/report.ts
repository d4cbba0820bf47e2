import { mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Analysis } from "../analysis/analyze.js";
import type { Page } from "../report/html/page.js";
import { FILES } from "../schema/files.js";
import { describeError, UsageError } from "../util/errors.js";
import { replaceFile } from "../util/replace-file.js";
import { isFolder } from "../util/text-file.js";
import { type ResultsInput, readAndAnalyze, type SummarizeOptions } from "./summarize.js";

export type { Figure } from "../report/html/draw.js";

export interface ReportOptions extends SummarizeOptions {
  /** The HTML file to write, or an existing folder for `report.html`. Without it, the page is only returned. */
  out?: string;
  /** A folder for each chart as SVG, CSV and a Vega-Lite spec. */
  figures?: string;
  /** The arm to compare the others with. By default the first, or the highest cap of its power sweep. */
  baseline?: string;
}

export interface Report extends Page {
  /** Where the page was written; null without `out`. */
  path: string | null;
}

/** Makes one self-contained HTML page of the results. */
export async function report(input: ResultsInput, options: ReportOptions = {}): Promise<Report> {
  checkPlaces(options);
  return reportOn(await readAndAnalyze(input, options), options);
}

/** As `report`, for results that have been read already. */
export async function reportOn(analysis: Analysis, options: ReportOptions): Promise<Report> {
  const { out, figures } = options;
  // Vega takes longer to load than most commands take to run.
  const { pageOf } = await import("../report/html/page.js");
  const page = await pageOf(analysis, options);
  const path = out === undefined ? null : isFolder(out) ? join(out, FILES.report) : out;
  if (path !== null) save(path, page.html);
  if (figures !== undefined) {
    for (const { id, svg, csv, spec } of page.figures) {
      save(join(figures, `${id}.svg`), `${svg}\n`);
      save(join(figures, `${id}.csv`), csv);
      save(join(figures, `${id}.vl.json`), `${JSON.stringify(spec, null, 1)}\n`);
    }
  }
  return { ...page, path };
}

function checkPlaces({ out, figures }: ReportOptions): void {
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
