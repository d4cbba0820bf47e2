import fc from "fast-check";
import { expect, test } from "vitest";
import { tokenize, tokenizeChat, tokenizeIds } from "../../lib/simulator/tokenizer.js";

test.each([
  ["", 0],
  [" \n\t", 0],
  ["Hello, world!", 4],
  ["in 2024", 5],
  ["ab1cd", 3],
  ["naïve привет", 2],
  ["中文😀", 3],
])("%j has %i tokens", (text, tokens) => {
  expect(tokenize(text).tokens).toBe(tokens);
});

test("counts add up across a space", () => {
  const text = fc.string({ unit: "grapheme" });
  const addsUp = (a, b) => tokenize(`${a} ${b}`).tokens === tokenize(a).tokens + tokenize(b).tokens;
  fc.assert(fc.property(text, text, addsUp), { seed: 1 });
});

test("the chat template adds three tokens a message, and two", () => {
  expect(tokenizeChat(["Be brief", "Hi"])).toMatchObject({ text: "Be brief\nHi", tokens: 3 + 6 + 2 });
});

test("each id is one token", () => {
  expect(tokenizeIds([0, 12345, 7]).tokens).toBe(3);
});
