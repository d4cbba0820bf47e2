import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { compare, readStreams, report, run, summarize, verify } from "../../lib/index.js";
import { readLines, streambench } from "../helpers/cli.js";
import { shownIn } from "../helpers/figures.js";
import { cardsIn } from "../helpers/managed.js";
import { copyRun, FIXTURES, fillIn, read, readJson, workFolder } from "./release.js";

const RELEASES = readdirSync(FIXTURES).filter((name) => /^[\da-f]{7}$/.test(name));

/** Unfinished runs whose prompts have generated text, or a marker. */
const ON_OTHER_TEXT = ["interrupted", "sharded", "conversation", "precision", "search", "trace"];

/** The same value, with numbers that may differ in their last digits. */
const nearly = (json) =>
  JSON.parse(json, (_key, value) =>
    typeof value === "number" && !Number.isInteger(value)
      ? expect.closeTo(value, 8 - Math.log10(Math.abs(value)))
      : value,
  );
/** Each of these has its entry in the changelog. */
function withoutCorrections(cell) {
  const { intervals, sampling, ...rest } = cell;
  return cell.load === "closed" ? rest : cell;
}
const textLines = (...path) => read(...path).match(/.*\n/g) ?? [];

/** Resumes the run in `folder`, and checks that it kept what was done and did just the rest. */
async function expectResumesWhole(folder, resume) {
  const { run_id, plan_seed, status } = readJson(folder, "run.json");
  const [rounds, streams] = [textLines(folder, "rounds.jsonl"), textLines(folder, "streams.jsonl")];
  const done = rounds.map((text) => JSON.parse(text).round_id);
  const kept = streams.filter((text) => done.includes(JSON.parse(text).round_id));

  const sent = [];
  const result = await resume((_line, text) => sent.push(text));
  expect(result).toMatchObject({ run_id, status: "complete", failed: 0, not_run: [] });
  expect([sent.length > 0, readJson(folder, "run.json").plan_seed]).toEqual([
    status !== "complete",
    plan_seed,
  ]);
  expect(textLines(folder, "streams.jsonl")).toEqual([...kept, ...sent]);
  expect(textLines(folder, "rounds.jsonl").slice(0, rounds.length)).toEqual(rounds);
  expect(textLines(folder, "abandoned.jsonl")).toEqual(streams.slice(kept.length));
  const places = readLines(join(folder, "rounds.jsonl")).map(({ arm, cell, repeat }) => arm + cell + repeat);
  expect(new Set(places).size).toBe(places.length);
}

describe.each(RELEASES)("what %s stored", (release) => {
  const names = readdirSync(join(FIXTURES, release, "runs"));

  test.each(names)("%s gives the release's figures", async (name) => {
    const out = copyRun(release, name, workFolder(release));
    const released = nearly(read(FIXTURES, release, "summaries", `${name}.json`));
    const cells = released.cells.map(withoutCorrections);
    expect(await summarize(out)).toMatchObject({ ...released, cells });
    expect((await compare(out, out)).unmatched).toEqual([]);
  });

  test("its folders make one report", async () => {
    const cwd = workFolder(release);
    const folders = names.map((name) => copyRun(release, name, cwd));
    expect(shownIn(await report(folders))).toContain("SIMULATED");
  });

  test.each(names.filter((name) => ON_OTHER_TEXT.includes(name)))(
    "%s is left as it is, for the release whose text it has to finish",
    async (name) => {
      const cwd = workFolder(release);
      const out = copyRun(release, name, cwd);
      const contents = () =>
        readdirSync(out, { recursive: true })
          .filter((file) => /\.jsonl?$/.test(file))
          .map((file) => [file, read(out, file)]);
      const before = contents();
      const shard = name === "sharded" ? "1/2" : undefined;
      await expect(run(join(cwd, `${name}.yaml`), { out, shard })).rejects.toThrow(
        /the text of its prompts would change.*commit 9621596/,
      );
      expect(contents()).toEqual(before);
    },
  );

  test("compare names the text in which a run of today differs", async () => {
    const cwd = workFolder(release);
    const name = release === "45b77f9" ? "finished" : "sweep";
    const { folder } = await run(join(cwd, `${name}.yaml`), {
      out: join(cwd, "today"),
      overrides: { repeats: 1 },
    });
    const { cells } = await compare(copyRun(release, name, cwd), folder);
    expect(cells[0].differences).toContainEqual({
      field: "generated_text",
      baseline: expect.stringContaining("made-up"),
      candidate: expect.stringContaining("prose"),
    });
  });

  test.each(names.filter((name) => name !== "import" && !ON_OTHER_TEXT.includes(name)))(
    "%s resumes, and verifies",
    async (name) => {
      const cwd = workFolder(release);
      const out = copyRun(release, name, cwd);
      const before = (await summarize(out)).cells.map(({ arm, cell }) => ({ arm, cell }));
      await expectResumesWhole(out, (onLine) => run(join(cwd, `${name}.yaml`), { out, onLine }));
      const { cells, findings } = await summarize(out);
      expect(cells).toEqual(expect.arrayContaining(before.map((cell) => expect.objectContaining(cell))));
      expect(findings.map(({ code }) => code)).not.toContain("incomplete");
      expect((await verify(out)).flatMap(({ problems }) => problems)).toEqual([]);
    },
  );

  test("a changed setting is refused, whether it was at its default or not", async () => {
    const cwd = workFolder(release);
    const out = copyRun(release, names[0], cwd);
    for (const overrides of [
      { seed: 5 },
      { warmup: 2 },
      { probe: !readJson(out, "run.json").arms[0].settings.probe },
    ])
      await expect(run(join(cwd, `${names[0]}.yaml`), { out, overrides })).rejects.toThrow(
        `${Object.keys(overrides)} was`,
      );
  });

  test("its journal restores the cap, stops the server, runs the hooks, and clears", async () => {
    const cwd = workFolder(release);
    const cards = await cardsIn(cwd, { limit_w: 200 });
    const [{ entries }] = readdirSync(join(FIXTURES, release, "journal"))
      .filter((name) => name.startsWith("journal"))
      .map((name) => readJson(FIXTURES, release, "journal", name));
    const state = join(cwd, "state/streambench");
    const [uuid] = await cards.uuids();
    const fill = (text) => fillIn(text, cwd).replaceAll("@UUID@", uuid);
    mkdirSync(state, { recursive: true });
    for (const name of readdirSync(join(FIXTURES, release, "journal")))
      writeFileSync(join(state, fill(name)), fill(read(FIXTURES, release, "journal", name)), { mode: 0o600 });

    expect((await streambench(["restore"], { env: { XDG_STATE_HOME: join(cwd, "state") } })).exitCode).toBe(
      0,
    );
    expect(await cards.limits()).toEqual([entries.find(({ kind }) => kind === "gpu").limit_w]);
    expect(existsSync(join(cwd, "stopped"))).toBe(true);
    expect(read(cwd, "undone")).toBe("after_arm\n200\nafter_run\n");
    expect(readdirSync(state).filter((name) => name.includes("journal"))).toEqual([]);
  });
});

test("lines with only the first twenty fields open", async () => {
  const path = join(workFolder("45b77f9"), "bare.jsonl");
  const bare = readLines(join(FIXTURES, "45b77f9/runs/finished/streams.jsonl")).map((line) =>
    Object.fromEntries(Object.entries(line).slice(0, 20)),
  );
  writeFileSync(path, bare.map((line) => `${JSON.stringify(line)}\n`).join(""));
  const lines = [];
  for await (const line of readStreams(path)) lines.push(line);
  expect(lines).toMatchObject(bare);
  const { cells } = nearly(read(FIXTURES, "45b77f9/summaries/finished.json"));
  expect((await summarize(path)).cells).toMatchObject(
    cells.map(({ arm, ttft_ms, decode_tok_s, output_tok_s }) => ({
      arm,
      ttft_ms,
      decode_tok_s,
      output_tok_s,
    })),
  );
});
