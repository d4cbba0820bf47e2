import { controlsGpu } from "../host/gpu/gpus.js";
import { wrongCardProblem } from "../host/gpu/serving-card.js";
import { tunnelAt } from "../host/listeners.js";
import { Machine } from "../host/machine.js";
import { type Cell, gpuControlOf, isManaged, type Settings } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import { withBounds } from "../plan/search.js";
import type { Client } from "../send/client.js";
import { awaitRetryAfter, GiveUp, RequestChanged } from "../send/failures.js";
import { Server } from "../server/server.js";
import { COLD } from "../server/warmth.js";
import type { RunStore } from "../store/run-store.js";
import { now } from "../util/clock.js";
import { ensure, keyOf } from "../util/collections.js";
import { describeError } from "../util/errors.js";
import { isOnThisMachine, showUrl } from "../util/url.js";
import { sleep } from "../util/wait.js";
import { probeRequest } from "../workload/workload.js";
import type { LoadedPlan } from "./load-plan.js";
import type { RunOptions } from "./options.js";
import { owedPasses, runPass, tryPass } from "./score-step.js";
import { type ReadyCell, SendSteps, type SentRound } from "./send-steps.js";
import { AT_REST, after, type State, type Step } from "./state.js";
import { closingSteps } from "./steps.js";

/** The last stream's draw is in a real sensor's mean for a second. */
const MIN_REST_S = 1.5;
/** In a longer rest, a server may close a connection that is kept. */
export const KEPT_CONNECTION_S = 2;
/** These count even when they fail: what was entered is owed its leaving, and nothing is left or scored twice. */
const COUNTS_ONCE_BEGUN: Step["kind"][] = ["before", "after", "stop", "unload", "cap", "score", "tryScore"];

export interface Listeners extends Pick<RunOptions, "onLine"> {
  /** Hears what is happening, such as "warming up". */
  onActivity?(activity: string): void;
  /** Gets a round before its after-hook runs, so that a slow or failing hook cannot cost it. */
  onRound?(cell: Cell, round: SentRound): Promise<void>;
}

/** Carries out steps, and keeps the state that they lead to. */
export class Executor {
  state: State;
  readonly machine: Machine;
  readonly sending: SendSteps;
  private readonly servers = new Map<string, Server>();
  private readonly afterHooks: (() => Promise<void>)[] = [];
  private described: Client | undefined;
  /** The cell whose next round follows a warm-up that failed. */
  private unwarmed: Cell | null = null;
  private mustSettle = false;
  private restoreFailed = false;
  /** When the last step ended that may have made the GPU work. */
  private workedUntil = now();
  /** By server, model and cards: what is wrong with the choice of those. */
  private readonly wrongCards = new Map<string, string | null>();

  constructor(
    private readonly plan: LoadedPlan,
    private readonly store: RunStore,
    private readonly signal: AbortSignal,
    private readonly listeners: Listeners = {},
  ) {
    this.state = { ...AT_REST, unscored: owedPasses(plan, store.history) };
    this.machine = new Machine(
      withBounds(plan.cells),
      (samples) => store.addSamples(samples),
      store.log,
      signal,
    );
    this.sending = new SendSteps(plan, store, this.machine, listeners.onLine, signal);
  }

  serverOf({ settings }: Cell): Server {
    const { plan, store, signal } = this;
    const sentEarlier = (own: Settings): Set<unknown> => {
      const sharing = store.cells.filter((cell) => serverKey(cell.settings) === serverKey(own));
      return store.sentEarlierBy(new Set(sharing.map((cell) => cell.settings.arm)), own);
    };
    return ensure(
      this.servers,
      serverKey(settings),
      () => new Server(plan.backendOf, store.log, signal, sentEarlier),
    );
  }

  async execute(steps: Step[]): Promise<void> {
    for (const step of steps) {
      const isRunWide = step.kind === "restore" || ("scope" in step && step.scope === "run");
      this.store.log.subject = isRunWide ? {} : { arm: step.cell.settings.arm, cell: step.cell.key };
      const next = after(this.state, step);
      if (COUNTS_ONCE_BEGUN.includes(step.kind)) this.state = next;
      // A step that fails may have sent anything, or found the model gone.
      this.state = { ...this.state, warmth: COLD };
      const outcome = await this.performAdapting(step).catch((error) => {
        this.workedUntil = now();
        throw error;
      });
      this.state = outcome === false ? { ...next, warmth: COLD } : next;
      if (step.kind !== "measure" && step.kind !== "cap") this.workedUntil = now();
    }
  }

  /** Puts the machine back. Every step is tried, whatever became of the one before. False if one failed. */
  async close(): Promise<boolean> {
    const { machine, store } = this;
    const steps = closingSteps(this.state, withBounds(this.plan.cells)).map(
      (step) => () => this.execute([step]),
    );
    let isClean = true;
    for (const work of [
      () => machine.onEach((host) => host.stopSampling()),
      ...steps,
      () => this.sending.stopWorkers(),
      () => machine.release(),
      () => this.sending.tokenizers.close(),
    ]) {
      await work().catch((error) => {
        store.log.warn(`While cleaning up: ${describeError(error)}`);
        isClean = false;
      });
    }
    store.log.subject = {};
    return isClean && !this.restoreFailed && !machine.hooks.failedAfterwards;
  }

  private performAdapting(step: Step): Promise<unknown> {
    return this.perform(step).catch((error) => {
      if (error instanceof RequestChanged) return this.performAdapting(step);
      throw error;
    });
  }

  /** Resolves to false if the server is not as warm as the step was to leave it. */
  private async perform(step: Step): Promise<unknown> {
    const { machine, store, sending } = this;
    const { cell } = step;
    const { settings } = cell;
    const server = this.serverOf(cell);
    switch (step.kind) {
      case "before": {
        const round = step.scope === "round" && { cell: cell.key, repeat: step.repeat };
        const facts = { ...store.ids, name: store.run.name, out: store.path, ...round };
        const hooks = machine.hooks.scope(step.scope, settings, machine.environmentOf(settings, facts));
        this.afterHooks.push(hooks.leave);
        return this.runHook(step, hooks.enter);
      }
      case "after":
        return this.runHook(step, this.afterHooks.pop() as () => Promise<void>);
      case "start":
        await this.requireFarUrl(cell);
        return isManaged(settings) ? this.start(server, settings) : this.reach(server, cell);
      case "wait":
        return server.awaitReturn(readyTimeout(settings));
      case "identify":
        return this.ready(cell);
      case "stop":
        await machine.onEach((host) => host.watch(null, { hz: 0 }));
        return server.stop();
      case "unload":
        return server.unload(settings, step.reason === "cold round");
      case "leave":
        await machine.onEach((host) => host.watch(null, { hz: 0 }));
        return server.closeConnections();
      case "return":
        return;
      case "cap":
        await this.dropLocalGpus(cell);
        this.refuseOtherCap(settings);
        return this.proveCap(cell, step.mayBeLost);
      case "restore":
        if (!(await machine.restore())) this.restoreFailed = true;
        return;
      case "size":
        return sending.size(await this.ready(cell, "sizing prompts"));
      case "probe":
        return sending.probe(await this.ready(cell, "probing"));
      case "try":
        await sending.tryOne(await this.ready(cell));
        await this.findServingCard(await this.ready(cell));
        return settings.meter && this.takeBaseline(settings);
      case "score":
        return runPass(this.plan, store, await this.ready(cell), step.pass, (activity) =>
          this.listeners.onActivity?.(activity),
        );
      case "tryScore":
        return tryPass(this.plan, await this.ready(cell));
      case "idle":
        return this.sampleIdle(await this.ready(cell));
      case "warm":
        return this.warmUp(await this.ready(cell));
      case "cool":
        return this.coolDown(await this.ready(cell));
      case "measure":
        return this.measure(await this.ready(cell), step);
    }
  }

  private runHook(
    { kind, scope, cell }: Extract<Step, { scope: unknown }>,
    run: () => Promise<void>,
  ): Promise<void> {
    return cell.settings.hooks[`${kind}_${scope}`] ? this.machine.lettingGo(run) : run();
  }

  private async start(server: Server, settings: Settings): Promise<void> {
    const { machine, store, plan } = this;
    this.listeners.onActivity?.("starting the server");
    await server.start(settings, {
      host: machine.hostOf(settings),
      outputPath: store.serverOutput(settings.arm),
      secrets: settings.server ? plan.secrets.values : [],
    });
    const start_ms = server.process?.startMs ?? 0;
    store.log.info(`Started the server of ${settings.arm} in ${Math.round(start_ms)} ms.`);
    store.addEvent({ kind: "server_started", arm: settings.arm, start_ms });
  }

  private reach(server: Server, cell: Cell): Promise<void> {
    const { settings } = cell;
    // Such a hook may have just started the server.
    const { before_run, before_arm, before_round } = settings.hooks;
    const patienceS = before_run || before_arm || before_round ? readyTimeout(settings) : 0;
    if (patienceS > 0) this.listeners.onActivity?.(`waiting for ${showUrl(String(settings.url))}`);
    return server.reach(cell, patienceS);
  }

  /** Checks the cell against its server, and has the sampler watch both. */
  private async ready(cell: Cell, activity?: string): Promise<ReadyCell> {
    const { machine, store } = this;
    const { arm, telemetry_hz: hz, server: command } = cell.settings;
    const server = this.serverOf(cell);
    await this.dropLocalGpus(cell);
    await this.requireFarUrl(cell);
    const client = await server.clientFor(cell, machine.demandOf(cell.settings));
    if (server.isRemote) await machine.dropGpus(cell.settings);
    const assignment = machine.demandOf(cell.settings);
    if (client !== this.described) {
      store.setServer(
        arm,
        server.describe(client, assignment, machine.recordOf(cell.settings), store.serverOf(arm)),
      );
      this.described = client;
    }
    const { gpus } = assignment;
    const { process } = server;
    // The built-in server alone is not worth a sampler.
    const isWorthSampling = command !== null || gpus.length > 0;
    await machine.watch(cell.settings, {
      hz,
      meter: server.isRemote ? null : cell.settings.meter,
      server: process?.group && isWorthSampling ? { id: process.id, group: process.group } : null,
      page: (await server.page())?.place,
    });
    if (activity) this.listeners.onActivity?.(activity);
    return { cell, server, client };
  }

  /** Behind a tunnel, this machine's cards are not the server's. */
  private async dropLocalGpus(cell: Cell): Promise<void> {
    const { settings } = cell;
    const { tunnel } = this.serverOf(cell);
    if (!tunnel || settings.nvidia_smi || settings.server_host) return;
    const control = gpuControlOf(settings);
    if (control)
      throw new GiveUp(
        "arm",
        `${control} would act on this machine's GPU, but url leads through ${tunnel} to another. Add server_host: ssh HOST, or nvidia_smi: ssh HOST nvidia-smi.`,
      );
    await this.machine.dropGpus(settings);
  }

  /** Or one machine's server would be measured under another's cap. */
  private async requireFarUrl(cell: Cell): Promise<void> {
    const [{ url }, far] = [cell.settings, this.machine.farOf(cell.settings)];
    if (!far || far.worker?.isHere || (url && !isOnThisMachine(url))) return;
    if (url && (this.serverOf(cell).tunnel ?? (await tunnelAt(url, this.signal)))) return;
    throw new GiveUp(
      "arm",
      url
        ? `${showUrl(url)} is on this machine, and ${far.name} is another. Give url that machine's name, or open a tunnel to it first.`
        : `the built-in simulator listens only on its own machine, and ${far.name} is another. Remove server_host.`,
    );
  }

  /** A share of the default, or `auto`, is other watts on a card with another range. */
  private refuseOtherCap(settings: Settings): void {
    if (typeof settings.power_cap_w !== "string") return;
    const { capW } = this.machine.demandOf(settings);
    const earlier = this.store.rounds.find(({ arm }) => arm === settings.arm)?.power_cap_w;
    if (earlier && capW && earlier !== capW)
      throw new GiveUp(
        "arm",
        `power_cap_w ${settings.power_cap_w} was ${earlier} W in the earlier rounds, and is ${capW} W on this card. Give another --out.`,
      );
  }

  private async proveCap(cell: Cell, mayBeLost: boolean): Promise<void> {
    const { changed, outranking } = await this.machine.setGpus(cell.settings, mayBeLost);
    this.mustSettle ||= changed;
    if (outranking) throw new GiveUp("arm", outranking);
  }

  /** Waits out a change of cap or clock. */
  private async settle({ cell, server }: ReadyCell): Promise<void> {
    if (this.mustSettle) await this.pause("settling", server, cell.settings.settle_s);
    this.mustSettle = false;
  }

  /** Where there are other cards, sees that the server works on the arm's. */
  private async findServingCard({ cell: { settings }, client }: ReadyCell): Promise<void> {
    const { gpus } = this.machine.demandOf(settings);
    if (gpus.length === 0 || !(settings.gpu || controlsGpu(settings))) return;
    const key = keyOf(
      serverKey(settings),
      settings.model,
      gpus.map(({ uuid }) => uuid),
    );
    if (!this.wrongCards.has(key)) {
      const work = async () => (await client.ask(probeRequest(client.settings))).ok === true;
      const utilization = () => this.machine.hostOf(settings).utilization(settings.arm);
      this.wrongCards.set(key, await wrongCardProblem(gpus, utilization, work, this.signal));
    }
    const problem = this.wrongCards.get(key);
    if (problem && controlsGpu(settings)) throw new GiveUp("arm", problem);
    if (problem) this.store.log.warn(`${settings.arm}: ${problem}`);
  }

  private async sampleIdle(ready: ReadyCell): Promise<void> {
    const { settings } = ready.cell;
    const { machine } = this;
    await this.findServingCard(ready);
    const { gpus } = machine.demandOf(settings);
    if (settings.telemetry_hz === 0 || (gpus.length === 0 && (!settings.meter || ready.server.isRemote)))
      return;
    const isReal = gpus.some(({ record }) => !record.simulated);
    const restS = Math.max(settings.settle_s, isReal ? MIN_REST_S : 0, machine.restOf(settings) ?? 0);
    await this.pause("sampling the idle draw", ready.server, restS);
    this.mustSettle = false;
    await this.takeBaseline(settings);
  }

  private async takeBaseline(settings: Settings): Promise<void> {
    const problem = await this.machine.hostOf(settings).takeBaseline();
    if (problem) throw new GiveUp("arm", `${problem}. Mend meter, or leave it out.`);
  }

  /** Until the power sensor shows nothing more of the last work. */
  private async rest({ cell, server }: ReadyCell): Promise<void> {
    const restS = this.machine.restOf(cell.settings) ?? 0;
    if (restS > KEPT_CONNECTION_S) server.closeConnections();
    const leftS = this.workedUntil + restS - now();
    if (restS > 0 && leftS > 0) await sleep(leftS, this.signal);
  }

  private async warmUp(ready: ReadyCell): Promise<boolean> {
    await this.settle(ready);
    this.listeners.onActivity?.("warming up");
    const isWarm = await this.sending.warmUp(ready);
    this.unwarmed = isWarm ? null : ready.cell;
    if (!isWarm)
      this.store.log.warn(`${ready.cell.settings.arm}: the warm-up failed, so the round may start cold.`);
    return isWarm;
  }

  /** False if the model had gone, and with it what other cells had warmed. */
  private async keepWarm(ready: ReadyCell): Promise<boolean> {
    const { warm_state, warmup } = ready.cell.settings;
    if (warm_state === "cold" || warmup === 0 || !(await ready.server.hasDroppedModel())) return true;
    await this.warmUp(ready);
    return false;
  }

  private async coolDown(ready: ReadyCell): Promise<boolean> {
    const { settings } = ready.cell;
    const wasWarm = await this.keepWarm(ready);
    await this.pause("cooling down", ready.server, 0);
    await this.machine.hostOf(settings).coolDown(settings.arm, settings.cooldown_c ?? 0);
    return wasWarm;
  }

  private async measure(ready: ReadyCell, round: PlannedRound): Promise<boolean> {
    await awaitRetryAfter(ready.client);
    await this.sending.crewOf(ready.cell.settings)?.prepare(ready.client);
    // Both once more, as the steps before may have taken minutes.
    const wasWarm = await this.keepWarm(ready);
    await this.proveCap(ready.cell, false);
    await this.settle(ready);
    if (!wasWarm) this.workedUntil = now();
    await this.rest(ready);
    this.store.requireInPlace();
    this.listeners.onActivity?.("measuring");
    const sent = await this.sending.measure(ready, round, this.unwarmed === ready.cell);
    this.unwarmed = null;
    this.workedUntil = sent.line.failed > 0 ? now() : sent.line.t_end;
    await this.listeners.onRound?.(ready.cell, sent);
    await this.rest(ready);
    await this.store.flushSamples();
    // Failures may mean a reloaded model, and have brought requests of ours in between.
    return wasWarm && sent.line.ok > 0;
  }

  /** A connection that idles through a pause may be closed just as it is used. */
  private async pause(activity: string, server: Server, seconds: number): Promise<void> {
    this.listeners.onActivity?.(activity);
    server.closeConnections();
    await sleep(seconds, this.signal);
  }
}

const readyTimeout = ({ server, hooks }: Settings): number => server?.ready_timeout_s ?? hooks.timeout_s;
