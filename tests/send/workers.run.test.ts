import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execaSync } from "execa";
import { median } from "simple-statistics";
import { expect, test, vi } from "vitest";
import { check, dryRun, summarize, verify } from "../../lib/index.js";
import { groupBy } from "../../lib/util/collections.js";
import { launcher, readLines, tempFolder } from "../helpers/cli.js";
import { mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";
import { chatClient, prose, recorder } from "../helpers/recording.js";
import { BRIEF, eventually, processesIn, readRun, runBriefly, simulator, startRun } from "../helpers/runs.js";
import { journalIn, script } from "../host/cards.js";

/** One arm for each count, which take turns on one server. */
const armsOf = (...counts) => counts.map((workers) => ({ arm: `w${workers}`, workers }));
const byArm = (lines) =>
  groupBy(
    lines.toSorted((a, b) => a.arm.localeCompare(b.arm)),
    ({ arm }) => arm,
  );
const sorted = (values) => values.toSorted((a, b) => a - b);
const upTo = (count) => [...Array(count).keys()];

test("1, 2 and 4 workers send the prompts that the run's own process does, on its schedule", async () => {
  const { url } = await simulator({ ttft_ms: 50, decode_tok_s: 100, batch_slowdown: 0, prefill_tok_s: 1e7 });
  const load = { load: "poisson", rate: 40, duration_s: 1, prompt_length: "100..300", max_tokens: "10..20" };
  const { streams, rounds, out } = await runBriefly({
    ...{ backend: "vllm", url, prompt: null, save_text: true, ...load },
    arms: armsOf(1, 2, 4, null),
  });
  const texts = new Map(
    readLines(join(out, "texts.jsonl")).map((line) => [line.round_id + line.stream_index, line.prompt]),
  );
  const sent = byArm(streams).map((lines) =>
    lines
      .sort((a, b) => a.t_scheduled - b.t_scheduled)
      .map((line) => ({
        due: (line.t_scheduled - lines[0].t_scheduled).toFixed(6),
        tokens: [line.prompt_tokens, line.completion_tokens],
        // Each prompt has a marker of its own.
        text: texts.get(line.round_id + line.stream_index).replace(/\(( \w+){7}\)/g, ""),
      })),
  );
  expect(sent[0]).toHaveLength(40);
  for (const own of sent) expect(own).toEqual(sent[0]);
  expect(byArm(streams).map((lines) => [...new Set(lines.map(({ worker }) => worker))].sort())).toEqual([
    [0],
    [0, 1],
    [0, 1, 2, 3],
    [null],
  ]);
  for (const lines of byArm(streams)) {
    expect(sorted(lines.map(({ stream_index }) => stream_index))).toEqual(upTo(40));
    expect(median(lines.map(({ decode_tok_s }) => decode_tok_s)) / 100).toBeCloseTo(1, 0);
    expect(lines.filter(({ t_send, t_scheduled }) => t_send < t_scheduled)).toEqual([]);
  }
  expect(byArm(rounds).map(([round]) => [round.workers, round.clock_bound_ms])).toEqual([
    [1, 0],
    [2, 0],
    [4, 0],
    [undefined, undefined],
  ]);
  expect(await verify(out)).toMatchObject([{ problems: [] }]);
});

test("waves, closed loops and counted requests are those of one process, and a session stays on its worker", async () => {
  const { url } = await simulator({ ttft_ms: 5 });
  const { streams, out } = await runBriefly({
    ...{ backend: "vllm", url, prompt: null, prompt_length: 64, workers: 3, concurrency: 5 },
    arms: [
      { arm: "a", requests: 12 },
      { arm: "b", load: "closed", requests: 31, turns: 3 },
      { arm: "e", load: "closed", requests: 31 },
      { arm: "c", load: "closed", duration_s: 0.3 },
      { arm: "d", concurrency: 2 },
    ],
  });
  const [waves, counted, timed, narrow, single] = byArm(streams);
  const byWave = groupBy(waves, ({ wave }) => wave);
  expect(byWave.map((lines) => [lines.length, lines[0].round_size])).toEqual(
    [5, 5, 2].map((size) => [size, size]),
  );
  for (const [at, lines] of byWave.slice(1).entries())
    expect(Math.min(...lines.map((line) => line.t_send))).toBeGreaterThan(
      Math.max(...byWave[at].map((line) => line.t_end)),
    );

  expect(sorted(single.map(({ prompt_id }) => Number(prompt_id)))).toEqual(upTo(31));
  expect(sorted(counted.map(({ stream_index }) => stream_index))).toEqual(upTo(Math.max(31, counted.length)));
  for (const session of groupBy(counted, ({ session_id }) => session_id)) {
    expect(session.map(({ turn }) => turn).sort()).toEqual(upTo(session.length));
    expect(new Set(session.map(({ worker }) => worker)).size).toBe(1);
  }
  const openAt = (t) => timed.filter(({ t_send, t_end }) => t_send <= t && t < t_end).length;
  expect(Math.max(...timed.map(({ t_send }) => openAt(t_send)))).toBeLessThanOrEqual(5);
  expect(new Set(timed.map(({ prompt_id }) => prompt_id)).size).toBe(timed.length);
  expect(narrow.map(({ worker }) => worker).sort()).toEqual([0, 1]);
  expect((await summarize(out)).cells.map(({ ok }) => ok).sort()).toEqual(
    [12, counted.length, timed.length, 2, 31].sort(),
  );
});

test("what one worker has sent counts as cacheable for another", async () => {
  const fast = { prefill_tok_s: 1e6, decode_tok_s: 20_000 };
  const recording = await recorder((await simulator(fast)).url);
  for (const at of [1, 2, 3]) await chatClient(recording.url, { system: prose(1000, 0) })(prose(150, at));
  const sessions_file = join(recording.cwd, /--sessions-file (\S+)/.exec((await recording.stop()).stdout)[1]);
  const { url } = await simulator(fast);
  const { streams } = await runBriefly({
    ...{ backend: "vllm", url, workers: 3, concurrency: 3 },
    arms: [
      { arm: "a", prompt: null, max_tokens: null, sessions_file },
      { arm: "b", prompt: prose(1000, 5), prefix_cache: "reuse" },
    ],
  });
  for (const lines of byArm(streams)) {
    expect(lines.map(({ worker }) => worker).sort()).toEqual([0, 1, 2]);
    expect(lines.map(({ cacheable_tokens }) => cacheable_tokens > 900).sort()).toEqual([false, true, true]);
  }
});

test("a worker's texts are counted, and its audio is kept", async () => {
  const { url } = await simulator({
    fault: "no_usage",
    fault_rate: 1,
    tokens_per_chunk: 2,
    decode_tok_s: 200,
  });
  const { streams, out } = await runBriefly({
    workers: 2,
    concurrency: 2,
    arms: [
      { arm: "a", backend: "vllm", url },
      { arm: "b", backend: "speech", sim: {}, save_audio: true, prompt: "Hello there." },
    ],
  });
  const [text, speech] = byArm(streams);
  expect(text.map((line) => [line.token_source, line.completion_tokens])).toEqual(
    Array(2).fill(["tokenizer", 8]),
  );
  for (const { audio_file, audio_bytes } of speech)
    expect(readFileSync(join(out, audio_file)).length).toBe(44 + audio_bytes);
});

test("the key reaches a worker on its pipe, and is in no file", async () => {
  vi.stubEnv("MY_KEY", "sk-0123456789abcdef");
  const keys = [];
  const { url } = await mockServer((reply, request) => {
    keys.push(request.headers.authorization);
    reply.end(WHOLE_STREAM);
  });
  const workers = [launcher("env", "-i")];
  const { streams, out } = await runBriefly({ backend: "openai", url, api_key_env: "MY_KEY", workers });
  expect([streams[0].ok, keys.at(-1)]).toEqual([true, "Bearer sk-0123456789abcdef"]);
  expect(execaSync("grep", ["-r", "0123456789abcdef", out], { reject: false }).stdout).toBe("");
});

const AHEAD = ["unshare", "--time", "--fork", "--kill-child", "--monotonic", "1000"];
const WALL_S = "(performance.timeOrigin + performance.now()) / 1000";
const canSetClock = !execaSync(AHEAD[0], [...AHEAD.slice(1), "true"], { reject: false }).failed;

test.runIf(canSetClock)(
  "stamps and samples of a clock that is 1,000 s ahead are moved to the run's",
  async () => {
    const folder = tempFolder();
    const log = join(folder, "truth.jsonl");
    const server = await simulator({ log, decode_tok_s: 100 });
    // It reads the wall clock, which is the same on both sides, and so tells when each sample was really taken.
    const meter = {
      command: [process.execPath, "-e", `setInterval(() => console.log(${WALL_S} % 10000), 20)`],
    };
    const { streams, rounds, telemetry } = await runBriefly(
      {
        ...{
          backend: "vllm",
          url: server.url,
          concurrency: 4,
          max_tokens: 50,
          prompt: null,
          prompt_length: 64,
        },
        ...{
          workers: [launcher(...AHEAD), launcher()],
          server_host: launcher(...AHEAD),
          meter,
          telemetry_hz: 10,
        },
      },
      { folder },
    );
    await server.close();
    const [{ clock_bound_ms }] = rounds;
    expect(clock_bound_ms).toBeGreaterThan(0);
    const truths = new Map(readLines(log).map((truth) => [truth.prompt_sha256, truth]));
    const errorsOf = (worker) =>
      streams
        .filter((line) => line.worker === worker)
        .map((line) => 1000 * Math.abs(line.t_last_token - truths.get(line.prompt_sha256).t_last_token));
    // The least, as the simulator may lose its core between its stamp and its write.
    for (const worker of [0, 1]) expect(Math.min(...errorsOf(worker))).toBeLessThan(clock_bound_ms + 0.5);
    for (const line of streams)
      expect(line.ttft_ms).toBeCloseTo(1000 * (line.t_first_token - line.t_send), 4);

    const wallAhead =
      (performance.timeOrigin + performance.now()) / 1000 - Number(process.hrtime.bigint()) / 1e9;
    const lateMs = telemetry
      .filter(({ kind }) => kind === "meter")
      .map(({ t, power_w }) => 1000 * Math.abs(((t + wallAhead) % 10000) - power_w));
    expect(Math.min(...lateMs)).toBeLessThan(clock_bound_ms + 1);
  },
);

/** A run whose server holds its replies until it is told to go on. */
async function heldRun(config, args) {
  const cwd = tempFolder();
  const state = { held: 0, isHolding: true };
  const { url } = await mockServer((reply) => (state.isHolding ? state.held++ : reply.end(WHOLE_STREAM)));
  const runner = startRun(cwd, { backend: "openai", url, workers: 2, concurrency: 4, ...config }, args);
  await eventually(() => expect(state.held).toBe(4));
  state.isHolding = false;
  const [worker] = journalIn(cwd).entries.map(({ leader }) => leader.pid);
  return { cwd, runner, worker };
}

test("a worker that dies spoils the round, which is redone", async () => {
  const { cwd, runner, worker } = await heldRun();
  process.kill(worker, "SIGKILL");
  const { exitCode, stderr } = await runner;
  expect(stderr).toContain("worker 0 was ended by SIGKILL. Starting it again, to redo the round.");
  const { streams, rounds, abandoned } = readRun(join(cwd, "run"));
  expect([exitCode, rounds.length, streams.filter(({ ok }) => ok).length, streams.length]).toEqual([
    0, 1, 4, 4,
  ]);
  expect(abandoned.map((line) => [line.worker, line.error_kind])).toEqual(Array(2).fill([1, "aborted"]));
});

test("a coordinator that stands still marks its workers' lines", async () => {
  const { url } = await simulator();
  const load = { workers: 2, concurrency: 2, load: "closed", duration_s: 30 };
  const runner = startRun(tempFolder(), { backend: "vllm", url, ...load }, ["--out", "-"]);
  await once(runner.stdout, "data");
  runner.kill("SIGSTOP");
  await sleep(1200);
  runner.kill("SIGCONT");
  const lines = (await runner).stdout.split("\n").map((line) => JSON.parse(line));
  expect(lines.at(-1).client_paused).toBe(true);
  expect(lines.at(-1).t_send - lines[0].t_send).toBeLessThan(25);
});

test("failures of a worker that has lost its way to the server are not the server's", async () => {
  const cwd = tempFolder();
  const preload = join(cwd, "cut.cjs");
  writeFileSync(
    preload,
    `const { Socket } = require("net"), { connect } = Socket.prototype;
    Socket.prototype.connect = function (...args) {
      const [options] = args.flat();
      if (require("fs").existsSync("cut") && options.port === Number(process.env.CUT)) options.host = "127.0.0.2";
      return connect.apply(this, args);
    };`,
  );
  const { url } = await mockServer();
  const workers = [launcher(), launcher("env", `CUT=${new URL(url).port}`, `NODE_OPTIONS=-r ${preload}`)];
  const hooks = { after_round: "touch cut" };
  const { stderr } = await startRun(cwd, {
    backend: "openai",
    url,
    workers,
    concurrency: 2,
    repeats: 2,
    hooks,
  });
  expect(stderr).toMatch(/worker 1 .* could no longer reach the server/);
  const { streams, abandoned } = readRun(join(cwd, "run"));
  expect([streams.map(({ ok }) => ok), abandoned.length]).toEqual([[true, true], 2]);
});

test.each(["SIGINT", "SIGKILL"])("a coordinator that gets %s leaves no worker", async (signal) => {
  const { cwd, runner } = await heldRun();
  runner.kill(signal);
  await runner;
  await eventually(() => expect(processesIn(cwd)).toEqual([]));
  expect(readRun(join(cwd, "run")).streams.map(({ error_kind }) => error_kind)).toEqual(
    Array(signal === "SIGINT" ? 4 : 0).fill("aborted"),
  );
});

test("check refuses a worker that is missing, of another version, or elsewhere under a local url", async () => {
  const { url } = await simulator();
  const folder = tempFolder();
  vi.stubEnv("XDG_STATE_HOME", folder);
  const edited = (name, edit) => [script(join(folder, name), `${launcher().join(" ")} | sed -u '${edit}'`)];
  const arms = [
    { arm: "missing", workers: ["env PATH=/nowhere"] },
    { arm: "old", workers: [edited("old", 's/"version":"[^"]*"/"version":"0.0.1"/')] },
    { arm: "far", workers: [edited("far", 's/"boot":"/"boot":"other/')] },
    { arm: "far host", server_host: edited("far-host", 's/"boot":"/"boot":"other/') },
    { arm: "noisy", workers: [edited("noisy", "1s/^/Welcome to {the} box/")] },
  ];
  const result = await check({
    ...BRIEF,
    backend: "vllm",
    url,
    order: "listed",
    arms: [arms.pop(), ...arms],
  });
  expect(result.arms.filter(({ ok }) => ok).map(({ arm }) => arm)).toEqual(["noisy"]);
  expect(result.problems).toEqual([
    expect.stringMatching(/^missing: worker 0 \(env .*was not found.*must be on the PATH there/),
    expect.stringMatching(/^old: .* is streambench 0\.0\.1, not .*Install \S+ there/),
    expect.stringMatching(/^far: .* is on another machine, where .* is not this server/),
    expect.stringMatching(/^far host: .* is on this machine, and server_host .* is another/),
  ]);
});

test.each([
  [{ concurrency: 16_384 }, "set workers to at least 2"],
  [{ workers: [1, 2, 4] }, "workers must be a whole number"],
  [{ workers: { count: 2 } }, "{count, command}"],
])("%j is refused", async (config, message) => {
  await expect(dryRun({ backend: "sim", ...config })).rejects.toThrow(message);
  expect(await dryRun({ backend: "sim", concurrency: 16_384, workers: "2" })).toContain(
    "The load is sent by 2 workers.",
  );
});
