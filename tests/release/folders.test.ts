import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { readLines } from "../helpers/cli.js";
import {
  cli,
  cliEach,
  copyRun,
  expectAsReleased,
  FIXTURES,
  fillIn,
  growing,
  keysOf,
  library,
  read,
  readJson,
  sha256,
  sorted,
  succeeds,
  workFolder,
} from "./release.js";

const { compare, formatComparison, formatSummary, readStreams, report, run, summarize } = library();
const RUNS = ["finished", "interrupted", "timed", "sharded", "speech"];

/** Findings and notes may be reworded, and new ones may join them. */
const withoutProse = (json) =>
  JSON.parse(json, (key, value) => {
    if (key === "notes") return [];
    if (key !== "findings") return value;
    return sorted(Object.fromEntries(value.map((finding) => [finding.code ?? finding, keysOf(finding)])));
  });
const columnsOf = (csv) => growing(csv.split(/\r?\n/)[0].split(","));
const textLines = (...path) => read(...path).match(/.*\n/g) ?? [];
const resume = (cwd, name, options = {}) =>
  run(join(cwd, `${name}.yaml`), { out: join(cwd, "runs", name), ...options });

test.each(RUNS)("%s summarizes, and compares with itself, to the released figures", async (name) => {
  const out = copyRun(name, workFolder());
  const [summary, comparison] = [await summarize(out), await compare(out, out)];
  expectAsReleased(`folders/${name}`, {
    summary: withoutProse(formatSummary(summary, "json")),
    summary_csv: columnsOf(formatSummary(summary, "csv")),
    comparison: withoutProse(formatComparison(comparison, "json")),
    comparison_csv: columnsOf(formatComparison(comparison, "csv")),
  });
  for (const format of ["table", "md"])
    expect(formatSummary(summary, format)).toContain(summary.cells[0].arm);
});

test("the commands print what the library gives, and a regression exits with 1", async () => {
  const cwd = workFolder();
  const out = copyRun("finished", cwd);
  const [summary, gate] = await cliEach(cwd, [
    ["summarize", out, "--format", "json"],
    ["compare", out, "--baseline", "cap-300", "-f", "json", "--fail-on-regression"],
  ]);
  expect(JSON.parse(await succeeds(summary))).toEqual(await summarize(out));
  expect(gate.exitCode).toBe(1);
  expectAsReleased("folders/against-baseline", withoutProse(gate.stdout));
});

test("all the folders make one report, whose figures keep their names and columns", async () => {
  const cwd = workFolder();
  const page = await report(
    RUNS.map((name) => copyRun(name, cwd)),
    { out: cwd, figures: join(cwd, "figures") },
  );
  for (const arm of ["cap-200", "cap-300", "sim", "first", "second", "speech"])
    expect(read(cwd, "report.html")).toContain(arm);
  expectAsReleased("folders/report", {
    keys: sorted(keysOf({ ...page, figures: null })),
    figure: sorted(growing(Object.keys(page.figures[0]))),
    files: growing(readdirSync(join(cwd, "figures")).sort()),
    columns: sorted(Object.fromEntries(page.figures.map(({ id, csv }) => [id, columnsOf(csv)]))),
  });
});

test("lines with only the first twenty fields open", async () => {
  const cwd = workFolder();
  const path = join(cwd, "bare.jsonl");
  const bare = readLines(join(FIXTURES, "runs/finished/streams.jsonl")).map((line) =>
    Object.fromEntries(Object.entries(line).slice(0, 20)),
  );
  writeFileSync(path, bare.map((line) => `${JSON.stringify(line)}\n`).join(""));
  const lines = [];
  for await (const line of readStreams(path)) lines.push(line);
  expect(lines).toMatchObject(bare);
  expectAsReleased("folders/bare", {
    summary: withoutProse(formatSummary(await summarize(path), "json")),
    comparison: withoutProse(formatComparison(await compare(path, { baseline: "cap-300" }), "json")),
  });
});

test("verify passes the complete folders, and not a killed or an edited one", async () => {
  const cwd = workFolder();
  for (const name of RUNS) copyRun(name, cwd);
  const streams = join(copyRun("finished", join(cwd, "edited")), "streams.jsonl");
  writeFileSync(streams, read(streams).replace('"ttft_ms":', '"ttft_ms":1'));
  const codes = {
    "runs/finished": 0,
    "runs/speech": 0,
    "runs/sharded/shard-0-of-2": 0,
    "runs/sharded": 1,
    "runs/interrupted": 1,
    "runs/timed": 1,
    "edited/runs/finished": 1,
  };
  const results = await cliEach(
    cwd,
    Object.keys(codes).map((folder) => ["verify", folder]),
  );
  expect(results.map(({ exitCode }) => exitCode)).toEqual(Object.values(codes));
});

test("resuming a complete run does nothing, and changes no data line", async () => {
  const cwd = workFolder();
  for (const name of ["finished", "speech"]) {
    const [out, released] = [copyRun(name, cwd), join(FIXTURES, "runs", name)];
    const { run_id, actual, config_sha256 } = readJson(released, "run.json");
    const result = await resume(cwd, name);
    expect(result).toMatchObject({ run_id, status: "complete", streams: actual.streams, not_run: [] });
    expect(readJson(out, "run.json")).toMatchObject({ actual, config_sha256 });
    for (const file of readdirSync(released, { recursive: true })) {
      if (/\.(jsonl|wav)$/.test(file) && file !== "log.jsonl")
        expect(read(out, file), file).toBe(read(released, file));
    }
  }
  await succeeds(cli(cwd, "verify", "runs"));
});

/** Resumes the killed run in `folder`, and checks that it kept what was done and did just the rest. */
async function expectResumesWhole(folder, start) {
  const { run_id, plan_seed, config_sha256, planned } = readJson(folder, "run.json");
  const rounds = textLines(folder, "rounds.jsonl");
  const streams = textLines(folder, "streams.jsonl");
  const done = rounds.map((text) => JSON.parse(text).round_id);
  const kept = streams.filter((text) => done.includes(JSON.parse(text).round_id));
  const cutShort = streams.slice(kept.length);
  expect([kept.length, cutShort.length]).not.toContain(0);

  const sent = [];
  const result = await start({ onLine: (_line, text) => sent.push(text) });
  expect(result).toMatchObject({ run_id, status: "complete", failed: 0, not_run: [] });
  expect(readJson(folder, "run.json")).toMatchObject({ run_id, plan_seed, config_sha256, planned });
  expect(textLines(folder, "streams.jsonl")).toEqual([...kept, ...sent]);
  expect(textLines(folder, "rounds.jsonl").slice(0, rounds.length)).toEqual(rounds);
  expect(readLines(join(folder, "abandoned.jsonl"))).toMatchObject(cutShort.map((text) => JSON.parse(text)));
  const places = readLines(join(folder, "rounds.jsonl")).map(({ cell, repeat }) => `${cell} ${repeat}`);
  expect([places.length, new Set(places).size]).toEqual([planned.rounds, planned.rounds]);
}

async function expectCells(out, cells) {
  const summary = await summarize(out);
  expect(summary.cells).toMatchObject(cells);
  expect(summary.findings.map(({ code }) => code)).not.toContain("incomplete");
}

test("killed runs resume whole, and old and new rounds share their cells", async () => {
  const cwd = workFolder();
  for (const [name, rounds] of Object.entries({ interrupted: [2, 2], timed: [3] })) {
    const out = copyRun(name, cwd);
    await expectResumesWhole(out, (options) => resume(cwd, name, options));
    await expectCells(
      out,
      rounds.map((count) => ({ rounds: count, streams_excluded: 0 })),
    );
  }
  await succeeds(cli(cwd, "verify", "runs"));
});

test("a released run refuses a changed setting", async () => {
  const cwd = workFolder();
  copyRun("interrupted", cwd);
  await expect(resume(cwd, "interrupted", { overrides: { seed: 5 } })).rejects.toThrow(/\bseed\b/);
});

const shardCells = (run_id) => ["first", "second"].map((arm) => ({ run_id, arm, rounds: 3, streams: 6 }));

test("a killed shard resumes, and merges with the complete one", async () => {
  const cwd = workFolder();
  const out = copyRun("sharded", cwd);
  await expectResumesWhole(join(out, "shard-1-of-2"), (options) =>
    resume(cwd, "sharded", { ...options, shard: "1/2" }),
  );
  await expectCells(out, shardCells(readJson(out, "shard-0-of-2/run.json").run_id));
  await succeeds(cli(cwd, "verify", out));
});

test("a shard that starts now joins the run of a released one", async () => {
  const cwd = workFolder();
  const out = copyRun("sharded", cwd);
  rmSync(join(out, "shard-1-of-2"), { recursive: true });
  // The release derives a shard's id from its path, so the copy gets the id that it would have had here.
  const run_id = `run-${sha256(`sharded\n${out}`).slice(0, 12)}`;
  const first = join(out, "shard-0-of-2");
  const record = readJson(first, "run.json");
  for (const [name, digest] of Object.entries(record.files)) {
    writeFileSync(join(first, name), read(first, name).replaceAll(record.run_id, run_id));
    digest.sha256 = sha256(read(first, name));
  }
  writeFileSync(join(first, "run.json"), `${JSON.stringify({ ...record, run_id }, null, 2)}\n`);

  expect(await resume(cwd, "sharded", { shard: "1/2" })).toMatchObject({ run_id, status: "complete" });
  await expectCells(out, shardCells(run_id));
  await succeeds(cli(cwd, "verify", out));
});

test("a released journal restores the cap, stops the server, runs the hooks, and clears", async () => {
  const cwd = workFolder();
  const simulator = cli(cwd, "simulate", "--gpu-dir", "gpu", "--gpu-limit-w", "200");
  await Promise.race([once(simulator.stdout, "data"), simulator]);
  simulator.kill();
  await simulator;
  const ask = (field) =>
    succeeds(execa(join(cwd, "gpu/nvidia-smi"), [`--query-gpu=${field}`, "--format=csv,noheader,nounits"]));
  const [uuid, cap] = (await ask("uuid,power.limit")).split(", ");
  expect(Number(cap)).toBe(200);

  const state = join(cwd, "state/streambench");
  const fill = (text) => fillIn(text, cwd).replaceAll("@UUID@", uuid);
  mkdirSync(state, { recursive: true });
  for (const name of readdirSync(join(FIXTURES, "journal")))
    writeFileSync(join(state, fill(name)), fill(read(FIXTURES, "journal", name)), { mode: 0o600 });

  await succeeds(cli(cwd, "restore"));
  expect(Number(await ask("power.limit"))).toBe(333);
  expect(existsSync(join(cwd, "stopped"))).toBe(true);
  expect(read(cwd, "undone")).toBe("after_arm\n200\nafter_run\n");
  expect(readdirSync(state).filter((name) => name.includes("journal"))).toEqual([]);
});
