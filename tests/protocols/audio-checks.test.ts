import { expect, test } from "vitest";
import { whenIdle } from "../../lib/protocols/speech/backlog.js";
import { seededRandom } from "../../lib/util/random.js";
import { MONO, measureSpeech, pcm, tone, wav } from "../helpers/speech.js";

const check = (bytes, format) => measureSpeech([[1, wav(bytes, format)]]);
const planted = (change, seconds = 5) => {
  const samples = tone(seconds);
  return pcm(change(samples) ?? samples);
};

test("a clean tone passes", async () => {
  expect(await check(planted(() => {}))).toMatchObject({
    audio_verdict: "pass",
    audio_problems: null,
    clipped_samples: 0,
    non_finite_samples: 0,
    clicks: 0,
    dc_offset: expect.closeTo(0, 6),
    longest_silence_ms: 0.125,
  });
});

// A cosine at 1.02 is beyond full scale for 3 samples at each of its 400 peaks a second.
const overdriven = (until) => (samples) =>
  samples.map((value, at) => Math.max(-1, at >= 10 && at < until ? 4.08 * value : value));
const random = seededRandom(8);

test.each([
  ["a little clipping", overdriven(90), { clipped_samples: 12 }, "warn", "clipping"],
  ["much clipping", overdriven(8010), { clipped_samples: 1200 }, "fail", "clipping"],
  ["a pause", (samples) => samples.fill(0, 8000, 12_000), { longest_silence_ms: 500 }, "pass", null],
  ["a gap", (samples) => samples.fill(0.001, 8000, 20_000), { longest_silence_ms: 1500 }, "warn", "silence"],
  ["a silent end", (samples) => samples.fill(0, 8000), { longest_silence_ms: 4000 }, "fail", "silence"],
  ["only silence", () => Array(800).fill(0), { longest_silence_ms: 100 }, "fail", "silence"],
  [
    "an offset",
    (samples) => samples.map((value) => value - 0.05),
    { dc_offset: expect.closeTo(-0.05, 4) },
    "warn",
    "dc_offset",
  ],
  ["two clicks", (samples) => samples.with(5010, 0.9).with(9010, -0.9), { clicks: 2 }, "warn", "clicks"],
  [
    "random bytes",
    (samples) => samples.map(() => 1.99 * random() - 0.995),
    {},
    "fail",
    expect.stringContaining("noise"),
  ],
])("planted: %s", async (_, change, figures, audio_verdict, audio_problems) => {
  expect(await check(planted(change))).toMatchObject({ ok: true, ...figures, audio_verdict, audio_problems });
});

test("samples that are no numbers fail, and spoil no other figure", async () => {
  const samples = Float32Array.from(tone(1).with(10, Number.NaN).with(30, Number.POSITIVE_INFINITY));
  expect(await check(Buffer.from(samples.buffer), { ...MONO, bits: 32, isFloat: true })).toMatchObject({
    non_finite_samples: 2,
    dc_offset: expect.closeTo(0, 6),
    audio_verdict: "fail",
    audio_problems: "non_finite",
  });
});

test.each([8, 16, 24, 32])("%i-bit stereo is read channel by channel", async (bits) => {
  const width = bits / 8;
  const bytes = Buffer.alloc(2 * width * 8000);
  for (let at = 0; at < 16_000; at++) {
    const value = at % 2 === 0 ? 0 : -(2 ** (bits - 3));
    if (bits === 8) bytes[at] = 128 + value;
    else bytes.writeIntLE(value, at * width, width);
  }
  expect(await check(bytes, { ...MONO, bits, channels: 2 })).toMatchObject({
    audio_seconds: 1,
    dc_offset: -0.25,
    longest_silence_ms: 0,
  });
});

test("the checks leave the event loop a turn for every few thousand samples", async () => {
  let [turns, isDone] = [0, false];
  const spin = () => isDone || setImmediate(spin, turns++);
  spin();
  await check(Buffer.alloc(2 ** 21));
  isDone = true;
  expect(turns).toBeGreaterThanOrEqual(128);
});

test("work that waits holds a bounded amount of memory, and keeps its order", async () => {
  const done = [];
  for (let job = 0; job < 100; job++) whenIdle(2 ** 20, () => done.push(job));
  expect(done).toHaveLength(36);
  await new Promise((resolve) => whenIdle(0, resolve));
  expect(done).toEqual([...Array(100).keys()]);
});
