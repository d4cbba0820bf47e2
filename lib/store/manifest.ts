import { join } from "node:path";
import { cellId, idOf } from "../plan/cell.js";
import type { Prepared } from "../run/prepare.js";
import { FILES } from "../schema/files.js";
import type { RoundLine } from "../schema/round-line.js";
import type { ArmRecord, LaunchRecord, RunEvent, RunFile, ServerRecord } from "../schema/run-file.js";
import { groupMap } from "../util/group-map.js";
import { replaceFile } from "../util/replace-file.js";
import { canonicalJson } from "../util/text.js";
import { armRecords, mergeArms } from "./arm-records.js";
import type { Identity } from "./locate.js";
import { digestOf, recordedFiles } from "./provenance.js";

/** Keeps `run.json` true while a launch works. */
export class Manifest {
  readonly run: RunFile;
  /** Why a cell was given up, by its id. */
  readonly reasons = new Map<string, string>();
  private readonly secrets: Prepared["secrets"];

  constructor(
    private readonly folder: string,
    prepared: Prepared,
    identity: Identity,
    private readonly launch: LaunchRecord,
    earlier: RunFile | null,
    /** The committed rounds, to which the runner adds. */
    readonly rounds: RoundLine[],
  ) {
    const { plan, shard, cells } = prepared;
    this.secrets = prepared.secrets;
    const planned = new Set(plan.cells.map(idOf));
    const done = this.roundsByCell();
    const arms = mergeArms(earlier?.arms ?? [], armRecords(prepared, cells), (arm, cell) =>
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
    this.run = {
      schema: 1,
      ...identity,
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
    };
  }

  serverOf(arm: string): ServerRecord | null {
    return this.run.arms.find((record) => record.arm === arm)?.server ?? null;
  }

  setServer(arm: string, server: ServerRecord): void {
    const record = this.run.arms.find((own) => own.arm === arm);
    server.url &&= this.secrets.scrub(server.url);
    if (!record || canonicalJson(record.server) === canonicalJson(server)) return;
    record.server = server;
    this.save();
  }

  addEvent(event: Pick<RunEvent, "kind" | "arm"> & Partial<RunEvent>): void {
    const blank = { cell: null, round_id: null, start_ms: null, message: null };
    this.run.events.push({
      at: new Date().toISOString(),
      launch_id: this.launch.launch_id,
      ...blank,
      ...event,
    });
    this.save();
  }

  save(): void {
    this.run.actual = actualCounts(this.rounds);
    replaceFile(join(this.folder, FILES.run), [`${JSON.stringify(this.run, null, 2)}\n`]);
  }

  /** Call it when all other files are closed. `stopped` is the status, and the reason, of a launch that ended early. */
  async finish(stopped?: { status: "interrupted" | "failed"; reason: string }): Promise<void> {
    this.run.not_run = this.notRun(stopped?.reason ?? "left for a later launch");
    const isComplete = this.run.not_run.length === 0;
    this.run.status = stopped?.status ?? (isComplete ? "complete" : "incomplete");
    this.launch.ended_at = new Date().toISOString();
    for (const name of recordedFiles(this.folder))
      this.run.files[name] = await digestOf(join(this.folder, name));
    this.save();
  }

  private notRun(otherwise: string): RunFile["not_run"] {
    const done = this.roundsByCell();
    return this.run.arms.flatMap(({ arm, cells }) =>
      cells.flatMap(({ cell, repeats }) => {
        const id = cellId(arm, cell);
        const rounds = repeats - (done.get(id) ?? []).filter((round) => !round.server_lost).length;
        return rounds > 0 ? [{ arm, cell, rounds, reason: this.reasons.get(id) ?? otherwise }] : [];
      }),
    );
  }

  private roundsByCell(): Map<string, RoundLine[]> {
    return groupMap(this.rounds, ({ arm, cell }) => cellId(arm, cell));
  }
}

const total = (values: number[]): number => values.reduce((sum, value) => sum + value, 0);

function plannedCounts(arms: ArmRecord[]): RunFile["planned"] {
  const cells = arms.flatMap((arm) => arm.cells);
  const isTimed = cells.some(({ cell }) => cell.includes("duration_s="));
  const streams = cells.map(({ cell, repeats }) => repeats * Number(/concurrency=(\d+)/.exec(cell)?.[1]));
  return {
    arms: arms.length,
    cells: cells.length,
    rounds: total(cells.map(({ repeats }) => repeats)),
    streams: isTimed ? null : total(streams),
  };
}

export function actualCounts(rounds: RoundLine[]): RunFile["actual"] {
  return {
    arms: new Set(rounds.map(({ arm }) => arm)).size,
    cells: new Set(rounds.map(({ arm, cell }) => cellId(arm, cell))).size,
    rounds: rounds.length,
    streams: total(rounds.map(({ streams }) => streams)),
    ok: total(rounds.map(({ ok }) => ok)),
    failed: total(rounds.map(({ failed }) => failed)),
  };
}
