import { expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import { failure, firstCell, runFile, waves, writePoweredRun, writeRun } from "../helpers/results.js";

const slo = { ttft_ms: 200, decode_tok_s: 50 };

test("a stream is good when it succeeds within every limit", async () => {
  const each = (index) => [{}, { ttft: 201, speed: 100 }, { speed: 25 }, failure()][index];
  const { goodput } = await firstCell(waves({ each }), { slo });
  expect(goodput).toMatchObject({ streams: 3, share: 0.25, meets_slo: false });
  expect(goodput.requests_per_s).toBeCloseTo(1 / 4.1, 6);
  expect(goodput.output_tok_s).toBeCloseTo(101 / 4.1, 6);
});

test("under a rate, TTFT counts from the schedule", async () => {
  const late = waves({ repeats: 1, t_scheduled: 999.8 });
  expect((await firstCell(late, { slo })).goodput.share).toBe(0);
});

test("what cannot be judged is null", async () => {
  expect((await firstCell(waves({ stream: false, ttft_ms: null }), { slo })).goodput).toBeNull();
  expect((await summarize(waves())).goodput).toBeNull();
});

test("the run's own objective applies until another is given", async () => {
  const folder = writeRun({ streams: waves(), run: runFile({ slo: { ttft_ms: 50 } }) });
  expect((await firstCell(folder)).goodput.share).toBe(0);
  expect((await firstCell(folder, { slo })).goodput.share).toBe(1);
});

test("names each arm's highest concurrency, and the thriftiest cell that meets the objective", async () => {
  const streams = Object.entries({ quick: 40, slow: 90, hopeless: 300 }).flatMap(([arm, ttft], place) =>
    [1, 2, 4, 8].flatMap((concurrency) =>
      waves({ arm, concurrency, ttft: ttft * concurrency, at: 1e4 * place + 1e3 * concurrency }),
    ),
  );
  const { goodput } = await summarize(writePoweredRun(streams), { slo });
  expect(Object.fromEntries(goodput.capacity.map((each) => [each.arm, each.highest_concurrency]))).toEqual({
    quick: 4,
    slow: 2,
    hopeless: null,
  });
  expect(goodput.most_efficient).toEqual([
    expect.objectContaining({ arm: "quick", cell: expect.stringContaining("concurrency=4") }),
  ]);
});

test("a malformed objective is refused", async () => {
  await expect(summarize(waves(), { slo: { ttft: 5 } })).rejects.toThrow(
    "slo takes ttft_ms, decode_tok_s, total_s and itl_ms",
  );
});

test("where a round's streams are alike, the worst of five rounds must clear the limit by about 2.4 deviations", async () => {
  const deviations = [-1, -1, 0, 1, 1];
  const streams = waves({
    concurrency: 16,
    repeats: 5,
    each: (_, repeat) => ({ ttft: 100 * 1.1 ** deviations[repeat] }),
  });
  const isShown = async (factor) =>
    (await firstCell(streams, { slo: { ttft_ms: 100 * 1.1 ** factor } })).goodput.shown;
  expect([await isShown(3.3), await isShown(3.6)]).toEqual([false, true]);
});
