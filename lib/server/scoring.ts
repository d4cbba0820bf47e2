import type { Settings } from "../plan/cell.js";
import { limitTokens, mergeBody } from "../protocols/body.js";
import { isMatchable, ranked } from "../protocols/logprobs.js";
import type { Measured } from "../protocols/meter.js";
import type { StreamEvent } from "../protocols/protocol.js";
import type { FidelityLine } from "../schema/fidelity.js";
import type { Client } from "../send/client.js";
import { withoutEcho } from "../send/echo.js";
import { isRefusal, whileBusy } from "../send/failures.js";
import { noteRetryAfter } from "../send/retry-after.js";
import { describeError } from "../util/errors.js";
import { record } from "../util/loose.js";
import { Control, HttpError } from "../wire/control.js";
import { MAX_POSITIONS_A_PROMPT } from "../workload/fidelity-prompts.js";

type Answer = Pick<FidelityLine, "prompt_tokens" | "text" | "tokens" | "logprobs">;
export type Position = Pick<FidelityLine, "prompt_index" | "position" | "continuation">;
export type Scored = Position & Answer;

/** The first request may have to load the model. */
const TIMEOUT_S = 600;
/** A character has at most so many bytes, and so tokens. */
const TOKENS_A_CHARACTER = 4;
/** Text that has come round to the same tokens again is a loop, which every model predicts. */
const LOOP_TOKENS = 10;
/** So many prompts in a row without an answer show that no other will get one. */
const MAX_FAILURES = 3;

/** The server refused the request itself, so that another try would not help. */
class Refusal extends Error {}

/** Asks one model what it would say next, a request at a time, as batching moves its probabilities. */
export class Scorer {
  private readonly control: Control;
  private fields: Record<string, unknown> | undefined;
  private failures = 0;
  private lastFailure = "it ended every prompt at once. Give fidelity prompts that stop in mid-text";

  constructor(
    private readonly client: Client,
    private readonly prompts: string[],
    private readonly onPosition: () => void = () => {},
  ) {
    this.control = Control.for(client.address, client.settings, client.signal, TIMEOUT_S);
  }

  /** Continues the prompts greedily, and keeps each position at which the likeliest token can be matched. */
  async continuePrompts(positions: number): Promise<Scored[]> {
    const scored: Scored[] = [];
    for (const [prompt_index, prompt] of this.prompts.entries()) {
      // What one prompt leaves over goes to those after it.
      const share = Math.ceil((positions - scored.length) / (this.prompts.length - prompt_index));
      const goal = Math.min(share, MAX_POSITIONS_A_PROMPT);
      const steps: string[] = [];
      await this.guarded(async () => {
        for (let position = 0; position < goal && steps.length < 2 * goal && !loops(steps); ) {
          const continuation = steps.join("");
          const answer = await this.ask(prompt + continuation);
          const [top] = answer.tokens;
          if (top) scored.push({ prompt_index, position: position++, continuation, ...answer });
          if (top) this.onPosition();
          else if (answer.tokens.length === 0 && isMatchable(answer.text))
            throw new Refusal("it gives no logprobs");
          const step = top ?? (await this.nextCharacter(prompt + continuation));
          if (!step) break;
          steps.push(step);
        }
      });
    }
    if (scored.length === 0) throw new Error(this.lastFailure);
    return scored;
  }

  /**
   * Prompt by prompt, each prefix finds the one before in the cache. Across prompts, as for the noise floor, it may not.
   * Any failure ends the pass, since the positions that are left would be another sample than the reference's.
   */
  async score(positions: Position[], acrossPrompts = false): Promise<Scored[]> {
    const scored: Scored[] = [];
    const inOrder = acrossPrompts ? positions.toSorted((a, b) => a.position - b.position) : positions;
    for (const { prompt_index, position, continuation } of inOrder) {
      const answer = await this.ask(`${this.prompts[prompt_index]}${continuation}`);
      if (scored.length === 0 && answer.tokens.length === 0 && isMatchable(answer.text))
        throw new Refusal("it gives no logprobs");
      scored.push({ prompt_index, position, continuation: null, ...answer });
      this.onPosition();
    }
    return scored;
  }

  /** A refusal costs the rest of its prompt, which may be only too long. */
  private async guarded(work: () => Promise<void>): Promise<void> {
    try {
      await work();
      this.failures = 0;
    } catch (error) {
      this.client.signal.throwIfAborted();
      this.lastFailure = describeError(error);
      if (!(error instanceof Refusal) || ++this.failures === MAX_FAILURES) throw error;
    }
  }

  /** Steps over a character that takes several tokens. Undefined where the text ends. */
  private async nextCharacter(prefix: string): Promise<string | undefined> {
    const { answer = "" } = this.decode(await this.request(prefix, TOKENS_A_CHARACTER, {}));
    const step = /^\s*\S/u.exec(answer)?.[0];
    return step && isMatchable(step) && /\P{ASCII}/u.test(step) ? step : undefined;
  }

  private async ask(prefix: string): Promise<Answer> {
    const { backend, settings } = this.client;
    if (!backend.logprobs) throw new Error(`backend ${settings.backend} cannot ask for logprobs`);
    const { fields, fewerFields } = backend.logprobs;
    const payload = await this.request(prefix, 1, this.fields ?? fields).catch((error) => {
      if (this.fields || !fewerFields || !(error instanceof Refusal && /logprobs/.test(error.message)))
        throw error;
      this.fields = fewerFields;
      return this.request(prefix, 1, fewerFields);
    });
    const { answer: text = "", promptTokens } = this.decode(payload);
    return { prompt_tokens: promptTokens ?? null, text, ...ranked(backend.logprobs.read(payload), text) };
  }

  /** For a completion without the chat template. */
  private get raw(): Settings {
    const plain = { stream: false, temperature: 0, ignore_eos: false, thinking: null, thinking_level: null };
    return { ...this.client.settings, ...plain, endpoint: "completions" };
  }

  private decode(payload: Record<string, unknown>): StreamEvent {
    return this.client.backend.protocol(this.raw).decoder(this.raw)(payload);
  }

  private async request(content: string, max_tokens: number, fields: Record<string, unknown>) {
    const { backend, settings } = this.client;
    const { path, body } = backend
      .protocol(this.raw)
      .encode({ ...this.raw, max_tokens }, { messages: [{ role: "user", content }], maxTokens: max_tokens });
    // extra_body may choose the weights, as with a LoRA.
    const own = mergeBody(body, limitTokens(settings.extra_body, max_tokens));
    let payload = record(null);
    const attempt = async (): Promise<Measured> => {
      try {
        payload = record(await this.control.post(path, mergeBody(own, { stream_options: null, ...fields })));
        return { error: this.decode(payload).error };
      } catch (error) {
        this.client.signal.throwIfAborted();
        if (error instanceof HttpError) noteRetryAfter(this.client, error.retryAfter);
        return { error: describeError(error), http_status: error instanceof HttpError ? error.status : null };
      }
    };
    const outcome = await whileBusy(attempt, this.client, (each) => !!each.error && !isRefusal(each));
    if (!outcome.error) return payload;
    const cause = settings.save_text
      ? outcome.error
      : withoutEcho(outcome.error, { messages: [{ role: "user", content }] });
    throw isRefusal(outcome) ? new Refusal(cause) : new Error(cause);
  }
}

function loops(steps: string[]): boolean {
  const end = steps.slice(-LOOP_TOKENS).join("");
  return steps.length > LOOP_TOKENS && steps.slice(0, -1).join("").includes(end);
}
