import { otherProcesses } from "../host/gpu/other-processes.js";
import type { PlannedRound } from "../plan/order.js";
import type { RoundLine } from "../schema/round-line.js";
import type { RoundOutcome } from "../send/round.js";
import { Calibrator } from "../send/sizing.js";
import { Warmth } from "../server/warmth.js";
import { now } from "../util/clock.js";
import { seededRandom } from "../util/random.js";
import { type PromptSource, promptSource } from "../workload/workload.js";
import type { LaunchContext } from "./launch-context.js";
import type { Stage } from "./stage.js";
import type { Station } from "./station.js";

export interface Visit {
  outcome: RoundOutcome;
  line: Omit<RoundLine, "schema" | "run_id" | "launch_id">;
}

/** Does all that one round needs, in the order that keeps a warm round warm and a cold one cold. */
export class Visitor {
  private readonly calibrator: Calibrator;
  private readonly warmth = new Warmth();
  private readonly introduced = new Set<string>();
  private readonly reportedStarts = new Set<string>();
  private wasLoaded = false;

  constructor(
    private readonly context: LaunchContext,
    private readonly stage: Stage,
    private readonly planSeed: number,
  ) {
    this.calibrator = new Calibrator(context.log);
  }

  /** `keep` gets the round before its after-hook runs, so that a slow or failing hook cannot cost it. */
  async visit(planned: PlannedRound, keep: (visit: Visit) => Promise<void>): Promise<void> {
    const { stage } = this;
    const { cell, repeat } = planned;
    const isCold = cell.settings.warm_state === "cold";
    let station = await stage.enter(cell);
    const prompts = await this.promptsFor(station);
    await this.introduce(station);
    if (isCold) await stage.makeCold(station);

    const hooks = stage.hookScope("round", cell.settings, { cell: cell.key, repeat });
    try {
      await hooks.enter();
      if (isCold || cell.settings.hooks.before_round) station = await stage.enter(cell);
      await this.getReady(station, prompts);
      this.context.recorder.step("measuring");
      // The same arrivals for every arm, so that luck in the schedule cannot pass for an effect.
      const outcome = await station.measure(prompts, repeat, seededRandom(this.planSeed, cell.key, repeat));
      // Failures may mean a reloaded model, and have brought requests of ours in between.
      if (outcome.ok === 0) this.warmth.forget();
      await keep({ outcome, line: await this.lineOf(planned, station, outcome) });
    } finally {
      await hooks.leave();
    }
  }

  async promptsFor(station: Station): Promise<PromptSource> {
    const { prepared, recorder } = this.context;
    const { settings } = station.target;
    const sizes = await this.calibrator.sizesFor(station.target, station, () => {
      recorder.step("sizing prompts");
      this.warmth.disturbCache();
    });
    return promptSource(settings, prepared.ownPrompts(settings), sizes);
  }

  /** Once an arm: its probes, and with the model loaded, its idle draw. */
  private async introduce(station: Station): Promise<void> {
    const { arm, probe } = station.target.settings;
    if (this.introduced.has(arm)) return;
    for (const repeat of probe ? [0, 1] : []) {
      this.context.recorder.step("probing");
      this.warmth.disturbCache();
      await station.probe(repeat);
    }
    await this.stage.sampleIdle(station);
    this.introduced.add(arm);
  }

  private async getReady(station: Station, prompts: PromptSource): Promise<void> {
    const { stage } = this;
    const { warm_state, cooldown_c } = station.cell.settings;
    await stage.settle(station);
    if (warm_state === "cold") this.warmth.forget();
    else await this.warmUp(station, prompts);
    await stage.coolDown(station);
    // Cooling may outlast the time for which Ollama keeps a model.
    if (warm_state === "warm" && cooldown_c !== null) await this.warmUp(station, prompts);
    // Once more, as all of that may have taken minutes.
    await stage.proveCap(station);
    await stage.settle(station);
  }

  private async warmUp(station: Station, prompts: PromptSource): Promise<void> {
    // Ollama drops a model that has been idle, or whose runner has crashed.
    if (this.wasLoaded && (await station.loadedModel()) === null) this.warmth.forget();
    if (!this.warmth.needsWarmUp(station.cell, this.stage.slot.generation)) return;
    for (let repeat = 0; repeat < station.cell.settings.warmup; repeat++) {
      this.context.recorder.step("warming up");
      await station.warmUp(prompts, repeat);
    }
    this.wasLoaded = !!(await station.loadedModel());
  }

  private async lineOf(
    { cell, repeat, interleaveId }: PlannedRound,
    station: Station,
    outcome: RoundOutcome,
  ): Promise<Visit["line"]> {
    const {
      lastFailure: _lastFailure,
      serverLost,
      round_id,
      t_start,
      t_end,
      streams,
      ok,
      failed,
      ...client
    } = outcome;
    const { managed } = this.stage.slot;
    const { gpus } = station.assignment;
    const loaded = serverLost ? undefined : await station.loadedModel();
    this.wasLoaded = !!loaded;
    const isFirstOfStart = managed && !this.reportedStarts.has(managed.id);
    if (managed) this.reportedStarts.add(managed.id);
    return {
      round_id,
      arm: cell.settings.arm,
      cell: cell.key,
      repeat,
      started_at: new Date(Date.now() - 1000 * (now() - t_start)).toISOString(),
      t_start,
      t_end,
      streams,
      ok,
      failed,
      server_lost: serverLost,
      interleave_id: interleaveId,
      server_start_id: managed?.id ?? null,
      server_start_ms: isFirstOfStart ? managed.startMs : null,
      gpu_uuids: gpus.map(({ uuid }) => uuid).join(",") || null,
      gpu_other_processes: await this.tenants(station),
      model_gpu_share: loaded?.gpuShare ?? null,
      ...client,
    };
  }

  /** A finished round is worth more than this note, so no failure or signal gets in its way. */
  private tenants({ assignment, target }: Station): Promise<string | null> {
    const gpus = this.context.recorder.sampler?.isWorking ? assignment.gpus : [];
    return otherProcesses(gpus, this.stage.slot.managed?.group, target.backend.processName).catch(() => null);
  }
}
