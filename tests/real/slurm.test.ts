import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import { BIN, binIn, ROOT, streambench, tempFolder } from "../helpers/cli.js";
import { BRIEF, processesIn, readRun } from "../helpers/runs.js";
import { startSlurm } from "./support/slurm.js";

// As root, with Debian's slurm-wlm and munge installed.
const WANTED = process.env.STREAMBENCH_TEST_SLURM === "1";

test.runIf(WANTED)("the sbatch script runs as a job array (STREAMBENCH_TEST_SLURM=1)", async () => {
  const cwd = tempFolder();
  const slurm = await startSlurm(tempFolder());
  mkdirSync(join(cwd, "bin"));
  const noteCards = `#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES" >> cards.txt\nexec "${BIN}" "$@"\n`;
  writeFileSync(join(cwd, "bin/streambench"), noteCards, { mode: 0o755 });
  const arms = [1, 2, 3, 4].map((ttft_ms) => ({ sim: { ttft_ms }, vars: { wait: ttft_ms } }));
  writeFileSync(
    join(cwd, "arms.json"),
    JSON.stringify({ ...BRIEF, backend: "sim", power_cap_w: [200, 300], repeats: 2, arms }),
  );

  const env = {
    ...slurm,
    PATH: `${join(cwd, "bin")}:${process.env.PATH}`,
    XDG_STATE_HOME: join(cwd, "state"),
  };
  const output = ["--output", "tasks.log", "--open-mode", "append"];
  const job = await execa({
    cwd,
    env,
    reject: false,
  })`sbatch ${output} --wait --array=0-3 --gpus=1 ${join(ROOT, "arms/sweep.sbatch")} arms.json sweep`;
  expect(job.exitCode, job.stderr + readFileSync(join(cwd, "tasks.log"), "utf8")).toBe(0);

  const { cells, findings } = await summarize(join(cwd, "sweep"));
  expect(cells.map((cell) => cell.ok)).toEqual(Array(8).fill(2));
  expect(new Set(cells.map((cell) => cell.run_id)).size).toBe(1);
  expect(findings.map(({ code }) => code)).not.toContain("incomplete");
  expect((await streambench(["verify", "sweep"], { cwd })).stdout.match(/: ok/g)).toHaveLength(4);
  expect(readFileSync(join(cwd, "cards.txt"), "utf8")).toBe("0\n".repeat(4));
});

test.runIf(WANTED)("srun starts the workers, and is refused where it starts several at once", async () => {
  const cwd = tempFolder();
  const env = {
    ...(await startSlurm(tempFolder())),
    XDG_STATE_HOME: join(cwd, "state"),
    PATH: `${binIn(cwd)}:${process.env.PATH}`,
  };
  const start = (command, out) => {
    const config = { ...BRIEF, backend: "sim", concurrency: 6, repeats: 2, workers: { count: 2, command } };
    writeFileSync(join(cwd, "arms.json"), JSON.stringify(config));
    const job = "--ntasks=2 --mem-per-cpu=1G --gpus=1".split(" ");
    return execa({ cwd, env, reject: false })`salloc ${job} streambench run arms.json --out ${out}`;
  };
  const { exitCode, stderr } = await start("srun -N1 -n1 --exact --gres=none", "run");
  expect(exitCode, stderr).toBe(0);
  const { streams } = readRun(join(cwd, "run"));
  expect(streams.map(({ ok, worker }) => ok && worker).sort()).toEqual([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1]);
  expect(processesIn(cwd)).toEqual([]);
  expect((await start("srun --overlap", "twice")).stderr).toContain("started several processes");
});
