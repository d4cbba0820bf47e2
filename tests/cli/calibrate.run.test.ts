import { expect, test } from "vitest";
import { errorsOf } from "../../lib/api/calibrate.js";
import { workersFor } from "../../lib/cli/commands/calibrate.js";
import { streambench } from "../helpers/cli.js";

test("errors are distances from the server's own log, and a failed stream is counted", () => {
  const truth = {
    prompt_sha256: "a",
    t_received: 10,
    t_first_token: 10.125,
    t_last_token: 11.125,
    completion_tokens: 51,
    token_times: [10.125, 10.25],
  };
  const lines = [
    { prompt_sha256: "a", round_id: "r", stream_index: 0, concurrency: 2, ttft_ms: 127, decode_tok_s: 49 },
    { prompt_sha256: "b", ttft_ms: null },
  ];
  expect(errorsOf(lines, [truth], [{ round_id: "r", stream_index: 0, t_ms: [127, 255] }])).toMatchObject({
    streams: 2,
    failed: 1,
    ttft_error_p50_ms: 2,
    gap_error_p99_ms: 3,
    chunks_per_s: 100,
    decode_error_p50_pct: expect.closeTo(2, 9),
  });
});

test("calibrate measures every stream, and trusts no level that misses the tolerance", async () => {
  const { stdout, exitCode } = await streambench([
    "calibrate",
    "--concurrency",
    "2",
    "--tolerance-ms",
    "0.001",
    "--format",
    "json",
  ]);
  expect(exitCode).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    simulated: true,
    levels: [
      { concurrency: 2, streams: 6, failed: 0, trusted: false, ttft_error_p50_ms: expect.any(Number) },
    ],
    highest_trusted_concurrency: null,
    fast_levels: [{ decode_tok_s: 250, gaps_trusted: false, gap_error_p99_ms: expect.any(Number) }],
    highest_trusted_chunks_per_s: null,
  });
});

test.each([
  [256, 1000, "each 256 streams: workers: 4 for 1,000."],
  [1024, 1024, "each 1,024 streams: workers: 4 for 4,096."],
])("with %i streams trusted of %i tried, it says how many workers more need", (trusted, tried, advice) =>
  expect(workersFor(trusted, tried)).toContain(advice),
);
