import { mean } from "simple-statistics";
import { expect, test } from "vitest";
import { importResults } from "../../../lib/index.js";
import { needSharedData } from "../../helpers/cli.js";
import { writeFile } from "../../helpers/results.js";
import {
  fixture,
  imported,
  NO_TOTALS,
  readValue,
  saved,
  shared,
  tokenTimes,
  VLLM,
  VLLM_AGAIN,
} from "./files.js";

const FAILING = readValue(fixture("vllm-failures.json"));

test("reproduces the file's own means", async () => {
  const { cell, lines, codes, warnings } = await imported(saved(VLLM));
  expect(cell).toMatchObject({
    arm: "vllm-bench-sim",
    cell: "concurrency=2,load=closed",
    ok: 8,
    peak_overlap: 2,
    measured_by: "vllm bench",
  });
  expect(cell.ttft_ms.mean).toBeCloseTo(VLLM.mean_ttft_ms, 6);
  expect(1000 * cell.total_s.mean).toBeCloseTo(VLLM.mean_e2el_ms, 1);
  expect(mean(tokenTimes(lines))).toBeCloseTo(VLLM.mean_tpot_ms, 2);
  expect(8 * cell.completion_tokens.mean).toBe(VLLM.total_output_tokens);
  expect(8 * cell.prompt_tokens.mean).toBe(VLLM.total_input_tokens);
  // Its duration also holds the client's start and end.
  expect(cell.output_tok_s / VLLM.output_throughput).toBeCloseTo(1, 1);
  expect([codes, warnings]).toEqual([["imported"], []]);
});

test("a failure's zeros reach no figure", async () => {
  const { cell, lines, codes } = await imported(fixture("vllm-failures.json"));
  expect(cell).toMatchObject({ cell: "load=poisson,rate=10", ok: FAILING.completed, failed: FAILING.failed });
  expect(cell.ttft_ms.mean).toBeCloseTo(FAILING.mean_ttft_ms, 6);
  expect(lines.find(({ ok }) => !ok)).toMatchObject({
    ttft_ms: null,
    t_first_token: null,
    completion_tokens: null,
    error: FAILING.errors.find(Boolean),
  });
  // Its last request failed, at a time that the file does not hold.
  expect(codes).toEqual(["imported", "partial_import", "failures"]);
  expect((await imported(saved({ ...FAILING, errors: FAILING.errors.map(() => "") }))).cell.failed).toBe(
    FAILING.failed,
  );
});

test("a failure that may have lasted long does not improve the total", async () => {
  expect((await imported(saved({ ...FAILING, duration: 300 }))).cell).toMatchObject(NO_TOTALS);
});

test("without start times there are latencies, and no totals or findings from stamps", async () => {
  const old = { ...VLLM, start_times: undefined, burstiness: undefined, "request_goodput:": null };
  const { cell, lines, codes, warnings } = await imported(saved(old));
  const timed = await imported(saved(VLLM));
  expect(lines[0]).toMatchObject({ t_send: null, t_first_token: null, t_last_token: null });
  expect(cell).toMatchObject({
    ...NO_TOTALS,
    ttft_ms: timed.cell.ttft_ms,
    decode_tok_s: timed.cell.decode_tok_s,
  });
  expect(codes).toEqual(["imported", "partial_import"]);
  expect(warnings).toEqual([expect.stringContaining("no start times")]);
  expect((await imported(saved(old, VLLM_AGAIN))).cell).toMatchObject({ rounds: 2, output_tok_s: null });
});

test("one token has no decode speed, and is not taken for an early stop", async () => {
  const { cell, codes } = await imported(
    saved({ ...VLLM, output_lens: Array(8).fill(1), itls: Array(8).fill([]) }),
  );
  expect(cell).toMatchObject({ ok: 8, decode_tok_s: null });
  expect(codes).toEqual(["imported"]);
});

test("TTFT gives no prefill rate, as the prompts may have been cached", async () => {
  expect((await imported(saved({ ...VLLM, max_concurrency: 1 }))).cell.prefill_tok_s).toBeNull();
});

test.each([
  [{ max_concurrency: null }, "concurrency=8,load=wave"],
  [{ max_concurrency: 64 }, "concurrency=8,load=wave"],
  [{ request_rate: 4, max_concurrency: 3 }, "load=poisson,rate=4"],
  [{ request_rate: 4, max_concurrency: 2 }, "load=poisson at 4/s capped at 2"],
  [{ request_rate: 4, max_concurrency: null, burstiness: 0.5 }, "load=gamma 0.5,rate=4"],
  [{ request_rate: 4, max_concurrency: null, burstiness: "Infinity" }, "load=constant,rate=4"],
  [
    { max_concurrency: null, ramp_up_strategy: "linear", ramp_up_start_rps: 1, ramp_up_end_rps: 9 },
    "load=linear ramp from 1/s to 9/s",
  ],
])("%j is the cell %s", async (fields, key) => {
  const text = JSON.stringify({ ...VLLM, ...fields }).replace('"Infinity"', "Infinity");
  expect((await imported(writeFile(text))).cell).toMatchObject({ cell: key, ok: 8 });
});

test.each([
  [{ ttfts: undefined }, "--save-detailed"],
  [{ itls: VLLM.itls.slice(1) }, "itls has 7 entries and ttfts has 8"],
  [{ ttfts: VLLM.ttfts.with(3, -1) }, "result.json:1: ttfts.3"],
])("refuses a file that is incomplete or edited: %#", async (fields, message) => {
  await expect(importResults(saved({ ...VLLM, ...fields }))).rejects.toThrow(message);
});

test("failures change a round's cell only if they held its sends back", async () => {
  const cellOf = async (fields) =>
    (await imported(saved({ ...FAILING, max_concurrency: 4, ...fields }))).cell.cell;
  expect(await cellOf({})).toBe("load=poisson,rate=10");
  expect(await cellOf({ start_times: FAILING.start_times.map((time, at) => time + at) })).toContain(
    "capped at 4",
  );
});

test("a real result without requests is refused with the flag", async (context) => {
  needSharedData(context);
  await expect(importResults(shared("vllm-summary-only.json"))).rejects.toThrow("--save-detailed");
});
