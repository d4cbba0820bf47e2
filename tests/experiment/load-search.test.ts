import { expect, test } from "vitest";
import { sloOutcome } from "../../lib/judge/slo-gate.js";
import { searchSections } from "../../lib/show/text/search-sentences.js";
import { seededRandom } from "../../lib/util/random.js";
import { simulateRun } from "../helpers/experiments.js";
import { failure } from "../helpers/results.js";

// A wave's streams beyond the slots wait a second for their first token.
const SERVER = { tokens: 100, decode_tok_s: 100, batch_slowdown: 0, prompt: 8 };

async function searched(config, serverFor, seed = 1) {
  const all = { search: "concurrency", slo: { ttft_ms: 500 }, ...config };
  const run = await simulateRun(seededRandom(seed), all, ({ cell }) => ({
    ...SERVER,
    ...serverFor(cell.settings),
  }));
  const [search] = run.searches;
  expect(run.rounds.length).toBeLessThanOrEqual(run.most);
  expect(new Set(run.rounds.map(({ arm, cell, repeat }) => arm + cell + repeat)).size).toBe(
    run.rounds.length,
  );
  const [{ sentences }] = searchSections({
    searches: run.searches,
    cells: run.cells.map(({ summary }) => summary),
  });
  const answer = search.probes.find(({ level }) => level === search.best);
  const best = run.cells.find(({ arm, cell }) => arm === answer?.arm && cell === answer.cell);
  if (search.status === "found") expect(best.summary.goodput.shown).toBe(true);
  return { ...search, sentence: sentences[0], run };
}

test.each([1, 2, 3, 4, 7, 8, 13, 18])(
  "a server with %i slots is found to take that concurrency",
  async (slots) => {
    expect(await searched({}, () => ({ slots }))).toMatchObject({
      status: "found",
      best: slots,
      lowest_failed: slots + 1,
    });
  },
);

test("the answer is one sentence, and rests on fresh rounds at both ends", async () => {
  const { sentence, probes, decisions } = await searched({}, () => ({ slots: 13 }));
  expect(sentence).toBe("concurrency 13 meets it, and concurrency 14 does not, with 93% good streams.");
  expect(probes.filter(({ fresh_rounds }) => fresh_rounds > 0).map(({ level }) => level)).toEqual([13, 14]);
  expect([...new Set(decisions.map(({ stage }) => stage))]).toEqual(["bracket", "narrow", "confirm", "done"]);
  expect(decisions[1]).toEqual({
    stage: "bracket",
    reason: "1 had 100% good streams, so the load is doubled",
    rounds: [{ level: 2, repeat: 0 }],
  });
});

test("a pass on too few streams to prove the share is not found", async () => {
  const { status, best, sentence } = await searched({ max_repeats: 30 }, () => ({ slots: 1 }));
  expect([status, best]).toEqual(["borderline", 1]);
  expect(sentence).toMatch(/31 streams there show only that 90% or more would be good/);
  expect((await searched({}, () => ({ slots: 4 }))).sentence).not.toMatch(/too few/);
});

test("it says when nothing passed", async () => {
  const { status, best, sentence, rounds } = await searched({}, () => ({ ttft_ms: 900 }));
  expect([status, best]).toEqual(["nothing_passed", null]);
  expect(sentence).toBe("nothing passed: even concurrency 1 misses it, with 0% good streams. Ease the slo.");
  expect(rounds).toBeLessThan(10);
});

test("it says when nothing failed, and stays within its bounds", async () => {
  const { status, best, sentence, probes } = await searched(
    { search: { over: "concurrency", from: 3, to: 20 } },
    () => ({}),
  );
  expect([status, best, probes.map(({ level }) => level)]).toEqual(["nothing_failed", 20, [3, 6, 12, 20]]);
  expect(sentence).toMatch(/nothing failed: concurrency 20 meets it, which is the upper bound/);
});

test("it says when the results are not monotone, and names no load beyond the first miss", async () => {
  const { status, best, lowest_failed, also_met, sentence } = await searched({}, ({ concurrency }) => ({
    slots: 16,
    ttft_ms: concurrency === 4 ? 900 : 10,
  }));
  expect([status, best, lowest_failed, also_met]).toEqual(["not_monotone", 3, 4, [12]]);
  expect(sentence).toMatch(/not monotone/);
});

test("one unlucky round does not end the search", async () => {
  let isFirst = true;
  const server = ({ concurrency }) => {
    const isUnlucky = concurrency === 2 && isFirst;
    isFirst &&= !isUnlucky;
    return { slots: 12, ttft_ms: isUnlucky ? 900 : 10 };
  };
  expect(await searched({}, server)).toMatchObject({ best: 12, lowest_failed: 13, also_met: [] });
});

test("streams that fail are misses, however fast the rest are", async () => {
  const refusing = (lines) =>
    lines.map((line, at) => (at < 6 ? line : { ...line, ...failure("http", "503") }));
  expect(await searched({}, () => ({ lines: refusing }))).toMatchObject({
    status: "found",
    best: 6,
    lowest_failed: 7,
  });
});

test("a load that crashes the server twice has failed", async () => {
  const { best, lowest_failed, sentence } = await searched({}, ({ concurrency }) => ({
    crashes: concurrency > 10,
  }));
  expect([best, lowest_failed]).toEqual([10, 11]);
  expect(sentence).toMatch(/concurrency 11 crashes the server/);
});

test("an overloaded rate fails under an SLO that its streams meet", async () => {
  const config = { search: "rate", load: "constant", duration_s: 30, slo: { ttft_ms: 600_000 } };
  // Four slots, each taken for a second.
  const { status, best, lowest_failed, sentence } = await searched(config, () => ({ slots: 4 }));
  expect(status).toBe("found");
  expect(best).toSatisfy((rate) => rate > 3.6 && rate <= 4);
  expect(lowest_failed).toSatisfy((rate) => rate > 3.9 && rate < 4.6);
  expect(sentence).toMatch(/requests\/s overloads the server/);
});

test("a start that is too high is halved", async () => {
  const { best, decisions } = await searched({ concurrency: 40 }, () => ({ slots: 6 }));
  expect([best, decisions[0].rounds[0].level]).toEqual([6, 40]);
});

test.each([1, 2, 3, 4, 5, 6])(
  "whatever a server does (seed %i), the search ends, within its bounds and rounds",
  async (seed) => {
    const random = seededRandom("erratic", seed);
    const config = { search: { over: "concurrency", from: 2, to: 50 }, max_repeats: 6 };
    const { status, probes, sentence } = await searched(
      config,
      () => ({ ttft_ms: random() < 0.3 ? 900 : 10 }),
      seed,
    );
    expect(status).not.toBe("unfinished");
    expect(probes.filter(({ level }) => level < 2 || level > 50)).toEqual([]);
    expect(sentence).not.toMatch(/undefined|null|NaN|false/);
  },
);

test("crashes that higher loads got through are not put down to the load", async () => {
  let rounds = 0;
  const { status, sentence } = await searched({ search: { over: "concurrency", to: 8 } }, () => ({
    crashes: ++rounds > 4,
  }));
  expect(status).toBe("unstable");
  expect(sentence).toMatch(/the load may not be the cause/);
});

test("an easier slo is not advised where the streams fail", async () => {
  const lines = (own) => own.map((line) => ({ ...line, ...failure() }));
  const { status, sentence } = await searched({}, () => ({ lines }));
  expect([status, sentence]).toEqual(["nothing_passed", expect.stringMatching(/streams failed there/)]);
});

test("a miss that is the client's own gives no capacity, and the cause", async () => {
  const starved = (lines) =>
    lines.map((line, at) => (at < 20 ? line : { ...line, ...failure("client_limit", "EMFILE") }));
  expect(await searched({}, () => ({ slots: 64, lines: starved }))).toMatchObject({
    status: "unconfirmed",
    best: null,
    lowest_failed: null,
    sentence: expect.stringContaining("limit of the client's machine"),
  });
});

test.each([
  [
    "cuts prompts",
    { prompt: 16, lines: (lines) => lines.map((line) => ({ ...line, prompt_length: 256 })) },
    "prompt_truncated",
  ],
  ["answers short", { tokens: 8 }, "made 8.00 tokens a stream"],
])("a server that %s under load gets no capacity, and the cause", async (_, lighter, cause) => {
  const serverFor = ({ concurrency }) => ({ slots: 13, ...(concurrency > 4 ? lighter : {}) });
  expect(await searched({}, serverFor)).toMatchObject({
    status: "unconfirmed",
    best: null,
    sentence: expect.stringContaining(cause),
  });
});

test("a search ends at once if the streams lack the figure that its SLO asks for", async () => {
  const uncounted = (lines) => lines.map((line) => ({ ...line, token_source: "chunks" }));
  expect(await searched({ slo: { decode_tok_s: 5 } }, () => ({ lines: uncounted }))).toMatchObject({
    status: "unconfirmed",
    best: null,
    rounds: 1,
  });
});

// Four slots, each taken for a second, so that a rate over 4 builds a queue.
const RATE = { search: "rate", load: "constant", duration_s: 40, slo: { ttft_ms: 500 } };
const lengthsAt = ({ cells }, arm) =>
  cells.filter((cell) => cell.arm === arm).map(({ settings }) => settings.duration_s);

test("short rounds bracket the edge, and the answer rests on full ones", async () => {
  const { best, lowest_failed, probes, decisions, run } = await searched(RATE, () => ({ slots: 4 }));
  expect(best).toSatisfy((rate) => rate > 3.6 && rate <= 4);
  expect(lowest_failed).toSatisfy((rate) => rate > 3.9 && rate < 4.7);
  expect(decisions.slice(0, 5).map(({ rounds: [{ level, short }] }) => [level, short])).toEqual([
    [0.5, undefined],
    [1, true],
    [2, true],
    [4, true],
    [8, true],
  ]);
  const short = probes.filter((probe) => probe.short);
  expect(lengthsAt(run, "sim").filter((seconds) => seconds === 10)).toHaveLength(short.length);
  for (const probe of short) expect(probe).toMatchObject({ fresh_rounds: 0, outcome: null, meets_slo: null });
});

test("a load that meets the SLO only in short rounds is no answer, and passes no gate", async () => {
  const config = { ...RATE, search: { over: "rate", from: 1, to: 8 } };
  const search = await searched(config, ({ duration_s }) => ({ ttft_ms: duration_s < 40 ? 10 : 900 }));
  expect(search).toMatchObject({ status: "nothing_passed", best: null, lowest_failed: 1 });
  expect(search.probes.some(({ short, share }) => short && share === 1)).toBe(true);
  expect(sloOutcome({ cells: [], searches: [search] })).toEqual({ missed: 1, unjudged: 0 });
});

test.each([
  ["four times too high", 32, 8],
  ["four times too low", 2, 8],
])("short rounds that put the edge %s do not move the answer", async (_, inShort, slots) => {
  const config = { load: "closed", duration_s: 8 };
  const serverFor = ({ duration_s }) => ({ slots: duration_s < 8 ? inShort : slots });
  expect(await searched(config, serverFor)).toMatchObject({ status: "found", best: 8, lowest_failed: 9 });
});

test("a short round too small to judge does not end the search", async () => {
  const blind = (lines) => lines.map((line) => ({ ...line, token_source: "chunks" }));
  const config = { load: "closed", duration_s: 8, slo: { ttft_ms: 500, decode_tok_s: 5 } };
  const serverFor = ({ duration_s }) => ({ slots: 4, ...(duration_s < 8 && { lines: blind }) });
  expect(await searched(config, serverFor)).toMatchObject({ status: "found", best: 4 });
});

test.each([1, 2])("a load that crashed the server in %i of its short rounds cannot pass", async (crashes) => {
  let left = crashes;
  const serverFor = ({ concurrency }) => ({ slots: 16, crashes: concurrency === 16 && left-- > 0 });
  const { best, run } = await searched({ load: "closed", duration_s: 8 }, serverFor);
  expect([best, run.run.events.length]).toEqual([15, crashes]);
});

test("a load that just meets the SLO does not take all its rounds", async () => {
  const { status, best, rounds } = await searched({}, () => ({ slots: 100 }));
  expect([status, best >= 100 && best <= 105, rounds < 45]).toEqual(["found", true, true]);
});

test.each([1, 2, 3, 4])("with two rounds a load (seed %i), the ends stay near the edge", async (seed) => {
  const config = { search: "rate", duration_s: 20, repeats: 2, max_repeats: 2, slo: { ttft_ms: 500 } };
  const { probes } = await searched(config, () => ({ slots: 4, spread: 0.5 }), seed);
  expect(probes.filter(({ short, level }) => !short && level > 6)).toEqual([]);
});
