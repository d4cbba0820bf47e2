import { type Cell, type Settings, startsSimulator } from "../plan/cell.js";
import type { MachineRecord } from "../schema/run-file.js";
import { restS, sensorOf } from "../schema/sensors.js";
import { ensure, groupBy, keyOf, maxOf, unique } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { showUrl } from "../util/url.js";
import type { Remote } from "./channel.js";
import { FarHost } from "./far-host.js";
import { controlsGpu } from "./gpu/gpus.js";
import { HookRunner, hookEnvironment } from "./hooks.js";
import { type Cards, Host, type HostListener } from "./host.js";
import { readProc } from "./processes.js";
import { thisMachine } from "./provenance.js";
import type { Watch } from "./telemetry/sources.js";
import { WorkerLost } from "./worker.js";

/** Descriptors that the process needs besides its streams' sockets. */
const OWN_FILES = 64;

/** A rest that would have to be longer is left out, and energy is then read inside the round. */
const MOST_REST_S = 10;
/** Readings are not spaced exactly as planned. */
const SPARE_REST_S = 0.05;

export type AnyHost = Omit<Remote<Host>, "journal">;

/** The machines of a launch: this one and each `server_host`, and which of their cards each arm has. */
export class Machine {
  readonly here: Host;
  readonly hooks: HookRunner;
  private readonly far = new Map<string, FarHost>();
  /** By arm. */
  private readonly assigned = new Map<string, Cards & { settings: Settings }>();
  private taken: Settings[] = [];
  private readonly simulatesGpu: boolean;
  private readonly listener: HostListener;

  constructor(
    cells: Cell[],
    onSamples: HostListener["onSamples"],
    private readonly log: Log,
    private readonly signal: AbortSignal,
  ) {
    this.simulatesGpu = armsOf(cells).some(
      (arm) => startsSimulator(arm) && (controlsGpu(arm) || arm.gpu || arm.sim?.gpu),
    );
    this.listener = { onLog: (level, message) => log[level](message), onSamples };
    this.here = new Host(this.simulatesGpu, this.listener, signal);
    this.hooks = new HookRunner(this.here.journal, log, signal);
  }

  farOf({ server_host: launcher }: Settings): FarHost | undefined {
    const { simulatesGpu, listener, here, signal } = this;
    const link = () =>
      new FarHost(launcher as string[], simulatesGpu, listener, here.journal.track(), signal);
    return launcher ? ensure(this.far, keyOf(launcher), link) : undefined;
  }

  /** Where the arm's server is. */
  hostOf(settings: Settings): AnyHost {
    return this.farOf(settings)?.host ?? this.here;
  }

  recordOf(settings: Settings): MachineRecord {
    return this.farOf(settings)?.worker?.greeting.machine ?? thisMachine();
  }

  /** Links to the arm's `server_host`, for the first time or again. */
  async reach(settings: Settings): Promise<void> {
    const far = this.farOf(settings);
    if (!far || far.isLinked) return;
    await far.link(async (host) => {
      for (const { settings: own } of this.assigned.values())
        if (this.farOf(own) === far) await host.assign(own).catch(far.located);
      await this.takeOn(far);
    });
  }

  /** Finds each arm's GPUs, and checks its cap against their range. Resolves to the problems, by arm. */
  async assignGpus(cells: Cell[]): Promise<Map<string, string>> {
    const problems = new Map<string, string>();
    const unreached = new Map<FarHost | undefined, unknown>();
    for (const settings of armsOf(cells)) {
      const far = this.farOf(settings);
      try {
        if (unreached.has(far)) throw unreached.get(far);
        await this.reach(settings);
        const cards = await this.hostOf(settings).assign(settings).catch(far?.located);
        this.assigned.set(settings.arm, { ...cards, settings });
      } catch (error) {
        if (!(error instanceof UsageError)) throw error;
        if (error instanceof WorkerLost) unreached.set(far, error);
        problems.set(settings.arm, error.message);
      }
    }
    return problems;
  }

  /** As `assignGpus`, for the arms that have not had it, and it refuses all problems together. */
  async requireGpus(cells: Cell[]): Promise<void> {
    const problems = await this.assignGpus(cells.filter(({ settings }) => !this.assigned.has(settings.arm)));
    if (problems.size > 0) throw new UsageError(unique(problems.values()).join("\n"));
  }

  async takeGpus(cells: Cell[]): Promise<void> {
    this.taken = armsOf(cells);
    for (const far of [undefined, ...this.far.values()]) if (!far || far.isLinked) await this.takeOn(far);
  }

  async dropGpus(settings: Settings): Promise<void> {
    this.assigned.set(settings.arm, { ...(await this.hostOf(settings).dropGpus(settings.arm)), settings });
  }

  /** An arm whose GPUs were not found has none, so that `check` can still try its server. */
  demandOf({ arm }: Settings): Cards {
    return this.assigned.get(arm) ?? { gpus: [], capW: null };
  }

  /** Sets the arm's GPUs, and puts all others back as they were found. */
  async setGpus(settings: Settings, afterServerStart: boolean): ReturnType<Host["setGpus"]> {
    const set = (host: AnyHost) => host.setGpus(settings.arm, afterServerStart);
    await this.onEach(set, settings);
    return set(this.hostOf(settings)).catch(this.farOf(settings)?.located);
  }

  /** False if a GPU could not be restored, or not be seen to be. */
  async restore(): Promise<boolean> {
    const results = await this.onEach((host) => host.restore());
    const unseen = [...this.far.values()].filter(({ isLinked, hasTaken }) => hasTaken && !isLinked);
    for (const { name } of unseen)
      this.log.warn(
        `The link to ${name} is lost, so its GPUs are left to the guard there. To be sure, run streambench restore on that machine.`,
      );
    return unseen.length === 0 && !results.includes(false);
  }

  /** A metrics page is read from here, as its address is the one that this machine reaches. */
  async watch(settings: Settings, { page, ...beside }: Omit<Watch, "idle" | "gpus">): Promise<void> {
    const [own, { hz }] = [this.hostOf(settings), beside];
    await this.onEach((host) => host.watch(null, host === this.here ? { hz, page } : { hz: 0 }), settings);
    await own.watch(settings.arm, own === this.here ? { ...beside, page } : beside);
  }

  /** Has NVML let go of the cards for the time of `work`, which may want to reset one. */
  async lettingGo(work: () => Promise<void>): Promise<void> {
    await this.onEach((host) => host.letGo());
    await work().finally(() => this.onEach((host) => host.takeHold()));
  }

  /** On every host, but for that of the arm `except`. One that is lost has undone all by itself, and is passed over. */
  onEach<Result>(
    use: (host: AnyHost) => Promise<Result>,
    except?: Settings,
  ): Promise<(Result | undefined)[]> {
    const linked = [...this.far.values()].filter(({ isLinked }) => isLinked).map(({ host }) => host);
    const hosts = [this.here, ...linked].filter((host) => !except || host !== this.hostOf(except));
    return Promise.all(hosts.map((host) => use(host).catch(unlessLost)));
  }

  /** How long nothing may be sent before and after a round, so that its energy can be told from all else. */
  restOf(settings: Settings): number | null {
    const { meter, telemetry_hz: hz } = settings;
    const { gpus } = this.demandOf(settings);
    if (hz === 0 || (!meter && gpus.length === 0)) return null;
    const intervalMs = 1000 / hz;
    const sensors = gpus.flatMap(({ record, powerField }) =>
      powerField ? sensorOf(record, powerField) : [],
    );
    // A counter, or a command that goes on printing, also mixes the time between two readings.
    if (meter) sensors.push({ lag_ms: 1000 * meter.lag_s, blur_ms: 2000 * meter.lag_s + intervalMs });
    const longest = maxOf(sensors, (sensor) => restS(sensor, intervalMs));
    return longest > MOST_REST_S ? 0 : longest && Number((longest + SPARE_REST_S).toFixed(3));
  }

  /** What a hook is told of its arm, with `more`. */
  environmentOf(settings: Settings, more: Record<string, unknown>): Record<string, string> {
    const { capW, gpus } = this.demandOf(settings);
    return hookEnvironment(settings, {
      power_cap_w: capW ?? settings.power_cap_w,
      url: settings.url && showUrl(settings.url),
      gpu_uuids: gpus.map(({ uuid }) => uuid),
      ...more,
    });
  }

  /** This machine goes last, as its guard would end the links. */
  async release(): Promise<void> {
    for (const { worker } of this.far.values())
      await worker?.service
        .release()
        .catch(unlessLost)
        .finally(() => worker.stop());
    await this.here.release();
  }

  private async takeOn(far: FarHost | undefined): Promise<void> {
    const arms = this.taken.filter((settings) => this.farOf(settings) === far);
    await (far?.host ?? this.here).take(arms.map(({ arm }) => arm)).catch(far?.located);
    if (far) far.hasTaken = arms.some(({ power_cap_w, clock_mhz }) => (power_cap_w ?? clock_mhz) !== null);
  }
}

export function unlessLost(error: unknown): undefined {
  if (!(error instanceof WorkerLost)) throw error;
}

const armsOf = (cells: Cell[]): Settings[] =>
  groupBy(cells, ({ settings }) => settings.arm).map(([cell]) => cell.settings);

export function fileLimitProblem(cells: Cell[]): string | null {
  const limit = Number(/^Max open files\s+(\d+)/m.exec(readProc("self/limits") ?? "")?.[1]);
  const widest = maxOf(cells, ({ settings: { concurrency, workers } }) =>
    workers?.every((launcher) => launcher.length > 0)
      ? 0
      : Math.ceil((concurrency ?? 0) / (workers?.length ?? 1)),
  );
  if (!(widest + OWN_FILES > limit)) return null;
  return `Concurrency ${widest} needs about ${widest + OWN_FILES} open files, but the limit is ${limit}. Raise it with ulimit -n.`;
}
