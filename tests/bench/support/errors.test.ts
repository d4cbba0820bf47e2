import { expect, test } from "vitest";
import { cpuPerChunk, joinToTruth, serverLateness, timingErrors } from "./errors.js";
import { judgeTargets, targetsTable } from "./targets.js";

function truthLine(id, text_sha256, t_received, gap = 0.02) {
  const token_times = [0, 1, 2].map((index) => t_received + 0.1 + index * gap);
  const [t_first_token, , t_last_token] = token_times;
  return {
    id,
    text_sha256,
    outcome: "done",
    t_received,
    t_first_token,
    t_last_token,
    token_times,
    completion_tokens: 3,
  };
}

test("a record joins the measured request, not the warm-up with the same prompt", () => {
  const truth = [truthLine("measured", "a", 2), truthLine("warm-up", "a", 1), truthLine("other", "b", 2)];
  const pairs = joinToTruth([{ text_sha256: "a" }, { id: "other" }, { text_sha256: "unknown" }], truth);
  expect(pairs.map(({ line }) => line.id)).toEqual(["measured", "other"]);
  expect(joinToTruth([{ text_sha256: "a" }, { text_sha256: "a" }], truth)).toEqual([]);
});

test("errors are distances from the truth, and unknown where the client has no figure", () => {
  const line = truthLine("one", "a", 1);
  const errors = timingErrors([{ line, record: { ttft_ms: 97, decode_tok_s: 51, t_first_token: null } }]);
  expect(errors.ttft_error_p50_ms).toBeCloseTo(3);
  expect(errors.decode_error_p50_pct).toBeCloseTo(2);
  expect(errors.stamp_delay_p50_ms).toBeNull();
});

test("the TTFT error splits into the way there and the way back", () => {
  const record = { ttft_ms: 105, t_first_token: 1.102 };
  const errors = timingErrors([{ line: truthLine("one", "a", 1), record }]);
  expect(errors.send_delay_p50_ms).toBeCloseTo(3);
  expect(errors.stamp_delay_p50_ms).toBeCloseTo(2);
});

test("a server that decodes too slowly is late", () => {
  expect(serverLateness([{ line: truthLine("one", "a", 1, 0.05) }]).server_late_p99_ms).toBeCloseTo(60, -1);
});

test("CPU time leaves out start-up and the final report", () => {
  const truth = [truthLine("warm-up", "a", 1), truthLine("measured", "b", 2)];
  const samples = [
    [0.5, 4],
    [1.13, 5],
    [2.13, 5.003],
    [3, 9],
  ].map(([t, cpu_s]) => ({ t, cpu_s }));
  expect(cpuPerChunk([{ line: truth[1] }], truth, samples).cpu_us_per_chunk).toBeCloseTo(1000);
});

test("a target is not met by losing streams, nor for want of a peer", () => {
  const verdicts = (row) =>
    targetsTable(judgeTargets([{ role: "ours", streams: 256, ttft_error_p50_ms: 0.1, ...row }]));
  expect(verdicts({ lost: 0 })).toMatch(/0\.5 ms .*\| met /);
  expect(verdicts({ lost: 0 })).toMatch(/tenth of the best peer's .*\| not measured /);
  expect(verdicts({ lost: 1 })).not.toMatch(/\| met /);
});
