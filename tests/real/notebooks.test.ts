import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import { beforeAll, expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import { floatFields, formatLine } from "../../lib/schema/fields.js";
import { streamLineSchema } from "../../lib/schema/stream-line.js";
import { ROOT, readLines, streambench } from "../helpers/cli.js";
import { failure, streamLine } from "../helpers/results.js";
import { findJqBin, findPythonBin } from "./support/readers.js";

const DOC = readFileSync(join(ROOT, "docs/data.md"), "utf8");
const CHECK_FRAME = join(ROOT, "tests/real/support/check-frame.py");
const LEADING = 25_000;
const LATE = "late/streams.jsonl";
const FILES = [
  LATE,
  ...["streams", "rounds", "telemetry", "warmup", "log"].map((name) => `demo/${name}.jsonl`),
];

/** The code blocks under a heading of the doc. */
function snippetsOf(heading) {
  const section = DOC.split("\n## ").find((text) => text.startsWith(`${heading}\n`));
  return [...section.matchAll(/```\w+\n(.*?)```/gs)].map(([, code]) => code);
}

/** Lines whose telling values come only after each tool has stopped sampling. */
function lateLines() {
  const floats = floatFields(streamLineSchema.shape);
  const usual = (index) =>
    streamLine({ arm: "007", power_cap_w: 450, stream_index: index, at: 1e5 + index / 7 });
  return [
    ...Array.from({ length: LEADING }, (_, index) => usual(index)),
    { ...usual(LEADING), arm: "008", power_cap_w: 262.5, rate: 0.5, cached_tokens: 3, thinking: true },
    { ...usual(LEADING + 1), arm: "009", power_cap_w: null, ...failure("server", 'no "memory"\n内存 🙂') },
  ].map((line) => formatLine(line, floats));
}

let folder;
let inFolder;
beforeAll(async () => {
  const bins = await Promise.all([findPythonBin(), findJqBin()]);
  folder = mkdtempSync(join(tmpdir(), "streambench-test-"));
  inFolder = execa({ cwd: folder, env: { PATH: [...bins, process.env.PATH].join(delimiter) } });
  mkdirSync(join(folder, "late"));
  writeFileSync(join(folder, LATE), lateLines().join(""));
  const demo = ["run", join(ROOT, "arms/demo.yaml"), "--out", "demo", "--repeats", "2", "--probe", "false"];
  await streambench([...demo, "--no-report"], { cwd: folder, reject: true });
  return () => rmSync(folder, { recursive: true, force: true });
});

const differences = async (snippet, files) =>
  JSON.parse((await inFolder`python -W error ${CHECK_FRAME} ${snippet} ${files}`).stdout);

test.each(["pandas", "Polars", "DuckDB"])(
  "the line for %s reads each file with its types and values",
  async (tool) => {
    expect(await differences(snippetsOf(tool)[0], FILES)).toEqual([]);
  },
);

test.each([
  ["pandas", ", precise_float=True", /total_s is/],
  ["pandas", ", dtype=False", /arm is 7/],
  ["Polars", ", infer_schema_length=None", /ComputeError/],
  ["DuckDB", ", sample_size=-1", /cached_tokens is None, not 3/],
])("%s misreads them without %s", async (tool, options, sign) => {
  const careless = snippetsOf(tool)[0].replace(options, "");
  expect(await differences(careless, LATE).then(String, ({ stderr }) => stderr)).toMatch(sign);
});

test("the group-by keeps the arm that has no cap", async () => {
  const code = `${snippetsOf("pandas").join("")}print(list(medians.reset_index().arm))`;
  const { stdout } = await inFolder({ cwd: join(folder, "late") })`python -c ${code}`;
  expect(stdout).toBe("['007', '008', '009']");
});

test("one line joins the chunks to their streams", async () => {
  const code = `${snippetsOf("pandas")[0]}${snippetsOf("Chunks and texts")[0]}print(len(joined), len(df), len(arrivals) - df.chunks.sum())`;
  expect((await inFolder({ cwd: join(folder, "demo") })`python -c ${code}`).stdout).toBe("24 24 0");
});

test("the lines for jq read each file, and find the failure", async () => {
  const [whole, failures] = snippetsOf("jq");
  const output = async (line, file) =>
    JSON.parse((await inFolder`sh -c ${line.replace("streams.jsonl", file)}`).stdout);
  for (const file of FILES) {
    expect(
      JSON.stringify(await output(whole, file)) === JSON.stringify(readLines(join(folder, file))),
      file,
    ).toBe(true);
  }
  expect(await output(failures, LATE)).toEqual({ arm: "009", error: 'no "memory"\n内存 🙂' });
});

test("the reference's line for jq describes every field of a stream", async () => {
  const [line] = /^jq .*/m.exec(readFileSync(join(ROOT, "docs/reference.md"), "utf8"));
  const meanings = JSON.parse((await inFolder({ cwd: ROOT })`sh -c ${line}`).stdout);
  expect(Object.keys(streamLineSchema.shape).filter((name) => !meanings[name])).toEqual([]);
});

/** Runs the notebook on a run, and gives its first text, how many charts it drew, and its two last tables. */
async function notebookOn(run) {
  const notebook = JSON.parse(readFileSync(join(ROOT, "examples/streams-and-telemetry.ipynb"), "utf8"));
  notebook.cells.push({
    ...notebook.cells.at(-1),
    id: "check",
    source: "print(f\"[{cells.to_json(orient='records')}, {gaps.to_json(orient='records')}]\")",
  });
  writeFileSync(join(folder, "example.ipynb"), JSON.stringify(notebook));
  await inFolder({
    env: { JUPYTER_DATA_DIR: folder, IPYTHONDIR: folder, STREAMBENCH_RUN: run },
  })`jupyter execute --inplace example.ipynb`;
  const outputs = JSON.parse(readFileSync(join(folder, "example.ipynb"), "utf8")).cells.flatMap(
    (cell) => cell.outputs ?? [],
  );
  const [energy, gaps] = JSON.parse(outputs.at(-1).text.join(""));
  const charts = outputs.filter(({ data }) => data?.["image/png"]).length;
  return { opening: outputs[0].text.join(""), charts, energy, gaps };
}

test("the notebook runs, draws its charts, and finds summarize's gaps and the card's true draw", async () => {
  const { opening, charts, energy, gaps } = await notebookOn("demo");
  expect([opening, charts]).toEqual(["SIMULATED: 24 streams in 6 rounds\n", 2]);
  const { cells } = await summarize(join(folder, "demo"));
  expect(energy.map(({ arm }) => arm)).toEqual(cells.map(({ arm }) => arm));
  for (const [at, { itl_ms }] of cells.entries()) expect(gaps[at].gap_p99_ms / itl_ms.p99).toBeCloseTo(1, 1);
  // The card draws its cap where that binds. Our own figure would not do: on rounds of a second, it moves with how
  // long the queries at their edges take.
  const capped = cells.filter(({ power_cap_w }) => power_cap_w <= 350);
  expect(capped).toHaveLength(2);
  for (const { arm, power_cap_w, output_tok_s } of capped) {
    const { j_per_token } = energy.find((row) => row.arm === arm);
    expect((j_per_token * output_tok_s) / power_cap_w).toBeCloseTo(1, 1);
  }
});

test("the notebook also runs without a GPU, and gives no energy", async () => {
  await streambench(["run", "--backend", "sim", "--repeats", "2", "--out", join(folder, "cpu")]);
  expect(await notebookOn("cpu")).toMatchObject({ charts: 1, energy: [], gaps: [{ arm: "sim" }] });
});
