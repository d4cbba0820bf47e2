import type { ServerFacts } from "../backends/backend.js";
import { optional } from "../backends/control.js";
import type { Assignment } from "../host/gpu/assigner.js";
import { coolDown } from "../host/gpu/cooldown.js";
import { type HookScope, hookEnvironment } from "../host/hooks.js";
import type { Cell, Settings } from "../plan/cell.js";
import { Target } from "../send/client.js";
import { GiveUp, ServerLost } from "../send/setbacks.js";
import { reconcile, serverRecord } from "../server/identity.js";
import { describeError } from "../util/errors.js";
import { showUrl } from "../util/url.js";
import { sleep } from "../util/wait.js";
import type { LaunchContext } from "./launch-context.js";
import { ServerSlot } from "./server-slot.js";
import { Station } from "./station.js";

const MIN_REST_S = 1.5;

/** Moves the machine from one cell's state to the next: hooks, server, loaded model, cap and sampler. */
export class Stage {
  readonly slot: ServerSlot;
  private arm: { name: string; leave(): Promise<void> } | null = null;
  private station: Station | null = null;
  private stationGeneration = -1;
  private readonly facts = new Map<string, ServerFacts>();
  private mustSettle = false;

  constructor(private readonly context: LaunchContext) {
    this.slot = new ServerSlot(context);
  }

  hookScope(
    scope: HookScope,
    settings: Settings,
    more: Record<string, unknown> = {},
  ): { enter(): Promise<void>; leave(): Promise<void> } {
    const { machine, recorder } = this.context;
    const { capW = settings.power_cap_w, gpus = [] } = machine.assignments.get(settings.arm) ?? {};
    const resolved = {
      power_cap_w: capW,
      url: settings.url && showUrl(settings.url),
      gpu_uuids: gpus.map(({ uuid }) => uuid),
    };
    return machine.hooks.scope(
      scope,
      settings,
      hookEnvironment(settings, { ...recorder.facts, ...resolved, ...more }),
    );
  }

  /** Resolves when the cell's server is up and its cap is proven. */
  async enter(cell: Cell): Promise<Station> {
    const { settings } = cell;
    const isNewArm = this.arm?.name !== settings.arm;
    if (this.station && !this.sharesModel(this.station, settings)) await this.leaveModel();
    if (isNewArm) await this.leaveArm();
    if (!this.slot.holds(settings)) await this.stopServer();
    if (isNewArm) {
      const scope = this.hookScope("arm", settings);
      this.arm = { name: settings.arm, leave: scope.leave };
      await scope.enter();
    }
    const assignment = this.context.machine.assignments.get(settings.arm) as Assignment;
    const url = await this.slot.ensure(settings, assignment);
    const isFresh = this.stationGeneration !== this.slot.generation;
    const station =
      this.station?.cell === cell && !isFresh ? this.station : await this.stationFor(cell, url, assignment);
    // After the server is up: while none runs, the driver may unload and forget the cap.
    await this.proveCap(station, isFresh);
    this.watch(settings, assignment);
    return station;
  }

  async proveCap({ assignment, target }: Station, afterServerStart = false): Promise<void> {
    const demand = { ...assignment, clockMhz: target.settings.clock_mhz };
    if (await this.context.machine.caps.apply(demand, afterServerStart)) this.mustSettle = true;
  }

  /** Samples the idle draw, once the last stream's is out of the sensor's one-second mean. */
  async sampleIdle(station: Station): Promise<void> {
    const { recorder, signal } = this.context;
    if (!recorder.sampler?.isWorking) return;
    const isReal = station.assignment.gpus.some(({ record }) => !record.simulated);
    const restS = Math.max(station.target.settings.settle_s, isReal ? MIN_REST_S : 0);
    await this.pause("sampling the idle draw", station.target, () => sleep(restS, signal));
    this.mustSettle = false;
    await recorder.sampler.takeBaseline(signal);
  }

  /** Waits out a change of cap or clock. */
  async settle({ target }: Station): Promise<void> {
    if (this.mustSettle)
      await this.pause("settling", target, () => sleep(target.settings.settle_s, this.context.signal));
    this.mustSettle = false;
  }

  async coolDown({ target, assignment }: Station): Promise<void> {
    const { log, signal } = this.context;
    const limit = target.settings.cooldown_c;
    if (limit !== null)
      await this.pause("cooling down", target, () => coolDown(assignment.gpus, limit, log, signal));
  }

  /** Unloads the model, or else stops the server, for the next `enter` to start. */
  async makeCold({ target }: Station): Promise<void> {
    const { backend, control, settings } = target;
    if (!backend.unload) return this.stopServer();
    target.links.closeAll();
    await backend.unload(control, settings).catch(async (error) => {
      if (await this.slot.isLost()) throw new ServerLost(describeError(error));
      throw new GiveUp(
        "cell",
        `the model cannot be unloaded for a cold round: ${describeError(error)}`,
        false,
      );
    });
  }

  async stopServer(): Promise<void> {
    this.station?.target.links.closeAll();
    this.station = null;
    this.facts.clear();
    this.context.recorder.sampler?.watch({ hz: 0, gpus: null, server: null });
    await this.slot.stop();
  }

  async leaveArm(): Promise<void> {
    const { arm } = this;
    this.arm = null;
    await arm?.leave();
  }

  private sharesModel({ cell }: Station, next: Settings): boolean {
    return this.slot.holds(next) && cell.settings.model === next.model;
  }

  /** Or it would keep its GPU memory while the next arm is measured. */
  async leaveModel(): Promise<void> {
    if (!this.station) return;
    const { backend, control, settings } = this.station.target;
    this.slot.generation++;
    await backend.unload?.(control, settings).catch((error) => {
      this.context.signal.throwIfAborted();
      this.context.log.warn(
        `${settings.model} could not be unloaded, and may still hold GPU memory: ${describeError(error)}`,
      );
    });
  }

  private async stationFor(cell: Cell, url: string, assignment: Assignment): Promise<Station> {
    const { prepared, recorder, signal } = this.context;
    const { settings } = cell;
    const bare = new Target(
      { ...settings, url, power_cap_w: assignment.capW },
      prepared.backendOf(settings),
      signal,
    );
    const facts =
      this.facts.get(settings.arm) ??
      (await optional(Promise.resolve(bare.backend.inspect?.(bare.control, settings)))) ??
      {};
    signal.throwIfAborted();
    this.facts.set(settings.arm, facts);
    const previous = this.station?.target;
    const target = bare.with(reconcile(cell, bare, facts), previous);
    recorder.server(settings.arm, serverRecord(target, facts, assignment.gpus));
    if (previous?.links !== target.links) previous?.links.closeAll();
    this.station = new Station(this.context, cell, target, assignment, facts, this.slot);
    this.stationGeneration = this.slot.generation;
    return this.station;
  }

  private watch({ telemetry_hz: hz, server }: Settings, { gpus }: Assignment): void {
    const { managed } = this.slot;
    // The built-in server alone is not worth a sampler.
    const isWorthSampling = server !== null || gpus.length > 0;
    this.context.recorder.sampler?.watch({
      hz,
      gpus: gpus[0] ? { smi: gpus[0].smi.commands, uuids: gpus.map(({ uuid }) => uuid) } : null,
      server: managed?.group && isWorthSampling ? { id: managed.id, group: managed.group } : null,
    });
  }

  /** A connection that idles through a pause may be closed just as it is used. */
  private async pause(step: string, target: Target, wait: () => Promise<void>): Promise<void> {
    this.context.recorder.step(step);
    target.links.closeAll();
    await wait();
  }
}
