import { dirname } from "node:path";
import { z } from "zod";
import { type Analysis, analyze, type Summary } from "../analysis/analyze.js";
import { measuredCells } from "../analysis/cell.js";
import { chunkTaker } from "../analysis/chunk-figures.js";
import { Dataset } from "../analysis/dataset/dataset.js";
import type { Slo } from "../analysis/goodput.js";
import { listed } from "../analysis/words.js";
import { runnerOf } from "../host/lock.js";
import { readChunks } from "../records/read-chunks.js";
import type { ReadOptions } from "../records/read-json.js";
import { type ResultsInput, readResults } from "../records/read-results.js";
import { UsageError } from "../util/errors.js";

export type { Analysis, Summary } from "../analysis/analyze.js";
export { parseDecimal } from "../records/coerce.js";
export { STDIN } from "../records/read-json.js";
export { FORMATS, type Format } from "../report/text/format.js";
export { formatSummary } from "../report/text/format-summary.js";
export type { ResultsInput, Slo };

export interface SummarizeOptions extends ReadOptions {
  /** The objective for goodput. By default, the one that each run recorded. */
  slo?: Slo | null;
}

const limit = z.number().positive().optional();
const sloSchema = z.strictObject({ ttft_ms: limit, decode_tok_s: limit }).nullish();

/** Reduces stream lines to figures and findings, cell by cell. */
export async function summarize(input: ResultsInput, options: SummarizeOptions = {}): Promise<Summary> {
  return (await readAndAnalyze(input, options)).summary;
}

/** As `summarize`, with the rows, rounds and samples behind the summary. */
export async function readAndAnalyze(input: ResultsInput, options: SummarizeOptions = {}): Promise<Analysis> {
  if (!sloSchema.safeParse(options.slo).success) {
    throw new UsageError(
      `slo takes ttft_ms and decode_tok_s, each a number above 0, not ${JSON.stringify(options.slo)}.`,
    );
  }
  const dataset = new Dataset();
  const sources = await readResults(input, dataset, options);
  for (const [at, run] of dataset.runs.entries())
    if (run.status === "running" && runnerOf(dirname(dataset.runPaths[at] as string))) dataset.live.add(run);
  // A run that measured nothing still has its reasons to tell.
  if (dataset.cells.size === 0 && dataset.runs.length === 0) {
    const instead = dataset.unmeasured > 0 ? ", only warm-ups and probes" : "";
    throw new UsageError(
      `There are no measured stream lines in ${listed(sources)}${instead}. Give a streams.jsonl, or a run's folder.`,
    );
  }
  const cells = measuredCells(dataset);
  const take = dataset.chunkFiles.length > 0 && chunkTaker(cells);
  if (take) for (const path of dataset.chunkFiles) await readChunks(path, take, options);
  const analysis = analyze(dataset, cells, options.slo);
  for (const warning of analysis.warnings) options.onWarning?.(warning);
  return analysis;
}
