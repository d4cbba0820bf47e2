import { sum } from "simple-statistics";
import { type Cell, cellId, firstRepeats, idOf } from "../plan/cell.js";
import { isSpoilt, type RoundLine } from "../schema/round-line.js";
import type { ArmRecord, LaunchRecord, RunFile } from "../schema/run-file.js";
import type { SearchRecord } from "../schema/search.js";
import { groupMap, maxOf, sumOf } from "../util/collections.js";
import { armRecords, mergeArms } from "./arm-records.js";
import type { History, Selection } from "./selection.js";

const byCell = (rounds: RoundLine[]): Map<string, RoundLine[]> =>
  groupMap(rounds, ({ arm, cell }) => cellId(arm, cell));

export const repeatsIn = (arms: ArmRecord[]): Map<string, number> =>
  new Map(arms.flatMap(({ arm, cells }) => cells.map(({ cell, repeats }) => [cellId(arm, cell), repeats])));

/** The rounds that a cell is owed as a launch begins: the plan's, and those that `precision` has added. */
export function owedRepeats(earlier: RunFile | null): (cell: Cell) => number {
  const before = repeatsIn(earlier?.arms ?? []);
  return (cell) => {
    const { precision, max_repeats } = cell.settings;
    const added = precision ? Math.min(before.get(idOf(cell)) ?? 0, max_repeats as number) : 0;
    return Math.max(firstRepeats(cell.settings), added);
  };
}

/** The ids of all that was probed by the earlier searches which these cells begin. */
export function probeIds(earlier: RunFile | null, cells: Cell[]): string[] {
  const asking = new Set(cells.filter(({ settings }) => settings.search).map(idOf));
  return idsOf((earlier?.searches ?? []).filter(({ arm, cell }) => asking.has(cellId(arm, cell))));
}

const idsOf = (searches: SearchRecord[]): string[] =>
  searches.flatMap(({ probes }) => probes.map(({ arm, cell }) => cellId(arm, cell)));

/** `run.json` as a launch begins. */
export function runRecord(selection: Selection, history: History, launch: LaunchRecord): RunFile {
  const { plan, shard, cells } = selection;
  const { earlier, rounds, run_id, plan_seed } = history;
  const done = byCell(rounds);
  // A search that has measured nothing is free to change, as an arm is.
  const searches = (earlier?.searches ?? []).filter((search) => idsOf([search]).some((id) => done.has(id)));
  const stillProbed = probeIds(earlier && { ...earlier, searches }, plan.cells);
  const [before, repeatsOf] = [repeatsIn(earlier?.arms ?? []), owedRepeats(earlier)];
  const planned = new Set([...plan.cells.map(idOf), ...stillProbed]);
  const owed = new Map([
    ...cells.map((cell) => [idOf(cell), repeatsOf(cell)] as const),
    ...stillProbed.map((id) => [id, before.get(id) ?? 0] as const),
  ]);
  const probed = new Set(idsOf(searches));
  const arms = mergeArms(structuredClone(earlier?.arms ?? []), armRecords(selection, cells), (arm, cell) =>
    [planned, done].some((ids) => ids.has(cellId(arm, cell))),
  );
  for (const { arm, cells: own } of arms) {
    for (const entry of own) {
      const id = cellId(arm, entry.cell);
      const finished = done.get(id) ?? [];
      // Rounds that were run stay in the plan; those of a cell that has left the arms file are no longer owed.
      const due = planned.has(id) ? (owed.get(id) ?? entry.repeats) : 0;
      // A search numbers its rounds by their blocks, which leaves gaps.
      const had = probed.has(id) ? finished.length : maxOf(finished, ({ repeat }) => repeat + 1);
      entry.repeats = Math.max(due, had);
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
    searches,
    fidelity: structuredClone(history.fidelity),
  };
}

/** The rounds that each cell still lacks, and why. A search that has not ended lacks one at least. */
export function notRun(
  { arms, searches }: RunFile,
  rounds: RoundLine[],
  reasonFor: (id: string) => string,
): RunFile["not_run"] {
  const done = byCell(rounds.filter((round) => !isSpoilt(round)));
  const missing = arms.flatMap(({ arm, cells }) =>
    cells.flatMap(({ cell, repeats }) => {
      const id = cellId(arm, cell);
      const left = repeats - (done.get(id)?.length ?? 0);
      return left > 0 ? [{ arm, cell, rounds: left, reason: reasonFor(id) }] : [];
    }),
  );
  const lacking = new Set(missing.map(({ arm, cell }) => cellId(arm, cell)));
  const undecided = searches.filter(
    (search) => search.decisions.at(-1)?.stage !== "done" && !idsOf([search]).some((id) => lacking.has(id)),
  );
  return [
    ...missing,
    ...undecided.map(({ arm, cell }) => ({ arm, cell, rounds: 1, reason: reasonFor(cellId(arm, cell)) })),
  ];
}

/** A round that was deleted may be redone, but not left out of the plan. */
export function hasDroppedRounds({ status, arms, not_run }: RunFile, now: RunFile): boolean {
  const missing = new Map(not_run.map(({ arm, cell, rounds }) => [cellId(arm, cell), rounds]));
  const planned = repeatsIn(now.arms);
  const isDropped = ([id, repeats]: [string, number]) =>
    repeats - (missing.get(id) ?? 0) > (planned.get(id) ?? 0);
  return status !== "running" && [...repeatsIn(arms)].some(isDropped);
}

export function plannedCounts(arms: ArmRecord[]): RunFile["planned"] {
  const cells = arms.flatMap((arm) => arm.cells);
  const isTimed = cells.some(({ cell }) => /duration_s=|turns=|load=trace/.test(cell));
  const streams = cells.map(
    ({ cell, repeats }) =>
      repeats * Number((/requests=(\d+)/.exec(cell) ?? /concurrency=(\d+)/.exec(cell))?.[1]),
  );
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
