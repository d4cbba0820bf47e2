import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { TEXT_VERSION } from "../../lib/schema/round-line.js";
import { wordCosts } from "../../lib/server/counter.js";
import { estimateCost, fitLength } from "../../lib/server/estimator.js";
import { sha256 } from "../../lib/util/text.js";
import { lengthTolerance } from "../../lib/workload/context.js";
import { placeOf, sessionAt } from "../../lib/workload/conversations.js";
import { builtInCorpus } from "../../lib/workload/corpus.js";
import { promptText } from "../../lib/workload/prompt.js";
import { wordsOf } from "../../lib/workload/prose.js";
import { BARE_QUESTION, OWN_WORDS, Writer } from "../../lib/workload/writer.js";

const TOKENIZERS = {
  words: (text) => text.match(/\w+|[^\w\s]/g) ?? [],
  pieces: (text) => text.match(/ ?\w{1,3}|[^\w ]/g) ?? [],
};
const WORDS = wordsOf(`. ${builtInCorpus()}`, 2 ** 15);
const beyondBare = (encode) => async (question) => encode(question).length - encode(BARE_QUESTION).length;

async function writerOf(encode, words = WORDS) {
  const counter = { encode: async (text) => encode(text).map((token) => sha256(token).slice(0, 8)) };
  return new Writer(words, await wordCosts(counter, [...OWN_WORDS, ...words]));
}

describe("with a Counter", () => {
  const CORPORA = {
    prose: WORDS,
    code: wordsOf(". def f(x_1, y):\n    return x_1['a'] + 42 * len(y)  # it's fine\n\n".repeat(30)),
    Chinese: wordsOf(`. ${"今天天气很好，我们去公园。好。".repeat(30)}`),
  };

  test.each(Object.keys(CORPORA))("every question has its length, in %s", async (name) => {
    const writer = await writerOf(TOKENIZERS.pieces, CORPORA[name]);
    const property = fc.asyncProperty(
      fc.integer({ min: 0, max: 5000 }),
      fc.nat(),
      async (tokens, position) => {
        const question = writer.question(tokens, writer.prose.from(placeOf(position)));
        expect(await beyondBare(TOKENIZERS.pieces)(question)).toBe(tokens);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 100 });
  });

  test("a prompt of 128,000 tokens is one run of the corpus", async () => {
    const writer = await writerOf(TOKENIZERS.words, wordsOf(`. ${builtInCorpus()}`));
    const question = writer.question(128_000, writer.prose.from(0.3));
    expect(await beyondBare(TOKENIZERS.words)(question)).toBe(128_000);
    expect(builtInCorpus().includes(question.slice(60, -200))).toBe(true);
  });

  test("ids that do not tell tokens apart give no costs", async () => {
    expect(
      await wordCosts({ encode: async (text) => TOKENIZERS.words(text).fill(0) }, WORDS),
    ).toBeUndefined();
  });

  test("the text is that of its version", async () => {
    const writer = await writerOf(TOKENIZERS.words);
    const texts = [builtInCorpus(), ...OWN_WORDS, writer.question(300, writer.prose.from(placeOf(3, 2)))];
    expect([TEXT_VERSION, sha256(texts.join()).slice(0, 12)]).toEqual([2, "1434b6b1b4f9"]);
  });
});

describe("with the server's counts alone", () => {
  test.each([...Object.entries(TOKENIZERS), ["characters", (text) => text]])(
    "every question of one length is within lengthTolerance, counted in %s",
    async (_name, encode) => {
      const property = fc.asyncProperty(
        fc.integer({ min: 100, max: 9000 }),
        fc.nat(),
        async (target, position) => {
          const asked = [];
          const count = async (question) => asked[asked.push(await beyondBare(encode)(question)) - 1];
          const { writer } = await fitLength(WORDS, await estimateCost(WORDS, target, count), target, count);
          const tokens = await beyondBare(encode)(
            writer.question(target, writer.prose.from(placeOf(position))),
          );
          expect(Math.abs(tokens - target)).toBeLessThanOrEqual(lengthTolerance(target));
          expect(Math.max(...asked)).toBeLessThanOrEqual(Math.max(1.05 * target, target + 25));
        },
      );
      await fc.assert(property, { seed: 1, numRuns: 25 });
    },
  );

  test("a server that cuts prompts off is found out", async () => {
    const count = async (question) => Math.min(1026, await beyondBare(TOKENIZERS.words)(question));
    await expect(fitLength(WORDS, await estimateCost(WORDS, 4000, count), 4000, count)).rejects.toThrow(
      "cuts prompts off",
    );
  });

  test("a server whose count never grows shows no cost", async () => {
    expect(await estimateCost(WORDS, 1000, async () => 0)).toBeUndefined();
  });
});

describe("cache modes", async () => {
  const writer = await writerOf(TOKENIZERS.words);
  const USUAL = { endpoint: "chat", system_prompt: null, turns: null, prompt_length: 200, max_tokens: 9 };
  const draw = (settings, own = null, sizes = {}) =>
    Array.from(
      { length: 200 },
      (_, at) =>
        sessionAt({ settings: { ...USUAL, ...settings }, own, sizes: { writer, frame: 20, ...sizes } }, at)
          .turns[0].messages,
    );
  const chat = (content) => ({ messages: [{ role: "user", content }], single: 1 });
  const distinct = (texts) => new Set(texts).size;

  test("defeat makes the first two words unique, and gives each stream a passage of its own", () => {
    const prompts = draw({ prefix_cache: "defeat" }, null, { system: "" });
    expect(distinct(prompts.map((prompt) => promptText(prompt).slice(0, 11)))).toBe(200);
    expect(distinct(prompts.map(([, { content }]) => content))).toBe(200);
  });

  test.each([
    ["the template's own system message", {}, "Be kind", ["system: M\nBe kind", "user: Mine"]],
    ["the user's", { system_prompt: "Be brief" }, "Be kind", ["system: M\nBe brief", "user: Mine"]],
    ["a system message of its own", {}, "", ["system: M", "user: Mine"]],
    ["the question too, where the template is unknown", {}, undefined, ["system: M", "user: M\nMine"]],
    ["the question, where no system message is taken", {}, null, ["user: M\nMine"]],
    ["the question of a conversation that had no system message", { turns: 1 }, "", ["user: M\nMine"]],
    ["a completion's text", { endpoint: "completions" }, "Be kind", ["user: M\nMine"]],
  ])("the marker opens %s", (_, settings, system, shape) => {
    const [prompt] = draw({ prefix_cache: "defeat", ...settings }, [chat("Mine")], { system });
    expect(
      prompt.map(({ role, content }) => `${role}: ${content.replace(/^\(( [a-z]{4}){7}\)/, "M")}`),
    ).toEqual(shape);
  });

  test("shared keeps the start common and the rest unique", () => {
    const shared = writer.paragraph(100, writer.prose.from(0));
    const texts = draw({ prefix_cache: "shared", system_prompt: "Be brief" }, null, { shared: [shared] }).map(
      promptText,
    );
    expect(distinct(texts.map((text) => text.slice(0, shared.length + 9)))).toBe(1);
    expect(distinct(texts.map((text) => text.slice(0, shared.length + 20)))).toBe(200);
  });

  test("reuse sends one generated prompt, or the user's in turn and unchanged", () => {
    expect(distinct(draw({ prefix_cache: "reuse" }).map(promptText))).toBe(1);
    const own = ["a", "b"].map(chat);
    expect(draw({ prefix_cache: "reuse" }, own).slice(0, 3).map(promptText)).toEqual(["a", "b", "a"]);
  });
});
