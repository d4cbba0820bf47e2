import fc from "fast-check";
import { sum } from "simple-statistics";
import { expect, test } from "vitest";
import { divergenceOf, klLowerBound, pairedLines } from "../../lib/figures/divergence.js";
import { completionLogprobs, ranked } from "../../lib/protocols/logprobs.js";
import { normal, seededRandom } from "../../lib/util/random.js";

const listOf = (shares, count = 20) =>
  ranked(
    shares
      .map((share, at) => ({ token: ` t${at}`, logprob: Math.log(share) }))
      .sort((a, b) => b.logprob - a.logprob)
      .slice(0, count),
    "",
  );
const lineOf = (shares, at, fields) => {
  const list = listOf(shares);
  const place = { prompt_index: Math.floor(at / 10), position: at % 10, prompt_tokens: 5 + at };
  return { ...place, text: list.tokens[0], ...list, ...fields };
};
const linesOf = (fieldsAt = () => ({}), shares = [0.6, 0.3, 0.1]) =>
  Array.from({ length: 100 }, (_, at) => lineOf(shares, at, fieldsAt(at)));

test("the bound is never above the true divergence, and is that where the lists hold every token", () => {
  const weights = fc.array(fc.tuple(fc.integer({ min: 1, max: 1000 }), fc.integer({ min: 1, max: 1000 })), {
    minLength: 2,
    maxLength: 20,
  });
  fc.assert(
    fc.property(weights, fc.integer({ min: 1, max: 20 }), (pairs, count) => {
      const [p, q] = [0, 1].map((side) =>
        pairs.map((pair) => pair[side] / sum(pairs.map((each) => each[side]))),
      );
      const truth = sum(p.map((share, at) => share * Math.log(share / q[at])));
      expect(klLowerBound(listOf(p, count), listOf(q, count)).kl).toBeLessThanOrEqual(truth + 1e-9);
      expect(klLowerBound(listOf(p), listOf(q)).kl).toBeCloseTo(truth, 9);
    }),
    { seed: 1 },
  );
});

test("what is not in both lists is one outcome, even where the model's list adds up to 1", () => {
  const { kl, shared } = klLowerBound(listOf([0.5, 0.3, 0.2], 2), listOf([0.5, 0.1, 0.4], 2));
  expect([kl, shared]).toEqual([0, 0.5]);
  expect(klLowerBound(listOf([0.9, 0.1]), listOf([1])).kl).toBeCloseTo(
    0.9 * Math.log(0.9) + 0.1 * Math.log(1e4),
  );
});

test("tokens are matched by their bytes, and those that collide, or are no whole text, are not matched", () => {
  const top_logprobs = [
    { token: " ", bytes: [32], logprob: -1 },
    { token: " ", bytes: [32, 226, 128], logprob: -2 },
    { token: "?", bytes: [195, 169], logprob: -3 },
    ...[-4, -5].map((logprob) => ({ token: "x", logprob })),
    { token: "<|im_end|>", logprob: -6 },
    { token: "", bytes: [], logprob: -7 },
  ];
  const top = completionLogprobs.read({ choices: [{ logprobs: { content: [{ top_logprobs }] } }] });
  expect(ranked(top, " ").tokens).toEqual([" ", null, "é", null, null, null, null]);
});

test("of two equals, the first is the one that the server chose", () => {
  const top = completionLogprobs.read({ choices: [{ logprobs: { top_logprobs: [{ a: -1, 1: -1 }] } }] });
  expect(ranked(top, "a").tokens).toEqual(["a", "1"]);
});

test.each([
  ["another tokenizer", (at) => ({ prompt_tokens: 5 + at + (at % 3) }), /another tokenizer/],
  ["a start token", (at) => ({ prompt_tokens: 6 + at }), /1 token longer.*start token/],
  ["no counts", () => ({ prompt_tokens: null }), /does not count/],
  ["lists that are missing", (at) => at % 4 === 0 && { tokens: [], logprobs: [] }, /no logprobs at 25%/],
  ["replies without text or list", () => ({ text: "", tokens: [], logprobs: [] }), /no logprobs at 100%/],
  ["tokens without their space", () => ({ tokens: ["t0", "t1", "t2"], text: "t0" }), /leading space/],
  ["a vocabulary's own spelling", () => ({ tokens: ["▁t0", " t1", "▁t2"] }), /spell tokens otherwise/],
  ["probabilities after sampling", () => ({ logprobs: [0, -9999, -9999] }), /after sampling/],
  ["probabilities in place of logarithms", () => ({ logprobs: [0.6, 0.3, 0.1] }), /more than 1/],
])("%s: a reason, and no number", (_, fieldsAt, reason) => {
  expect(pairedLines(linesOf(), linesOf(fieldsAt))).toMatch(reason);
});

test("the odd position that is read otherwise is left out, while a model that ends its text there disagrees", () => {
  const model = linesOf((at) =>
    at < 4 ? { prompt_tokens: 1 } : at < 16 && { text: "", tokens: [], logprobs: [] },
  );
  expect(divergenceOf(pairedLines(linesOf(), model))).toMatchObject({
    positions: 96,
    top1_agreement: 84 / 96,
    top1_missing: 12 / 96,
  });
});

test("full agreement still has an interval, and one prompt has none", () => {
  const pairs = pairedLines(linesOf(), linesOf());
  const { low, high } = divergenceOf(pairs).intervals.top1_agreement;
  // Wilson's bound for 100 of 100, with t for nine degrees of freedom.
  expect([low, high]).toEqual([expect.closeTo(100 / (100 + 2.262157 ** 2), 5), 1]);
  expect(divergenceOf(pairs.slice(0, 10)).intervals.top1_agreement).toEqual({
    estimate: 1,
    low: null,
    high: null,
  });
});

test("the intervals cover the truth where prompts differ, and a few positions hold most of the divergence", () => {
  const [random, trials, covered] = [seededRandom("fidelity"), 300, { top1_agreement: 0, kl_lower_bound: 0 }];
  const truth = { top1_agreement: 0.9, kl_lower_bound: 0.01 * Math.exp((0.5 ** 2 + 1) / 2) };
  for (let trial = 0; trial < trials; trial++) {
    const pairs = Array.from({ length: 32 }, (_, prompt_index) => {
      const [rate, level] = [0.2 * random(), 0.5 * normal(random)];
      return Array.from({ length: 20 }, () => {
        // With all of the reference's probability on one token, the divergence is minus the model's logarithm of it.
        const logprob = -0.01 * Math.exp(level + normal(random));
        const other =
          random() < rate
            ? { tokens: ["b", "a"], logprobs: [-9, logprob] }
            : { tokens: ["a"], logprobs: [logprob] };
        return { own: { prompt_index, tokens: ["a"], logprobs: [0] }, other };
      });
    });
    for (const [name, { low, high }] of Object.entries(divergenceOf(pairs.flat()).intervals))
      covered[name] += low <= truth[name] && truth[name] <= high;
  }
  expect(Math.min(...Object.values(covered)) / trials).toBeGreaterThan(0.92);
});
