import { expect, test } from "vitest";
import { compare } from "../../lib/api/compare.js";
import { summarize } from "../../lib/api/summarize.js";
import { formatComparison } from "../../lib/show/text/format-comparison.js";
import { formatSummary } from "../../lib/show/text/format-summary.js";
import { leadOf } from "../../lib/show/text/lead.js";
import { setupLine } from "../../lib/show/text/setup-line.js";
import { seededRandom } from "../../lib/util/random.js";
import { simulateRun } from "../helpers/experiments.js";
import { armRecord, failure, gaussian, runFile, waves, writeRun } from "../helpers/results.js";
import { writeStudy } from "../helpers/study.js";

const lead = async (input, options) => leadOf(await summarize(input, options)).join(" ");
const brief = async (input, format = "table") =>
  formatSummary(await summarize(input), format, { color: false, brief: true });
const drifting = (speed, step = 0.5) => ({ each: (_, repeat) => ({ speed: speed + step * repeat }) });
const quantized = (quantization, fields) =>
  waves({
    arm: `ollama-${quantization}-smollm2:${quantization}`,
    ...{ backend: "ollama", quantization, model: `smollm2:${quantization}`, ...fields },
  });

test("a lone arm is told by its figures under the heaviest load, with their intervals", async () => {
  const lines = [1, 4].flatMap((concurrency) => waves({ concurrency, ...drifting(50) }));
  expect(await lead(lines)).toBe(
    "At concurrency=4, total throughput is 194 tok/s ±2.4%, median TTFT is 100 ms ±0% and median decode speed is 50.5 tok/s ±2.5%.",
  );
});

test("a leader is named with the next best, and a tie is called one", async () => {
  const text = await lead([...quantized("q4_K_M", drifting(80)), ...quantized("q8_0", drifting(50))]);
  expect(text).toMatch(
    /q4_K_M has the highest total throughput: 30\d tok\/s against 194 for q8_0, a ratio of 1\.55\d ±/,
  );
  expect(text.match(/\.( |$)/g)).toHaveLength(2);
  expect(await lead([...quantized("q4_K_M", drifting(50)), ...quantized("q8_0", drifting(50))])).toContain(
    "q4_K_M and q8_0 cannot be told apart in total throughput",
  );
  expect(text).not.toContain("smollm2");
});

test("equal arms seldom get a leader", async () => {
  const noise = gaussian(seededRandom("equal arms"));
  let named = 0;
  for (let trial = 0; trial < 60; trial++) {
    const lines = ["a", "b", "c"].flatMap((arm) => {
      const rounds = [0, 1, 2, 3].map(() => ({
        speed: 50 * (1 + 0.05 * noise()),
        ttft: 100 * (1 + 0.05 * noise()),
      }));
      return waves({ arm, repeats: 4, concurrency: 1, each: (_, repeat) => rounds[repeat] });
    });
    if (/has the (highest|lowest)|leads with/.test(await lead(lines))) named++;
  }
  expect(named).toBeLessThanOrEqual(3);
});

test.each([
  ["one round", { repeats: 1, speed: 80 }, /b measured the highest.*no interval, so it may be chance/],
  [
    "failures",
    { speed: 80, each: (index) => (index === 0 ? failure() : {}) },
    /^At concurrency=4, a has .*no rival, as b did not serve 3 of 12 requests/,
  ],
  ["a simulator", { speed: 80, simulated: true }, /a has .*no rival, as b is simulated/],
  ["shorter answers", { speed: 80, tokens: 11 }, /^(?!.*b has the highest).*no rival, as b made 11/],
])("an arm that is ahead by %s is not called the best", async (_, fields, expected) => {
  expect(await lead([...waves({ repeats: fields.repeats }), ...waves({ arm: "b", ...fields })])).toMatch(
    expected,
  );
});

test("a lone arm's failures stand in its answer, and with nothing else there is none", async () => {
  expect(await lead(waves({ each: (index) => (index ? {} : failure()) }))).toContain(
    "It failed in 3 of 12 streams.",
  );
  expect(await lead(waves({ each: () => failure() }))).toBe("No stream succeeded, so there are no figures.");
});

test("an SLO's answer takes the place of the leaders", async () => {
  const lines = [1, 4].flatMap((concurrency) => waves({ concurrency, ttft: 100 * concurrency }));
  expect(await lead(lines, { slo: { ttft_ms: 200 } })).toMatch(/^SLO: TTFT ≤ 200 ms.* up to concurrency 1\b/);
  const slow = waves({ each: (index) => ({ ttft: 100 + 50 * index }) });
  expect(await lead(slow, { slo: { ttft_ms: 160 } })).toMatch(/Met at no load that was tried: a\.$/);
  expect(formatSummary(await summarize(slow, { slo: { ttft_ms: 160 } }), "md")).toContain(
    "At best, 50% of streams were good.",
  );
});

test("a sweep of 36 cells opens with its caps and fits a screen", async () => {
  const folder = writeStudy({ concurrencies: [4] });
  const lines = (await brief(folder)).trimEnd().split("\n");
  expect(lines[1]).toMatch(
    /^Power caps at concurrency=4, chosen with 95% confidence: The least energy is at 250 W/,
  );
  expect(lines.filter((line) => line.includes("12/12"))).toHaveLength(36);
  expect(lines.length).toBeLessThanOrEqual(50);
  expect(await brief(folder, "md")).toMatch(/^\*\*SIMULATED.*\n\nPower caps at/);
});

test("a larger sweep shows its main workload, and says what it leaves out", async () => {
  const text = await brief(writeStudy({ concurrencies: [1, 2], repeats: 2 }));
  expect(text.match(/ 4\/4 /g)).toHaveLength(36);
  expect(text).not.toContain(" 2/2 ");
  expect(text).toContain("--all adds the other 36 cells");
});

test("a wide interval is told as a factor", async () => {
  const text = await brief(waves({ repeats: 2, ...drifting(50, 10) }));
  expect(text).toMatch(/55\.0\stok\/s\swithin\sa\sfactor\sof\s3\.2/);
  expect(text).toMatch(/ ×3\.0 /);
  expect(text).not.toContain("99%");
});

const machine = { host: "h", os: "Linux", arch: "x64", cpu: "EPYC", cores: 2, memory_mib: 1, has_gpu: false };
const gpu = {
  uuid: "GPU-0",
  index: 0,
  name: "RTX 4090",
  driver_version: "1",
  memory_total_mib: 1,
  default_limit_w: 1,
  simulated: false,
};

test.each([
  [{ machine }, "EPYC with 2 cores, no GPU"],
  [{ machine: { ...machine, has_gpu: true } }, "EPYC with 2 cores, GPU not recorded"],
  [{ machine, gpus: [gpu, { ...gpu, uuid: "GPU-1" }] }, "2 × RTX 4090"],
  [{ machine: null }, "hardware not recorded"],
])(
  "the setup names what the labels leave out, and only the hardware on record (%#)",
  async (server, hardware) => {
    const streams = ["q4_K_M", "q8_0"].flatMap((each) => quantized(each));
    const arms = [...new Set(streams.map(({ arm }) => arm))].map((arm) =>
      armRecord(arm, { version: "0.24.0", ...server }),
    );
    const { setup } = await summarize(writeRun({ streams, run: runFile({ arms }) }));
    expect(setupLine(setup)).toBe(`Setup: smollm2:{q4_K_M,q8_0} on Ollama 0.24.0; ${hardware}.`);
  },
);

test("a cap that all arms share moves from their labels to the setup", async () => {
  const lines = ["a", "b"].flatMap((model) =>
    waves({ arm: `vllm-${model}-250W`, backend: "vllm", model, power_cap_w: 250 }),
  );
  expect(await brief(lines)).toMatch(/^Setup: a and b on vLLM;.* power_cap_w=250;.*\nb +4 /ms);
});

test("a comparison opens with its verdicts, and takes a label for its baseline", async () => {
  const lines = [...quantized("q4_K_M", drifting(80)), ...quantized("q8_0", drifting(50))];
  const comparison = await compare(lines, { baseline: "q8_0" });
  expect(comparison.baseline).toBe("ollama-q8_0-smollm2:q8_0");
  expect(formatComparison(comparison, "md")).toMatch(
    /^q4_K_M against q8_0: better in decode tok\/s \(1\.594 times; 1\.\d+ to 1\.\d+\)/,
  );
});

test("beside a real arm, a simulated one is marked in every answer", async () => {
  const real = waves({ arm: "real", ...drifting(50) });
  const fake = (fields) => waves({ arm: "fake", simulated: true, ...drifting(90), ...fields });
  const caps = [200, 300].flatMap((cap) => fake({ arm: `fake-${cap}W`, power_cap_w: cap }));
  expect(await lead([...real, ...fake()])).toContain("as fake is simulated");
  expect(await lead([...real, ...fake()], { slo: { decode_tok_s: 60 } })).toContain("fake [simulated]");
  expect(await lead([...real, ...caps])).toContain("For fake-{200,300}W [simulated]:");
  expect(await lead(caps)).not.toContain("[simulated]");
});

test("a lone search is named, and marked, only beside other arms", async () => {
  const config = { arm: "fake", search: "concurrency", slo: { ttft_ms: 500 } };
  const server = () => ({ slots: 2, tokens: 100, decode_tok_s: 100, batch_slowdown: 0, prompt: 8 });
  const { streams, run } = await simulateRun(seededRandom(1), config, server);
  const fake = streams.map((line) => ({ ...line, simulated: true }));
  const beside = (others) => lead(writeRun({ streams: [...fake, ...others], run: runFile(run) }));
  expect(await beside([])).toContain("of streams: concurrency 2 meets it");
  expect(await beside(waves({ arm: "real" }))).toContain(
    "of streams: fake [simulated]: concurrency 2 meets it",
  );
});

test("the answer counts the sweeps that ran only under another load", async () => {
  const sweep = (model, concurrency) =>
    [200, 300].flatMap((cap) =>
      waves({ arm: `${model}-${cap}W`, model, power_cap_w: cap, concurrency, ...drifting(cap / 4) }),
    );
  const both = [...sweep("a", 1), ...sweep("a", 8)];
  expect(await lead(both)).not.toContain("more sweep");
  expect(await lead([...both, ...sweep("b", 2), ...sweep("b", 4)])).toContain(
    "The full summary has 1 more sweep.",
  );
});

test("the answer quotes the table's figure and the estimates' ratio, however uneven the rounds", async () => {
  const { headlines, cells } = await summarize([
    ...waves({
      arm: "a",
      repeats: 30,
      each: (_, repeat) => ({ ttft: (repeat % 5 < 3 ? 200 : 800) + repeat / 10 }),
    }),
    ...waves({ arm: "b", repeats: 30, each: (_, repeat) => ({ ttft: 110 + repeat / 10 }) }),
  ]);
  const [a, b] = cells;
  expect(headlines.find(({ metric }) => metric === "ttft_ms")).toMatchObject({
    value: b.ttft_ms.p50,
    runner_up: {
      value: a.ttft_ms.p50,
      ratio: expect.closeTo(b.intervals.ttft_ms.estimate / a.intervals.ttft_ms.estimate, 9),
    },
  });
});

test("between two runs, the margin that is printed is the one that hides their difference", async () => {
  const lines = [
    ...waves({ arm: "a", run_id: "run-a", repeats: 5, ...drifting(56.7, 0.1) }),
    ...waves({ arm: "b", run_id: "run-b", repeats: 5, ...drifting(53.8, 0.1) }),
  ];
  const [{ half_width, runner_up }] = (await summarize(lines)).headlines;
  expect([runner_up.ratio > 1.04, half_width > runner_up.ratio - 1]).toEqual([true, true]);
  expect(await lead(lines)).toContain(`cannot be told apart in total throughput`);
  expect((await lead(lines)).match(/±[\d.]+%/g)).toEqual([`±${(100 * half_width).toFixed(1)}%`]);
  expect(await lead(lines)).toContain("allowing 2.0% a server start");
});

test("an arm that wholly failed is in the answer, and each arm shows its own error", async () => {
  const failing = (arm, error, count) =>
    waves({ arm, each: (index) => (index < count ? failure("http", error) : {}) });
  const lines = [
    ...waves(),
    ...failing("b", "no such model", 4),
    ...failing("c", "out of memory", 1),
    ...failing("d", "out of memory", 1),
  ];
  expect(await lead(lines)).toMatch(/\. Every stream failed for b\.$/);
  expect(await lead(lines, { slo: { ttft_ms: 500 } })).toContain("Every stream failed for b.");
  expect((await summarize(lines)).findings.map(({ evidence }) => evidence)).toEqual([
    expect.stringMatching(/^In b: .*no such model/),
    expect.stringMatching(/^In 2 cells of c and d.*out of memory/),
  ]);
});

test("the Load line has the lengths that were delivered, and the table the usual figures", async () => {
  const text = await brief(waves({ prompt_tokens: 1000, tokens: 90 }));
  expect(text).toContain("on average 1,000 tokens in and 90 out");
  expect(text).toMatch(/prefill +decode +reply .*\n.* req\/s/);
  expect(text).not.toContain("*");
});

test("a comparison marks the side that is simulated, wherever it names it", async () => {
  const arm = (name, speed, fields) => waves({ arm: name, ...drifting(speed), ...fields });
  const text = async (...args) => formatComparison(await compare(...args), "table", { color: false });
  const crossed = ["a", "b"].flatMap((model) =>
    ["q8", "q4"].flatMap((quantization) =>
      arm(`${model}-${quantization}`, 50, { model, quantization, simulated: model + quantization === "aq8" }),
    ),
  );
  const paired = await text(crossed, { by: "quantization", baseline: "q8" });
  expect(new Set(paired.match(/\S+q\d \[simulated\]/g))).toEqual(new Set(["a-q8 [simulated]"]));
  const many = ["base", "c", "d", "e", "f"].flatMap((name) => arm(name, 50));
  const failing = arm("new", 20, { simulated: true, each: (index) => (index ? failure() : {}) });
  expect(await text([...many, ...failing], { baseline: "base" })).toContain("5 cells: new [simulated].");
  const fake = arm("a", 50, { simulated: true });
  expect(await text(fake, arm("a", 50, { run_id: "run-2" }))).toContain(
    "a against its old results [simulated]",
  );
  expect(await text(fake, arm("a", 50, { run_id: "run-2", simulated: true }))).not.toContain("[simulated]");
});

test("the answer names the arms that it does not cover", async () => {
  const pair = [...waves({ arm: "a" }), ...waves({ arm: "b" })];
  expect(await lead([...pair, ...waves({ arm: "c", concurrency: 8 })])).toContain(
    "Not measured under this workload: c.",
  );
  expect(await lead(pair)).not.toContain("Not measured");
});

test("a table that is cut keeps the leader", async () => {
  const lines = Array.from({ length: 40 }, (_, at) =>
    waves({ arm: `arm${at}`, ...drifting(30 + 5 * at, 0.1) }),
  );
  expect(await brief(lines.flat())).toMatch(/^arm39 /m);
});

test("the setup tells quantizations that the arms' names do not", async () => {
  const { setup } = await summarize([
    ...waves({ arm: "a", backend: "ollama", model: "m:q4_K_M", quantization: "q4_K_M" }),
    ...waves({ arm: "b", backend: "vllm", model: "m", quantization: "fp8" }),
  ]);
  expect(setupLine(setup)).toContain("m:q4_K_M on Ollama; m (fp8) on vLLM");
});

test("a comparison's opening tells of a cell that is missing", async () => {
  const old = [1, 16].flatMap((concurrency) => waves({ concurrency, ...drifting(50) }));
  const comparison = await compare(old, waves({ concurrency: 1, run_id: "run-2", ...drifting(80) }));
  const [opening] = formatComparison(comparison, "table", { color: false }).split("Setup");
  expect(opening.replace(/\s+/g, " ")).toMatch(/better in .* cannot be excluded in 1 cell/);
});

test("the setup gives a model's whole name, wherever its quantization stands in it", async () => {
  const models = { awq: "org/Llama-AWQ-INT4", fp8: "other/Llama-FP8" };
  const { setup } = await summarize(
    Object.entries(models).flatMap(([quantization, model]) =>
      waves({ arm: quantization, model, quantization }),
    ),
  );
  expect(setupLine(setup)).toContain("org/Llama-AWQ-INT4 and other/Llama-FP8 on");
});

test("a comparison's table has the summary's figures", async () => {
  // One slow round moves the rounds' geometric mean, and neither the median nor the p90.
  const each = (_, repeat) => ({ ttft: repeat === 0 ? 900 : 100 });
  const lines = [...waves({ concurrency: 4, repeats: 12, each }), ...waves({ arm: "b", concurrency: 4 })];
  const [{ cells }, comparison] = [await summarize(lines), await compare(lines, { baseline: "a" })];
  expect(cells[0].ttft_ms).toMatchObject({ p50: 100, p90: 100 });
  expect(comparison.cells[0].metrics.ttft_ms.baseline).toBeCloseTo(100 * 9 ** (1 / 12));
  expect(formatComparison(comparison, "table", { color: false })).toMatch(
    /TTFT ms +100 +100 .*TTFT p90 ms +100 +100 /s,
  );
});
