import { DEFAULT_MARGINS, judgePairs } from "../../lib/judge/compare/judge-pair.js";
import { pairRuns } from "../../lib/judge/compare/pairs.js";
import { judge } from "../../lib/judge/judge.js";
import { normal } from "../../lib/util/random.js";
import { batchedCell } from "./batching.js";
import { runOf } from "./experiments.js";
import { roundLines } from "./results.js";

export const dateOf = (week) => new Date(Date.UTC(2026, 0, 1 + 7 * week)).toISOString();

/** A run a week on the batching model, at these speeds, with `between` from start to start. The ids are in no order. */
export function weeklyRuns(random, paces, between = 0.02) {
  return paces.map((pace, week) => {
    const server = { tokens: 16, decode_tok_s: 60, pace: pace * Math.exp(between * normal(random)) };
    const run_id = `run-${(7 * week) % 100}`;
    const streams = batchedCell(random, { run_id, concurrency: 4, noise: 0.01, at: 1e6 * week, server });
    return { run_id, streams, rounds: roundLines(streams, () => ({ started_at: dateOf(week) })) };
  });
}

/** What the summary makes of them, and whether each run failed the gate against those before it. */
export async function judgeHistory(runs) {
  const all = judge(
    await runOf({
      streams: runs.flatMap(({ streams }) => streams),
      rounds: runs.flatMap(({ rounds }) => rounds),
    }),
  );
  const only = (some) => ({
    ...all,
    cells: all.cells.filter((cell) => some.some(({ run_id }) => run_id === cell.run_id)),
  });
  const fails = runs.map(
    (run, at) =>
      at > 0 &&
      judgePairs(pairRuns(only(runs.slice(0, at)), only([run])).pairs, DEFAULT_MARGINS)[0].regression,
  );
  const changes = all.histories[0].changes.map((change) => ({
    ...change,
    at: runs.findIndex(({ run_id }) => run_id === change.run_id),
  }));
  return { fails, changes };
}

/** Twelve speeds, of which the one at `from` is the first that is off. */
export const stepping = (from, pace = 0.9) => Array.from({ length: 12 }, (_, at) => (at < from ? 1 : pace));
export const drifting = (from) => Array.from({ length: 12 }, (_, at) => 0.96 ** Math.max(0, at - from + 1));
