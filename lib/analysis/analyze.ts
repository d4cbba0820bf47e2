import { FILES } from "../schema/files.js";
import type { RunFile } from "../schema/run-file.js";
import { bestBy, countOf } from "../util/collections.js";
import { plural } from "../util/text.js";
import { type Answers, agreementOf, measuredAnswers, type Outputs, probeAnswers } from "./agreement.js";
import { markRepeatedPrompts } from "./cache.js";
import type { MeasuredCell } from "./cell.js";
import { type CellSummary, type SummarizedCell, summarizeCell } from "./cell-summary.js";
import { wholeChunkFigures } from "./chunk-figures.js";
import { type Goodput, goodputAnswers } from "./conclusions/capacity.js";
import { type Headline, headlinesOf } from "./conclusions/headline.js";
import { outsideSearches, type Search, searchesOf } from "./conclusions/searches.js";
import { type Sweep, sweepsOf } from "./conclusions/sweeps.js";
import type { Dataset } from "./dataset/dataset.js";
import { type Fidelity, scoreFidelity, withStandings } from "./fidelity.js";
import { findAll } from "./findings/find.js";
import type { Finding } from "./findings/finding.js";
import type { Slo } from "./goodput.js";
import { markLatePages } from "./server-view.js";
import { type Setup, setupOf } from "./setup.js";

export interface Summary {
  schema: 1;
  /** Some cell's server or GPU was simulated. */
  simulated: boolean;
  cells: CellSummary[];
  sweeps: Sweep[];
  findings: Finding[];
  goodput: Goodput | null;
  outputs: Outputs;
  searches: Search[];
  fidelity: Fidelity[];
  headlines: Headline[];
  setup: Setup;
}

/** The summary with all that lies behind it, for comparisons and charts. */
export interface Analysis {
  summary: Summary;
  cells: SummarizedCell[];
  runs: RunFile[];
  probes: Answers[];
  warmUps: Dataset["warmUps"];
  warnings: string[];
}

/** Works out every figure and finding of the dataset's cells. `slo` outranks the one that a run recorded. */
export function analyze(dataset: Dataset, bare: MeasuredCell[], slo?: Slo | null): Analysis {
  const { runs } = dataset;
  markRepeatedPrompts(bare);
  markLatePages(bare);
  const scores = scoreFidelity(runs, dataset.scored, bare);
  const cells = bare.map((cell) => summarizeCell(cell, sloFor(cell, runs, slo)));
  const findings = findAll(cells, runs, dataset.live);
  const summaries = cells.map((cell) => cell.summary);
  const probes = probeAnswers(dataset.probes);
  const searches = searchesOf(runs, cells);
  const gridded = outsideSearches(cells, searches);
  const summary: Summary = {
    schema: 1,
    simulated: cells.some((cell) => cell.simulated),
    cells: summaries,
    sweeps: sweepsOf(gridded),
    findings,
    goodput: goodputAnswers(slo ? cells : gridded),
    outputs: { probes: agreementOf(probes), measured: agreementOf(measuredAnswers(cells)) },
    searches,
    fidelity: withStandings(scores, gridded),
    headlines: headlinesOf(gridded),
    setup: setupOf(cells),
  };
  return { summary, cells, runs, probes, warmUps: dataset.warmUps, warnings: warningsOf(dataset, cells) };
}

function sloFor(cell: MeasuredCell, runs: RunFile[], given: Slo | null | undefined): Slo | null {
  const slo = given ?? runs.find((run) => run.run_id === cell.run_id)?.slo;
  return slo && (slo.ttft_ms !== undefined || slo.decode_tok_s !== undefined) ? slo : null;
}

function warningsOf(dataset: Dataset, cells: MeasuredCell[]): string[] {
  const duplicates = cells.flatMap((cell) => cell.duplicates);
  const partial = countOf(cells, (cell) => cell.chunks !== null && !wholeChunkFigures(cell));
  const first = bestBy(duplicates, (row) => -row);
  return [
    first !== undefined &&
      `${dataset.placeOf(first)}: this line was given twice (${plural(duplicates.length, "such line")} in all); each is counted once.`,
    partial > 0 && `${FILES.chunks} lacks some streams of ${plural(partial, "cell")}, where it is not used.`,
    dataset.unmeasured > 0 &&
      `Left out of the figures: ${plural(dataset.unmeasured, "line")} of warm-ups and probes.`,
  ].filter((warning) => warning !== false);
}
