import { generatesText, marksSystem, type Settings } from "../plan/cell.js";
import { frameKey } from "../plan/keys.js";
import type { Measured } from "../protocols/meter.js";
import type { Client } from "../send/client.js";
import { GiveUp, isBusy, isRefusal, ServerLost, whileBusy } from "../send/failures.js";
import { bestBy, groupBy, maxOf, sumOf } from "../util/collections.js";
import type { Log } from "../util/log.js";
import { plural } from "../util/text.js";
import { type Counter, countTokens, roughTokens } from "../util/tokens.js";
import { optional } from "../wire/control.js";
import { framed, type Sizes } from "../workload/cell-prompts.js";
import { generatedContext, lengthTolerance, longestSession } from "../workload/context.js";
import { placeOf } from "../workload/conversations.js";
import { inWords, MARKER_WORDS, type Prompt, promptText } from "../workload/prompt.js";
import { type Cost, wordsOf } from "../workload/prose.js";
import type { Sources } from "../workload/sources.js";
import { BARE_QUESTION, BARE_REPLY, OWN_WORDS, Writer } from "../workload/writer.js";
import { findCounter, templateSystem, wordCosts } from "./counter.js";
import { type CountQuestion, estimateCost, fitLength } from "./estimator.js";
import { realKind } from "./kinds/index.js";
import type { CountedPrompt } from "./prompt-check.js";
import { refuseReplyCache } from "./reply-cache.js";
import type { Server } from "./server.js";
import type { Tokenizers } from "./tokenizers.js";

const TRIES = 3;
/** The least that some hosted models take. */
const ROOMY_TOKENS = 16;
/** Prompts are cut from so many words at the corpus's start: a multiple of the longest, within bounds. */
const [STOCK_MULTIPLE, LEAST_STOCK, MOST_STOCK] = [32, 2 ** 15, 2 ** 21];
/** What a chat template adds to a prompt, and to a turn, where the server does not say. */
const [USUAL_TEMPLATE, USUAL_TURN] = [12, 10];

/** The server's count of a prompt, or null where it gives none. */
type CountPrompt = (prompt: Prompt) => Promise<number | null>;

export interface Sizing extends Sizes {
  counter?: Counter;
  /** The prompt that showed `frame`. */
  bare?: CountedPrompt;
  /** About how many tokens the server put around its text. */
  templateTokens?: number;
}

/** Finds out what a cell's prompts need: a Counter, the template's system message, and what words and the template cost. */
export class Sizer {
  /** By `frameKey`, as these hold for every length. */
  private readonly known = new Map<string, Sizing>();

  constructor(
    private readonly sources: Sources,
    private readonly tokenizers: Tokenizers,
    private readonly log: Log,
  ) {}

  async size(server: Server, client: Client): Promise<Sizing> {
    const { settings } = client;
    if (settings.backend === "speech") {
      await refuseReplyCache(client);
      return {};
    }
    const key = frameKey(settings);
    const known = this.known.get(key) ?? (await inquire(server, client, this.tokenizers));
    const sizing = generatesText(settings)
      ? await this.withWriter(known, settings, promptCounter(server, client))
      : known;
    this.known.set(key, sizing);
    return sizing;
  }

  private async withWriter(known: Sizing, settings: Settings, count: CountPrompt): Promise<Sizing> {
    const { prompt_length, shared_prefix_length, context_depth, turns, ranges } = settings;
    const warn = (text: string): void => this.log.warn(`${settings.arm}: ${text}`);
    const longest = this.longestOf(settings);
    const stock = Math.min(MOST_STOCK, Math.max(LEAST_STOCK, STOCK_MULTIPLE * longest));
    const words = wordsOf(`. ${this.sources.corpusOf(settings)}`, stock);
    const counted = known.counter && (await optional(wordCosts(known.counter, [...OWN_WORDS, ...words])));
    const countQuestion = counted ? undefined : await questionCounter(settings, count);
    const estimated = countQuestion && (await estimateCost(words, longest, countQuestion));
    const cost: Cost = counted ?? estimated ?? roughTokens;
    /** For texts of any length, or better for those of just one. */
    async function writerFor(tokens = 0): Promise<Writer> {
      if (!estimated || tokens <= 0) return new Writer(words, cost);
      const { writer, fits } = await fitLength(words, estimated, tokens, countQuestion);
      if (!fits) warn("prompts miss their length by over 1%. Name the model's tokenizer to make them exact.");
      return writer;
    }

    const sizing = { ...known };
    if (sizing.frame === undefined) {
      sizing.markerWords = bestBy(groupBy(MARKER_WORDS, cost), ({ length }) => length);
      const ofShared = shared_prefix_length && (await writerFor(shared_prefix_length));
      if (ofShared) sizing.shared = sharedPrefixes(ofShared, settings);
      Object.assign(sizing, await measureFrame(sizing, settings, count));
    }
    const { frame = 0, bare } = sizing;
    const hasOneLength = prompt_length && !ranges?.prompt_length && !turns && !context_depth;
    sizing.writer = await writerFor(hasOneLength ? prompt_length - frame : 0);

    if (!counted && !estimated)
      warn(
        "the server gives no usable token count, so a prompt's length is an estimate. Name the model's tokenizer.",
      );
    else if (!bare)
      warn("the server gives no count of a prompt, so what its chat template adds is an estimate.");
    const least = typeof ranges?.prompt_length === "object" ? ranges.prompt_length.min : prompt_length;
    if (least !== null && frame > least + lengthTolerance(least))
      warn(
        `no prompt can have fewer than ${frame} tokens, with its template, system prompt and marker. Shorter ones get that many.`,
      );
    if (settings.corpus_file && sumOf(words, cost) < longest - frame)
      warn(
        `corpus_file is shorter than a prompt of ${plural(longest, "token")}, which therefore repeats it.`,
      );
    return sizing;
  }

  /** The most generated tokens that one session can hold. */
  private longestOf(settings: Settings): number {
    if (settings.sessions_file) return longestSession(settings, this.sources);
    const needs = this.sources.traceOf(settings)?.needs;
    if (needs) return maxOf([...needs.keys()], Number);
    const held = generatedContext(settings.turns ? settings : { ...settings, max_tokens: 0 });
    return Math.max(held, settings.shared_prefix_length ?? 0);
  }
}

/** All but the first open with words of their own, as two may be cut from the same place. */
const sharedPrefixes = (writer: Writer, { shared_prefixes, shared_prefix_length }: Settings): string[] =>
  Array.from({ length: shared_prefixes ?? 1 }, (_, at) =>
    writer.paragraph(
      shared_prefix_length as number,
      writer.marked(writer.prose.from(placeOf(at)), at > 0 ? inWords(at) : ""),
    ),
  );

/** What can be had without generating. */
async function inquire(
  server: Server,
  { settings, backend }: Client,
  tokenizers: Tokenizers,
): Promise<Sizing> {
  const { systemPrompt } = server.currentFacts;
  const kind = realKind(backend, server.currentFacts);
  const control = () => server.controlOf(settings);
  return {
    counter: await findCounter(settings, kind, control, tokenizers),
    system: marksSystem(settings)
      ? (systemPrompt ?? (await templateSystem(settings, kind, control())))
      : undefined,
  };
}

const promptOf = (sizes: Sizes, settings: Settings, ...contents: string[]): Prompt =>
  framed(
    { settings, own: null, sizes },
    contents.map((content, at) => ({ role: at % 2 ? "assistant" : "user", content })),
  );

/** Each question has a marker, as some servers count only what they did not find in their cache. */
async function questionCounter(settings: Settings, count: CountPrompt): Promise<CountQuestion | undefined> {
  const tokensOf = (question: string) =>
    count(promptOf({}, { ...settings, prefix_cache: "shared", system_prompt: null }, question));
  const bare = await tokensOf(BARE_QUESTION);
  return bare ? async (question) => ((await tokensOf(question)) ?? bare) - bare : undefined;
}

/** One request, and one more for conversations. */
async function measureFrame(sizing: Sizing, settings: Settings, count: CountPrompt): Promise<Sizing> {
  const { counter } = sizing;
  const messages = promptOf(sizing, settings, BARE_QUESTION);
  const tokens = await count(messages);
  const text = promptText(messages);
  const ofText = (counter && (await optional(countTokens(counter, text)))) ?? roughTokens(text);
  if (!tokens) return { frame: ofText + USUAL_TEMPLATE, turn: USUAL_TURN };
  const hasTurns = settings.turns && settings.prompt_length;
  const second =
    hasTurns && (await count(promptOf(sizing, settings, BARE_QUESTION, BARE_REPLY, BARE_QUESTION)));
  return {
    frame: tokens,
    turn: second ? second - tokens - roughTokens(BARE_REPLY) : USUAL_TURN,
    bare: { messages, tokens },
    templateTokens: Math.max(0, tokens - ofText),
  };
}

/** Asks for one token, or for a few where that is refused. Some servers count only in a whole reply, others only in a stream. */
function promptCounter(server: Server, client: Client): CountPrompt {
  let [stream, maxTokens] = [false, 1];
  async function lastAnswer(messages: Prompt): Promise<Measured> {
    const ask = (): Promise<Measured> => client.ask({ messages, maxTokens }, { stream, client: "wire" });
    let measured: Measured = {};
    for (let tries = 0; tries < TRIES; tries++) {
      measured = await whileBusy(ask, client);
      if (measured.prompt_tokens) break;
      await server.adaptTo(measured);
      if (!measured.ok && (await server.isLost())) throw new ServerLost(measured.error ?? "");
      const isFinal = tries > 0 && (measured.ok || isRefusal(measured));
      if (isFinal || isBusy(measured) || measured.error_kind === "timeout") break;
      stream = !stream;
    }
    return measured;
  }
  return async (messages) => {
    let measured = await lastAnswer(messages);
    if (isBusy(measured))
      throw new GiveUp(
        "cell",
        `the server stayed busy while prompts were sized: ${measured.error}. Resume when it is free.`,
        false,
      );
    const mayTakeMore = maxTokens === 1 && (client.settings.max_tokens ?? 0) > 1;
    if (mayTakeMore && [400, 422].includes(measured.http_status ?? 0)) {
      maxTokens = Math.min(ROOMY_TOKENS, client.settings.max_tokens ?? 1);
      measured = await lastAnswer(messages);
    }
    if (!isRefusal(measured)) return measured.prompt_tokens || null;
    throw new GiveUp(measured.http_status === 400 ? "cell" : "arm", server.explain(measured));
  };
}
