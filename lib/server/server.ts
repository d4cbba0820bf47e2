import type { Cards } from "../host/host.js";
import { tunnelAt } from "../host/listeners.js";
import { freePort, isListening } from "../host/ports.js";
import { type Cell, isAtHost, isManaged, type Settings } from "../plan/cell.js";
import type { Measured } from "../protocols/meter.js";
import type { Protocol } from "../protocols/protocol.js";
import type { MachineRecord, ServerRecord } from "../schema/run-file.js";
import { Client } from "../send/client.js";
import { GiveUp, isRefusal, RequestChanged, ServerLost, whileBusy } from "../send/failures.js";
import type { LoadedModel, ServerFacts, ServerKind } from "../send/server-kind.js";
import { ensure, keyOf } from "../util/collections.js";
import { describeError } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { showUrl } from "../util/url.js";
import { waitUntil } from "../util/wait.js";
import { type Control, optional } from "../wire/control.js";
import { SentPrompts } from "../workload/seen-prefixes.js";
import { probeRequest } from "../workload/workload.js";
import { cannotGenerate, isHealthy, refusesSystem, requireHttp1 } from "./health.js";
import { modelList, reconcile, sameServer, serverRecord } from "./identity.js";
import { realKind } from "./kinds/index.js";
import { listedModels } from "./kinds/openai.js";
import { MetricsPage, pageOf } from "./metrics-page.js";
import { type ProcessSetup, ServerProcess } from "./process.js";
import { REFUSED_FIELDS, type RefusedField, SYSTEM_MESSAGE } from "./refused-fields.js";

/** Long enough for a dying server to finish dying, and for a busy one to answer. */
const GRACE_S = 2;
const LONE_TRIES = 5;

/** One server, over all its starts in a launch: is it up, is it the same, does it still hold its model. */
export class Server {
  /** Null while it is stopped, and for a server that is not ours. */
  process: ServerProcess | null = null;
  /** A stream has succeeded, before or after any restart. */
  hasServed = false;
  /** The program that passes its local address on to another machine, if one does. */
  tunnel: string | null = null;
  private url = "";
  private isUp = async (): Promise<boolean> => false;
  /** By arm. */
  private readonly facts = new Map<string, ServerFacts>();
  private current: { cell: Cell | null; client: Client; facts: ServerFacts } | null = null;
  /** By their place. */
  private readonly pages = new Map<string, MetricsPage | null>();
  /** By arm. */
  private readonly refused = new Map<string, Omit<RefusedField, "error">[]>();
  /** By model and endpoint, since the model was last loaded. */
  private readonly sent = new Map<string, SentPrompts>();
  /** By model. */
  private readonly loadedContexts = new Map<string | null, number>();
  /** It has been stopped or unloaded in this launch. */
  private hasForgotten = false;
  private wasLoaded = false;
  private needsV1: boolean | undefined;

  constructor(
    private readonly backendOf: (settings: Settings) => ServerKind,
    private readonly log: Log,
    private readonly signal: AbortSignal,
    /** The `prompt_sha256` of what earlier launches sent to a model, on a server that may have stayed up since. */
    private readonly sentEarlier: (settings: Settings) => Set<unknown>,
  ) {}

  /** Starts a managed server, and resolves when it is ready. */
  async start(settings: Settings, setup: Omit<ProcessSetup, "client">): Promise<void> {
    this.url = settings.url ?? `http://127.0.0.1:${await freePort()}`;
    const client = this.clientOf(settings);
    const process = new ServerProcess({ ...setup, client });
    await process.start().catch(async (error) => {
      await process.stop();
      throw error;
    });
    this.process = process;
    this.isUp = () => isHealthy(client);
    if (settings.server) this.tunnel = await tunnelAt(this.url, this.signal);
  }

  /** First contact with a server that is not ours, and that may have no working health check. */
  async reach({ settings, urlIsDefault }: Cell, patienceS: number): Promise<void> {
    this.url = String(settings.url);
    const other = urlIsDefault ? this.backendOf(settings).otherUrl : undefined;
    if (other) await this.lookAt([this.url, other], settings, patienceS);
    const client = this.clientOf(settings);
    const hasCheck = patienceS > 0 && (await waitUntil(() => isHealthy(client), patienceS, this.signal));
    const link = await client.connect();
    client.links.closeAll();
    if ("kind" in link) {
      const reason = `no ${settings.backend} server answers at ${showUrl(this.url)}${other ? ` or ${other}` : ""} (${link.message})`;
      throw new GiveUp(
        "arm",
        link.kind === "protocol" ? `${link.message}.` : `${reason}. Start it, or set url.`,
      );
    }
    this.tunnel = await tunnelAt(this.url, this.signal);
    const answers = hasCheck || (await isHealthy(client));
    if (!answers) await requireHttp1(client);
    this.isUp = answers ? () => isHealthy(client) : () => isListening(this.url);
  }

  /** After a hook, which may have restarted it, or put another in its place. */
  async awaitReturn(patienceS: number): Promise<void> {
    this.facts.clear();
    this.pages.clear();
    if (this.current) this.current.cell = null;
    const isBack = await waitUntil(
      async () => !!(await this.process?.death()) || this.isUp(),
      patienceS,
      this.signal,
    );
    if (!isBack || (await this.process?.death()))
      throw new ServerLost("the server did not come back after a hook");
  }

  async stop(): Promise<void> {
    const { process } = this;
    this.closeConnections();
    this.process = this.current = null;
    this.facts.clear();
    this.pages.clear();
    if (process) this.forgetPrompts();
    await process?.stop();
  }

  closeConnections(): void {
    this.current?.client.links.closeAll();
  }

  /** The cell's client, under labels that have been checked against what the server says of itself. */
  async clientFor(cell: Cell, { capW }: Cards): Promise<Client> {
    const death = await this.process?.death();
    if (death) throw new ServerLost(`the server ${death}`);
    if (this.current?.cell === cell) return this.current.client;
    const settings = { ...cell.settings, api_path: await this.apiPathOf(cell.settings) };
    await this.releaseOtherThan(settings);
    const { backend, control } = this.clientOf(settings);
    const facts =
      this.facts.get(settings.arm) ??
      (await optional(Promise.resolve(backend.inspect?.(control, settings)))) ??
      {};
    this.signal.throwIfAborted();
    this.facts.set(settings.arm, facts);
    const previous = this.current?.client;
    const told = (): Partial<Settings> => reconcile(cell, this.url, backend, facts);
    await this.askForContext({ ...settings, ...told() }, facts);
    const labels = { power_cap_w: capW, ...told() };
    const accepted = (this.refused.get(settings.arm) ?? []).reduce<Settings>(
      (own, field) => Object.assign(own, field.without(own, cell)),
      { ...settings, ...labels },
    );
    const client = this.clientOf(accepted, previous, this.sentTo(accepted, backend.protocol(accepted)));
    if (previous?.links !== client.links) this.closeConnections();
    this.current = { cell, client, facts };
    return client;
  }

  /** If an untimed request was refused for a field that it can do without, leaves that out and throws `RequestChanged`. */
  async adaptTo(failure: Measured): Promise<void> {
    if (!this.current?.cell) return;
    const { cell, client } = this.current;
    const { settings } = client;
    const known = ensure(this.refused, settings.arm, () => []);
    const named = REFUSED_FIELDS.find(
      (each) => !known.includes(each) && each.error.test(failure.error ?? "") && each.without(settings, cell),
    );
    const field =
      named && isRefusal(failure) ? named : (await refusesSystem(client, failure)) && SYSTEM_MESSAGE;
    if (!field) return;
    known.push(field);
    this.current.cell = null;
    this.log.warn(`${settings.arm}: the server ${field.outcome}.`);
    throw new RequestChanged();
  }

  /** What it says of itself. Gives the arm up if that is not what its `earlier` rounds were measured on. */
  describe(client: Client, { gpus }: Cards, host: MachineRecord, earlier: ServerRecord | null): ServerRecord {
    const record = serverRecord(client, this.currentFacts, gpus, this.isAtHost ? host : null);
    return earlier ? sameServer(client.settings.arm, earlier, record, this.log) : record;
  }

  /** The current cell's metrics page, if it has one that answers. */
  async page(): Promise<MetricsPage | null> {
    const { current } = this;
    const place = current && pageOf(current.client, current.facts);
    if (!place) return null;
    const isNamed = typeof current.client.settings.server_metrics === "string";
    const key = keyOf(place, isNamed);
    if (!this.pages.has(key))
      this.pages.set(key, await MetricsPage.find(place, isNamed, this.log, this.signal));
    return this.pages.get(key) ?? null;
  }

  /** `inDepth` also asks whether it still generates, which only a server that has served can have stopped doing. */
  async isLost(inDepth = false): Promise<boolean> {
    if ((await this.process?.death()) || !(await waitUntil(this.isUp, GRACE_S, this.signal))) return true;
    return inDepth && this.hasServed && !!this.current && cannotGenerate(this.current.client);
  }

  /** The error with which it meets a few lone requests in a row. Null once it serves one. */
  async refusalAtRest(): Promise<string | null> {
    const client = this.current?.client;
    for (let tries = 1; client; tries++) {
      const { ok, error, error_kind } = await whileBusy(
        () => client.ask(probeRequest(client.settings)),
        client,
      );
      if (ok || error_kind === "empty") break;
      if (tries === LONE_TRIES) return error ?? "no answer";
    }
    return null;
  }

  /** Undefined where the server cannot tell. */
  async loadedModel(): Promise<LoadedModel | null | undefined> {
    const client = this.current?.client;
    const asking = client?.backend.loaded?.(client.control, client.settings);
    const loaded = asking && (await optional(asking));
    this.wasLoaded = !!loaded;
    const { current } = this;
    // The server cut the context down, so the next step holds the cell against the real one.
    if (
      current &&
      loaded?.contextLength &&
      loaded.contextLength < (current.client.settings.context_length ?? 0)
    ) {
      current.facts.contextLimit = loaded.contextLength;
      current.cell = null;
    }
    return loaded;
  }

  /** A server may drop a model that has been idle, or whose worker has crashed. */
  async hasDroppedModel(): Promise<boolean> {
    return this.wasLoaded && (await this.loadedModel()) === null;
  }

  /** A cold round depends on it. Otherwise the model would only keep its GPU memory while the next arm is measured. */
  async unload(settings: Settings, isForColdRound: boolean): Promise<void> {
    const { backend, control } = this.clientOf(settings);
    this.closeConnections();
    this.wasLoaded = false;
    if (this.facts.get(settings.arm)?.isRemote) return;
    this.forgetPrompts();
    await backend.unload?.(control, settings).catch(async (error) => {
      this.signal.throwIfAborted();
      const cause = describeError(error);
      if (!isForColdRound) return this.warnStillLoaded(settings, cause);
      if (await this.isLost()) throw new ServerLost(cause);
      throw new GiveUp("cell", `the model cannot be unloaded for a cold round: ${cause}`, false);
    });
  }

  /** What the current cell's server says of itself. */
  get currentFacts(): ServerFacts {
    return this.current?.facts ?? {};
  }

  /** At its present address, which a start may change. */
  controlOf(settings: Settings): Control {
    return this.clientOf(settings).control;
  }

  /** The most tokens that one request of the current cell can hold. */
  get contextLimit(): number {
    const limits = [this.current?.facts.contextLimit, this.current?.client.settings.context_length];
    return Math.min(...limits.map((limit) => limit ?? Number.POSITIVE_INFINITY));
  }

  /** The current cell's model runs on another machine than the server. */
  get isRemote(): boolean {
    return this.current?.facts.isRemote === true;
  }

  /** The current cell's model runs on the machine where its caps and telemetry do. */
  get isAtHost(): boolean {
    const settings = this.current?.client.settings;
    return !!settings && isAtHost(settings) && !this.isRemote && (!this.tunnel || !!settings.server_host);
  }

  /** The current cell's model is not among those that it lists. */
  get lacksModel(): boolean {
    const model = this.current?.client.settings.model;
    return !!model && this.current?.facts.models?.includes(model) === false;
  }

  /** Words for a refusal, with whatever the server's facts add to them. */
  explain({ error, http_status: status }: Measured): string {
    const variable = this.current?.client.settings.api_key_env;
    const keyHint = variable
      ? `Check the key in ${variable}.`
      : "Name the variable that holds its key in api_key_env.";
    const fieldHint = /\btemperature\b/.test(error ?? "")
      ? "To leave it to the server, set temperature: null."
      : "";
    const requestHint = status === 404 ? "Check url and backend." : fieldHint;
    const otherHint = this.lacksModel ? modelList(this.current?.facts ?? {}) : requestHint;
    const hint = status === 401 || status === 403 ? keyHint : otherHint;
    return `${showUrl(this.url)} refused the request: ${error?.replace(/\.$/, "")}. ${hint}`.trim();
  }

  /** Moves to the first address that has the backend's own kind of server, if one has. */
  private async lookAt(urls: string[], settings: Settings, patienceS: number): Promise<void> {
    const isFound = async (): Promise<boolean> => {
      let servesModels = false;
      for (const url of urls) {
        const { control } = new Client({ ...settings, url }, this.backendOf(settings), this.signal);
        const [model] = await listedModels(control);
        // A proxy at the usual address may name another owner, and is not worth waiting on.
        servesModels ||= !!model && url === this.url;
        if (model?.owned_by !== settings.backend) continue;
        this.url = url;
        return true;
      }
      return servesModels;
    };
    await waitUntil(isFound, patienceS, this.signal);
  }

  /** A url that looks like an API's base may be only a gateway's prefix, with `/v1` below it. */
  private async apiPathOf(settings: Settings): Promise<string | null> {
    if (settings.api_path !== "/") return settings.api_path;
    const statusUnder = (api_path: string | null) =>
      optional(this.clientOf({ ...settings, api_path }).control.status("/v1/models"));
    this.needsV1 ??= (await statusUnder("/")) === 404 && (await statusUnder(null)) === 200;
    return this.needsV1 ? null : "/";
  }

  private async releaseOtherThan({ model }: Settings): Promise<void> {
    const last = this.current?.client;
    if (!last || model === null || last.settings.model === model) return;
    await last.backend
      .release?.(last.control, last.settings)
      .catch((error) => this.warnStillLoaded(last.settings, describeError(error)));
  }

  private warnStillLoaded({ model }: Settings, cause: string): void {
    this.log.warn(`${model} could not be unloaded, and may still hold GPU memory: ${cause}`);
  }

  /** The context of a server that cuts prompts in silence shows only once such a request has loaded the model. */
  private async askForContext(settings: Settings, facts: ServerFacts): Promise<void> {
    const client = this.clientOf(settings);
    const { contextSetting, loaded } = realKind(client.backend, facts);
    if (!contextSetting || client.protocol.setsContext || facts.isRemote) return;
    if (!this.loadedContexts.has(settings.model)) {
      await whileBusy(
        () => client.ask({ ...probeRequest(settings), maxTokens: 1 }, { client: "wire" }),
        client,
      );
      const { contextLength } = (loaded && (await optional(loaded(client.control, settings)))) ?? {};
      if (contextLength) this.loadedContexts.set(settings.model, contextLength);
    }
    facts.contextLimit = this.loadedContexts.get(settings.model) ?? facts.contextLimit;
    facts.contextSetBy = contextSetting;
  }

  private sentTo(settings: Settings, { setsContext }: Protocol): SentPrompts {
    const isAsFound = !this.hasForgotten && !isManaged(settings);
    // The APIs with a chat template word the same prompt alike, and so share a cache.
    const isTemplated = settings.endpoint !== "completions";
    const sent = ensure(
      this.sent,
      keyOf(settings.model, isTemplated, setsContext && settings.context_length),
      () => new SentPrompts(() => (isAsFound ? this.sentEarlier(settings) : new Set())),
    );
    if (settings.prefix_cache === "reuse") sent.recall();
    return sent;
  }

  private forgetPrompts(): void {
    this.sent.clear();
    this.hasForgotten = true;
    if (this.current) this.current.cell = null;
  }

  private clientOf(settings: Settings, previous?: Client, sent?: SentPrompts): Client {
    return new Client({ ...settings, url: this.url }, this.backendOf(settings), this.signal, previous, sent);
  }
}
