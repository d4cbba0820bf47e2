import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compare, formatSummary, report, summarize } from "../../../lib/index.js";
import { tempFolder } from "../../helpers/cli.js";
import { waves } from "../../helpers/results.js";
import { studyLines } from "../../helpers/study.js";
import { FIXTURES } from "../../release/release.js";

const ARMS = [
  { arm: "ollama-q4", backend: "ollama", speed: 120 },
  { arm: "vllm-org/m-awq", backend: "vllm", speed: 100 },
  { arm: "vllm-org/m-fp8", backend: "vllm", speed: 80 },
];
const LINES = ARMS.flatMap((arm) => [1, 4, 16].flatMap((concurrency) => waves({ ...arm, concurrency })));
const released = (name) => join(FIXTURES, "9621596/runs", name);
const codesOf = ({ findings }) => findings.map(({ code }) => code);

test.each([
  ["vllm*,concurrency=4", ["vllm-org/m-awq 4", "vllm-org/m-fp8 4"]],
  ["*-{q4,fp8}, concurrency=1", ["ollama-q4 1", "vllm-org/m-fp8 1"]],
  [
    ["backend=ollama", "concurrency=1,concurrency=16"],
    ["ollama-q4 1", "ollama-q4 16"],
  ],
  ["ollama-q4,*awq,concurrency={4,8}", ["ollama-q4 4", "vllm-org/m-awq 4"]],
])("--only %s chooses its cells", async (only, expected) => {
  const { cells } = await summarize(LINES, { only });
  expect(cells.map(({ arm, concurrency }) => `${arm} ${concurrency}`)).toEqual(expected);
});

test("the answer, the comparison and the report are those of the chosen lines alone", async () => {
  const [only, own] = ["vllm*", LINES.filter(({ backend }) => backend === "vllm")];
  expect(await summarize(LINES, { only })).toEqual({ ...(await summarize(own)), cells_left_out: 3 });
  const baseline = "vllm-org/m-fp8";
  expect(await compare(LINES, { only, baseline })).toEqual(await compare(own, { baseline }));
  const [chosen, alone] = [await report(LINES, { only }), await report(own)];
  expect(chosen.figures).toEqual(alone.figures);
  const figures = tempFolder();
  await report(LINES, { only, figures });
  const exported = ["table.tex", "ratios.caption.txt"].map((name) =>
    readFileSync(join(figures, name), "utf8"),
  );
  const printed = formatSummary(await summarize(LINES, { only }), "md");
  for (const text of [chosen.html, chosen.methods, printed, ...exported])
    expect(text).toContain("This covers only 6 of the 9 cells that were measured.");
  expect(alone.methods).not.toContain("that were measured");
});

test.each([
  ["sglang*", "--only sglang* matches no arm. Give a glob of ollama-q4, vllm-org/m-awq and vllm-org/m-fp8"],
  ["concurrency=8", "--only concurrency=8 matches no cell. The results have concurrency 1, 4 and 16."],
  ["ollama*,backend=vllm", "No cell matches all of --only ollama*,backend=vllm."],
])("--only %s is refused with what there is", async (only, message) => {
  await expect(summarize(LINES, { only })).rejects.toThrow(message);
});

test.each(["sweep", "fidelity"])("in a %s run, what is not chosen is not missing", async (name) => {
  const whole = await summarize(released(name));
  const { arm } = whole.cells.at(-1);
  const chosen = await summarize(released(name), { only: arm });
  expect(chosen.cells.map((cell) => cell.arm)).toEqual(
    whole.cells.map((cell) => cell.arm).filter((each) => each === arm),
  );
  expect(codesOf(chosen)).not.toContain("incomplete");
  const scoreOf = ({ fidelity }) => fidelity.find((each) => each.arm === arm)?.top1_agreement;
  expect(scoreOf(chosen)).toBe(scoreOf(whole));
  expect((await report(released(name), { only: arm })).html).toContain("<h2>Table</h2>");
});

test("a search is chosen whole", async () => {
  const whole = await summarize(released("search"));
  const [{ over, probes }] = whole.searches;
  const chosen = await summarize(released("search"), { only: `${over}=${probes[0].level}` });
  expect(chosen.searches[0]).toEqual(whole.searches[0]);
});

test("rounds that a chosen cell lacks are still missing", async () => {
  const folder = join(FIXTURES, "45b77f9/runs/interrupted");
  expect(codesOf(await summarize(folder, { only: "*" }))).toContain("incomplete");
});

test("a baseline is kept, under the label that it has among all arms", async () => {
  const options = { only: "vllm-awq-450W,concurrency=4", baseline: "ollama-fp16-450W" };
  const { cells } = await compare(studyLines({ concurrencies: [1, 4] }), options);
  expect(cells.map(({ arm, baseline }) => [arm, baseline.arm])).toEqual([
    ["vllm-awq-mistral-450W", "ollama-fp16-mistral-450W"],
  ]);
});
