import { expect, test } from "vitest";
import { compare, formatSummary, report, summarize } from "../../lib/index.js";
import { rowsOf } from "../helpers/figures.js";
import { armRecord, gpuSamples, roundLines, runFile, waves, writeRun } from "../helpers/results.js";

/** Each arm has `lines`, and may have `settings`, a `server`, `cards` and the `watts` of each. */
function runWith(arms) {
  const streams = Object.entries(arms).flatMap(([arm, { lines }], at) => lines({ arm, at: 1e4 * (at + 1) }));
  const rounds = roundLines(streams, ({ arm }) => ({
    gpu_uuids: arms[arm].cards ?? null,
    interleave_id: "turns",
  }));
  const powered = rounds.filter(({ arm }) => arms[arm].watts);
  const records = Object.entries(arms).map(([arm, { server, settings }]) => armRecord(arm, server, settings));
  return writeRun({
    ...{ streams, rounds, run: runFile({ arms: records }) },
    telemetry: gpuSamples(powered, (_, { arm }) => ({
      power_w: arms[arm].watts,
      power_limit_w: arms[arm].watts,
      enforced_limit_w: arms[arm].watts,
    })),
  });
}
const said = async (folder, options) =>
  formatSummary(await summarize(folder, options), "md", { brief: true });
const jitter = (repeat) => 1 + repeat / 1000;

/** Four streams of 100 tokens in 2 s: 200 tok/s. */
const steady = (fields) => waves({ ttft: 20, tokens: 100, max_tokens: 100, ...fields });
const atSpeed = (speed, more) => (fields) =>
  steady({ each: (_, repeat) => ({ speed: speed * jitter(repeat) }), ...more, ...fields });

test("cost and the figures for each GPU and kW are those worked out by hand", async () => {
  const folder = runWith({
    a: { lines: steady, cards: "GPU-0,GPU-1", watts: 250, settings: { price: { per_hour: 1.8 } } },
  });
  const figures = async (price) => (await summarize(folder, { price })).cells[0];
  expect(await figures()).toMatchObject({
    gpu_count: 2,
    output_tok_s_per_gpu: expect.closeTo(100, 6),
    output_tok_s_per_kw: expect.closeTo(400, 0),
    // $3.60 for 720,000 tokens.
    cost_per_million_tokens: expect.closeTo(5, 6),
  });
  // Half a kWh for those.
  expect((await figures({ per_kwh: 0.36 })).cost_per_million_tokens).toBeCloseTo(0.25, 3);
  expect((await figures({ per_hour: 1.8, per_kwh: 0.36 })).cost_per_million_tokens).toBeCloseTo(5.25, 3);
  expect(await said(folder, { price: { per_kwh: 0.36 } })).toContain(
    "The energy in that is of the GPU boards alone.",
  );
});

const machine = (has_gpu) => ({
  machine: { host: "box", arch: "x64", os: "", cpu: "", cores: 2, memory_mib: 1, has_gpu },
});

test.each([
  ["no price", { cards: "GPU-0", watts: 250 }, null, null],
  ["a machine without cards, which is paid for once", { server: machine(false) }, { per_hour: 3.6 }, 5],
  ["the user's count", { settings: { gpu_count: 8 } }, { per_hour: 3.6 }, 40],
  ["cards that were not seen", {}, { per_hour: 3.6 }, null, "Set gpu_count"],
  ["no power", { cards: "GPU-0" }, { per_hour: 3.6, per_kwh: 1 }, null, "was not measured"],
  [
    "the power of one card in eight",
    { cards: "GPU-0", watts: 250, settings: { gpu_count: 8 } },
    { per_kwh: 1 },
    null,
    "was not measured",
  ],
])("the cost with %s", async (_, arm, price, cost, reason = "") => {
  const folder = runWith({ a: { lines: steady, ...arm } });
  const [cell] = (await summarize(folder, { price })).cells;
  expect(cell.cost_per_million_tokens).toEqual(cost && expect.closeTo(cost, 6));
  expect(await said(folder, { price })).toContain(reason);
});

const cardsOf = (name) => ({
  gpus: [
    {
      uuid: "GPU-0",
      name,
      index: 0,
      driver_version: null,
      memory_total_mib: null,
      default_limit_w: null,
      simulated: false,
    },
  ],
});

test("under an SLO the answer is the cheapest arm that meets it, on whatever card", async () => {
  const arm = (speed, per_hour) => ({
    server: cardsOf(`a card of ${speed}`),
    lines: (fields) =>
      [4, 8, 16].flatMap((concurrency) =>
        atSpeed((4 * speed) / Math.sqrt(4 * concurrency), { concurrency })({
          ...fields,
          at: fields.at + 400 * concurrency,
        }),
      ),
    settings: { gpu_count: 1, price: { per_hour } },
  });
  const folder = runWith({ fast: arm(100, 4), cheap: arm(50, 1.2) });
  const cheapest = async (decode_tok_s) =>
    (await summarize(folder, { slo: { decode_tok_s } })).cost.cheapest[0].leaders;
  expect(await cheapest(20)).toMatchObject([
    { arm: "cheap", cell: expect.stringContaining("concurrency=16") },
  ]);
  expect(await cheapest(45)).toMatchObject([
    { arm: "fast", cell: expect.stringContaining("concurrency=16") },
  ]);
  expect(await said(folder, { slo: { decode_tok_s: 45 } })).toContain(
    "fast at concurrency=16 is the cheapest within the SLO",
  );
  const ids = (await report(folder)).figures.map(({ id }) => id);
  expect(ids).toContain("cost_per_million_tokens-by-decode_tok_s");
});

test("a cap that saves energy can cost money, and the sweep says so", async () => {
  const cap = (power_cap_w, speed) => ({
    lines: atSpeed(speed, { power_cap_w }),
    cards: "GPU-0",
    watts: power_cap_w,
  });
  const folder = runWith({ low: cap(200, 40), high: cap(300, 50) });
  const sweepAt = async (price) => (await summarize(folder, { price })).sweeps[0];
  expect(await sweepAt({ per_hour: 2, per_kwh: 0.2 })).toMatchObject({
    most_efficient_caps_w: [200],
    cheapest_caps_w: [300],
  });
  expect(await sweepAt({ per_kwh: 0.2 })).toMatchObject({ cheapest_caps_w: [200] });
  expect(await said(folder, { price: { per_hour: 2 } })).toMatch(
    /300 W is the cheapest: .* at the more efficient 200 W/,
  );
});

/** Answers whose length goes with the prompt. */
const answering = (speed, wordiness, more = () => ({})) => ({
  settings: { ignore_eos: false },
  cards: "GPU-0",
  watts: 200,
  lines: (fields) =>
    waves({
      ...{ repeats: 5, concurrency: 8, max_tokens: 2000, finish_reason: "stop", ...fields },
      each: (index, repeat) => ({
        ...{ speed: speed * jitter(repeat * wordiness), prompt_id: `${repeat}-${index}` },
        tokens: Math.round(wordiness * (100 + 50 * repeat + 10 * index)),
        ...more(index, repeat),
      }),
    }),
});

test("the wordier arm leads in tok/s, and loses by whole answers", async () => {
  const folder = runWith({ terse: answering(50, 1), wordy: answering(60, 1.4) });
  const { cells, headlines, findings } = await summarize(folder);
  expect(cells.map(({ per_answer }) => per_answer.tokens)).toEqual([235, expect.closeTo(329, 6)]);
  expect(cells[0].per_answer.seconds).toBeCloseTo(0.1 + 234 / 50.1, 1);
  expect(cells[0].per_answer.joules).toBeCloseTo(cells[0].power.energy_j / 40, 6);
  const leaders = Object.fromEntries(
    headlines.map(({ metric, leaders }) => [metric, leaders.map(({ arm }) => arm)]),
  );
  expect(leaders).toMatchObject({ answer_s: ["terse"], answer_j: ["terse"], decode_tok_s: ["wordy"] });
  expect(await said(folder)).toContain("terse has the lowest time of an answer");
  expect(findings.map(({ code }) => code)).not.toContain("unequal_work");
  expect((await compare(folder, { baseline: "terse" })).cells[0].metrics).toMatchObject({
    answer_s: { verdict: "worse", ratio: expect.closeTo(1.4 / 1.2, 1) },
    answer_j: { verdict: "worse" },
    decode_tok_s: { verdict: "better" },
  });
  expect(rowsOf(await report(folder), "ratios").find(({ metric }) => metric === "answer_s")).toMatchObject({
    candidate: cells[1].per_answer.seconds,
    verdict: "worse",
  });
});

test("with answers of their own length, the cheapest arm is that of the cheapest answer", async () => {
  const folder = runWith({ terse: { ...answering(50, 1), watts: 0 }, wordy: answering(60, 1.4) });
  const price = { per_hour: 2 };
  const { cells, cost } = await summarize(folder, { price });
  expect((await said(folder, { price })).match(/is the cheapest|In cost of answers/g)).toEqual([
    "is the cheapest",
  ]);
  expect(cost.cheapest).toMatchObject([{ metric: "answer_cost", leaders: [{ arm: "terse" }] }]);
  expect(cells[0].per_answer.cost_per_thousand).toBeCloseTo(
    (235 * cells[0].cost_per_million_tokens) / 1000,
    9,
  );
});

test("a new price is no regression", async () => {
  const [old, recent] = [2, 3].map((per_hour) =>
    runWith({ a: { lines: atSpeed(50), settings: { gpu_count: 1, price: { per_hour } } } }),
  );
  expect((await compare(old, recent)).regressions).toBe(0);
});

test("answers compare on the prompts that both arms finished", async () => {
  const long = (finish_reason) => (index, repeat) =>
    index + repeat === 0 ? { tokens: 1900, finish_reason } : {};
  const folder = runWith({ a: answering(50, 1, long("stop")), b: answering(50, 1, long("length")) });
  expect((await compare(folder, { baseline: "a" })).cells[0].metrics.answer_s.ratio).toBeCloseTo(1, 6);
});

test("with over 5% cut off there is no verdict, and a remedy", async () => {
  const cut = (index) => (index === 7 ? { finish_reason: "length" } : {});
  const folder = runWith({ terse: answering(50, 1), wordy: answering(60, 1.4, cut) });
  expect((await summarize(folder)).headlines.map(({ metric }) => metric)).not.toContain("answer_s");
  expect(await said(folder)).toContain("cut off 13% of those of wordy. Raise max_tokens.");
  const [{ metrics, notes }] = (await compare(folder, { baseline: "terse" })).cells;
  expect([metrics.answer_s, notes.map(({ code }) => code)]).toEqual([
    null,
    expect.arrayContaining(["answers_cut_off"]),
  ]);
});

test("forced lengths have no answers", async () => {
  expect((await summarize(runWith({ a: { lines: steady } }))).cells[0].per_answer).toBeNull();
});
