import { describe, expect, test } from "vitest";
import { compare, formatComparison, report, summarize } from "../../lib/index.js";
import { seededRandom } from "../../lib/util/random.js";
import { inProcess } from "../cli/commands/in-process.js";
import { batchedCell, chunkLines } from "../helpers/batching.js";
import {
  armRecord,
  bare,
  failure,
  gaussian,
  roundLines,
  runFile,
  waves,
  writeFile,
  writePoweredRun,
  writeRun,
} from "../helpers/results.js";

const SIZE = { concurrency: 20, repeats: 5 };
const side = (each, fields) => waves({ ...SIZE, each, ...fields });
const cellOf = async (...args) => (await compare(...args)).cells[0];
const textOf = (comparison) => formatComparison(comparison, "table", { color: false }).replace(/\s+/g, " ");

describe("in a closed loop, B sustains 20% more but drains slowly", () => {
  const random = seededRandom("drain");
  const work = { tokens: 200, spread: 0.8, prefill_tok_s: 1e6 };
  const servers = {
    a: { decode_tok_s: 200, batch_slowdown: 0.1 },
    b: { decode_tok_s: 40, batch_slowdown: 0.0035 },
  };
  const lines = Object.entries(servers).flatMap(([arm, server]) =>
    batchedCell(random, {
      arm,
      server: { ...work, ...server },
      load: "closed",
      concurrency: 64,
      duration_s: 30,
    }),
  );
  const sustained = ({ decode_tok_s, batch_slowdown }) => (64 * decode_tok_s) / (1 + 63 * batch_slowdown);

  test.each([
    ["chunk times", () => writeRun({ streams: lines, chunks: chunkLines(lines) })],
    ["lines alone", () => lines],
  ])("with %s, it is better", async (_, input) => {
    const [a, b] = (await summarize(input())).cells;
    expect(b.output_tok_s).toBeLessThan(a.output_tok_s);
    const { metrics, regression } = await cellOf(input(), { baseline: "a" });
    expect([metrics.output_tok_s.verdict, metrics.decode_tok_s.verdict]).toEqual(["better", "better"]);
    expect(metrics.output_tok_s.baseline / sustained(servers.a)).toBeCloseTo(1, 1);
    expect(metrics.output_tok_s.ratio).toBeCloseTo(sustained(servers.b) / sustained(servers.a), 1);
    expect(Object.values(metrics).map((each) => each?.verdict)).not.toContain("worse");
    expect(regression).toBe(false);
  });

  test("its energy leaves out the drain too", async () => {
    const folder = writePoweredRun(
      lines.map((line) => ({ ...line, launch_id: "l", ...(line.arm === "b" && { launch_id: "m" }) })),
    );
    const { metrics } = await cellOf(folder, { baseline: "a" });
    expect(metrics.j_per_token.candidate).toBeCloseTo(299 / metrics.output_tok_s.candidate, 6);
    expect(metrics.j_per_token.verdict).toBe("better");
  });
});

test("a closed loop that only just fails to send again is no regression", async () => {
  const at = (pace) =>
    batchedCell(seededRandom("edge"), {
      server: { tokens: 800, pace },
      load: "closed",
      concurrency: 64,
      duration_s: 30,
    });
  const [before, after] = [at(1.01), at(0.97)];
  expect([before.length > 320, after.length]).toEqual([true, 320]);
  const cell = await cellOf(before, after, { threshold: 0.1 });
  expect([cell.regression, cell.metrics.ttft_ms.unclear_because]).toEqual([false, "unequal_work"]);
  expect((await cellOf(before, at(0.6))).regression).toBe(true);
});

describe("what medians hide is a regression", () => {
  const fifth = (fields) => (index) => (index % 5 === 0 ? fields : {});
  const FROZEN = { speed: 100 / 7, itl_p50_ms: 20, itl_p99_ms: 25, itl_max_ms: 5000 };

  test("TTFT p90 goes from 0.1 to 5.1 s", async () => {
    const random = seededRandom("tail");
    const cell = await cellOf(side(), side(fifth({ ttft: 5100 })));
    expect([cell.regression, cell.metrics.ttft_p90_ms.verdict]).toEqual([true, "worse"]);
    const scattered = await cellOf(
      side(),
      side(() => (random() < 0.2 ? { ttft: 5100 } : {})),
    );
    expect(scattered.shares.slow_start.regression).toBe(true);
  });

  test("a fifth of the streams freeze for 5 s", async () => {
    const comparison = await compare(side(), side(fifth(FROZEN)));
    expect(comparison.cells[0]).toMatchObject({
      metrics: { longest_gap_ms: { verdict: "worse" } },
      shares: { stalled: { baseline: 0, candidate: 0.2, regression: true } },
    });
    expect(textOf(comparison)).toContain("stalled 0% 20% worse");
    expect((await cellOf(bare(side()), bare(side(fifth(FROZEN))))).shares.slow_decode.regression).toBe(true);
  });

  test("all speech stalls", async () => {
    const speech = (underruns) =>
      side(undefined, { backend: "speech", audio_seconds: 5, rtf: 0.4, underruns });
    expect((await cellOf(speech(0), speech(2))).shares.stalled).toMatchObject({
      candidate: 1,
      regression: true,
    });
  });

  test("streams leave the SLO", async () => {
    const [before, after] = [side(), side(fifth({ ttft: 140 }))];
    expect((await cellOf(before, after, { slo: { ttft_ms: 120 } })).shares.missed_slo.regression).toBe(true);
  });

  test("but not one hiccup of a whole round, or a shift of 1% across the SLO's limit", async () => {
    expect(
      (
        await cellOf(
          side(),
          side((_, repeat) => (repeat === 2 ? { itl_max_ms: 400 } : {})),
        )
      ).regression,
    ).toBe(false);
    const shifted = await cellOf(
      side(),
      side(() => ({ ttft: 101 })),
      { slo: { ttft_ms: 100.5 } },
    );
    expect([shifted.shares.missed_slo.candidate, shifted.regression]).toEqual([1, false]);
  });
});

test("two crashes fail the gate, though their rounds were redone, and methods tells of them", async () => {
  const streams = waves({ concurrency: 1 });
  const abandoned = [1, 2].flatMap((nth) =>
    waves({ concurrency: 1, repeats: 1, round_id: `lost-${nth}`, ...failure("truncated") }),
  );
  const events = abandoned.map(({ arm, cell, round_id }) => ({
    ...{ kind: "server_crashed", at: "", launch_id: "launch-1", start_ms: null, message: null },
    ...{ arm, cell, round_id },
  }));
  const crashed = writeRun({ streams, abandoned, run: runFile({ events }) });
  const comparison = await compare(streams, crashed);
  expect(comparison.cells[0]).toMatchObject({ regression: true, shares: { failed: { candidate: 0.4 } } });
  expect(textOf(comparison)).toContain("crashes 0 2 worse");
  expect((await compare(crashed, crashed)).regressions).toBe(0);
  expect((await report(crashed)).methods).toContain(
    "Of 3 requests, none failed in the rounds that were kept. The server crashed 2 times; the figures leave out the 2 rounds that this cut short, in which 2 requests failed.",
  );
  expect((await summarize(crashed, { slo: { ttft_ms: 500 } })).cells[0].goodput.share).toBe(0.6);
});

describe("failures", () => {
  const failing = (count) => side((index, repeat) => (5 * index + repeat < count ? failure() : {}));

  test("have a margin of their own, and an exact test", async () => {
    const cell = await cellOf(side(), failing(19), { threshold: 0.2 });
    // The chance that all 19 of 200 fall on one side: C(100, 19) / C(200, 19).
    expect(cell.shares.failed.p).toBeCloseTo(7.42253532e-7, 14);
    expect(cell.regression).toBe(true);
    expect((await cellOf(side(), failing(19), { failureMargin: 0.2 })).shares.failed.verdict).toBeNull();
  });

  test("of the baseline do not hide a candidate that is three times slower", async () => {
    expect((await cellOf(failing(10), side(undefined, { speed: 17 }))).regression).toBe(true);
  });

  test("count when every cell has a few", async () => {
    const cells = (each) =>
      [1, 2, 3, 4, 5, 6, 7].flatMap((load) => waves({ cell: `c${load}`, concurrency: 2, repeats: 10, each }));
    const { regressions } = await compare(
      cells(),
      cells((index, repeat) => (index === 0 && repeat < 4 ? failure() : {})),
    );
    expect(regressions).toBe(7);
  });

  test("seldom fail the gate when 1% are flaky on both sides", async () => {
    const random = seededRandom("flaky");
    const flaky = () =>
      bare(
        [4, 8, 16].flatMap((concurrency) =>
          waves({ concurrency, repeats: 5, each: () => (random() < 0.01 ? failure() : {}) }),
        ),
      );
    let failed = 0;
    for (let trial = 0; trial < 40; trial++)
      failed += Math.sign((await compare(flaky(), flaky())).regressions);
    expect(failed).toBeLessThanOrEqual(2);
  });
});

describe("with few starts", () => {
  const normal = gaussian(seededRandom("starts"));
  const run = (run_id, pace) =>
    [1, 2, 3, 4, 5, 6, 7].flatMap((concurrency) =>
      waves({
        run_id,
        concurrency,
        repeats: 5,
        each: () => ({ speed: 50 * pace * Math.exp(0.003 * normal()) }),
      }),
    );

  test("4% between two runs is no regression, and the assumed spread is stated", async () => {
    const comparison = await compare(run("old", 1.02), run("new", 0.98));
    expect([comparison.regressions, comparison.inconclusive]).toEqual([0, 0]);
    expect(textOf(comparison)).toContain("The intervals allow 2.0% a start");
    expect(textOf(comparison)).toContain("unclear: needs more server starts");
  });

  test("1.5 times slower than two baseline runs is one", async () => {
    expect((await compare([...run("a", 1.02), ...run("b", 0.98)], run("new", 1 / 1.5))).regressions).toBe(7);
  });

  test("a gate that cannot exclude a gross regression says so, and with --strict exits with 2", async () => {
    const wild = (speeds) =>
      writeFile(waves({ repeats: 2, each: (_, repeat) => ({ speed: speeds[repeat] }) }));
    const paths = [wild([50, 60]), wild([30, 40])];
    const loose = await inProcess(["compare", ...paths, "--fail-on-regression"]);
    expect([loose.exitCode, loose.stdout.replace(/\s+/g, " ")]).toEqual([
      0,
      expect.stringContaining("25% or more cannot be excluded"),
    ]);
    expect((await inProcess(["compare", ...paths, "--strict"])).exitCode).toBe(2);
    expect((await inProcess(["compare", wild([50, 50.1]), wild([50.1, 50]), "--strict"])).exitCode).toBe(0);
    expect((await inProcess(["compare", wild([50, 50.1]), wild([30, 30.1]), "--strict"])).exitCode).toBe(1);
  });

  test("a cell that the new results lack leaves the gate in doubt", async () => {
    expect((await compare([...waves(), ...waves({ concurrency: 8 })], waves())).inconclusive).toBe(1);
  });
});

describe("TTFT 1.5 times longer on each of five prompts", () => {
  const sizes = [30, 4000, 250, 12_000, 900];
  const FILE = { ...armRecord("a", {}, { prompts_file: "p.txt" }), fingerprints: { prompts_file: "f1" } };
  const lines = (factor, order) =>
    waves({
      ...{ concurrency: 1, repeats: 5, prompt_length: null },
      each(_, repeat) {
        const size = sizes[order[repeat]];
        return { prompt_tokens: size, ttft: factor * size * (1 + repeat / 200) };
      },
    });
  function folder(factor, order, { isRecorded = true, record = FILE } = {}) {
    const streams = lines(factor, order);
    const rounds = roundLines(streams, ({ repeat }) => (isRecorded ? { first_prompt: order[repeat] } : {}));
    return writeRun({ streams, rounds, run: runFile({ arms: [record] }) });
  }
  const forth = [0, 1, 2, 3, 4];
  const ttftOf = async (...sides) => (await cellOf(...sides)).metrics.ttft_ms;
  const PAIRED = { verdict: "worse", paired_by: "prompt", ratio: expect.closeTo(1.5) };

  test("is paired by where in the file each round began", async () =>
    expect(await ttftOf(folder(1, forth), folder(1.5, forth.toReversed()))).toMatchObject(PAIRED));

  test("is paired by repeat in folders that did not record that", async () => {
    const old = { isRecorded: false };
    expect(await ttftOf(folder(1, forth, old), folder(1.5, forth, old))).toMatchObject(PAIRED);
  });

  test("is not paired across two prompts files, or from bare lines", async () => {
    const record = { ...FILE, fingerprints: { prompts_file: "f2" } };
    expect((await ttftOf(folder(1, forth), folder(1.5, forth, { record }))).paired).toBe(false);
    expect((await ttftOf(lines(1, forth), lines(1.5, forth))).paired).toBe(false);
  });
});

test("another command, request body or card is named", async () => {
  const folder = (flag, seed, cards) => {
    const streams = waves();
    const settings = { server: { command: ["vllm", "serve", flag] }, extra_body: { seed } };
    const rounds = roundLines(streams, ({ repeat }) => ({ gpu_uuids: cards[repeat] }));
    return writeRun({ streams, rounds, run: runFile({ arms: [armRecord("a", {}, settings)] }) });
  };
  const moved = folder("--enforce-eager", 2, ["GPU-1", "GPU-1", "GPU-2"]);
  const { differences } = await cellOf(folder("--async", 1, ["GPU-1", "GPU-1", "GPU-1"]), moved);
  expect(differences.map(Object.values).reverse()).toEqual([
    ["gpu_uuids", "GPU-1", "GPU-1, GPU-2"],
    ["server.command", "vllm serve --async", "vllm serve --enforce-eager"],
    ["extra_body", '{"seed":1}', '{"seed":2}'],
  ]);
  const { evidence } = (await summarize(moved)).findings.find(({ code }) => code === "unequal_work");
  expect(evidence).toContain("GPU-1 and GPU-2");
});

describe("--by", () => {
  const lines = ["f16", "q4_K_M", "q8_0"].flatMap((quantization, place) =>
    [250, 450].flatMap((cap) =>
      waves({
        ...{
          arm: `${quantization}-${cap}W`,
          quantization,
          power_cap_w: cap,
          speed: (cap / 10) * (1 + place),
        },
        ...{ model: `mistral:7b-${quantization.replace("f", "fp")}`, served_model: null },
      }),
    ),
  );
  const pairsOf = async (by, baseline) =>
    (await compare(lines, { by, baseline })).cells.map((cell) => `${cell.arm} ${cell.baseline.arm}`);

  test("pairs each arm with the one that differs only in that setting", async () => {
    expect(await pairsOf("quantization", "F16")).toEqual([
      "q4_K_M-250W f16-250W",
      "q4_K_M-450W f16-450W",
      "q8_0-250W f16-250W",
      "q8_0-450W f16-450W",
    ]);
    expect(await pairsOf("power_cap_w", "450W")).toEqual(
      ["f16", "q4_K_M", "q8_0"].map((name) => `${name}-250W ${name}-450W`),
    );
    const { stdout } = await inProcess([
      "compare",
      writeFile(lines),
      "--by",
      "quantization",
      "--baseline",
      "f16",
    ]);
    expect(stdout).toContain("q8_0-250W against f16-250W");
    expect(stdout).toContain("A ratio is estimated over rounds");
  });

  test("does not take another model for the baseline", async () => {
    const other = waves({
      arm: "other",
      quantization: "q4_K_M",
      power_cap_w: 250,
      model: "qwen",
      served_model: null,
    });
    const { unmatched } = await compare([...lines, ...other], { by: "quantization", baseline: "f16" });
    expect(unmatched.map(({ arm }) => arm)).toContain("other");
  });

  test("names the settings and the values that there are", async () => {
    await expect(pairsOf("quant", "f16")).rejects.toThrow(
      "They differ in model, quantization and power_cap_w",
    );
    await expect(pairsOf("quantization", "bf16")).rejects.toThrow('"f16", "q4_K_M" and "q8_0"');
  });
});
