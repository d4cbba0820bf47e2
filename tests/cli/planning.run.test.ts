import { appendFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../../lib/host/ports.js";
import { dryRun, run, UsageError } from "../../lib/index.js";
import { ROOT, streambench, tempFolder } from "../helpers/cli.js";
import { cardsIn, managedServer } from "../helpers/managed.js";
import { BRIEF, processesIn, readRun, runBriefly, simulator, startRun, useStateIn } from "../helpers/runs.js";
import { inProcess } from "./commands/in-process.js";

function emptyWorkingFolder() {
  const [before, cwd] = [process.cwd(), tempFolder()];
  useStateIn(cwd);
  process.chdir(cwd);
  onTestFinished(() => process.chdir(before));
  return cwd;
}

test("flags alone make a run; commas split only those that sweep; the summary is the only stdout", async () => {
  const cwd = tempFolder();
  const flags =
    "--backend sim --concurrency 1,2 --max-tokens=4 --repeats 1 --no-probe --prefix-cache reuse --format json --out run --telemetry-hz 0 --no-report --save-text";
  const { exitCode, stdout, stderr } = await streambench(["run", ...flags.split(" "), "--prompt", "a, b"], {
    cwd,
  });
  expect(exitCode).toBe(0);
  expect(JSON.parse(stdout).cells.map((cell) => cell.concurrency)).toEqual([1, 2]);
  expect(readRun(join(cwd, "run")).run.arms[0].settings).toMatchObject({ prompt: "a, b", probe: false });
  expect(stderr).toMatch(/\[2\/2\] sim .* ETA \d/);
});

test("failed streams make the exit code 1, and stand beside the figures", async () => {
  const { exitCode, stdout } = await startRun(tempFolder(), {
    backend: "vllm",
    url: (await simulator({ fault: "in_band_error", fault_after: 4 })).url,
    concurrency: 10,
  });
  expect(exitCode).toBe(1);
  expect(stdout).toContain("4/10");
});

test.each([
  ["run", /Give an arms file, or flags/],
  ["run --backend sim -q", /Unknown flag --q. --help lists the flags/],
  ["run --backend sim --concurency 4", /Unknown flag --concurency. Did you mean --concurrency\?/],
  ["run --backend sim --concurrency 1 4", /4: cannot read the arms file/],
  ["run --backend sim --concurrency 99999999", /from 1 to 640,000/],
  ["run --backend sim --server x", /Put it in an arms file/],
  ["run --backend sim --shard 2/2 --out x", /I from 0/],
  ["verify .", /holds no run.json/],
])("`%s` exits with 2, and makes nothing", async (line, message) => {
  const cwd = emptyWorkingFolder();
  expect(await inProcess(line.split(" "))).toEqual({
    exitCode: 2,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
  expect(readdirSync(cwd)).toEqual([]);
});

test.each([
  [{}, { shard: "0/2" }, /needs --out/],
  [{}, { resume: true }, /no run named "run"/],
  [{ api_key_env: "NOT_SET_ANYWHERE" }, {}, /NOT_SET_ANYWHERE, which is not set/],
])("%j with %j is bad usage, and makes nothing", async (settings, options, message) => {
  const cwd = emptyWorkingFolder();
  const error = await run({ backend: "sim", ...settings }, options).catch((error) => error);
  expect(error).toBeInstanceOf(UsageError);
  expect(error.message).toMatch(message);
  expect(readdirSync(cwd)).toEqual([]);
});

test("the weekend sweep is short, and its dry run shows every step and touches nothing", async () => {
  const cwd = tempFolder();
  const file = join(ROOT, "arms/ollama-vs-vllm.yaml");
  const { stdout } = await streambench(["run", file, "--dry-run"], { cwd });
  expect(readFileSync(file, "utf8").split("\n").length).toBeLessThan(40);
  expect(stdout).toContain("30 arms, 210 cells, 1,050 rounds, 19,050 streams, 4 server starts.");
  expect(stdout).toMatch(/^start {2}vllm serve .\/models\/mistral-7b-awq/m);
  expect(stdout).toMatch(/^cap .*nvidia-smi -i GPU -pl auto2$/m);
  expect(stdout).toContain("auto1 is set in watts");
  expect(readdirSync(cwd)).toEqual([]);
});

test("a dry run's order is the run's", async () => {
  const config = {
    backend: "vllm",
    url: (await simulator()).url,
    concurrency: [1, 2, 3],
    repeats: 3,
    plan_seed: 5,
  };
  const stdout = (await dryRun({ ...BRIEF, ...config })).join("\n");
  expect((await runBriefly(config)).rounds.map(({ cell }) => cell)).toEqual(stdout.match(/concurrency=\S+/g));
});

test("check reports all problems together, and leaves nothing behind", async () => {
  const cwd = tempFolder();
  const { nvidia_smi, limits } = await cardsIn(cwd);
  const sound = {
    arm: "sound",
    ...(await managedServer({ models: ["m"], context_length: 512 })),
    nvidia_smi,
    power_cap_w: 200,
    model: "m",
  };
  const check = (arms) => {
    writeFileSync(join(cwd, "arms.json"), JSON.stringify({ ...BRIEF, backend: "vllm", arms }));
    return streambench(["check", "arms.json"], { cwd });
  };
  expect(await check([sound])).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/ok +sound[\s\S]*Estimated time/),
  });

  const { exitCode, stdout } = await check([
    sound,
    { ...sound, arm: "cap", power_cap_w: 999 },
    { ...sound, arm: "model", model: "x" },
    { ...sound, arm: "context", prompt: null, prompt_length: 600 },
    { arm: "away", url: `127.0.0.1:${await freePort()}` },
  ]);
  expect(exitCode).toBe(2);
  for (const problem of [
    /ok +sound/,
    /cap: .*outside the range/,
    /model: .*It has: m/,
    /context: .*do not fit/,
    /away: no vllm server/,
  ]) {
    expect(stdout).toMatch(problem);
  }
  expect([await limits(), processesIn(cwd), existsSync(join(cwd, "out"))]).toEqual([[333], [], false]);
});

test("init writes a file that runs, and overwrites none", async () => {
  const cwd = tempFolder();
  const { url } = await simulator({ models: ["a: #b"] });
  const init = (...args) => streambench(["init", ...args], { cwd });
  expect((await init("--url", url)).stderr).toContain(`Found ollama at ${url}`);
  expect(
    (
      await streambench("run arms.yaml --repeats 1 --max-tokens 4 --telemetry-hz 0 --no-report".split(" "), {
        cwd,
      })
    ).exitCode,
  ).toBe(0);
  expect(await inProcess(["init", join(cwd, "arms.yaml"), "--url", url])).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("already exists"),
  });
  await inProcess(["init", join(cwd, "none.yaml"), "--url", `127.0.0.1:${await freePort()}`]);
  expect(readFileSync(join(cwd, "none.yaml"), "utf8")).toContain("backend: sim");
});

test("run.json records where a run came from, and verify notices any change", async () => {
  const cwd = tempFolder();
  writeFileSync(join(cwd, ".gitignore"), "state\narms.json\n");
  const git = execa({ cwd });
  await git`git init -q`;
  await git`git add .`;
  await git`git -c user.name=test -c user.email=test@example.com commit -qm start`;
  await startRun(cwd, { backend: "ollama", url: (await simulator()).url, model: "sim", concurrency: 2 });
  const { run: manifest, streams, out } = readRun(join(cwd, "run"));
  expect(manifest).toMatchObject({
    status: "complete",
    planned: { rounds: 1, streams: 2 },
    launches: [
      {
        client: { node: process.versions.node },
        git: { commit: (await git`git rev-parse HEAD`).stdout, dirty: false },
      },
    ],
    arms: [{ server: { version: expect.any(String), model_digest: expect.any(String) } }],
  });
  expect(await inProcess(["verify", out])).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining("2 streams"),
  });
  appendFileSync(join(out, "streams.jsonl"), `${JSON.stringify(streams[0])}\n`);
  expect(await inProcess(["verify", out])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/has changed[\s\S]*1 line twice/),
  });
});
