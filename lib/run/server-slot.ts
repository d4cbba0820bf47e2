import type { Assignment } from "../host/gpu/assigner.js";
import { freePort } from "../host/ports.js";
import { ownScript } from "../host/processes.js";
import { isManaged, type ServerSettings, type Settings } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import { Target } from "../send/client.js";
import { GiveUp, ServerLost } from "../send/setbacks.js";
import { Health, isHealthy } from "../server/health.js";
import { ManagedServer, ServerWontStart } from "../server/process.js";
import { slug } from "../store/locate.js";
import { showUrl } from "../util/url.js";
import { waitUntil } from "../util/wait.js";
import type { LaunchContext } from "./launch-context.js";

interface Occupant {
  key: string;
  url: string;
  health: Health;
  managed: ManagedServer | null;
  /** How many hooks had run when the server was last seen ready. */
  hooksSeen: number;
}

/** The one server that is in use: started, awaited, watched and stopped here. */
export class ServerSlot {
  /** Counts the times that the server may have lost all that it had loaded and cached. */
  generation = 0;
  private occupant: Occupant | null = null;
  private readonly served = new Set<string | undefined>();

  constructor(private readonly context: LaunchContext) {}

  get managed(): ManagedServer | null {
    return this.occupant?.managed ?? null;
  }

  /** A stream to this server has succeeded in this launch, before or after any restart. */
  get hasServed(): boolean {
    return this.served.has(this.occupant?.key);
  }

  noteSuccess(): void {
    this.served.add(this.occupant?.key);
  }

  holds(settings: Settings): boolean {
    return this.occupant?.key === serverKey(settings);
  }

  /** Resolves to the server's address once it is ready. */
  async ensure(settings: Settings, assignment: Assignment): Promise<string> {
    const { hooks } = this.context.machine;
    if (!this.occupant || !this.holds(settings)) {
      await this.stop();
      this.occupant = await (isManaged(settings) ? this.start(settings, assignment) : this.reach(settings));
    } else if (this.managed?.death) {
      throw new ServerLost(`the server ${this.managed.death}`);
    } else if (this.occupant.hooksSeen !== hooks.count) {
      const { health } = this.occupant;
      this.generation++;
      const isBack = await waitUntil(
        () => !!this.managed?.death || health.isUp(),
        readyTimeout(settings),
        this.context.signal,
      );
      if (!isBack || this.managed?.death) throw new ServerLost("the server did not come back after a hook");
    }
    this.occupant.hooksSeen = hooks.count;
    return this.occupant.url;
  }

  async isLost(): Promise<boolean> {
    return !!this.managed?.death || ((await this.occupant?.health.isLost(this.context.signal)) ?? true);
  }

  async stop(): Promise<void> {
    const { managed } = this;
    this.occupant = null;
    this.generation++;
    await managed?.stop();
  }

  private targetAt(url: string, settings: Settings): Target {
    return new Target({ ...settings, url }, this.context.prepared.backendOf(settings), this.context.signal);
  }

  private async reach(settings: Settings): Promise<Occupant> {
    const url = String(settings.url);
    const target = this.targetAt(url, settings);
    // Such a hook may have just started the server.
    const { before_run, before_arm, before_round } = settings.hooks;
    if (before_run || before_arm || before_round) {
      this.context.recorder.step(`waiting for ${showUrl(url)}`);
      await waitUntil(() => isHealthy(target), readyTimeout(settings), this.context.signal);
    }
    return { key: serverKey(settings), url, health: await Health.reach(target), managed: null, hooksSeen: 0 };
  }

  private async start(settings: Settings, assignment: Assignment): Promise<Occupant> {
    const { machine, recorder, prepared, log, signal } = this.context;
    const url = settings.url ?? `http://127.0.0.1:${await freePort()}`;
    const target = this.targetAt(url, settings);
    const launch = {
      settings: serverSettings(settings, url, assignment),
      url,
      // The built-in GPU's memory is free the moment that its server ends.
      gpus: assignment.simulatedIn ? [] : assignment.gpus,
      outputPath: recorder.serverOutput(slug(settings.arm)),
      secrets: settings.server ? prepared.secrets.values : [],
      isReady: () => isHealthy(target),
    };
    const managed = new ManagedServer(launch, machine.journal, log);
    recorder.step("starting the server");
    try {
      await managed.start(signal);
    } catch (error) {
      await managed.stop();
      throw error instanceof ServerWontStart ? new GiveUp("server", error.message) : error;
    }
    log.info(`Started the server of ${settings.arm} in ${Math.round(managed.startMs ?? 0)} ms.`);
    recorder.event({ kind: "server_started", arm: settings.arm, start_ms: managed.startMs });
    return { key: serverKey(settings), url, health: Health.ofReady(target), managed, hooksSeen: 0 };
  }
}

const readyTimeout = ({ server, hooks }: Settings): number => server?.ready_timeout_s ?? hooks.timeout_s;

function serverSettings(
  { server, sim, gpu, backend }: Settings,
  url: string,
  { gpus, simulatedIn }: Assignment,
): ServerSettings {
  if (!server) {
    const setup = { port: Number(new URL(url).port), options: sim ?? {}, gpu_dir: simulatedIn };
    const command = [...ownScript("simulator/entry.js"), JSON.stringify(setup)];
    return {
      command,
      env: {},
      stop: null,
      ready_timeout_s: 60 + (sim?.start_ms ?? 0) / 1000,
      max_restarts: 3,
    };
  }
  const implied: Record<string, string> = {};
  // CUDA numbers cards in another order than nvidia-smi, so only a UUID puts the server on the capped one.
  if (gpu && gpus.length > 0) implied.CUDA_VISIBLE_DEVICES = gpus.map(({ uuid }) => uuid).join(",");
  if (backend === "ollama") implied.OLLAMA_HOST = new URL(url).host;
  return { ...server, env: { ...implied, ...server.env } };
}
