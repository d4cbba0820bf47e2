import { existsSync, mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readLines, streambench, tempFolder } from "../../helpers/cli.js";
import { jsonl, waves, writeFile, writeRun } from "../../helpers/results.js";
import { simulator } from "../../helpers/runs.js";
import { inProcess } from "./in-process.js";

const QUICK_RUN = "run --backend sim --repeats 2 --max-tokens 4 --prompt-length 64 --probe false".split(" ");
const atRunningServer = async () => [...QUICK_RUN, "--url", (await simulator()).url];

test("a folder gets its page, and that of stdin or a file goes to the working folder", async () => {
  const [folder, cwd] = [writeRun({ streams: waves() }), tempFolder()];
  expect(await inProcess(["report", folder])).toMatchObject({
    exitCode: 0,
    stdout: "",
    stderr: `Wrote ${join(folder, "report.html")}`,
  });
  await streambench(["report", "-", "--figures", "figs"], { cwd, input: jsonl(waves()) });
  expect(readFileSync(join(cwd, "report.html"), "utf8")).toContain("<h2>Table</h2>");
  expect(readdirSync(join(cwd, "figs"))).toContain("round-timeline.svg");
});

test("--out - prints the page", async () => {
  const { stdout, stderr } = await inProcess(["report", writeFile(waves()), "--out", "-"]);
  expect(stdout).toMatch(/^<!doctype html>.*<\/html>$/s);
  expect(stderr).toBe("");
});

test.each([
  [[], "Name the results"],
  [["missing"], "no such file or folder"],
  [["missing", "--out", "page.pdf"], "ends in .html"],
])("report %j is refused", async (args, message) => {
  expect(await inProcess(["report", ...args])).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining(message),
  });
});

test("run ends with a report whose methods are what it recorded, and the run still verifies", async () => {
  const cwd = tempFolder();
  const { stderr } = await streambench(
    [...QUICK_RUN, "--plan-seed", "77", "--power-cap-w", "262.5", "--out", "run"],
    { cwd },
  );
  expect(stderr).toMatch(/Report: .*report\.html/);
  const page = readFileSync(join(cwd, "run/report.html"), "utf8");
  for (const fact of [
    "come from a simulator",
    "2 measured rounds",
    "seed was 77",
    "capped at 262.5 W",
    "1 × Simulated GPU",
    "limit of 4 tokens",
    "Of 2 requests, none failed",
  ]) {
    expect(page.split('id="methods"')[1]).toContain(fact);
  }
  expect((await inProcess(["verify", join(cwd, "run")])).exitCode).toBe(0);
});

test("run takes --slo, and records it", async () => {
  const cwd = tempFolder();
  const flags = ["--slo", "ttft_ms=60000", "--out", "run", "--no-report"];
  const { stdout } = await streambench([...(await atRunningServer()), ...flags], { cwd });
  expect(stdout).toContain("SLO: TTFT ≤ 60,000 ms");
  expect(JSON.parse(readFileSync(join(cwd, "run/run.json"), "utf8")).slo).toEqual({ ttft_ms: 60_000 });
});

test("run --out - writes the report too, and prints only lines", async () => {
  const cwd = tempFolder();
  const { stdout } = await streambench([...(await atRunningServer()), "--out", "-"], { cwd });
  expect(stdout.split("\n").map((line) => JSON.parse(line).ok)).toEqual([true, true]);
  expect(readdirSync(join(cwd, "out", readdirSync(join(cwd, "out"))[0]))).toContain("report.html");
});

test("--no-report skips it, and one that cannot be written is only a warning", async () => {
  const cwd = tempFolder();
  const command = [...(await atRunningServer()), "--out", "run"];
  await streambench([...command, "--no-report"], { cwd });
  expect(existsSync(join(cwd, "run/report.html"))).toBe(false);
  mkdirSync(join(cwd, "run/report.html"));
  expect(await streambench(command, { cwd })).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining("there is no new report"),
  });
  expect(readLines(join(cwd, "run/streams.jsonl"))).toHaveLength(2);
});

test("a run that is stopped by a signal writes no report", async () => {
  const cwd = tempFolder();
  const running = streambench([...(await atRunningServer()), "--repeats", "999", "--out", "."], { cwd });
  await expect
    .poll(() => existsSync(join(cwd, "rounds.jsonl")) && statSync(join(cwd, "rounds.jsonl")).size > 0, {
      timeout: 60_000,
    })
    .toBe(true);
  running.kill("SIGINT");
  expect((await running).exitCode).toBe(130);
  expect(existsSync(join(cwd, "report.html"))).toBe(false);
});
