import { describe, expect, test } from "vitest";
import { compare, formatSummary, report, summarize } from "../../lib/index.js";
import { shownIn } from "../helpers/figures.js";
import {
  armRecord,
  failure,
  firstCell,
  roundLines,
  runFile,
  waves,
  writePoweredRun,
  writeRun,
} from "../helpers/results.js";

const codesOf = ({ findings }) => findings.map(({ code }) => code);
const LIMIT = { power_limit_w: 175, enforced_limit_w: 175 };

describe("a reading that cannot be true", () => {
  const drawing = (watts) =>
    writePoweredRun(waves(), (t, { repeat }) => ({ ...LIMIT, power_w: watts(t, repeat) }));

  test.each([
    ["throughout", () => 751],
    ["once", (t, repeat) => (repeat === 1 && t < 0.1 ? 751 : 170)],
    ["below zero", () => -5],
    ["of nothing at all", () => 0],
  ])("a draw beyond the card's limit, %s, gives no energy", async (_, watts) => {
    const summary = await summarize(drawing(watts));
    expect(summary.cells[0]).toMatchObject({
      power: null,
      intervals: { j_per_token: null },
      ttft_ms: { p50: 100 },
    });
    expect(codesOf(summary)).toEqual(["impossible_reading"]);
  });

  test("is named with its bound, and honest overshoot is not one", async () => {
    expect((await summarize(drawing(() => 751))).findings[0].evidence).toContain(
      "751 W, where no more than 350 W",
    );
    const { power, findings } = await firstCell(drawing((t) => (t < 0.3 ? 340 : 170)));
    expect([power.j_per_token > 0, findings]).toEqual([true, []]);
  });

  test("in the idle baseline gives no energy above idle", async () => {
    const { power } = await firstCell(writePoweredRun(waves(), () => ({}), {}, { power_w: 751, ...LIMIT }));
    expect(power).toBeNull();
  });

  test.each([
    [{ cached_tokens: 1843 }, { cache_hit_share: null, prefill_tok_s: null }],
    [{ cached_tokens: -1 }, { cache_hit_share: null, prefill_tok_s: null }],
    [{ server_prefill_ms: -80 }, { prefill_tok_s: null }],
    [{ server_prefill_ms: 8e7 }, { prefill_tok_s: null }],
    [{ server_prefill_ms: 1500 }, { prefill_tok_s: null }],
    [{ server_load_ms: -3 }, { server_load_ms: null }],
    [{ server_queue_ms: 6e4 }, { server: null }],
    [{ draft_tokens: 10, accepted_draft_tokens: 11 }, { server: null }],
  ])("%j in one stream voids what rests on it, and no more", async (fields, voided) => {
    const cell = await firstCell(
      waves({ cached_tokens: 0, each: (index, repeat) => (index + repeat === 0 ? fields : {}) }),
    );
    expect(cell).toMatchObject({ ...voided, decode_tok_s: { p50: 50 }, ttft_ms: { p50: 100 } });
    expect(codesOf(cell).filter((code) => code !== "synthetic_text")).toEqual(["impossible_reading"]);
  });

  test("of a card's other sensors voids only its own figure", async () => {
    const { power, findings } = await firstCell(writePoweredRun(waves(), () => ({ temperature_c: 511 })));
    expect([power.gpus[0].temperature_c, power.mean_w, findings[0].code]).toEqual([
      null,
      expect.closeTo(299),
      "impossible_reading",
    ]);
  });

  test("shows in a figure of the metrics page that leaves its range", async () => {
    const streams = waves();
    const rounds = roundLines(streams, () => ({ page_draft_tokens: 100, page_accepted_draft_tokens: 180 }));
    const cell = await firstCell(writeRun({ streams, rounds }));
    expect([cell.server, cell.findings[0].message]).toEqual([null, expect.stringContaining("180%")]);
  });

  test("is a prompt of many times the context, or a draw beyond any card's", async () => {
    const run = runFile({ arms: [armRecord("a")] });
    run.arms[0].server = { ...run.arms[0].server, context_length: 4096 };
    const cell = await firstCell(writeRun({ streams: waves({ prompt_tokens: 900_000 }), run }));
    expect([cell.prompt_tokens, cell.prefill_tok_s, codesOf(cell)]).toEqual([
      null,
      null,
      ["impossible_reading"],
    ]);
    const untold = { power_w: 7510, power_limit_w: null, enforced_limit_w: null };
    expect((await firstCell(writePoweredRun(waves(), () => untold))).power).toBeNull();
  });

  test("of cached tokens does not clear the arm of having used the cache", async () => {
    const cached = waves({
      ttft: 20,
      each: (index, repeat) => ({ cached_tokens: index + repeat ? 1000 : 1843 }),
    });
    const { metrics } = (await compare(waves({ cached_tokens: 0 }), cached)).cells[0];
    expect(metrics.ttft_ms).toMatchObject({ verdict: "unclear", unclear_because: "unequal_work" });
  });

  test("is not a prompt that was cached whole", async () => {
    const cell = await firstCell(waves({ cached_tokens: 1024, prefix_cache: "reuse" }));
    expect([cell.cache_hit_share, cell.findings]).toEqual([1, []]);
  });
});

test("an idle card's energy is in no figure, answer, chart or verdict", async () => {
  const folder = writePoweredRun([...waves(), ...waves({ arm: "b", at: 2000 })], () => ({
    utilization_pct: 0,
    power_w: 40,
  }));
  const summary = await summarize(folder);
  expect([codesOf(summary), summary.cells.map(({ power }) => power)]).toEqual([["gpu_idle"], [null, null]]);
  expect(formatSummary(summary, "md")).not.toContain("J/tok");
  expect((await compare(folder, { baseline: "a" })).cells[0].metrics.j_per_token).toBeNull();
  expect(shownIn(await report(folder))).not.toContain("J/tok");
});

describe("with no usage, and four tokens a chunk at 200 tok/s", () => {
  const uncounted = (fields) =>
    waves({
      token_source: "chunks",
      prompt_tokens: null,
      max_tokens: 404,
      text_chars: 1616,
      speed: 50,
      ...fields,
    });

  test("there is no speed in tokens to miss an SLO", async () => {
    const { cells, goodput } = await summarize(writePoweredRun(uncounted()), { slo: { decode_tok_s: 100 } });
    expect(cells[0]).toMatchObject({
      decode_tok_s: null,
      output_tok_s: null,
      completion_tokens: null,
      goodput: null,
    });
    expect([goodput, cells[0].power.j_per_token, cells[0].decode_chars_s.p50]).toEqual([null, null, 800]);
    expect((await firstCell(uncounted(), { slo: { ttft_ms: 200 } })).goodput).toMatchObject({
      share: 1,
      output_tok_s: null,
    });
  });

  test("the answer says that the SLO cannot be judged", async () => {
    const text = formatSummary(await summarize(uncounted(), { slo: { decode_tok_s: 100 } }), "md", {
      brief: true,
    });
    expect(text).toContain("The SLO cannot be judged for a");
  });

  test("shorter answers are less work, but fewer chunks or shorter words alone are not", async () => {
    const barOf = async (fields) =>
      (await compare(uncounted(), uncounted({ ttft: 50, ...fields }))).cells[0].metrics.ttft_ms
        .unclear_because;
    const cases = [{ tokens: 21, text_chars: 336 }, { tokens: 21 }, { text_chars: 1300 }];
    expect(await Promise.all(cases.map(barOf))).toEqual(["unequal_work", null, null]);
  });

  test("a load that cannot be judged ends the curve", async () => {
    const lines = [20, 40, 80].flatMap((concurrency) =>
      waves({ concurrency, token_source: concurrency === 40 ? "chunks" : "server" }),
    );
    const summary = await summarize(lines, { slo: { decode_tok_s: 10 } });
    expect(summary.goodput.capacity).toMatchObject([{ highest_concurrency: 20, at_least: false }]);
    expect(formatSummary(summary, "md", { brief: true })).toContain(
      "No answer at concurrency 40, which lacks a figure",
    );
  });

  test("arms are compared in characters", async () => {
    const { metrics, regression } = (await compare(uncounted(), uncounted({ speed: 25 }))).cells[0];
    expect([metrics.decode_tok_s, metrics.decode_chars_s.verdict, regression]).toEqual([null, "worse", true]);
  });
});

test("requests of a trace that were not sent are misses", async () => {
  const streams = waves({
    concurrency: 40,
    load: "trace",
    each: (index) => ({ concurrency: null, at: 1000 + index }),
  });
  const folder = (requests_skipped) =>
    writeRun({
      streams,
      rounds: roundLines(streams, () => ({ requests_skipped })),
      run: runFile({ arms: [armRecord("a")] }),
    });
  const slo = { ttft_ms: 500 };
  expect((await firstCell(folder(0), { slo })).goodput).toMatchObject({
    share: 1,
    meets_slo: true,
    shown: true,
  });
  expect((await firstCell(folder(10), { slo })).goodput).toMatchObject({
    share: 0.8,
    meets_slo: false,
    shown: false,
  });
  expect((await compare(folder(0), folder(10))).cells[0].shares.failed.regression).toBe(true);
});

describe("streams without a decode speed", () => {
  const goodputOf = async (each) =>
    (await firstCell(waves({ concurrency: 20, each }), { slo: { decode_tok_s: 10 } })).goodput;

  test("do not make a cell miss", async () =>
    expect(await goodputOf((index) => (index < 2 ? { decode_tok_s: null } : {}))).toBeNull());

  test("do not hide that the others miss", async () =>
    expect(await goodputOf((index) => (index < 2 ? { decode_tok_s: null } : { speed: 5 }))).toMatchObject({
      meets_slo: false,
    }));

  test("are good if they had only one token to make", async () =>
    expect(await goodputOf((index) => (index < 2 ? { tokens: 1, decode_tok_s: null } : {}))).toMatchObject({
      share: 1,
    }));
});

describe("the higher of two speedups of a trace", () => {
  async function outcomeOf(each) {
    const replay = (speedup, own) =>
      waves({
        concurrency: 40,
        load: "trace",
        prompt_chars: 4000,
        each: (index) => ({
          speedup,
          concurrency: null,
          cell: `speedup=${speedup},prompt_length=trace,max_tokens=trace`,
          ...own(index),
        }),
      });
    const { goodput } = await summarize([...replay(1, () => ({})), ...replay(2, each)], {
      slo: { ttft_ms: 500 },
    });
    return goodput.capacity[0].loads[1].outcome;
  }
  const LIMIT = failure("client_limit", "EMFILE");

  test.each([
    [
      "met",
      "was asked for less",
      () => ({ tokens: 51, max_tokens: 51, prompt_chars: 2000, prompt_tokens: 512, prompt_length: 512 }),
    ],
    ["void", "made less than even that", () => ({ tokens: 21, max_tokens: 51 })],
    ["void", "lost streams to the client's limit", (index) => (index < 8 ? LIMIT : {})],
    ["missed", "lost one so, and was slow in the rest", (index) => (index < 1 ? LIMIT : { ttft: 9000 })],
  ])("is %s if it %s", async (outcome, _, each) => expect(await outcomeOf(each)).toBe(outcome));
});
