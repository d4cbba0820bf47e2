import type { HostFigures } from "../host/host-load.js";
import { type Machine, unlessLost } from "../host/machine.js";
import { identify } from "../host/processes.js";
import { boundOf } from "../host/worker.js";
import { addsText, type Cell, isSimulated, type Settings } from "../plan/cell.js";
import { sizingKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import { type RoundLine, TEXT_VERSION } from "../schema/round-line.js";
import { DETAIL_NAMES, DETAILS } from "../schema/stream-details.js";
import type { StreamLine } from "../schema/stream-line.js";
import { CacheWatch } from "../send/cache-watch.js";
import type { Client } from "../send/client.js";
import { Crew, type CrewFigures } from "../send/crew.js";
import { awaitRetryAfter, GiveUp, ServerLost, whileBusy } from "../send/failures.js";
import { LineFormat } from "../send/lines.js";
import { Round, type RoundOutcome, type RoundSetup } from "../send/round.js";
import { realKind } from "../server/kinds/index.js";
import { figuresBetween } from "../server/metrics-page.js";
import { type CountedPrompt, PromptCheck } from "../server/prompt-check.js";
import type { Server } from "../server/server.js";
import { Sizer, type Sizing } from "../server/sizing.js";
import { Tokenizers } from "../server/tokenizers.js";
import type { RunStore } from "../store/run-store.js";
import { now } from "../util/clock.js";
import { ensure, keyOf } from "../util/collections.js";
import { randomId, seededRandom } from "../util/random.js";
import { roughTokens } from "../util/tokens.js";
import { optional } from "../wire/control.js";
import type { CellPrompts } from "../workload/cell-prompts.js";
import { promptText } from "../workload/prompt.js";
import {
  firstPrompt,
  measuredWorkload,
  PROBE,
  probeWorkload,
  trialRequest,
  type Workload,
  warmUpWorkload,
} from "../workload/workload.js";
import { ContextFit } from "./context-fit.js";
import type { LoadedPlan } from "./load-plan.js";
import type { RunOptions } from "./options.js";

export const PROBES = 2;
const OWN_PROCESS = identify(process.pid);

/** A cell whose server is up. */
export interface ReadyCell {
  cell: Cell;
  server: Server;
  client: Client;
}

/** A round that has been sent, and is yet to be committed. */
export interface SentRound {
  line: RoundLine;
  lastFailure: StreamLine | null;
  pause: string | null;
}

/** The steps that send requests: sizing, probes, warm-ups, trials and rounds. */
export class SendSteps {
  readonly format: LineFormat;
  readonly tokenizers: Tokenizers;
  private readonly sizer: Sizer;
  private readonly sizes = new Map<string, Sizing>();
  /** By arm. */
  private readonly probes = new Map<string, CountedPrompt>();
  private readonly checkedPrompts = new Set<Cell>();
  private readonly fit: ContextFit;
  private readonly cacheWatches = new Map<Cell, CacheWatch>();
  private readonly crews = new Map<string, Crew>();
  private readonly reportedStarts = new Set<string>();

  constructor(
    private readonly plan: LoadedPlan,
    private readonly store: RunStore,
    private readonly machine: Machine,
    private readonly onLine: RunOptions["onLine"],
    private readonly signal: AbortSignal,
  ) {
    this.tokenizers = new Tokenizers(signal);
    this.sizer = new Sizer(plan, this.tokenizers, store.log);
    const all = plan.plan.cells.map((cell) => cell.settings);
    const features = all.flatMap((settings) => [...plan.featuresOf(settings).keys()]);
    this.format = new LineFormat(all, store.ids, plan.secrets, features);
    this.fit = new ContextFit(plan, store.log);
  }

  crewOf({ workers }: Settings): Crew | undefined {
    const hire = () => new Crew(workers as string[][], this.machine.here.journal.track(), this.signal);
    return workers ? ensure(this.crews, keyOf(workers), hire) : undefined;
  }

  async stopWorkers(): Promise<void> {
    await Promise.all([...this.crews.values()].map((crew) => crew.stop()));
  }

  async size({ cell, server, client }: ReadyCell): Promise<void> {
    this.sizes.set(sizingKey(cell.settings), await this.sizer.size(server, client));
  }

  async probe(ready: ReadyCell): Promise<void> {
    for (let repeat = 0; repeat < PROBES; repeat++) {
      await awaitRetryAfter(ready.client);
      await this.unmeasured(ready, probeWorkload(ready.client.settings), repeat);
    }
  }

  /** False if the server answered none of it, so that its first real answer is still to come. */
  async warmUp(ready: ReadyCell): Promise<boolean> {
    await this.unfitOf(ready);
    const prompts = this.promptsOf(ready);
    let isWarm = false;
    for (let repeat = 0; repeat < Math.max(1, ready.cell.settings.warmup); repeat++) {
      const wave = async (): Promise<Partial<StreamLine>> => {
        const { counts, lastFailure } = await this.unmeasured(ready, warmUpWorkload(prompts, repeat), repeat);
        // A model that had nothing to say has run all the same.
        isWarm ||= counts.ok > 0 || lastFailure?.error_kind === "empty";
        return isWarm ? {} : (lastFailure ?? {});
      };
      const { error_kind } = await whileBusy(wave, ready.client);
      // Once more, whatever the failure, but for one that is dear to wait for.
      if (!isWarm && error_kind !== "timeout") await wave();
      if (!isWarm) break;
    }
    await ready.server.loadedModel();
    return isWarm;
  }

  async tryOne(ready: ReadyCell): Promise<void> {
    const { client, server } = ready;
    await this.crewOf(client.settings)?.prepare(client);
    await this.unfitOf(ready);
    const measured = await whileBusy(() => client.ask(trialRequest(this.promptsOf(ready))), client);
    if (measured.ok) return;
    await server.adaptTo(measured);
    const isRefused = measured.error_kind === "http";
    throw new GiveUp("cell", isRefused ? server.explain(measured) : `a stream failed: ${measured.error}`);
  }

  async measure(
    ready: ReadyCell,
    { repeat, interleaveId, turn, firstStage, reason }: PlannedRound,
    warmUpFailed: boolean,
  ): Promise<SentRound> {
    const { cell, server, client } = ready;
    const { store, machine } = this;
    const prompts = this.promptsOf(ready);
    const first = firstPrompt(prompts, repeat, () => this.roundsWithPromptsOf(cell));
    // The same arrivals and lengths for every arm, so that luck in the schedule cannot pass for an effect.
    const arrivals = seededRandom(store.run.plan_seed, cell.key, repeat);
    const lengths = (index: number) => seededRandom(store.run.plan_seed, "lengths", repeat, index);
    const workload = measuredWorkload(prompts, {
      first,
      repeat,
      arrivals,
      lengths,
      context: server.contextLimit,
      unfit: await this.unfitOf(ready),
    });
    const round_id = randomId("round");
    store.log.subject.round_id = round_id;
    const { process } = server;
    const page = await (await server.page())?.from();
    const [host, far] = [machine.hostOf(cell.settings), machine.farOf(cell.settings)];
    const farBefore = await far?.readClock();
    const at = { url: client.settings.url, group: process?.group };
    const ours = [OWN_PROCESS, ...(this.crewOf(cell.settings)?.processes ?? [])];
    await host.beginRound(server.isAtHost ? at : null, ours);
    const design = {
      precision: cell.settings.precision,
      first_stage: firstStage ?? null,
      start_turn: turn,
    };
    const labels = { round_id, repeat, ...design };
    const { counter, bare = this.probes.get(cell.settings.arm) } = this.sizingOf(cell);
    // The server may split prompts in another way than an approximate Counter, which is then the one that is wrong.
    const isDue = counter && counter.source !== "approximate" && !this.checkedPrompts.has(cell);
    const check = isDue ? new PromptCheck(counter, bare) : undefined;
    let leastAdded = Number.POSITIVE_INFINITY;
    let mayBeForced = false;
    let tokens = 0;
    let pageRead: ReturnType<NonNullable<typeof page>> | undefined;
    const readPage = async () => (pageRead ??= page?.(tokens));
    let hostFigures: Promise<HostFigures | undefined> | undefined;
    const { counts, clientFigures, crewFigures, lastFailure, pause, countFailure } = await this.send(
      ready,
      workload,
      labels,
      {
        cacheWatch: ensure(
          this.cacheWatches,
          cell,
          () =>
            new CacheWatch(realKind(client.backend, server.currentFacts), machine.restOf(cell.settings) ?? 0),
        ),
        onEnd: (line, { request, endsByItself }) => {
          if (request) check?.add(line, request);
          tokens += (line.ok && line.completion_tokens) || 0;
          mayBeForced ||= !endsByItself;
          if (line.prompt_tokens) leastAdded = Math.min(leastAdded, line.prompt_tokens - line.prompt_words);
        },
        beforeOwnRequests: readPage,
        onQuiet: () => {
          hostFigures = host.endRound().catch(unlessLost);
        },
      },
    );
    if (countFailure)
      store.log.warn(`${cell.settings.arm}: the round's text could not be counted: ${countFailure}`);
    const pageFigures = (!counts.server_lost && (await readPage())) || figuresBetween(null, null);

    const checked = check && !counts.server_lost ? await optional(check.figures()) : undefined;
    if (checked?.prompts_checked && !pause) this.checkedPrompts.add(cell);

    const { gpus } = machine.demandOf(cell.settings);
    const loaded = counts.server_lost ? undefined : await server.loadedModel();
    const isFirstOfStart = process && !this.reportedStarts.has(process.id);
    if (process && !pause) this.reportedStarts.add(process.id);
    // If a server_host answers now, its link has lasted the round, and so has the cap.
    const { processName: name } = client.backend;
    const beside = await host.afterRound(
      cell.settings.arm,
      at,
      name ? { source: name.source, flags: name.flags } : null,
    );
    const farBoundMs = far && farBefore && 1000 * boundOf(farBefore, await far.readClock());
    const line: RoundLine = {
      schema: 1,
      ...store.ids,
      round_id,
      arm: cell.settings.arm,
      cell: cell.key,
      repeat,
      started_at: new Date(Date.now() - 1000 * (now() - counts.t_start)).toISOString(),
      ...counts,
      interleave_id: interleaveId,
      server_start_id: process?.id ?? null,
      server_start_ms: isFirstOfStart ? process.startMs : null,
      gpu_uuids: gpus.map(({ uuid }) => uuid).join(",") || null,
      gpu_other_processes: beside.gpu_other_processes,
      model_gpu_share: loaded?.gpuShare ?? null,
      ...clientFigures,
      warmup_failed: warmUpFailed,
      first_prompt: cell.settings.prompts_file ? first : null,
      client_paused: pause !== null,
      ...(await hostFigures),
      template_tokens: this.templateTokens(cell, prompts, leastAdded),
      ...this.fit.skipped(ready, counts.streams),
      power_cap_w: machine.demandOf(cell.settings).capW,
      rest_s: machine.restOf(cell.settings),
      meter_scope: server.isRemote ? null : (cell.settings.meter?.scope ?? null),
      reason: reason ?? null,
      server_in_group: server.isAtHost ? beside.server_in_group : process && false,
      ...pageFigures,
      counter: (!countFailure && counter?.source) || null,
      prompts_checked: null,
      prompts_miscounted: null,
      prompt_excess_tokens: null,
      ...checked,
      text_version: addsText(cell.settings) ? TEXT_VERSION : null,
      ignore_eos: mayBeForced && client.ignoresEos,
      ...crewFigures,
      ...(far && { clock_bound_ms: Math.max(farBoundMs ?? 0, crewFigures?.clock_bound_ms ?? 0) }),
    };
    return { line, lastFailure, pause };
  }

  /** `most` is what the round's prompts leave room for: a probe has the template's system message, which theirs replace. */
  private templateTokens(cell: Cell, { settings, own }: CellPrompts, most: number): number | null {
    if (settings.system_prompt || settings.sessions_file || own?.at(0)?.messages[0]?.role === "system")
      return null;
    const probe = this.probes.get(settings.arm);
    const ofProbe =
      probe && Math.max(0, Math.min(most, probe.tokens - roughTokens(promptText(probe.messages))));
    return this.sizingOf(cell).templateTokens ?? ofProbe ?? null;
  }

  private sizingOf({ settings }: Cell): Sizing {
    return this.sizes.get(sizingKey(settings)) ?? {};
  }

  private promptsOf({ cell, client: { settings } }: ReadyCell): CellPrompts {
    return {
      settings,
      own: this.plan.ownPrompts(settings),
      recorded: this.plan.sessionsOf(settings)?.sessions,
      sizes: this.sizingOf(cell),
      temperatureIsDefault: cell.temperatureIsDefault,
    };
  }

  private unfitOf(ready: ReadyCell): Promise<Set<number>> {
    return this.fit.check(ready, this.sizingOf(ready.cell).counter);
  }

  private roundsWithPromptsOf({ key, settings }: Cell): RoundLine[] {
    const alike = this.store.cells.filter((other) => other.settings.prompts_file === settings.prompts_file);
    const arms = new Set(alike.map((other) => other.settings.arm));
    return this.store.rounds.filter((round) => round.cell === key && arms.has(round.arm));
  }

  private async unmeasured(ready: ReadyCell, workload: Workload, repeat: number): Promise<RoundOutcome> {
    const outcome = await this.send(ready, workload, { repeat, round_id: randomId("round") });
    const { counts, lastFailure } = outcome;
    if (counts.server_lost) throw new ServerLost(lastFailure?.error ?? "");
    if (lastFailure) await ready.server.adaptTo(lastFailure);
    if (lastFailure?.http_status === 404 && ready.server.lacksModel)
      throw new GiveUp("arm", ready.server.explain(lastFailure));
    return outcome;
  }

  private async send(
    { cell, server, client }: ReadyCell,
    workload: Workload,
    labels: Pick<StreamLine, "round_id" | "repeat">,
    listeners: Pick<RoundSetup, "onEnd" | "onQuiet" | "cacheWatch" | "beforeOwnRequests"> = {},
  ): Promise<RoundOutcome & { crewFigures?: CrewFigures }> {
    const { store, format } = this;
    const isMeasured = workload.purpose === "measured";
    const { gpus } = this.machine.demandOf(cell.settings);
    const simulated = isSimulated(cell.settings) || gpus.some(({ record }) => record.simulated);
    const details = DETAIL_NAMES.filter((name) => isMeasured && cell.settings[DETAILS[name]]);
    const run = (crew?: Pick<RoundSetup, "posts" | "pauses">) =>
      new Round({
        client,
        ...crew,
        isSpoilt: () => this.machine.farOf(cell.settings)?.isLinked === false,
        workload,
        format,
        labels: { ...labels, cell: cell.key, simulated },
        folder: isMeasured ? store.path : undefined,
        isServerLost: (inDepth) => server.isLost(inDepth),
        counter: this.sizingOf(cell).counter,
        ...listeners,
        onLine: (line, rest) => {
          const text = format.text(line);
          server.hasServed ||= line.ok;
          if (line.purpose === "probe" && line.prompt_tokens)
            this.probes.set(line.arm, { messages: PROBE, tokens: line.prompt_tokens });
          store.append(isMeasured ? "streams" : "warmup", text);
          for (const name of details) store.append(name, format.detail(name, line, rest));
          if (isMeasured) this.onLine?.(line, text);
        },
      }).run();
    return this.crewOf(cell.settings)?.send(client, workload, run) ?? run();
  }
}
