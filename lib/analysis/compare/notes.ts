import { sumOf, unique } from "../../util/collections.js";
import { unitOf } from "./effect.js";
import type { Pair, Side } from "./pairs.js";
import type { MetricComparison } from "./verdict.js";

/** A limit on what a cell's comparison shows. */
export interface Note {
  code: keyof typeof MESSAGES;
  message: string;
}

const MESSAGES = {
  more_failures:
    "The candidate failed more often than the baseline. That is a regression, and its surviving streams cannot make it better or equivalent.",
  bad_audio:
    "The candidate's audio failed its checks more often than the baseline's. That is a regression, whatever its speed.",
  no_figures: "A side has no whole round with a successful stream, so there is nothing to compare.",
  empty_round: "A round had no success, and a throughput of 0 has no ratio.",
  one_round: "A side has only one round, which gives no interval. Run with repeats: 5 or more.",
  start_to_start:
    "The two sides come from different runs or server starts, and the interval leaves out start-to-start variation. Give several runs a side to include it.",
  one_run: "One side has a single run, which is taken to vary as the other side's runs do.",
};

/** These make a regression, whatever the figures. */
type Losses = Record<"more_failures" | "bad_audio", boolean>;

export function notesOf(pair: Pair, metrics: MetricComparison[], losses: Losses): Note[] {
  const sides = [pair.baseline, pair.candidate];
  const byRun = unitOf(pair) === "run";
  const hasInterval = metrics.some(({ low }) => low !== null);
  const empty = sides.some(({ cells }) => sumOf(cells, (cell) => cell.okRows.length) === 0);
  const applies: Record<Note["code"], boolean> = {
    ...losses,
    no_figures: empty,
    empty_round:
      !empty &&
      sides.some(({ cells }) =>
        cells.some((cell) => cell.roundValues[cell.speech ? "audio_s_per_s" : "output_tok_s"].includes(0)),
      ),
    one_round: metrics.some(({ low }) => low === null),
    start_to_start: hasInterval && !byRun && crossesStarts(pair),
    one_run: hasInterval && byRun && sides.some(({ cells }) => cells.length === 1),
  };
  const codes = Object.keys(applies) as Note["code"][];
  return codes.filter((code) => applies[code]).map((code) => ({ code, message: MESSAGES[code] }));
}

function crossesStarts({ baseline, candidate }: Pair): boolean {
  const [a, b] = [baseline.cells[0], candidate.cells[0]];
  if (baseline.analysis !== candidate.analysis || a.run_id === null || a.run_id !== b.run_id) return true;
  const [startsA, startsB] = [startsOf(baseline), startsOf(candidate)];
  // Where every round had a start of its own, the rounds' spread holds that variation.
  if (startsA.length === a.rounds.length && startsB.length === b.rounds.length) return false;
  return startsA.join() !== startsB.join();
}

// Of a server that is not ours, all that is known is its kind and its address.
function startsOf({ analysis, cells: [cell] }: Side): string[] {
  const arms = analysis.runs.flatMap((run) => (run.run_id === cell.run_id ? run.arms : []));
  const server = `${cell.settings.backend} ${arms.find(({ arm }) => arm === cell.arm)?.server?.url}`;
  return unique(cell.rounds.map(({ line }) => line?.server_start_id ?? server)).sort();
}
