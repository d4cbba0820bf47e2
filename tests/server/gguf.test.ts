import { expect, test } from "vitest";
import { vocabularyOf } from "../../lib/server/kinds/gguf.js";
import { Tokenizers } from "../../lib/server/tokenizers.js";

const vocabularyWith = (fields) =>
  vocabularyOf(
    Object.fromEntries(Object.entries(fields).map(([name, value]) => [`tokenizer.ggml.${name}`, value])),
  );

async function cut(fields, text) {
  const tokenizers = new Tokenizers();
  const ids = await (await tokenizers.of(vocabularyWith(fields))).encode(text);
  await tokenizers.close();
  return ids.map((id) => fields.tokens[id]);
}

const BPE = {
  model: "gpt2",
  tokens: ["a", "b", "Ġ", "1", "2", "ab", "Ġab", "12", "ba", "<end>"],
  token_type: [1, 1, 1, 1, 1, 1, 1, 1, 1, 3],
  merges: ["a b", "Ġ ab", "1 2"],
};

test.each([
  ["llama-bpe", ["ba", "Ġab", "12", "<end>"], false],
  ["qwen2", ["b", "a", "Ġab", "1", "2", "<end>"], false],
  ["smollm", ["b", "a", "Ġab", "1", "2", "<end>"], false],
  ["gpt-4o", ["b", "a", "Ġab", "12", "<end>"], false],
  ["tekken", ["ba", "Ġab", "1", "2", "<end>"], false],
  ["yet-to-come", ["b", "a", "Ġab", "12", "<end>"], true],
])("a vocabulary splits as %s does", async (pre, tokens, isApproximate) => {
  expect(await cut({ ...BPE, pre }, "ba ab12<end>")).toEqual(tokens);
  expect(vocabularyWith({ ...BPE, pre }).isApproximate).toBe(isApproximate);
});

test("SentencePiece joins by score, and spells out in bytes what it lacks", async () => {
  const tokens = ["<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"];
  const scores = [0, 0, -9, -9, -9, -9, -2, -1, -3];
  expect(await cut({ model: "llama", tokens, scores }, " abcé")).toEqual(["▁a", "bc", "<0xC3>", "<0xA9>"]);
});

test("of two merges with one score, the leftmost comes first", async () => {
  const tokens = ["a", "b", "c", "bc", "ab"];
  expect(await cut({ model: "llama", tokens, scores: [0, 0, 0, -1, -1] }, "abc")).toEqual(["ab", "c"]);
});

test.each([{}, { model: "t5", tokens: ["a"], scores: [0] }, { model: "gpt2", tokens: null, merges: null }])(
  "%j gives no tokenizer",
  (fields) => expect(vocabularyWith(fields)).toBeUndefined(),
);
