import type { Settings } from "../plan/cell.js";
import type { ServerKind } from "../send/server-kind.js";
import type { Counter } from "../util/tokens.js";
import { type Control, optional } from "../wire/control.js";
import type { Cost } from "../workload/prose.js";
import type { Tokenizers } from "./tokenizers.js";

/** The tokenizer that the user names, or else the server's own, if it gives one. */
export async function findCounter(
  settings: Settings,
  { tokenize, vocabulary }: ServerKind,
  control: () => Control,
  tokenizers: Tokenizers,
): Promise<Counter | undefined> {
  if (settings.tokenizer) return tokenizers.named(settings.tokenizer);
  const found = vocabulary && (await optional(vocabulary(control(), settings)));
  if (found) return optional(tokenizers.of(found));
  async function encode(text: string): Promise<unknown[]> {
    const ids = await tokenize?.(control(), settings, text);
    if (Array.isArray(ids) && ids.length > 0) return ids;
    throw new Error("the server gave no tokens");
  }
  return (await optional(encode("a"))) && { source: "server", encode };
}

/** A word that no text has. */
const SEPARATOR = " zqxj";
const WORDS_A_CALL = 4000;

/**
 * The tokens of each of these words. A call for each would take minutes, so they go together, and the ids of a
 * separator show where each ends. Undefined where they do not.
 */
export async function wordCosts(counter: Counter, words: string[]): Promise<Cost | undefined> {
  const opening = (await counter.encode("a")).length;
  const separator = `,${(await counter.encode(`a${SEPARATOR}`)).slice(opening)},`;
  const distinct = [...new Set(words)];
  const costs = new Map<string, number>();
  for (let from = 0; from < distinct.length; from += WORDS_A_CALL) {
    const batch = distinct.slice(from, from + WORDS_A_CALL);
    const [, ...parts] = String(await counter.encode(["a", ...batch].join(SEPARATOR))).split(separator);
    if (parts.length !== batch.length) return undefined;
    for (const [at, word] of batch.entries()) costs.set(word, (parts[at] as string).split(",").length);
  }
  return (word) => costs.get(word) as number;
}

const SLOT = "SYSTEMTEXT";

/** As `ServerFacts.systemPrompt`, by what the chat template makes of a prompt with a system message and without. Null if it takes none. */
export async function templateSystem(
  settings: Settings,
  { render }: ServerKind,
  control: Control,
): Promise<string | null | undefined> {
  const question = { role: "user", content: "Hello" };
  const bare = render && (await optional(render(control, settings, [question])));
  if (!bare) return undefined;
  const whole = await optional(render(control, settings, [{ role: "system", content: SLOT }, question]));
  const [before = "", after] = whole?.split(SLOT) ?? [];
  if (after === undefined) return null;
  const hasOwn = bare.startsWith(before) && bare.endsWith(after);
  return hasOwn ? bare.slice(before.length, bare.length - after.length) : "";
}
