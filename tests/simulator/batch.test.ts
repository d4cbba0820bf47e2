import { expect, test } from "vitest";
import { Batch } from "../../lib/simulator/batch.js";

/** Serves [prompt, output] pairs at 10 ms a step and 1 ms a prompt token. Gives each one's token times in ms. */
function serve(requests, options) {
  const unlimited = { batch_tokens: null, kv_tokens: null, slots: null };
  const batch = new Batch({ ...unlimited, batch_slowdown: 0, prefill_tok_s: 1000, ...options });
  let ms = 0;
  const sequences = requests.map(([promptTokens, outputTokens, cached = 0]) => {
    const sequence = { promptTokens, outputTokens, times: [], preemptions: 0, onStart: () => cached };
    sequence.onPreempted = () => sequence.preemptions++;
    sequence.onToken = () => sequence.times.push(ms) === outputTokens && batch.remove(sequence);
    batch.add(sequence);
    return sequence;
  });
  for (let step = batch.step(100, 1); step; step = batch.step(100, 1)) {
    ms += Math.round(1000 * step.seconds);
    step.finish();
  }
  return sequences;
}
const timesOf = (...args) => serve(...args).map(({ times }) => times);

test("a long prompt is read in chunks, beside the tokens of those that decode", () => {
  expect(
    timesOf(
      [
        [10, 4],
        [250, 2],
      ],
      { batch_tokens: 100 },
    ),
  ).toEqual([
    [110, 219, 290, 300],
    [290, 300],
  ]);
});

test("each further stream slows the step, and a cached prefix costs nothing", () => {
  expect(
    timesOf(
      [
        [100, 2, 99],
        [100, 3, 99],
      ],
      { batch_slowdown: 0.5 },
    ),
  ).toEqual([
    [12, 27],
    [12, 27, 37],
  ]);
});

test("a request waits for a slot", () => {
  expect(
    timesOf(
      [
        [10, 2],
        [10, 1],
      ],
      { slots: 1 },
    ),
  ).toEqual([[20, 30], [50]]);
});

test("when answers outgrow the KV cache, the newest is preempted and computes its tokens again", () => {
  const [older, newer] = serve(
    [
      [10, 5],
      [10, 5],
    ],
    { kv_tokens: 25 },
  );
  expect([older.preemptions, newer.preemptions]).toEqual([0, 1]);
  expect([older.times, newer.times]).toEqual([
    [30, 40, 50, 60, 70],
    [30, 40, 92, 102, 112],
  ]);
});
