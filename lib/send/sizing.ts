import type { Measured } from "../backends/meter.js";
import type { Log } from "../util/log.js";
import { canonicalJson } from "../util/text.js";
import { type CountTokens, type Fit, fitLength, tolerance } from "../workload/fit-length.js";
import type { Prompt } from "../workload/prompt.js";
import { uniquePrefix } from "../workload/unique-prefix.js";
import { promptSource, type Sizes, sharedText } from "../workload/workload.js";
import type { Target } from "./client.js";
import { GiveUp, ServerLost } from "./setbacks.js";

const TRIES = 3;
/** Statuses that blame the moment, not the request. */
const PASSING = [408, 409, 425, 429];

export const isRefusal = ({ http_status: status }: Measured): boolean =>
  !!status && status >= 300 && status < 500 && !PASSING.includes(status);

export interface Witness {
  isServerLost(): Promise<boolean>;
  /** Words for a refusal, with whatever the server's facts add to them. */
  explain(measured: Measured): string;
}

/** Sizes generated prompts by asking the server how many tokens it counts, so no tokenizer is needed. */
export class Calibrator {
  private readonly known = new Map<string, Sizes>();

  constructor(private readonly log: Log) {}

  async sizesFor(target: Target, witness: Witness, onStart: () => void): Promise<Sizes> {
    const { backend, url, model, endpoint, thinking, extra_body, system_prompt, ...rest } = target.settings;
    const { prompt_length: length, shared_prefix_length: sharedLength, prefix_cache, server } = rest;
    if (length === null && sharedLength === null) return { shared: 0, own: 0 };
    const key = canonicalJson([
      backend,
      url,
      server?.command,
      model,
      endpoint,
      thinking,
      extra_body,
      system_prompt,
      prefix_cache,
      length,
      sharedLength,
    ]);
    const known = this.known.get(key);
    if (known) return known;

    onStart();
    const count = counter(target, witness);
    const shared = sharedLength ? await this.fitShared(target, sharedLength, count) : 0;
    const countOwn: CountTokens = (own) => count(promptSource(target.settings, null, { shared, own })(0));
    const own = length ? this.accept(await fitLength(length, countOwn), length, target) : 0;
    this.known.set(key, { shared, own });
    return { shared, own };
  }

  /** Counts the shared text on top of a prompt without it, as the chat template is no part of it. */
  private async fitShared(
    target: Target,
    length: number,
    count: (prompt: Prompt) => Promise<number | null>,
  ): Promise<number> {
    const countWith = (text: string): Promise<number | null> =>
      count([{ role: "user", content: `${uniquePrefix()}${text}Go` }]);
    const bare = await countWith("");
    const fit = await fitLength(length, async (chars) => {
      const tokens = await countWith(sharedText(chars));
      return tokens === null || bare === null ? null : tokens - bare;
    });
    return this.accept(fit, length, target);
  }

  private accept({ chars, tokens, truncated }: Fit, wanted: number, { settings: { arm } }: Target): number {
    if (truncated) {
      throw new GiveUp(
        "cell",
        `the server cuts prompts off at ${tokens} tokens, short of ${wanted}. Raise its context, or lower prompt_length.`,
      );
    }
    if (tokens === null)
      this.log.warn(
        `${arm}: the server gives no usable token count, so a prompt of ${wanted} tokens is an estimate.`,
      );
    else if (Math.abs(tokens - wanted) > tolerance(wanted)) {
      this.log.warn(
        `${arm}: the nearest that a prompt can come to ${wanted} tokens is ${tokens}, with its template, system prompt and prefix.`,
      );
    }
    return chars;
  }
}

/** Asks for one token. Some servers count only in a whole reply, others only in a stream. */
function counter(target: Target, witness: Witness): (prompt: Prompt) => Promise<number | null> {
  let stream = false;
  return async (prompt) => {
    let measured: Measured = {};
    for (let tries = 0; tries < TRIES; tries++) {
      measured = await target.with({ max_tokens: 1, stream, client: "sdk", connection: "fresh" }).ask(prompt);
      if (measured.prompt_tokens) return measured.prompt_tokens;
      if (!measured.ok && (await witness.isServerLost())) throw new ServerLost(measured.error ?? "");
      if (measured.error_kind === "timeout" || (tries > 0 && (measured.ok || isRefusal(measured)))) break;
      stream = !stream;
    }
    if (!isRefusal(measured)) return null;
    throw new GiveUp(measured.http_status === 400 ? "cell" : "arm", witness.explain(measured));
  };
}
