import { runnerOf } from "../host/lock.js";
import { judge } from "../judge/judge.js";
import type { Slo } from "../judge/slo.js";
import type { ResultsInput } from "../read/read-results.js";
import { readRun } from "../read/read-run.js";
import { type Price, price, slo } from "../schema/settings.js";
import { type Analysis, type Summary, withSummary } from "../show/summary.js";
import { UsageError } from "../util/errors.js";
import type { ReadOptions } from "../util/read-json.js";
import { listed } from "../util/words.js";
import { withOnly } from "./only.js";

export { sloOutcome } from "../judge/slo-gate.js";
export { parseDecimal } from "../read/coerce.js";
export type { Analysis, Summary } from "../show/summary.js";
export { FORMATS, type Format } from "../show/text/format.js";
export { formatSummary } from "../show/text/format-summary.js";
export { STDIN } from "../util/read-json.js";
export type { Price, ResultsInput, Slo };

export interface SummarizeOptions extends ReadOptions {
  /** The objective for goodput. By default, the one that each run recorded. */
  slo?: Slo | null;
  /** For every arm, in place of its own. */
  price?: Price | null;
  /** Only the cells that these choose: globs of arms, and terms such as `concurrency=4`. */
  only?: string | string[];
}

/** Reduces stream lines to figures and findings, cell by cell. */
export async function summarize(input: ResultsInput, options: SummarizeOptions = {}): Promise<Summary> {
  return (await readAndAnalyze(input, options)).summary;
}

/** As `summarize`, with the rows, rounds and samples behind the summary. */
export async function readAndAnalyze(
  input: ResultsInput,
  options: SummarizeOptions & { baseline?: string } = {},
): Promise<Analysis> {
  for (const [name, schema] of [
    ["slo", slo],
    ["price", price],
  ] as const)
    if (!schema.nullish().safeParse(options[name]).success)
      throw new UsageError(
        `${name} takes ${listed(Object.keys(schema.shape), 9)}, each a number above 0, not ${JSON.stringify(options[name])}.`,
      );
  const whole = await readRun(input, { ...options, isLive: (folder) => runnerOf(folder) !== undefined });
  const run = withOnly(whole, options.only ?? [], options.baseline);
  const cells = run.cells.map((cell) => ({ ...cell, price: options.price ?? cell.price }));
  return withSummary(judge({ ...run, cells }, options.slo));
}
