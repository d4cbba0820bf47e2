import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compare } from "../../lib/api/compare.js";
import { report } from "../../lib/api/report.js";
import { summarize } from "../../lib/api/summarize.js";
import { formatComparison } from "../../lib/show/text/format-comparison.js";
import { formatSummary } from "../../lib/show/text/format-summary.js";
import { needSharedData, SHARED_DATA } from "../helpers/cli.js";
import { shownIn } from "../helpers/figures.js";
import { failure, streamLine, waves, writePoweredRun } from "../helpers/results.js";
import { speechWaves, spoken } from "../helpers/speech.js";

const readShared = (name) => JSON.parse(readFileSync(join(SHARED_DATA, "speech", name), "utf8"));
const codesOf = async (lines) => (await summarize(lines)).findings.map(({ code }) => code);

test("a published benchmark's takes give its own cells", async (context) => {
  needSharedData(context);
  const { takes, cells: published } = readShared("cold-warm-cells.json");
  const lines = takes.map(({ mode, length, warmState, cell, takeIndex, metrics }) => ({
    ok: true,
    arm: mode,
    concurrency: 1,
    repeat: Number(cell.split("#")[1]),
    text_length: length,
    warm_state: warmState,
    t_send: 100 * takeIndex,
    ttft_ms: metrics.submitToFirstChunkMS,
    total_s: metrics.submitToCompletedMS / 1000,
    audio_seconds: metrics.audioSeconds,
  }));
  const { cells } = await summarize(lines);
  expect(cells).toHaveLength(11);
  for (const { key, statistics } of published) {
    const cell = cells.find(
      ({ arm, text_length, warm_state }) => `${arm}/${text_length}/${warm_state}` === key,
    );
    for (const [ours, theirs] of [
      [cell.ttft_ms, statistics.submitToFirstChunkMS],
      [cell.audio_seconds, statistics.audioSeconds],
    ]) {
      const { count, min, median, max, iqr } = theirs;
      expect(ours).toMatchObject({
        count,
        min,
        max,
        p50: expect.closeTo(median, 9),
        iqr: expect.closeTo(iqr, 9),
      });
    }
    expect(cell.rtf.count).toBe(cell.streams);
  }
});

test("the requests of a load test whose server died score 0 a second at every level", async (context) => {
  needSharedData(context);
  const levels = readShared("load-levels-dead-server.json");
  const lines = levels.flatMap(({ concurrency, requests }) =>
    requests.map(({ error, latency_ms }, index) => {
      const repeat = Math.floor(index / concurrency);
      const failed = failure(error === "TIMEOUT" ? "timeout" : "connect", error);
      const stamps = { t_send: 200 * repeat, t_end: 200 * repeat + latency_ms / 1000 };
      return {
        arm: "a",
        backend: "speech",
        concurrency,
        repeat,
        stream_index: index % concurrency,
        ...stamps,
        ...failed,
      };
    }),
  );
  const nothing = { requests_per_s: 0, audio_s_per_s: 0, ttft_ms: null, total_s: null, rtf: null };
  expect((await summarize(lines)).cells).toMatchObject(
    [{ timeout: 1, connect: 9 }, { connect: 15 }, { connect: 30 }].map((errors) => ({ ...nothing, errors })),
  );
});

test("a speech cell has audio figures and no token figures, and a text cell the reverse", async () => {
  const speech = speechWaves({ arm: "voice" }, (index) => (index === 3 ? failure() : { underruns: index }));
  const summary = await summarize([...waves(), ...speech]);
  expect(summary.cells).toMatchObject([
    { speech: false, audio_s_per_s: null, rtf: null, stalled_share: null, audio_verdicts: null },
    {
      speech: true,
      output_tok_s: null,
      audio_s_per_s: expect.closeTo(15),
      rtf: { count: 9, p50: 0.2 },
      speed_x: { p50: 5 },
      stalled_share: 2 / 3,
      min_prebuffer_ms: { max: 100 },
      audio_verdicts: { pass: 9, warn: 0, fail: 0 },
    },
  ]);
  const table = formatSummary(summary, "table");
  expect(table).toMatch(/TTFT ms.*\n.*\na .*\n\n.*first audio ms.*rtf.*\n.*audio s\/s.*stalled/);
  expect(table).toMatch(/voice +4 +9\/12 +100 .* 0\.200 .* 15\.0 .* 67%/);
  expect(formatSummary(summary, "csv")).toMatch(/rtf_p50.*audio_s_per_s.*audio_fail/);
});

test("a healthy speech run has no finding, though it sends one text throughout", async () => {
  expect(await codesOf(speechWaves())).toEqual([]);
  expect(await codesOf(speechWaves({ stream: false, ttft_ms: null }))).toEqual([]);
});

const inOne = (fields) => (index, repeat) => (index + repeat === 0 ? fields : {});
test.each([
  [
    "bad_audio",
    inOne({ audio_verdict: "fail", audio_problems: "clipping,silence" }),
    /1 of 12 .*clipping: 1, silence: 1/,
  ],
  ["doubtful_audio", () => ({ audio_verdict: "warn", audio_problems: "clicks" }), /clicks: 12/],
  ["short_output", inOne({ seconds: 5 }), /5.00 s for 150 characters, where 10.0 s is usual/],
  ["short_output", () => ({ seconds: 2 }), /12 of 12 streams had too little audio/],
  ["buffered", () => ({ ttft: 1999 }), /All audio came at once/],
  [
    "serial_serving",
    (index) => ({ ttft: 100 + 2000 * index, rtf: 0.2 * (index + 1) }),
    /first-audio time includes queueing/,
  ],
  ["drift", (_, repeat) => ({ rtf: 0.2 * 1.1 ** repeat }), /Synthesis speed of a moved by -17%/],
])("%s is found in speech", async (code, each, evidence) => {
  expect((await summarize(speechWaves({}, each))).findings).toMatchObject([
    { code, evidence: expect.stringMatching(evidence) },
  ]);
});

const jitter =
  (rtf, fields = {}) =>
  (_, repeat) => ({ rtf: rtf * (1 + 0.001 * (repeat % 2)), ...fields });

test("compare judges rtf and audio a second, and shows stalls and unequal audio", async () => {
  const lines = [
    ...speechWaves({ repeats: 5 }, jitter(0.2)),
    ...speechWaves({ repeats: 5, arm: "b", at: 5000 }, jitter(0.3, { underruns: 1, seconds: 12 })),
  ];
  const comparison = await compare(lines, { baseline: "a" });
  expect(comparison.cells).toMatchObject([
    {
      metrics: {
        rtf: { ratio: expect.closeTo(1.5), verdict: "worse" },
        audio_s_per_s: { verdict: "worse" },
        output_tok_s: null,
      },
      differences: [{ field: "audio_seconds", baseline: 10, candidate: 12 }],
      regression: true,
    },
  ]);
  expect(formatComparison(comparison, "table")).toMatch(/first audio ms[\s\S]*stalled +0% +100%/);
});

test("faster audio that fails its checks is a regression", async () => {
  const lines = [
    ...speechWaves({}, jitter(0.2)),
    ...speechWaves({ arm: "b" }, jitter(0.1, { audio_verdict: "fail" })),
  ];
  const [cell] = (await compare(lines, { baseline: "a" })).cells;
  expect(cell.regression).toBe(true);
  expect(cell.notes.map(({ code }) => code)).toContain("bad_audio");
});

test("the report charts speech by its own figures, and text beside it by text's", async () => {
  const loads = (arm, underruns) =>
    [2, 4].flatMap((concurrency) =>
      speechWaves({ arm, concurrency }, jitter(0.1 * concurrency, { underruns })),
    );
  const { figures, html, methods } = await report([...loads("a", 0), ...loads("b", 1)]);
  expect(figures.map(({ id }) => id).filter((id) => !id.includes("timeline"))).toEqual([
    "audio_s_per_s-by-first_audio_ms",
    "audio_s_per_s-by-rtf",
    ...["audio_s_per_s", "first_audio_ms", "rtf", "stalled_pct"].map((name) => `${name}-by-concurrency`),
    "first_audio_ms-distribution",
    "rtf-distribution",
    "ratios",
  ]);
  expect(shownIn({ html, figures })).not.toMatch(/tok\/s|first token|TTFT/);
  expect(methods).toContain("real-time factor");
  const mixed = await report([...waves({ arm: "text" }), ...loads("a", 0)]);
  const armsIn = (id) =>
    new Set(mixed.figures.find((each) => each.id === id).spec.data.values.map(({ arm }) => arm));
  expect([armsIn("ttft_ms-distribution"), armsIn("first_audio_ms-distribution")]).toEqual([
    new Set(["text"]),
    new Set(["a"]),
  ]);
});

test("a power sweep of speech is answered in joules an audio second", async () => {
  const lines = [
    [200, 0.4],
    [400, 0.25],
  ].flatMap(([cap, rtf], index) =>
    speechWaves({ arm: `${cap}W`, power_cap_w: cap, rtf, at: 1000 * (index + 1) }),
  );
  const atCap = (watts) => ({ power_w: watts, power_limit_w: watts, enforced_limit_w: watts });
  const summary = await summarize(writePoweredRun(lines, (_, { arm }) => atCap(Number.parseInt(arm, 10))));
  // A wave makes 40 s of audio: in 4 s at 200 W, and in 2.5 s at 400 W.
  expect(summary.cells.map(({ power }) => power)).toMatchObject(
    [20, 25].map((joules) => ({ j_per_audio_s: expect.closeTo(joules), j_per_token: null })),
  );
  expect(summary.sweeps).toMatchObject([{ best_efficiency_cap_w: 200, best_throughput_cap_w: 400 }]);
  expect(formatSummary(summary, "table").replace(/\s+/g, " ")).toContain(
    "200 W is the most efficient cap: 20.0 J/audio s",
  );
});

test("speech is not compared with text", async () => {
  const lines = [streamLine(), streamLine(spoken({ arm: "b" }))];
  await expect(compare(lines, { baseline: "a" })).rejects.toThrow(/No cell has a counterpart/);
});
