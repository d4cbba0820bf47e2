import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { planArguments } from "../../lib/cli/settings-flags.js";
import { summarize } from "../../lib/index.js";
import { streambench, tempFolder } from "../helpers/cli.js";
import { planOf, settingsOf } from "../helpers/plans.js";
import { waves, writeFile } from "../helpers/results.js";
import { simulator, startRun } from "../helpers/runs.js";

test.each([
  ["total_s=2.2", 0],
  ["total_s=2s", 1],
  ["itl_ms=25", 0],
  ["itl_ms=23ms,ttft_ms=500", 1],
])("summarize --fail-on-slo --slo %s exits with %i", async (slo, exitCode) => {
  expect(await streambench(["summarize", writeFile(waves()), "--fail-on-slo", "--slo", slo])).toMatchObject({
    exitCode,
  });
});

test("an SLO that is not there, or cannot be judged, does not pass", async () => {
  const path = writeFile(waves({ itl_max_ms: null }));
  for (const slo of [[], ["--slo", "itl_ms=50"]])
    expect((await streambench(["summarize", path, "--fail-on-slo", ...slo])).exitCode).toBe(2);
});

test("under a rate, a reply's time counts from the schedule", async () => {
  const lines = waves({ each: (_, repeat) => ({ t_scheduled: 999 + 100 * repeat }) });
  const [{ goodput }] = (await summarize(lines, { slo: { total_s: 3 } })).cells;
  expect(goodput).toMatchObject({ share: 0, total_p95_s: expect.closeTo(3.1, 6) });
});

test("run --fail-on-slo judges its run, and check takes the same command line", async () => {
  const [{ url }, cwd] = [await simulator({ ttft_ms: 30 }), tempFolder()];
  const flags = "--fail-on-slo --price per_hour=2 --set gpu_count=2 --quiet --format json --all".split(" ");
  const start = (...more) => startRun(cwd, { backend: "vllm", url }, [...flags, ...more]);
  expect([(await start("--out", "none")).exitCode, existsSync(join(cwd, "none"))]).toEqual([2, false]);
  expect((await start("--out", "-", "--slo", "ttft_ms=10")).exitCode).toBe(1);
  const { exitCode, stdout } = await start("--out", "met", "--set", "slo.ttft_ms=60000");
  const [cell] = JSON.parse(stdout).cells;
  expect([exitCode, cell.cost_per_million_tokens]).toEqual([
    0,
    expect.closeTo(4e6 / 3600 / cell.output_tok_s, 6),
  ]);
  const line = ["check", "arms.json", ...flags, "--slo", "ttft_ms=10", "--no-report", "--out", "-"];
  expect(await streambench(line, { cwd })).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining("No problems."),
  });
});

const SERVED = "backend: vllm\nurl: http://127.0.0.1:1\nserver: {command: serve, env: {A: 1}}\n";
const withSets = (config, ...set) => settingsOf(config, planArguments({ _: [], set }).overrides);

test("--set changes one key in every arm, and keeps the others", () => {
  const config = `${SERVED}arms: [{arm: a}, {arm: b, server: other}]`;
  expect(
    withSets(config, "server.env.B=1.10", "server.env.C=x=y: z").map(({ server }) => [
      server.command,
      server.env,
    ]),
  ).toEqual([
    [["serve"], { A: "1", B: "1.10", C: "x=y: z" }],
    [["other"], { B: "1.10", C: "x=y: z" }],
  ]);
  expect(withSets(SERVED, "extra-body.a.top_k=20.0", "extra_body.stop=[x, y]")[0].extra_body).toEqual({
    a: { top_k: 20 },
    stop: ["x", "y"],
  });
  expect(
    withSets(SERVED, "concurrency=1,4", "server.command=serve {concurrency}").map(
      ({ server }) => server.command[1],
    ),
  ).toEqual(["1", "4"]);
  expect(withSets(`${SERVED}search: rate\nslo: {ttft_ms: 5}`, "search.to=50")[0].search).toMatchObject({
    over: "rate",
    to: 50,
  });
});

test("--set with null clears one key, and is itself the value of a key of the user's own", () => {
  const config = "backend: sim\nslo: {ttft_ms: 5, total_s: 9}\nsim: {slots: 2, gpu: {limit_w: 300}}";
  const sets = ["slo.ttft-ms=null", "sim.gpu.limit_w=null", "price.per_kwh=null", "extra_body.seed=null"];
  const { overrides } = planArguments({ _: [], set: sets });
  const { slo, cells } = planOf(config, overrides);
  const { sim, price, extra_body } = cells[0].settings;
  expect({ slo, sim, price, extra_body }).toEqual({
    slo: { total_s: 9 },
    sim: { slots: 2, gpu: {} },
    price: null,
    extra_body: { seed: null },
  });
});

test.each([
  ["server.comand=x", /^--set server: server has no key "comand". Did you mean command/],
  ["sever.command=x", /unknown key "sever.command"/],
  ["repeats.x=1", /^--set repeats: repeats must be a whole number/],
  ["repeats", /--set takes KEY=VALUE/],
])("--set %s is refused", (text, message) => expect(() => withSets(SERVED, text)).toThrow(message));
