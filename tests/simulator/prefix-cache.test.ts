import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixCache } from "../../lib/simulator/models.js";
import { BLOCK_TOKENS, tokenize } from "../../lib/simulator/tokenizer.js";

const promptOf = (letters) =>
  tokenize(`${[...letters].map((letter) => `${letter} `.repeat(BLOCK_TOKENS)).join("")}end`);

function sharedLength(a, b) {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

test("a hit is the longest start shared with any earlier prompt", () => {
  const texts = fc.array(fc.stringMatching(/^[ab]{0,6}$/), { maxLength: 20 });
  const property = fc.property(texts, (all) => {
    const cache = new PrefixCache();
    for (const [index, text] of all.entries()) {
      const blocks = Math.max(0, ...all.slice(0, index).map((earlier) => sharedLength(text, earlier)));
      expect(cache.use(promptOf(text))).toBe(blocks * BLOCK_TOKENS);
    }
  });
  fc.assert(property, { seed: 1 });
});

test("old prompts are forgotten, unless they are still in use", () => {
  const cache = new PrefixCache();
  cache.use(promptOf("aa"));
  for (let round = 0; round < 6; round++) {
    cache.use(promptOf("bb"));
    cache.use({
      tokens: 2 ** 23,
      blocks: Array.from({ length: 2 ** 19 }, (_, index) => round * 2 ** 19 + index),
    });
  }
  expect([cache.use(promptOf("aa")), cache.use(promptOf("bb"))]).toEqual([0, 2 * BLOCK_TOKENS]);
});
