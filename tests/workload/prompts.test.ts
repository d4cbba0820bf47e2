import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { promptAt } from "../../lib/workload/cell-prompts.js";
import { fitLength, tolerance } from "../../lib/workload/fit-length.js";
import { promptText } from "../../lib/workload/prompt.js";
import { prose } from "../../lib/workload/prose.js";

const TOKENIZERS = {
  words: (text) => text.match(/\w+|[^\w\s]/g)?.length ?? 0,
  characters: (text) => text.length,
  pieces: (text) => text.match(/ ?\w{1,3}|[^\w ]/g)?.length ?? 0,
};

describe("sizing", () => {
  test.each(Object.entries(TOKENIZERS))(
    "every shuffled prompt is within tolerance, counted in %s",
    async (_name, count) => {
      const property = fc.asyncProperty(fc.integer({ min: 30, max: 9000 }), async (target) => {
        const asked = [];
        const { chars } = await fitLength(target, async (size) => {
          asked.push(20 + count(prose(size, Math.random)));
          return asked.at(-1);
        });
        expect(Math.abs(20 + count(prose(chars, Math.random)) - target)).toBeLessThanOrEqual(
          tolerance(target),
        );
        expect(Math.max(...asked)).toBeLessThanOrEqual(Math.max(1.05 * target, target + 25));
      });
      await fc.assert(property, { seed: 1, numRuns: 40 });
    },
  );

  test("a server that cuts prompts off is found out", async () => {
    expect(
      await fitLength(4000, async (size) => Math.min(1026, TOKENIZERS.words(prose(size)))),
    ).toMatchObject({ truncated: true, tokens: 1026 });
  });

  test.each([null, 7])("a server whose count is always %s gets a labelled estimate", async (count) => {
    const { chars, tokens } = await fitLength(1000, async () => count);
    expect(tokens).toBeNull();
    expect(TOKENIZERS.words(prose(chars))).toBeGreaterThan(900);
  });
});

describe("cache modes", () => {
  const draw = (settings, own = null, shared = 0) =>
    Array.from({ length: 200 }, (_, at) =>
      promptAt({ settings: { system_prompt: null, ...settings }, own, sizes: { own: 900, shared } }, at),
    );
  const chat = (content) => ({ messages: [{ role: "user", content }], single: 1 });
  const distinct = (texts) => new Set(texts).size;

  test("defeat makes the very start unique, also of a system prompt and of the user's own", () => {
    const own = [chat("Mine")];
    const prompts = [
      ...draw({ prefix_cache: "defeat" }),
      ...draw({ prefix_cache: "defeat", system_prompt: "Be brief" }, own),
    ];
    expect(distinct(prompts.map((prompt) => promptText(prompt).slice(0, 3)))).toBe(400);
    expect(promptText(prompts.at(-1))).toMatch(/^\d{12} Be brief\nMine$/);
  });

  test("shared keeps the start common and the rest unique", () => {
    const texts = draw({ prefix_cache: "shared", system_prompt: "Be brief" }, null, 500).map(promptText);
    expect(distinct(texts.map((text) => text.slice(0, 500)))).toBe(1);
    expect(distinct(texts.map((text) => text.slice(0, 530)))).toBe(200);
  });

  test("reuse sends one generated prompt, or the user's in turn and unchanged", () => {
    expect(distinct(draw({ prefix_cache: "reuse" }).map(promptText))).toBe(1);
    const own = ["a", "b"].map(chat);
    expect(draw({ prefix_cache: "reuse" }, own).slice(0, 3).map(promptText)).toEqual(["a", "b", "a"]);
  });
});
