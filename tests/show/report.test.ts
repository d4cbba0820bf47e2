import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compare } from "../../lib/api/compare.js";
import { report } from "../../lib/api/report.js";
import { readAndAnalyze, summarize } from "../../lib/api/summarize.js";
import { comparisonFor } from "../../lib/show/html/baseline.js";
import { toSvg } from "../../lib/show/html/draw.js";
import { needSharedData, SHARED_DATA, tempFolder } from "../helpers/cli.js";
import { figureIn, packedIn, rowsOf, sectionOf, shownIn, textsOf } from "../helpers/figures.js";
import {
  bare,
  failure,
  runFile,
  streamLine,
  waves,
  writeFile,
  writePoweredRun,
  writeRun,
} from "../helpers/results.js";
import { studyLines, writeStudy } from "../helpers/study.js";

const idsOf = ({ figures }) => figures.map(({ id }) => id);
const baselineOf = async (lines) => comparisonFor(await readAndAnalyze(lines), undefined).baseline;
const twoArms = (fields = {}) => [...waves({ arm: "a" }), ...waves({ arm: "b", speed: 60, ...fields })];

function powerSweep() {
  const speeds = { 200: 30, 262.5: 48, 450: 50 };
  const lines = Object.entries(speeds).flatMap(([cap, speed], index) =>
    waves({ arm: `a-${cap}W`, power_cap_w: Number(cap), speed, at: 1000 * (index + 1) }),
  );
  return writePoweredRun(lines, (_, { arm }) => {
    const cap = Number.parseFloat(arm.slice(2));
    return { power_w: Math.min(cap, 380), enforced_limit_w: cap };
  });
}

test("lines with only the first twenty fields get the charts that they have data for", async () => {
  const made = await report(bare(waves()));
  expect(idsOf(made)).toEqual(["ttft_ms-distribution", "decode_tok_s-distribution", "round-timeline"]);
  expect(made).toMatchObject({ path: null, baseline: null });
  expect(shownIn(made)).not.toMatch(/SIMULATED|NaN|undefined|null/);
  expect(made.methods).toContain("hardware, versions and warm-up are not recorded");
  expect(made.methods).not.toMatch(/Energy|capped|random prefix|temperature/);
});

test("the timeline of the real Ollama result is a staircase", async (context) => {
  needSharedData(context);
  const made = await report(join(SHARED_DATA, "ollama-q4-mistral-450W.jsonl"));
  const steps = rowsOf(made, "round-timeline").filter(({ kind }) => kind === "decoding");
  expect(steps).toHaveLength(16);
  for (const [index, step] of steps.slice(1).entries())
    expect(step.start_s).toBeGreaterThan(steps[index].end_s);
  expect(sectionOf(made, "findings")).toContain("serial_serving");
});

test("charts hold the summary's own figures", async () => {
  const each = (index, repeat) => ({ ttft: 100 + 7 * index + repeat, speed: 50 - index + repeat });
  const lines = [1, 4, 16].flatMap((concurrency) => waves({ concurrency, each }));
  const [made, { cells }] = [await report(lines), await summarize(lines)];
  expect(rowsOf(made, "output_tok_s-by-concurrency")).toMatchObject(
    cells.map(({ concurrency, output_tok_s, intervals }) => {
      return {
        concurrency,
        value: output_tok_s,
        from: intervals.output_tok_s.low,
        to: intervals.output_tok_s.high,
      };
    }),
  );
  expect(rowsOf(made, "ttft_ms-by-concurrency").map(({ value }) => value)).toEqual(
    cells.map((cell) => cell.ttft_ms.p50),
  );
  const boxes = rowsOf(made, "ttft_ms-distribution").filter(({ kind }) => kind === "box");
  for (const [index, { p25, p50, p75 }] of boxes.entries()) {
    expect([p50, p75 - p25]).toEqual([cells[index].ttft_ms.p50, cells[index].ttft_ms.iqr]);
  }
});

test.each([
  ["prompt_length", (prompt_length) => ({ prompt_length })],
  ["rate", (rate) => ({ rate, load: "poisson", each: () => ({ concurrency: null, wave: null }) })],
])("a sweep of %s is charted against it", async (name, fieldsOf) => {
  const made = await report([150, 450].flatMap((value) => waves(fieldsOf(value))));
  expect(textsOf(figureIn(made, `ttft_ms-by-${name}`))).toEqual(expect.arrayContaining(["150", "450"]));
  expect(idsOf(made)).not.toContain("ttft_ms-by-concurrency");
});

test("a power sweep marks the best cap and those that did not bind, and labels caps exactly", async () => {
  const made = await report(powerSweep());
  const marks = rowsOf(made, "j_per_token-by-power_cap_w").map((row) => [
    row.power_cap_w,
    row.best,
    row.hollow,
  ]);
  expect(marks).toEqual([
    [200, false, false],
    [262.5, true, false],
    [450, false, true],
  ]);
  expect(textsOf(figureIn(made, "output_tok_s-by-power_cap_w"))).toEqual(
    expect.arrayContaining(["200", "262.5", "450", "262.5 W"]),
  );
  expect(rowsOf(made, "round-timeline-3").find(({ kind }) => kind === "power")).toMatchObject({
    power_w: 380,
    limit_w: 450,
  });
  expect(made.baseline).toBe("a-450W");
});

test.each([
  [{ per_hour: 2 }, 450],
  [{ per_kwh: 0.3 }, 262.5],
])("at %j, the chart of cost rings the cap of %d W", async (price, cap) => {
  const rows = rowsOf(await report(powerSweep(), { price }), "cost_per_million_tokens-by-power_cap_w");
  expect(rows.filter(({ best }) => best).map(({ power_cap_w }) => power_cap_w)).toEqual([cap]);
});

test("the comparison is compare's, against the first arm or the one that is named", async () => {
  const lines = twoArms({ each: (_, repeat) => ({ speed: 60 + repeat }) });
  const { ratio, low, high, verdict } = (await compare(lines, { baseline: "b" })).cells[0].metrics
    .decode_tok_s;
  const rows = rowsOf(await report(lines, { baseline: "b" }), "ratios");
  expect(rows.find(({ metric }) => metric === "decode_tok_s")).toMatchObject({
    arm: "a",
    ratio,
    low,
    high,
    verdict,
  });
  expect(await baselineOf(lines)).toBe("a");
  expect(await baselineOf(twoArms({ arm: "my-baseline" }))).toBe("my-baseline");
  await expect(report(lines, { baseline: "c" })).rejects.toThrow('There is no arm "c"');
});

test("arms with no workload in common get no comparison", async () => {
  expect((await report(twoArms({ concurrency: 2 }))).baseline).toBeNull();
});

test("an arm does not lead by failing, and its failures show in each chart", async () => {
  const made = await report(twoArms({ ttft: 10, each: (index) => (index === 0 ? failure() : {}) }));
  expect(sectionOf(made, "answer")).not.toContain("</i>b<");
  expect(sectionOf(made, "answer")).toContain("Left out: b did not serve 3 of 12 requests");
  expect(textsOf(figureIn(made, "ttft_ms-distribution"))).toContain("†");
  expect(textsOf(figureIn(made, "round-timeline-2"))).toContain("failed");
});

test.each([
  ["every stream failed", () => waves({ each: () => failure() })],
  [
    "nothing connected",
    () => waves({ each: () => ({ ...failure("connect"), t_first_token: null, t_last_token: null }) }),
  ],
  ["there is one stream", () => [streamLine()]],
  ["each stream has one token", () => twoArms({ tokens: 1 })],
  ["a first token took no time", () => twoArms({ ttft: 0 })],
  ["the only wave was cut short", () => waves({ repeats: 1 }).slice(1)],
  [
    "two runs share their arms",
    () => [...twoArms(), ...twoArms().map((line) => ({ ...line, run_id: "run-2" }))],
  ],
  ["the run measured nothing", () => writeRun({ streams: [], run: runFile({ status: "failed" }) })],
])("there is a page when %s", async (_, input) => {
  const made = await report(input());
  expect(made.html).toContain('<section id="methods">');
  expect(shownIn(made)).not.toMatch(/NaN|undefined|Infinity|\[object/);
});

test("replies that were not streamed are charted by their whole time", async () => {
  const made = await report(waves({ stream: false, each: () => ({ ttft_ms: null, decode_tok_s: null }) }));
  expect(idsOf(made)).toEqual(["total_s-distribution", "round-timeline"]);
});

test("simulated figures are marked on the page, in each SVG, spec and CSV, and never lead real ones", async () => {
  const made = await report(twoArms({ simulated: true }));
  expect(made.html).toContain("SIMULATED: the figures marked [simulated]");
  expect(sectionOf(made, "answer")).not.toContain("</i>b [simulated]");
  for (const figure of made.figures) {
    const simulated = figure.id !== "round-timeline-1";
    expect(textsOf(figure).some((text) => text.startsWith("SIMULATED"))).toBe(simulated);
    expect(figure.spec.title.text.startsWith("SIMULATED")).toBe(simulated);
    expect(figure.csv.split("\n")[0].split(",")).toContain("simulated");
  }
});

test("names and errors stay text, and each name gets its row", async () => {
  const names = [
    "<img src=x>",
    `"'];\\{}`,
    "__proto__",
    "constructor",
    "=1+1",
    "\u001b[2J",
    "x".repeat(500),
    `${"x".repeat(300)}y${"x".repeat(300)}`,
  ];
  const each = (index) => (index === 3 ? failure("server", "</script><img src=y>") : {});
  const made = await report(
    names.flatMap((arm) => [2, 4].flatMap((concurrency) => waves({ arm, concurrency, each }))),
  );
  expect(made.html).not.toContain("<img");
  expect(shownIn(made)).not.toContain("\u001b");
  const chart = figureIn(made, "ttft_ms-distribution");
  expect(new Set(chart.spec.data.values.map(({ row }) => row)).size).toBe(names.length);
  expect(textsOf(chart)).toContain("&lt;img src=x&gt;");
  expect(chart.csv).toContain(",'=1+1,");
});

test("with 36 arms, an arm keeps its colour and no two curves of a panel share colour and line", async () => {
  const made = await report(writeStudy({ repeats: 2, concurrencies: [1, 4] }));
  const colours = new Map();
  for (const { svg } of made.figures.filter(({ id }) => !id.includes("timeline"))) {
    for (const [, arm, fill] of svg.matchAll(/aria-label="(\S+W)[ ,][^>]* fill="(#\w+)"/g)) {
      if (fill !== "#22272e") colours.set(arm, new Set([...(colours.get(arm) ?? []), fill]));
    }
  }
  expect([...colours.values()].map(({ size }) => size)).toEqual(Array(36).fill(1));
  const curves = rowsOf(made, "output_tok_s-by-concurrency").map(
    ({ panel, color, dash }) => `${panel} ${color} ${dash}`,
  );
  expect(new Set(curves).size).toBe(36);
});

test("an interval that would flatten its curve is cut in the drawing, and whole in the data", async () => {
  const each = (_, repeat) => ({ speed: 50 + 25 * repeat });
  const made = await report([1, 2].flatMap((concurrency) => waves({ concurrency, repeats: 2, each })));
  const { value, to, high, cut } = rowsOf(made, "output_tok_s-by-concurrency")[1];
  expect([to, cut]).toEqual([1.5 * value, true]);
  expect(high).toBeGreaterThan(10 * value);
  expect(figureIn(made, "output_tok_s-by-concurrency").svg).toContain('stroke-dasharray="3,3"');
});

test("of a large round, the page keeps the timeline's streams, the failed and the slowest", async () => {
  const each = (index) => (index === 7 ? failure("server", "out of memory") : { ttft: 10 + index });
  const made = await report(waves({ concurrency: 2000, each }));
  expect(figureIn(made, "round-timeline").spec.description).toContain("128 of 2,000 streams");
  expect(rowsOf(made, "round-timeline").at(-1).stream_index).toBe(1999);
  const { streams, count } = JSON.parse(packedIn(made.html)).details[0].rounds[0];
  expect([count, streams.length < 700]).toEqual([2000, true]);
  expect(streams.find(({ place }) => place === 7).fields).toMatchObject({ error: "out of memory" });
  expect(streams.slice(-500).map(({ place }) => place)).toEqual(
    Array.from({ length: 500 }, (_, at) => 1500 + at),
  );
});

test("every cell is charted, however many there are", async () => {
  const made = await report(Array.from({ length: 70 }, (_, index) => streamLine({ arm: `arm-${index}` })));
  expect(rowsOf(made, "ttft_ms-distribution")).toHaveLength(70);
});

test("a session's timeline has its prefill, decoding, pauses and cache misses, and a lane for a request beside another", async () => {
  const turn = (turn, at, fields) =>
    streamLine({ at: 1000 + at, ttft: 1000, turn, turns: 4, stream_index: turn, session_id: "s", ...fields });
  const made = await report([
    turn(0, 0),
    turn(1, 5, { cache_missed_tokens: 0 }),
    turn(2, 6, { cache_missed_tokens: 900, cache_miss_cause: "evicted" }),
    turn(3, 9.5, { cache_missed_tokens: 0 }),
  ]);
  const rows = rowsOf(made, "round-timeline");
  expect(rows.map(({ kind, start_s, end_s, place }) => [kind, start_s, end_s, place > 1])).toEqual([
    ["prefill", 0, 1, false],
    ["decode", 1, 3, false],
    ["pause", 3, 5, false],
    ["prefill", 5, 6, false],
    ["decode", 6, 8, false],
    ["prefill after a cache miss", 6, 7, true],
    ["decode", 7, 9, true],
    ["pause", 9, 9.5, false],
    ["prefill", 9.5, 10.5, false],
    ["decode", 10.5, 12.5, false],
  ]);
  expect(rows[5].tip).toContain("the cache missed 900 (evicted)");
});

test("each exported spec draws its SVG again", async () => {
  const figures = join(tempFolder(), "paper/figures");
  const made = await report(powerSweep(), { figures });
  expect(readdirSync(figures)).toHaveLength(5 * made.figures.length + 2);
  for (const { id, csv } of made.figures) {
    const read = (ending) => readFileSync(join(figures, `${id}.${ending}`), "utf8");
    expect(`${await toSvg(JSON.parse(read("vl.json")))}\n`).toBe(read("svg"));
    expect(read("csv")).toBe(csv);
  }
});

test("the results cannot be replaced by their report", async () => {
  const path = writeFile(waves());
  const before = readFileSync(path, "utf8");
  await expect(report(path, { out: path })).rejects.toThrow("ends in .html");
  await expect(report(path, { out: join(path, "a.html") })).rejects.toThrow("Cannot save");
  expect(readFileSync(path, "utf8")).toBe(before);
});

test("a signal stops the drawing", async () => {
  const stopper = new AbortController();
  setImmediate(() => stopper.abort());
  const lines = studyLines({ repeats: 1, concurrencies: [1] });
  await expect(report(lines, { signal: stopper.signal })).rejects.toMatchObject({ name: "AbortError" });
});
