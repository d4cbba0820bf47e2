import type { LoadedModel, ServerFacts } from "../backends/backend.js";
import { optional } from "../backends/control.js";
import type { Measured } from "../backends/meter.js";
import type { Assignment } from "../host/gpu/assigner.js";
import { type Cell, isSimulated } from "../plan/cell.js";
import type { StreamLine } from "../schema/stream-line.js";
import type { Target } from "../send/client.js";
import { Round, type RoundOutcome } from "../send/round.js";
import { GiveUp, ServerLost } from "../send/setbacks.js";
import { isRefusal } from "../send/sizing.js";
import { modelList } from "../server/identity.js";
import type { Random } from "../util/random.js";
import { showUrl } from "../util/url.js";
import type { PromptSource } from "../workload/workload.js";
import { cannotGenerate } from "./canary.js";
import type { LaunchContext } from "./launch-context.js";
import type { ServerSlot } from "./server-slot.js";

const PROBE: PromptSource = () => [
  { role: "user", content: "Explain in detail how a lighthouse works, and why ships need one." },
];
const PROBE_TOKENS = 32;
const ONE_WAVE = { load: "wave", rate: null, duration_s: null, warm_state: "warm" } as const;
const MAX_WARMUP_UNDER_A_RATE = 64;

/** A cell at a server that is up: sends its probes, warm-ups and rounds. */
export class Station {
  constructor(
    private readonly context: LaunchContext,
    readonly cell: Cell,
    readonly target: Target,
    readonly assignment: Assignment,
    private readonly facts: ServerFacts,
    private readonly slot: ServerSlot,
  ) {}

  /** Only a server that has served before can have stopped doing so. */
  async isServerLost(inDepth = false): Promise<boolean> {
    const { slot, target } = this;
    return (await slot.isLost()) || (inDepth && slot.hasServed && (await cannotGenerate(target)));
  }

  measure(prompts: PromptSource, repeat: number, random: Random): Promise<RoundOutcome> {
    return this.round(this.target, prompts, "measured", repeat, random);
  }

  /** One wave as wide as the cell's load. A timed round is not repeated at its full length. */
  warmUp(prompts: PromptSource, repeat: number): Promise<RoundOutcome> {
    const { concurrency, rate } = this.target.settings;
    const width = concurrency ?? Math.min(MAX_WARMUP_UNDER_A_RATE, Math.ceil(rate ?? 1));
    // From the far end of the user's prompts, or the first round would find exactly its own in the cache.
    const backwards: PromptSource = (position) => prompts(-1 - position);
    return this.unmeasured(
      this.target.with({ ...ONE_WAVE, concurrency: width }),
      backwards,
      "warmup",
      repeat,
    );
  }

  /** The same prompt and length in every arm, so that the answers' hashes can be compared. */
  probe(repeat: number): Promise<RoundOutcome> {
    const { max_tokens, prefix_cache } = this.target.settings;
    const fixed = {
      concurrency: 1,
      prompt_length: null,
      shared_prefix_length: null,
      text_length: null,
    } as const;
    return this.unmeasured(
      this.target.with({
        ...ONE_WAVE,
        ...fixed,
        max_tokens: max_tokens && PROBE_TOKENS,
        prefix_cache: prefix_cache && "reuse",
      }),
      PROBE,
      "probe",
      repeat,
    );
  }

  /** Undefined where the server cannot tell. */
  async loadedModel(): Promise<LoadedModel | null | undefined> {
    const { backend, control, settings } = this.target;
    return backend.loaded && optional(backend.loaded(control, settings));
  }

  explain({ error, http_status: status }: Measured): string {
    const { url, api_key_env } = this.target.settings;
    const keyHint = api_key_env
      ? `Check the key in ${api_key_env}.`
      : "Name the variable that holds its key in api_key_env.";
    const notFoundHint = status === 404 ? "Check url and backend." : "";
    const otherHint = this.isUnlisted ? modelList(this.facts) : notFoundHint;
    const hint = status === 401 || status === 403 ? keyHint : otherHint;
    return `${showUrl(url)} refused the request: ${error?.replace(/\.$/, "")}. ${hint}`.trim();
  }

  private get isUnlisted(): boolean {
    const { model } = this.target.settings;
    return model !== null && this.facts.models?.includes(model) === false;
  }

  private async unmeasured(
    target: Target,
    prompts: PromptSource,
    purpose: StreamLine["purpose"],
    repeat: number,
  ): Promise<RoundOutcome> {
    const outcome = await this.round(target, prompts, purpose, repeat, Math.random);
    const { lastFailure: failure } = outcome;
    if (outcome.serverLost) throw new ServerLost(failure?.error ?? "");
    if (failure?.http_status === 404 && isRefusal(failure) && this.isUnlisted)
      throw new GiveUp("arm", this.explain(failure));
    return outcome;
  }

  private round(
    target: Target,
    prompts: PromptSource,
    purpose: StreamLine["purpose"],
    repeat: number,
    random: Random,
  ): Promise<RoundOutcome> {
    const { recorder, signal } = this.context;
    const simulated =
      isSimulated(target.settings) || this.assignment.gpus.some(({ record }) => record.simulated);
    return new Round({
      target,
      prompts,
      random,
      signal,
      format: recorder.format,
      labels: { cell: this.cell.key, repeat, purpose, simulated },
      folder: purpose === "measured" ? recorder.facts.out : undefined,
      isServerLost: (inDepth) => this.isServerLost(inDepth),
      onLine: (line) => {
        if (line.ok) this.slot.noteSuccess();
        recorder.line(line);
      },
    }).run();
  }
}
