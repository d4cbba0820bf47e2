import { sameOutput } from "../figures/agreement.js";
import { type Difference, differencesOf } from "../judge/compare/differences.js";
import { grossOf, judgePairs, type Margins, type Verdicts } from "../judge/compare/judge-pair.js";
import type { Pair, Pairing, Side } from "../judge/compare/pairs.js";
import { type Effect, unitOf } from "../judge/effect.js";
import { keyOfArm } from "../read/run.js";
import { countOf, sumOf, unique } from "../util/collections.js";
import { known } from "../util/distribution.js";
import { Labels, SIMULATED_MARK } from "./labels.js";
import { type Note, notesOf } from "./notes.js";
import { type Setup, setupOf } from "./setup.js";
import type { Analysis } from "./summary.js";

interface SideSummary {
  arm: string;
  cell: string;
  run_ids: (string | null)[];
  rounds: number;
  streams: number;
  ok: number;
  /** Of speech: the share of ok streams that stalled, and how many failed the audio checks. */
  stalled_share: number | null;
  bad_audio: number | null;
  /** The codes of its findings, which `summarize` spells out. */
  findings: string[];
  crashes: number;
  /** The arm as tables name it: without what all arms share, and marked if it is simulated beside real ones. */
  label: string;
  simulated: boolean;
}

export interface CellComparison extends Verdicts {
  /** The candidate's. `workload` is the part of `cell` that varies in this comparison. */
  arm: string;
  cell: string;
  workload: string;
  simulated: boolean;
  speech: boolean;
  baseline: SideSummary;
  candidate: SideSummary;
  unit: Effect["unit"];
  /** Whether both sides gave the probe prompt the same text; null if that cannot be told. */
  same_output: boolean | null;
  differences: Difference[];
  notes: Note[];
}

export interface Comparison {
  schema: 1;
  /** The baseline arm, or the baseline's value of `by`; null when new results are compared with old ones. */
  baseline: string | null;
  /** As a share: 0.02 is 2%. */
  threshold: number;
  simulated: boolean;
  cells: CellComparison[];
  unmatched: Pairing["unmatched"];
  cells_judged: number;
  regressions: number;
  /** Cells in which a side has a finding that bars any verdict. */
  invalid: number;
  /** The setting in which the arms of each pair differ, if they were paired by one. */
  by: string | null;
  /** By how much the share of failed streams may rise: 0.01 is one point. */
  failure_margin: number;
  /** From this share, a regression is gross. */
  gross: number;
  /** Cells in which a gross one cannot be excluded, and those that only the old results have. */
  inconclusive: number;
  setup: Setup;
}

export function comparisonOf(pairing: Pairing, baseline: string | null, margins: Margins): Comparison {
  const { pairs, unmatched, by = null } = pairing;
  const measured = unique(pairs.flatMap(({ baseline, candidate }) => [baseline.run, candidate.run])).flatMap(
    (run) => run.cells,
  );
  const labels = new Labels(
    pairs.map(({ candidate }) => candidate.cells[0].summary),
    measured.map(({ summary }) => summary),
  );
  const hasRealSide = pairs.some(
    ({ baseline, candidate }) => !isSimulated(baseline) || !isSimulated(candidate),
  );
  const cells = judgePairs(pairs, margins).map((pair): CellComparison => {
    const { metrics, shares, judged, regression, inconclusive, invalid } = pair;
    const { arm, cell, settings, speech } = pair.candidate.cells[0];
    return {
      arm,
      cell,
      workload: labels.workload(settings),
      simulated: isSimulated(pair.baseline) || isSimulated(pair.candidate),
      speech,
      baseline: sideSummary(pair.baseline, labels, hasRealSide),
      candidate: sideSummary(pair.candidate, labels, hasRealSide),
      unit: unitOf(pair.baseline.cells, pair.candidate.cells),
      metrics,
      same_output: sameProbeText(pair),
      differences: differencesOf(pair, baseline === null || by !== null).filter(({ field }) => field !== by),
      notes: notesOf(pair, labels),
      judged,
      regression,
      shares,
      inconclusive,
      invalid,
    };
  });
  const dropped = baseline === null ? countOf(unmatched, ({ side }) => side === "baseline") : 0;
  return {
    schema: 1,
    baseline,
    threshold: margins.threshold,
    simulated: cells.some((cell) => cell.simulated),
    cells,
    unmatched,
    cells_judged: countOf(cells, (cell) => cell.judged),
    regressions: countOf(cells, (cell) => cell.regression),
    invalid: countOf(cells, (cell) => cell.invalid),
    by,
    failure_margin: margins.failureMargin,
    gross: grossOf(margins),
    inconclusive: countOf(cells, (cell) => cell.inconclusive) + dropped,
    setup: setupOf(measured),
  };
}

const isSimulated = ({ cells }: Side): boolean => cells.some((cell) => cell.simulated);

function sideSummary(side: Side, labels: Labels, hasRealSide: boolean): SideSummary {
  const [{ cells }, simulated] = [side, isSimulated(side)];
  const total = (name: "rounds" | "streams" | "ok") => sumOf(cells, (cell) => cell.summary[name]);
  const played = cells.map((cell) => cell.summary).filter(({ underruns }) => underruns);
  const verdicts = cells.flatMap((cell) => cell.summary.audio_verdicts ?? []);
  return {
    arm: cells[0].arm,
    cell: cells[0].cell,
    run_ids: cells.map((cell) => cell.run_id),
    rounds: total("rounds"),
    streams: total("streams"),
    ok: total("ok"),
    stalled_share: known(
      sumOf(played, ({ ok, stalled_share }) => ok * (stalled_share ?? 0)) / sumOf(played, ({ ok }) => ok),
    ),
    bad_audio: verdicts.length > 0 ? sumOf(verdicts, ({ fail }) => fail) : null,
    findings: unique(cells.flatMap((cell) => cell.summary.findings.map(({ code }) => code))),
    crashes: sumOf(cells, (cell) => cell.crashes),
    label: labels.bare(cells[0]) + (simulated && hasRealSide ? SIMULATED_MARK : ""),
    simulated,
  };
}

function sameProbeText({ baseline, candidate }: Pair): boolean | null {
  const answersOf = ({ run, cells }: Side) =>
    run.answers.filter((answers) => cells.some((cell) => keyOfArm(cell) === keyOfArm(answers)));
  const [before, after] = [answersOf(baseline), answersOf(candidate)];
  const verdicts = unique(before.flatMap((a) => after.map((b) => sameOutput(a, b))));
  return verdicts.length === 1 ? (verdicts[0] ?? null) : null;
}

/** The stored name of the arm that is meant: a user may well type the label that a table gave it. */
export function armNamed({ summary: { cells }, choice }: Analysis, name: string): string {
  if (cells.some(({ arm }) => arm === name)) return name;
  const labels = new Labels(cells);
  return choice?.armsByLabel.get(name) ?? cells.find((cell) => labels.bare(cell) === name)?.arm ?? name;
}
