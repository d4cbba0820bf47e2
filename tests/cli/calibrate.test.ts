import { expect, test } from "vitest";
import { errorsOf } from "../../lib/api/calibrate.js";
import { streambench } from "../helpers/cli.js";

test("errors are distances from the server's own log, and a failed stream is counted", () => {
  const truth = {
    prompt_sha256: "a",
    t_received: 10,
    t_first_token: 10.125,
    t_last_token: 11.125,
    completion_tokens: 51,
  };
  const lines = [
    { prompt_sha256: "a", ttft_ms: 127, decode_tok_s: 49 },
    { prompt_sha256: "b", ttft_ms: null },
  ];
  expect(errorsOf(lines, [truth])).toMatchObject({
    streams: 2,
    failed: 1,
    ttft_error_p50_ms: 2,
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
  });
});
