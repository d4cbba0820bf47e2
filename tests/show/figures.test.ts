import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { report } from "../../lib/api/report.js";
import { summarize } from "../../lib/api/summarize.js";
import { inNumericOrder } from "../../lib/show/html/charts/panels.js";
import { latexText, withEngineNote } from "../../lib/show/text/latex.js";
import { tempFolder } from "../helpers/cli.js";
import { figureIn, rowsOf, sectionOf, textsOf } from "../helpers/figures.js";
import { armRecord, failure, runFile, waves, writePoweredRun, writeRun } from "../helpers/results.js";
import { studyLines } from "../helpers/study.js";

const noisy = (speed = 50, ttft = 100) => ({
  each: (index, repeat) => ({ speed: speed + repeat, ttft: ttft + 20 * index + repeat }),
});
const sweep = (arm, loads, fields = {}) =>
  loads.flatMap((concurrency) => waves({ arm, concurrency, ...noisy(), ...fields }));
const segmentsOf = (made, id, arm) => {
  const rows = rowsOf(made, id).filter((row) => row.arm === arm);
  return [...new Set(rows.map(({ segment }) => segment))].map(
    (each) => rows.filter(({ segment }) => segment === each).length,
  );
};

test("colour follows the backend, and marker and line the quantization", async () => {
  const arms = ["ollama", "vllm"].flatMap((backend) =>
    ["q4", "q8"].map((quantization) => ({ backend, quantization })),
  );
  const made = await report(arms.flatMap((own) => sweep(`${own.backend}-${own.quantization}`, [1, 2], own)));
  const { svg, spec } = figureIn(made, "output_tok_s-by-concurrency");
  const pattern = (values) => values.map((value) => values.indexOf(value));
  const points = [...svg.matchAll(/aria-label="\S+ · concurrency 1 [^>]* d="([^"]+)" fill="(#\w+)"/g)];
  expect(pattern(points.map(([, , fill]) => fill))).toEqual([0, 0, 2, 2]);
  expect(pattern(points.map(([, shape]) => shape))).toEqual([0, 1, 0, 1]);
  expect(svg.match(/stroke-dasharray="6,3"/g)).toHaveLength(2);
  expect(textsOf({ svg })).toEqual(expect.arrayContaining(["ollama-q4", "ollama-q8", "vllm-q4", "vllm-q8"]));
  // All four have the same figures, so their bars would hide each other.
  expect(new Set(spec.data.values.map(({ dodge }) => dodge)).size).toBe(4);
});

test("every bar is the summary's 95% interval, and a turn, which has none, gets no bar", async () => {
  const lines = sweep("a", [1, 2, 4]);
  const [made, { cells }] = [await report(lines), await summarize(lines)];
  for (const name of ["ttft_ms", "decode_tok_s", "output_tok_s"])
    expect(rowsOf(made, `${name}-by-concurrency`).map(({ from, to }) => [from, to])).toEqual(
      cells.map(({ intervals }) => [intervals[name].low, intervals[name].high]),
    );
  const each = (index, repeat) => ({
    turn: index % 2,
    session_id: `${repeat}-${index >> 1}`,
    ttft: 100 + repeat,
  });
  const turns = rowsOf(
    await report(waves({ turns: 2, history: "live", round_size: 2, each })),
    "ttft_ms-by-turn",
  );
  expect(turns.map(({ low, to }) => [low, to])).toEqual([
    [null, null],
    [null, null],
  ]);
});

test("panels are drawn in numeric order, whichever arm came first", async () => {
  const made = await report([...sweep("a", [16]), ...sweep("b", [1, 4, 16])]);
  expect(textsOf(figureIn(made, "ttft_ms-distribution")).filter((text) => /^concurrency/.test(text))).toEqual(
    [1, 4, 16].map((load) => `concurrency ${load}`),
  );
  const names = ["0.25 s, warm", "0.5 s, warm", "0.5 s, cold", "900 s, warm", "1,000 s, warm"];
  expect(inNumericOrder([4, 1, 2, 3, 0].map((at) => names[at]))).toEqual(names);
});

test("a line breaks where a level failed, was not run, or only others have it; a lone point is drawn", async () => {
  const dead = waves({ arm: "failed", concurrency: 2, each: () => failure() });
  const made = await report([
    ...sweep("all", [1, 2, 4, 8]),
    ...sweep("holed", [1, 4, 8]),
    ...sweep("lone", [2]),
  ]);
  expect(["all", "holed", "lone"].map((arm) => segmentsOf(made, "ttft_ms-by-concurrency", arm))).toEqual([
    [4],
    [1, 2],
    [1],
  ]);
  expect(
    segmentsOf(await report([...sweep("failed", [1, 4]), ...dead]), "ttft_ms-by-concurrency", "failed"),
  ).toEqual([1, 1]);

  const streams = [1, 4].flatMap((concurrency) => waves({ concurrency, cell: `concurrency=${concurrency}` }));
  const cells = [1, 2, 4].map((load) => ({ cell: `concurrency=${load}`, repeats: 3 }));
  const stopped = writeRun({ streams, run: runFile({ arms: [{ ...armRecord("a"), cells }] }) });
  expect(segmentsOf(await report(stopped), "ttft_ms-by-concurrency", "a")).toEqual([1, 1]);
});

test("the line of throughput against latency breaks at such a level too", async () => {
  const id = "output_tok_s-by-ttft_ms";
  const dead = waves({ concurrency: 2, each: () => failure() });
  expect(segmentsOf(await report([...sweep("a", [1, 4, 8]), ...dead]), id, "a")).toEqual([1, 2]);
  expect(segmentsOf(await report(sweep("a", [1, 4, 8])), id, "a")).toEqual([3]);

  const streams = [1, 2, 8].flatMap((load) => sweep("a", [load], { cell: `concurrency=${load}` }));
  const cells = [1, 2, 4, 8].map((load) => ({ cell: `concurrency=${load}`, repeats: 3 }));
  const stopped = writeRun({ streams, run: runFile({ arms: [{ ...armRecord("a"), cells }] }) });
  expect(segmentsOf(await report(stopped), id, "a")).toEqual([2, 1]);
});

test("a turn that has no figure breaks the line over turns", async () => {
  const each = (turn, repeat) => ({ turn, session_id: `${repeat}`, ...(turn === 1 && failure()) });
  const made = await report(waves({ turns: 4, history: "live", concurrency: 4, round_size: 1, each }));
  expect(segmentsOf(made, "ttft_ms-by-turn", "a")).toEqual([1, 2]);
});

test("a cap that failed breaks its curve, and an arm with one cap stands beside it", async () => {
  const capped = (model, cap, at, fields) =>
    waves({ arm: `${model}-${cap}W`, model, power_cap_w: cap, at, ...fields });
  const lines = [
    ...capped("a", 200, 1000),
    ...capped("a", 250, 2000, { each: () => failure() }),
    ...capped("a", 300, 3000),
    ...capped("b", 300, 4000),
  ];
  const heldCap = (_, { arm }) => {
    const cap = Number(/\d+/.exec(arm));
    return { power_limit_w: cap, enforced_limit_w: cap, power_w: cap - 1 };
  };
  const rows = rowsOf(await report(writePoweredRun(lines, heldCap)), "output_tok_s-by-power_cap_w");
  expect(rows.map(({ arm }) => arm)).toEqual(["a-200W", "a-300W", "b-300W"]);
  expect(new Set(rows.map(({ segment }) => segment)).size).toBe(3);
});

test("the frontier holds the cells that nothing beats in both, and none that got there by failing", async () => {
  const cell = (arm, concurrency, ttft, fields) => waves({ arm, concurrency, ttft, ...fields });
  const made = await report([
    ...[cell("good", 1, 100), cell("good", 4, 200)].flat(),
    ...[cell("slow", 1, 150), cell("slow", 4, 300)].flat(),
    ...cell("failing", 16, 50, { each: (index) => (index % 2 ? failure() : {}) }),
    ...cell("fake", 16, 50, { simulated: true }),
  ]);
  const on = rowsOf(made, "output_tok_s-by-ttft_ms").filter(({ frontier }) => frontier);
  expect(on.map(({ arm, load, ttft_ms_p50 }) => [arm, load, ttft_ms_p50])).toEqual([
    ["good", 1, 100],
    ["good", 4, 200],
  ]);
});

test("a cell with shorter answers is named, and is off the frontier however fast", async () => {
  const frontierWith = async (fields) => {
    const made = await report([
      ...sweep("a", [1, 4]),
      ...[1, 4].flatMap((concurrency) => waves({ arm: "b", concurrency, tokens: 90, ...fields })),
    ]);
    expect(figureIn(made, "output_tok_s-by-ttft_ms").caption).toMatch(
      /2 cells of b; .* made 90.0 tokens a stream against 101/,
    );
    const on = rowsOf(made, "output_tok_s-by-ttft_ms").flatMap(({ arm, frontier }) => (frontier ? arm : []));
    const { caption } = figureIn(made, "output_tok_s-by-ttft_ms");
    expect(caption).not.toContain("do not compare");
    return on;
  };
  expect(await frontierWith({ speed: 52, ttft: 95 })).toEqual(["a", "a"]);
  expect(await frontierWith({ speed: 100, ttft: 50 })).toEqual(["a", "a"]);
});

test("LaTeX that pdfLaTeX cannot set says so", () => {
  expect(withEngineNote(latexText("α-β"))).toMatch(/^% Needs XeLaTeX .* α β\n/);
  expect(withEngineNote(latexText("café ±3"))).not.toContain("%");
});

test("the SLO is drawn on its own figure, with the cells that miss it though their median is under it", async () => {
  const made = await report(sweep("a", [1, 2, 8]), { slo: { ttft_ms: 200 } });
  const isDrawn = (id) => figureIn(made, id).svg.includes('stroke-dasharray="5,3"');
  expect(["ttft_ms-by-concurrency", "ttft_ms-distribution", "output_tok_s-by-ttft_ms"].map(isDrawn)).toEqual([
    true,
    true,
    true,
  ]);
  expect(isDrawn("decode_tok_s-by-concurrency")).toBe(false);
  expect(rowsOf(made, "ttft_ms-by-concurrency").map(({ p50, hollow }) => [p50 < 200, hollow])).toEqual([
    [true, false],
    [true, false],
    [true, true],
  ]);
});

test("a verdict's mark is larger than that of an unclear ratio, which is open", async () => {
  const made = await report([...sweep("a", [1]), ...sweep("b", [1], noisy(100))]);
  const markOf = (verdict) => {
    const [tag] = new RegExp(`<path aria-label="[^"]*: ${verdict}"[^>]*>`).exec(figureIn(made, "ratios").svg);
    return {
      reach: Math.max(
        .../ d="([^"]*)"/
          .exec(tag)[1]
          .match(/[\d.]+/g)
          .map(Number),
      ),
      tag,
    };
  };
  expect(markOf("better").reach).toBeGreaterThan(1.5 * markOf("unclear").reach);
  expect(markOf("unclear").tag).toContain('fill-opacity="0"');
  expect(markOf("better").tag).not.toContain('fill-opacity="0"');
});

test("there is no tile for a leader that cannot be told from many others", async () => {
  const arms = Array.from({ length: 12 }, (_, at) =>
    waves({ arm: `arm${at}`, ...noisy(50, at === 0 ? 30 : 100) }),
  );
  const answer = sectionOf(await report(arms.flat()), "answer");
  expect([...answer.matchAll(/class="what">([^<]*)/g)].map(([, what]) => what)).not.toContain(
    "Highest median decode speed",
  );
  expect(answer).toContain("Lowest median time to first token");
  expect(answer).toMatch(/the 12 arms cannot be told apart in total throughput/);
});

test.each([
  [1, "3.33in", 340],
  [2, "7in", 715],
])(
  "figures for %i columns have that width, and leave their titles to captions",
  async (columns, width, pixels) => {
    const figures = tempFolder();
    const lines = [...sweep("a_1%", [1, 2], { simulated: true }), ...sweep("b", [1, 2], { simulated: true })];
    const made = await report(lines, { figures, columns, captions: true });
    const read = (name) => readFileSync(join(figures, name), "utf8");
    for (const figure of made.figures) {
      const [, given, drawn] = / width="([^"]+)" height="[^"]+" viewBox="0 0 (\d+)/.exec(
        read(`${figure.id}.svg`),
      );
      expect(given).toBe(width);
      expect(Math.abs(drawn / pixels - 1), figure.id).toBeLessThan(0.1);
      expect(textsOf(figure)).toContain("SIMULATED");
      expect(textsOf(figure).join(" ")).not.toContain(figure.title);
      expect(read(`${figure.id}.caption.txt`)).toContain(`${figure.title}. `);
    }
    expect(read("ratios.caption.tex")).toMatch(/^\\caption\{SIMULATED: Each arm against a\\_1\\%\./);
    expect(read("table.tex")).toMatch(/\\caption\{SIMULATED.*\na\\_1\\% & 2 & 6\/6 & 111 & /s);
  },
);

test("LaTeX gets names as text", () => {
  expect(latexText("[a]* \\input{x} $1 & #2 ~^ --flag <|>")).toBe(
    "{[}a{]}{*} \\textbackslash{}input\\{x\\} \\$1 \\& \\#2 \\textasciitilde{}\\textasciicircum{} -{}-flag \\textless{}\\textbar{}\\textgreater{}",
  );
});

test("with more arms than colours, the frontier is that of all panels", async () => {
  const made = await report(studyLines({ concurrencies: [1, 4, 16] }));
  const rows = rowsOf(made, "output_tok_s-by-ttft_ms").map((row) => ({
    isOn: String(row.frontier) === "true",
    total: Number(row.output_tok_s),
    wait: Number(row.ttft_ms_p50),
  }));
  const isBeaten = (row) => rows.some(({ total, wait }) => total > row.total && wait < row.wait);
  expect(rows.filter(isBeaten).length).toBeGreaterThan(50);
  expect(rows.map(({ isOn }) => isOn)).toEqual(rows.map((row) => !isBeaten(row)));
});

test("the chart of ratios quotes the table's figures", async () => {
  const uneven = { each: (index, repeat) => ({ ttft: 100 + 300 * index * repeat ** 2 }) };
  const lines = [...waves({ arm: "a", ...noisy() }), ...waves({ arm: "b", ...uneven })];
  const row = rowsOf(await report(lines), "ratios").find(({ metric }) => metric === "ttft_ms");
  const { cells } = await summarize(lines);
  expect([row.baseline, row.candidate].map(Number)).toEqual(cells.map(({ ttft_ms }) => ttft_ms.p50));
});

test("a second export leaves no old caption, and names the figures that it did not make", async () => {
  const [figures, warnings] = [tempFolder(), []];
  await report([...sweep("a", [1, 2]), ...sweep("b", [1, 2])], { figures, captions: true });
  await report(sweep("c", [1, 2], { model: "other" }), { figures, onWarning: (text) => warnings.push(text) });
  expect(readFileSync(join(figures, "ttft_ms-distribution.caption.tex"), "utf8")).toContain("other on");
  expect(warnings).toEqual([expect.stringMatching(/figures that this export did not make: .*ratios/)]);
});

test("in a run of many rounds, an exported timeline keeps its readings, and one with too many says so", async () => {
  const timelineOf = async (lines) => {
    const made = await report(writePoweredRun(lines));
    const readings = rowsOf(made, "round-timeline").filter(({ power_w }) => power_w);
    return [readings.length, figureIn(made, "round-timeline").caption.includes("Only some readings")];
  };
  // A round of 2.1 s has 21 readings, and 4,000 rounds leave each room for 10.
  expect(await timelineOf(waves({ concurrency: 1, repeats: 4000 }))).toEqual([21, false]);
  expect(await timelineOf(waves({ concurrency: 1, speed: 2 }))).toEqual([400, true]);
});
