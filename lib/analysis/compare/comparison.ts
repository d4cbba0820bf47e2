import { COMPARED_NAMES, type ComparedName } from "../../schema/metrics.js";
import { countOf, recordOf, sumOf, unique } from "../../util/collections.js";
import { sameOutput } from "../agreement.js";
import { known } from "../distribution.js";
import { holm, pValueOf } from "../intervals.js";
import { keyOfArm, Labels } from "../labels.js";
import { type Difference, differencesOf } from "./differences.js";
import { type Effect, effectOf, unitOf } from "./effect.js";
import { type Note, notesOf } from "./notes.js";
import type { Pair, Pairing, Side } from "./pairs.js";
import { judge, type MetricComparison } from "./verdict.js";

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
}

export interface CellComparison {
  /** The candidate's. `workload` is the part of `cell` that varies in this comparison. */
  arm: string;
  cell: string;
  workload: string;
  simulated: boolean;
  speech: boolean;
  baseline: SideSummary;
  candidate: SideSummary;
  unit: "round" | "run";
  metrics: Record<ComparedName, MetricComparison | null>;
  /** Whether both sides gave the probe prompt the same text; null if that cannot be told. */
  same_output: boolean | null;
  differences: Difference[];
  notes: Note[];
  /** Some figure has an interval, or the candidate failed more often. */
  judged: boolean;
  regression: boolean;
}

export interface Comparison {
  schema: 1;
  /** The baseline arm; null when new results are compared with old ones. */
  baseline: string | null;
  /** As a share: 0.02 is 2%. */
  threshold: number;
  simulated: boolean;
  cells: CellComparison[];
  unmatched: Pairing["unmatched"];
  cells_judged: number;
  regressions: number;
}

export const DEFAULT_THRESHOLD = 0.02;
// With a threshold of 0, one stray failure among thousands should still not fail a build.
const MIN_FAILURE_GAP = 0.01;

export function comparisonOf(pairing: Pairing, baseline: string | null, threshold: number): Comparison {
  const { pairs, unmatched } = pairing;
  const effects = pairs.map((pair) => recordOf(COMPARED_NAMES, (name) => effectOf(pair, name)));
  const acrossCells = adjustedP(effects.flatMap((each) => Object.values(each)));
  const labels = new Labels(pairs.map(({ candidate }) => candidate.cells[0].summary));
  const cells = pairs.map((pair, index): CellComparison => {
    const own = effects[index] as Record<ComparedName, Effect | null>;
    const withinCell = adjustedP(Object.values(own));
    const sides = { baseline: sideSummary(pair.baseline), candidate: sideSummary(pair.candidate) };
    const margin = Math.max(threshold, MIN_FAILURE_GAP);
    const survivorsOnly = okShare(sides.baseline) - okShare(sides.candidate) > margin;
    const worseAudio = badShare(sides.candidate) - badShare(sides.baseline) > margin;
    const metrics = recordOf(COMPARED_NAMES, (name) => {
      const effect = own[name];
      if (!effect) return null;
      const p = { p_cell: withinCell.get(effect) ?? null, p_all: acrossCells.get(effect) ?? null };
      return judge(name, effect, { ...p, threshold, tests: withinCell.size, survivorsOnly });
    });
    const compared = Object.values(metrics).filter((metric) => metric !== null);
    return {
      arm: sides.candidate.arm,
      cell: sides.candidate.cell,
      workload: labels.workload(pair.candidate.cells[0].settings),
      simulated: [...pair.baseline.cells, ...pair.candidate.cells].some((cell) => cell.simulated),
      speech: pair.candidate.cells[0].speech,
      ...sides,
      unit: unitOf(pair),
      metrics,
      same_output: sameProbeText(pair),
      differences: differencesOf(pair, baseline === null),
      notes: notesOf(pair, compared, { more_failures: survivorsOnly, bad_audio: worseAudio }),
      judged: survivorsOnly || worseAudio || withinCell.size > 0,
      regression: survivorsOnly || worseAudio || compared.some((metric) => metric.regression),
    };
  });
  return {
    schema: 1,
    baseline,
    threshold,
    simulated: cells.some((cell) => cell.simulated),
    cells,
    unmatched,
    cells_judged: countOf(cells, (cell) => cell.judged),
    regressions: countOf(cells, (cell) => cell.regression),
  };
}

/** Holm's correction over the effects that can be tested. */
function adjustedP(effects: (Effect | null)[]): Map<Effect, number> {
  const tested = effects.filter((effect): effect is Effect => effect !== null && effect.error !== null);
  const adjusted = holm(tested.map((effect) => pValueOf(effect) as number));
  return new Map(tested.map((effect, index) => [effect, adjusted[index] as number]));
}

const okShare = ({ ok, streams }: SideSummary): number => ok / streams;
const badShare = ({ bad_audio, ok }: SideSummary): number => (bad_audio ?? Number.NaN) / ok;

function sideSummary({ cells }: Side): SideSummary {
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
  };
}

function sameProbeText({ baseline, candidate }: Pair): boolean | null {
  const answersOf = ({ analysis, cells }: Side) =>
    analysis.probes.filter((answers) => cells.some((cell) => keyOfArm(cell) === keyOfArm(answers)));
  const [before, after] = [answersOf(baseline), answersOf(candidate)];
  const verdicts = unique(before.flatMap((a) => after.map((b) => sameOutput(a, b))));
  return verdicts.length === 1 ? (verdicts[0] ?? null) : null;
}
