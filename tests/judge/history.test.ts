import { join } from "node:path";
import { expect, test } from "vitest";
import { compare, formatComparison, formatSummary, report, summarize } from "../../lib/index.js";
import { seededRandom } from "../../lib/util/random.js";
import { tempFolder } from "../helpers/cli.js";
import { dateOf, drifting, judgeHistory, stepping, weeklyRuns } from "../helpers/history.js";
import { armRecord, failure, roundLines, runFile, waves, writeRun } from "../helpers/results.js";

const calm = (paces) => weeklyRuns(seededRandom("history"), paces, 0.005);
const inSpeed = ({ changes }) => changes.filter(({ figure }) => figure === "decode_tok_s");

test("a steady history has no change, and never fails the gate", async () => {
  expect(await judgeHistory(calm(stepping(0, 1)))).toEqual({ changes: [], fails: Array(12).fill(false) });
});

test("a step is placed at its run, and goes on failing the gate", async () => {
  const judged = await judgeHistory(calm(stepping(4, 0.85)));
  expect(inSpeed(judged)).toMatchObject([
    { at: 4, kind: "step", ratio: expect.closeTo(0.85, 1), is_worse: true },
  ]);
  expect(judged.fails).toEqual(stepping(4).map((pace) => pace < 1));
});

test("a drift is judged against the level before it", async () => {
  const judged = await judgeHistory(calm(drifting(3)));
  expect(inSpeed(judged)).toMatchObject([{ at: 3, kind: "drift", ratio: expect.closeTo(0.96, 2) }]);
  expect(judged.fails.slice(6)).toEqual(Array(6).fill(true));
});

test.each([
  ["an improvement becomes the level", [1, 1, 1, 1.2, 1.2, 1.2, 1], true],
  ["one lucky run does not", [1, 1, 1, 1.3, 1, 1, 1], false],
  ["nor does it fail the next", [1, 1, 1, 1, 1.3, 1], false],
  ["one bad night widens no spread", [1, 1, 1, 0.5, 1, 1, 1, 1, 0.85], true],
  ["a slowdown that was mended passes", [1, 1, 1, 0.8, 0.8, 0.8, 1], false],
])("%s", async (_, paces, fails) => {
  expect((await judgeHistory(calm(paces))).fails.at(-1)).toBe(fails);
});

const changing = (runs, changes) =>
  runs.map((run, at) => ({
    ...run,
    streams: run.streams.map((line, row) => ({ ...line, ...changes[at]?.(row) })),
  }));

test("a night on which all failed does not make failures look usual", async () => {
  const runs = changing(calm(Array(6).fill(1)), {
    2: () => failure(),
    5: (row) => row % 5 === 0 && failure(),
  });
  expect((await judgeHistory(runs)).fails.at(-1)).toBe(true);
});

test("nights that were fast by doing less are no level", async () => {
  const cached = () => ({ cached_tokens: 900, prompt_tokens: 1000 });
  const usual = () => ({ cached_tokens: 0, prompt_tokens: 1000 });
  const runs = changing(calm([1.5, 1.5, 1, 1, 1, 1, 0.7]), [cached, cached, ...Array(5).fill(usual)]);
  const { fails, changes } = await judgeHistory(runs);
  expect([fails.slice(3), new Set(changes.map(({ at }) => at))]).toEqual([
    [false, false, false, true],
    new Set([6]),
  ]);
});

function folderOf(paces) {
  const folder = tempFolder();
  const paths = calm(paces).map(({ run_id, ...files }, week) => {
    const arms = [armRecord("a", { version: paces[week] < 1 ? "0.17.0" : "0.16.0" })];
    return writeRun({ ...files, run: runFile({ run_id, arms }) }, join(folder, run_id));
  });
  return { folder, latest: paths.at(-1) };
}

test("the summary and the report go by date and version, and name the run of a change", async () => {
  const { folder } = folderOf([1, 1, 1, 0.8, 0.8]);
  const text = formatSummary(await summarize(folder), "table", { brief: true });
  expect(text.replaceAll("\n", " ")).toMatch(
    /a: at the run of 2026-01-22 on 0\.17\.0, .*median decode speed fell by (19|20|21)%/,
  );
  expect(text.match(/(?<=^a \()[\d-]+/gm)).toEqual(
    ["01", "08", "15", "22", "29"].map((day) => `2026-01-${day}`),
  );
  expect(text).not.toContain("run-");
  const { svg } = (await report(folder)).figures.find(({ id }) => id === "decode_tok_s-over-time");
  expect(svg).toContain("2026-01-29 on 0.17.0");
});

test("a new run that lies in the folder is no part of its own baseline", async () => {
  const { folder, latest } = folderOf([1, 1, 1, 0.8, 0.8]);
  const comparison = await compare(folder, latest);
  expect(comparison.cells[0]).toMatchObject({
    regression: true,
    metrics: { decode_tok_s: { baseline_n: 3 } },
  });
  expect(comparison.cells[0].baseline.run_ids).toHaveLength(4);
  expect(formatComparison(comparison, "md")).toContain(
    "from before the run of 2026-01-22 on 0.17.0. To accept",
  );
});

test("a cell that only the new run has is not held against itself", async () => {
  const { folder } = folderOf([1, 1, 1]);
  const [{ streams, rounds }] = calm([0.5]);
  const moved = (lines) =>
    lines.map((line) => ({ ...line, run_id: "new", cell: "other", round_id: `new ${line.round_id}` }));
  const latest = writeRun({ streams: moved(streams), rounds: moved(rounds) }, join(folder, "new"));
  expect((await compare(folder, latest)).regressions).toBe(1);
});

test("the report opens with the figure that changed, and does not count runs as arms", async () => {
  const probe = { purpose: "probe", prompt_sha256: "a".repeat(64), text_sha256: "b".repeat(64) };
  const folder = tempFolder();
  for (const [week, ttft] of [10, 10, 10, 15, 15].entries()) {
    const run_id = `run-${week}`;
    const streams = waves({ run_id, ttft, at: 1e6 * week });
    const rounds = roundLines(streams, () => ({ started_at: dateOf(week) }));
    const warmup = streams.slice(0, 2).map((line) => ({ ...line, ...probe }));
    writeRun(
      { streams, rounds, warmup, run: runFile({ run_id, arms: [armRecord("a")] }) },
      join(folder, run_id),
    );
  }
  expect((await report(folder)).figures[0].id).toBe("ttft_ms-over-time");
  expect(formatSummary(await summarize(folder), "md")).toContain(
    "All runs gave the same text to the probe prompt",
  );
});
