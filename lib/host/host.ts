import type { Settings } from "../plan/cell.js";
import type { RoundLine } from "../schema/round-line.js";
import type { Log } from "../util/log.js";
import { waitUntil } from "../util/wait.js";
import type { Channel } from "./channel.js";
import { JournalKeeper } from "./cleanup/journal-keeper.js";
import { type Assignment, GpuAssigner } from "./gpu/assigner.js";
import { Caps } from "./gpu/caps.js";
import { CapOutranked } from "./gpu/gpu-control.js";
import { coolDown, type Gpu } from "./gpu/gpus.js";
import type { SmiRow } from "./gpu/nvidia-smi.js";
import { otherProcesses } from "./gpu/other-processes.js";
import { type HostFigures, HostLoad } from "./host-load.js";
import { isAlive, type ProcessId } from "./processes.js";
import { Served, type ServedSetup, type ServedState } from "./served.js";
import { Sampler } from "./telemetry/sampler.js";
import type { Sample } from "./telemetry/source.js";
import type { Watch } from "./telemetry/sources.js";
import { SILENCE_S } from "./worker.js";

export type Card = Pick<Gpu, "uuid" | "record" | "powerField">;

/** An arm's GPUs, and its cap in watts. */
export interface Cards {
  gpus: Card[];
  capW: number | null;
}

export interface HostListener {
  onLog(level: keyof Log, message: string): void;
  /** With times on the host's clock. */
  onSamples(samples: Sample[]): void;
}

/** A server at this host, as a round knows it. */
export interface ServerAt {
  url: string;
  /** Its process group, if the run started it. */
  group?: number;
}

/**
 * All that a launch reads and changes on a server's machine. That is this one, or under `server_host` another, where
 * this runs in a worker. So its methods take and give JSON, and know an arm by its name.
 */
export class Host {
  readonly journal = new JournalKeeper();
  private readonly log: Log;
  private readonly assigner: GpuAssigner;
  private readonly caps: Caps;
  private readonly sampler: Sampler;
  private readonly load = new HostLoad();
  private readonly arms = new Map<string, Assignment & { settings: Settings }>();
  private readonly servers = new Map<string, Served>();
  private loadSinceStart: (() => HostFigures) | undefined;

  constructor(
    simulatesGpu: boolean,
    listener: HostListener,
    private readonly signal: AbortSignal,
  ) {
    this.log = { info: (text) => listener.onLog("info", text), warn: (text) => listener.onLog("warn", text) };
    this.assigner = new GpuAssigner(simulatesGpu, this.journal, this.log, signal);
    this.caps = new Caps(this.journal, this.log, signal);
    this.sampler = new Sampler((samples) => listener.onSamples(samples), this.journal, this.log);
  }

  /** Finds the arm's GPUs, and checks its cap against their range. */
  async assign(settings: Settings): Promise<Cards> {
    this.arms.set(settings.arm, { ...(await this.assigner.assign(settings)), settings });
    return this.cardsOf(settings.arm);
  }

  /** For an arm whose model turns out to run elsewhere. Its `cap_commands` say for themselves where they act. */
  async dropGpus(arm: string): Promise<Cards> {
    const own = this.arms.get(arm);
    if (own) Object.assign(own, { gpus: [], capW: own.capped ? own.capW : null });
    return this.cardsOf(arm);
  }

  /** Locks every GPU that the arms change, and proves the right to change it. */
  take(arms: string[]): Promise<void> {
    return this.caps.take(arms.map((arm) => this.demandOf(arm)));
  }

  /** Why the arm's cap cannot hold, where that shows from the start. */
  async outranking(arm: string): Promise<string | null> {
    return this.caps.outranking(this.demandOf(arm))?.message ?? null;
  }

  /** Sets the arm's GPUs, and puts the others back as they were found. */
  async setGpus(arm: string, afterServerStart: boolean): Promise<{ changed: boolean; outranking?: string }> {
    try {
      return { changed: await this.caps.apply(this.demandOf(arm), afterServerStart) };
    } catch (error) {
      if (error instanceof CapOutranked) return { changed: true, outranking: error.message };
      throw error;
    }
  }

  /** False if a GPU could not be restored. */
  restore(): Promise<boolean> {
    return this.caps.restore();
  }

  coolDown(arm: string, limitC: number): Promise<void> {
    return coolDown(this.demandOf(arm).gpus, limitC, this.log, this.signal);
  }

  /** Of all its cards, not only the arm's. */
  async utilization(arm: string): Promise<SmiRow[]> {
    return (
      (await this.demandOf(arm)
        .gpus[0]?.smi.rows(["index", "utilization.gpu"])
        .catch(() => [])) ?? []
    );
  }

  /** Has the sampler watch these, and the arm's GPUs. */
  async watch(arm: string | null, subjects: Omit<Watch, "idle" | "gpus">): Promise<void> {
    const { gpus = [], settings, simulatedIn } = this.arms.get(arm ?? "") ?? {};
    const tryNvml = !settings?.nvidia_smi && !simulatedIn;
    const cards = gpus.map(({ record }) => record);
    this.sampler.watch({ ...subjects, gpus: gpus[0] && { smi: gpus[0].smi.commands, cards, tryNvml } });
  }

  /** Resolves to why a meter gave no samples. */
  takeBaseline(): Promise<string | null> {
    return this.sampler.takeBaseline(this.signal);
  }

  letGo(): Promise<void> {
    return this.sampler.letGo();
  }

  takeHold(): Promise<void> {
    return this.sampler.takeHold();
  }

  stopSampling(): Promise<void> {
    return this.sampler.stop();
  }

  /** `ours` are the run's processes, of which some may be on this machine. */
  async beginRound(server: ServerAt | null, ours: ProcessId[]): Promise<void> {
    const groups = [this.sampler.group ?? [], ours.filter(isAlive).map(({ pid }) => pid)].flat();
    this.loadSinceStart = this.load.from(server?.url ?? null, server?.group, groups);
  }

  async endRound(): Promise<HostFigures | undefined> {
    return this.loadSinceStart?.();
  }

  /** `name` matches the server's own processes on a GPU. */
  async afterRound(
    arm: string,
    { url, group }: ServerAt,
    name: { source: string; flags: string } | null,
  ): Promise<Pick<RoundLine, "gpu_other_processes" | "server_in_group">> {
    const watched = this.sampler.watchesGpus ? this.demandOf(arm).gpus : [];
    const others = otherProcesses(watched, group, name ? new RegExp(name.source, name.flags) : undefined);
    return {
      // A finished round is worth more than this note, so no failure or signal gets in its way.
      gpu_other_processes: await others.catch(() => null),
      server_in_group: this.load.isServedBy(url, group),
    };
  }

  /** Resolves to its process group, or to null if the port is taken. Call `stopServer` however this ends. */
  startServer(id: string, arm: string, setup: ServedSetup): Promise<number | null> {
    const served = new Served(setup, this.demandOf(arm), this.journal, this.log);
    this.servers.set(id, served);
    return served.start(this.signal);
  }

  async serverState(id: string): Promise<ServedState> {
    return (this.servers.get(id) as Served).state();
  }

  /** Resolves to the last of its output. */
  async stopServer(id: string): Promise<string> {
    const served = this.servers.get(id);
    this.servers.delete(id);
    return served?.stop() ?? "";
  }

  /** The locks go last: until the guard has left, it may still be restoring a GPU. */
  async release(): Promise<void> {
    this.assigner.close();
    await this.journal.close();
    this.caps.unlock();
  }

  /** An arm whose GPUs were not found has none, so that `check` can still try its server. */
  private demandOf(arm: string): Assignment & { clockMhz: number | null; isSearched: boolean } {
    const { settings, ...assignment } = this.arms.get(arm) ?? { gpus: [], capW: null };
    return { ...assignment, clockMhz: settings?.clock_mhz ?? null, isSearched: !!settings?.search };
  }

  private cardsOf(arm: string): Cards {
    const { gpus, capW } = this.demandOf(arm);
    return { gpus: gpus.map(({ uuid, record, powerField }) => ({ uuid, record, powerField })), capW };
  }
}

/** A worker in the role of a host. */
export class HostService extends Host {
  private readonly stopper: AbortController;

  constructor(channel: Channel, simulatesGpu: boolean) {
    const stopper = new AbortController();
    super(simulatesGpu, channel.remote<HostListener>(), stopper.signal);
    this.stopper = stopper;
  }

  onAbort(): void {
    this.stopper.abort(new Error("the run was stopped"));
  }

  /** The worker of a link that was lost holds its locks until it notices. */
  async outlive(earlier: ProcessId): Promise<void> {
    await waitUntil(() => !isAlive(earlier), 2 * SILENCE_S, this.stopper.signal);
  }
}
