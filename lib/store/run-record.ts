import { sum } from "simple-statistics";
import { cellId, idOf } from "../plan/cell.js";
import { isSpoilt, type RoundLine } from "../schema/round-line.js";
import type { ArmRecord, LaunchRecord, RunFile } from "../schema/run-file.js";
import { groupMap, sumOf } from "../util/collections.js";
import { armRecords, mergeArms } from "./arm-records.js";
import type { History, Selection } from "./history.js";

const byCell = (rounds: RoundLine[]): Map<string, RoundLine[]> =>
  groupMap(rounds, ({ arm, cell }) => cellId(arm, cell));

/** `run.json` as a launch begins. */
export function runRecord(selection: Selection, history: History, launch: LaunchRecord): RunFile {
  const { plan, shard, cells } = selection;
  const { earlier, rounds, run_id, plan_seed } = history;
  const planned = new Set(plan.cells.map(idOf));
  const done = byCell(rounds);
  const arms = mergeArms(structuredClone(earlier?.arms ?? []), armRecords(selection, cells), (arm, cell) =>
    [planned, done].some((ids) => ids.has(cellId(arm, cell))),
  );
  for (const { arm, cells: own } of arms) {
    for (const entry of own) {
      const finished = done.get(cellId(arm, entry.cell)) ?? [];
      // Rounds that were run stay in the plan; those of a cell that has left the arms file are no longer owed.
      const owed = planned.has(cellId(arm, entry.cell)) ? entry.repeats : 0;
      entry.repeats = finished.reduce((most, { repeat }) => Math.max(most, repeat + 1), owed);
    }
  }
  return {
    schema: 1,
    run_id,
    plan_seed,
    name: plan.name,
    status: "running",
    order: plan.order,
    shard,
    slo: plan.slo,
    config_sha256: launch.config_sha256,
    planned: plannedCounts(arms),
    actual: actualCounts(rounds),
    not_run: [],
    launches: [...(earlier?.launches ?? []), launch],
    events: earlier?.events ?? [],
    arms,
    files: {},
    altered: earlier?.altered ?? [],
  };
}

/** The rounds that each cell still lacks, and why. */
export function notRun(
  arms: ArmRecord[],
  rounds: RoundLine[],
  reasonFor: (id: string) => string,
): RunFile["not_run"] {
  const done = byCell(rounds.filter((round) => !isSpoilt(round)));
  return arms.flatMap(({ arm, cells }) =>
    cells.flatMap(({ cell, repeats }) => {
      const id = cellId(arm, cell);
      const left = repeats - (done.get(id)?.length ?? 0);
      return left > 0 ? [{ arm, cell, rounds: left, reason: reasonFor(id) }] : [];
    }),
  );
}

/** A round that was deleted may be redone, but not left out of the plan. */
export function hasDroppedRounds({ status, arms, not_run }: RunFile, now: RunFile): boolean {
  const repeatsIn = (records: ArmRecord[]) =>
    new Map(
      records.flatMap(({ arm, cells }) => cells.map(({ cell, repeats }) => [cellId(arm, cell), repeats])),
    );
  const missing = new Map(not_run.map(({ arm, cell, rounds }) => [cellId(arm, cell), rounds]));
  const planned = repeatsIn(now.arms);
  const isDropped = ([id, repeats]: [string, number]) =>
    repeats - (missing.get(id) ?? 0) > (planned.get(id) ?? 0);
  return status !== "running" && [...repeatsIn(arms)].some(isDropped);
}

function plannedCounts(arms: ArmRecord[]): RunFile["planned"] {
  const cells = arms.flatMap((arm) => arm.cells);
  const isTimed = cells.some(({ cell }) => /duration_s=|turns=|load=trace/.test(cell));
  const streams = cells.map(({ cell, repeats }) => repeats * Number(/concurrency=(\d+)/.exec(cell)?.[1]));
  const rounds = sumOf(cells, ({ repeats }) => repeats);
  return { arms: arms.length, cells: cells.length, rounds, streams: isTimed ? null : sum(streams) };
}

export function actualCounts(rounds: RoundLine[]): RunFile["actual"] {
  return {
    arms: new Set(rounds.map(({ arm }) => arm)).size,
    cells: byCell(rounds).size,
    rounds: rounds.length,
    streams: sum(rounds.map(({ streams }) => streams)),
    ok: sum(rounds.map(({ ok }) => ok)),
    failed: sum(rounds.map(({ failed }) => failed)),
  };
}
