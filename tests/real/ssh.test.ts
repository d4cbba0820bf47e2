import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { summarize } from "../../lib/index.js";
import { tempFolder } from "../helpers/cli.js";
import { cardsIn, managedServer } from "../helpers/managed.js";
import { WHOLE_STREAM } from "../helpers/mock-server.js";
import { eventually, processesIn, readRun, startRun } from "../helpers/runs.js";
import { cardsAndServer, journalIn, stateFiles } from "../host/cards.js";
import { installSshd, startSshd } from "./support/sshd.js";

beforeAll(installSshd);

test("workers, a server, its caps and its telemetry all run through ssh", async () => {
  const [{ home, ssh }, cwd] = [await startSshd(), tempFolder()];
  const cards = await cardsIn(home);
  const { url, server } = await managedServer({ decode_tok_s: 100 }, cards.folder);
  const chatty = [
    "sh",
    "-c",
    'echo "in $XDG_STATE_HOME, with $1"; shift; exec "$@"',
    "sh",
    "--api-key=hunter22",
  ];
  const { exitCode, stderr } = await startRun(cwd, {
    ...{
      backend: "vllm",
      url,
      server: { command: [...chatty, ...server.command] },
      nvidia_smi: cards.nvidia_smi,
    },
    ...{ server_host: ssh, workers: [ssh, ssh], power_cap_w: [200, 300], settle_s: 0, telemetry_hz: 5 },
    ...{ concurrency: 4, max_tokens: 200 },
  });
  expect(exitCode, stderr).toBe(0);
  const { streams, rounds, telemetry, run } = readRun(join(cwd, "run"));
  expect(streams.map(({ ok, worker }) => ok && worker).sort()).toEqual([0, 0, 0, 0, 1, 1, 1, 1]);
  for (const { t_start, t_end, power_cap_w, server_in_group, host_cores } of rounds) {
    const within = telemetry.filter(({ t }) => t > t_start && t < t_end);
    expect(new Set(within.map(({ kind }) => kind))).toEqual(new Set(["gpu", "process", "server"]));
    expect(new Set(within.flatMap((sample) => sample.power_limit_w ?? []))).toEqual(new Set([power_cap_w]));
    expect([server_in_group, host_cores > 0]).toEqual([true, true]);
  }
  expect(run.arms[0].server.machine.cores).toBeGreaterThan(0);
  expect((await summarize(join(cwd, "run"))).cells.map(({ ok }) => ok)).toEqual([4, 4]);
  const output = readFileSync(join(cwd, "run/servers", `${rounds[0].arm}.log`), "utf8");
  expect(output).toContain(`in ${home}/state, with --api-key=[hidden]`);
  await eventually(() => expect([...processesIn(home), ...processesIn(cwd)]).toEqual([]));
  expect([await cards.limits(), stateFiles(home), stateFiles(cwd)]).toEqual([[333], [], []]);
});

/** A capped run through ssh, whose first request is still open. */
async function cappedRun() {
  const { ssh, ...sshd } = await startSshd();
  let answer;
  const { cwd, cards, seen, arm } = await cardsAndServer({}, (reply, _, index) => {
    answer = () => reply.end(WHOLE_STREAM);
    if (index > 0) answer();
  });
  const runner = startRun(cwd, { ...arm, server_host: ssh, power_cap_w: 200, telemetry_hz: 2 });
  await eventually(() => expect(seen).toEqual([[200]]));
  const kindsIn = (folder) => journalIn(folder).entries.map(({ kind }) => kind);
  expect([kindsIn(sshd.home).includes("gpu"), kindsIn(cwd).includes("gpu")]).toEqual([true, false]);
  const isUndone = () =>
    expect([cards.limits(), processesIn(sshd.home), stateFiles(sshd.home)]).toEqual([[333], [], []]);
  return { ...sshd, cwd, runner, seen, answer, isUndone };
}

test("after kill -9 of the coordinator, the far cap is back and no process is left", async () => {
  const { cwd, runner, isUndone } = await cappedRun();
  runner.kill("SIGKILL");
  await eventually(isUndone, 20_000);
  await eventually(() => expect(processesIn(cwd)).toEqual([]));
});

test.each(["cut", "freeze"])(
  "after a %s of the link, the cap is back, and the round is redone under it",
  async (how) => {
    const run = await cappedRun();
    run[how]();
    await eventually(run.isUndone, how === "cut" ? 20_000 : 60_000);
    // The server now answers without its cap, which must not pass for a capped round.
    run.answer();
    const { exitCode, stderr } = await run.runner;
    expect(exitCode, stderr).toBe(0);
    expect(stderr).toMatch(/server_host \(ssh .*Starting it again, to redo the round/);
    const { streams, abandoned, rounds } = readRun(join(run.cwd, "run"));
    expect([streams.length, abandoned.length, rounds.length, run.seen]).toEqual([1, 1, 1, [[200], [200]]]);
    await eventually(run.isUndone);
    expect(processesIn(run.cwd)).toEqual([]);
  },
);
