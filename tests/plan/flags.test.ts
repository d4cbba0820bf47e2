import { describe, expect, onTestFinished, test, vi } from "vitest";
import { main } from "../../lib/cli/main.js";
import { planArguments } from "../../lib/cli/settings-flags.js";
import { UsageError } from "../../lib/util/errors.js";
import { settingsOf } from "../helpers/plans.js";

describe.each([
  [
    "a flag",
    (name, list) => settingsOf({ backend: "sim" }, planArguments({ _: [], [name]: list }).overrides),
  ],
  ["a file", (name, list) => settingsOf(`backend: sim\n${name}: [${list}]`)],
])("in %s", (_place, cells) => {
  test.each([
    ["max_tokens", "1,024", 1024],
    ["max_tokens", "512,2,048", 2048],
    ["prompt_length", "10,000", 10000],
    ["context_length", "131,072", 131072],
    ["concurrency", "1,024", 1024],
    ["temperature", "1,05", 1.05],
  ])("%s %s is refused as the number %d", (name, list, meant) => {
    expect(() => cells(name, list)).toThrow(`looks like the one number ${meant},`);
    expect(() => cells(name, list)).toThrow(UsageError);
  });

  test.each([
    ["concurrency", "1,16,256"],
    ["concurrency", "1,128"],
    ["concurrency", "8,192"],
    ["max_tokens", "1,128"],
    ["max_tokens", "8, 192"],
    ["prompt_length", "64,512,1024"],
    ["power_cap_w", "250,300,350"],
    ["temperature", "0,1"],
    ["temperature", "0,0.7,1"],
    ["model", "1,024"],
  ])("%s %s sweeps", (name, list) => {
    expect(cells(name, list).map((cell) => String(cell[name]))).toEqual(list.split(/, ?/));
  });
});

test.each([
  ["prompt_length", "8,192", 8192],
  ["max_tokens", "16,384", 16384],
  ["temperature", "0,7", 0.7],
])("%s %s is refused in a flag, but sweeps in a file's brackets", (name, list, meant) => {
  expect(() => planArguments({ _: [], [name]: list })).toThrow(`looks like the one number ${meant},`);
  expect(
    settingsOf(`backend: sim\n${name}: [${list}]`)
      .map((cell) => cell[name])
      .join(),
  ).toBe(list);
});

test.each([
  ["max_tokens: 1,024", /^arms.yaml:2: .*the one number 1024: write that/],
  ["timeout_s: 0,5", /the one number 0.5: write that/],
  ["vars: {batch: [1,024]}", /^arms.yaml:2: vars.batch: 1,024 looks like/],
])("%s names the number that was meant", (text, message) => {
  expect(() => settingsOf(`backend: sim\n${text}`)).toThrow(message);
});

test.each([
  ["run --backend sim --max-tokens", "--max-tokens needs a value"],
  ["run --max-tokens --backend sim", "--max-tokens needs a value"],
  ["run --backend sim --out", "--out needs a value"],
  ["check --backend sim --out", "--out needs a value"],
  ["summarize x -f", "-f needs a value"],
  ["summarize x --slo", "--slo needs a value"],
  ["compare x --baseline", "--baseline needs a value"],
  ["report x --figures", "--figures needs a value"],
  ["calibrate --concurrency", "--concurrency needs a value"],
  ["calibrate --concurrency 1,024", "the one number 1024"],
  ["simulate --port", "--port needs a value"],
  ["simulate --slots 0", '--slots cannot be "0"'],
  ["simulate --gpu-count 2", "--gpu-count needs a simulated GPU"],
])("%s exits with 2", async (line, message) => {
  const stderr = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => stderr.mockRestore());
  expect(await main(line.split(" "))).toBe(2);
  expect(stderr.mock.calls.join()).toContain(message);
});

const swept = (name, list) =>
  planArguments({ _: [], [name]: list, [name.replace("_", "-")]: list }).overrides[name];

test.each([
  ["max_tokens", "1, 500"],
  ["max_tokens", "1,128"],
  ["max_tokens", "50,100"],
  ["concurrency", "1,500"],
])("--%s %s is swept", (name, list) => expect(swept(name, list)).toHaveLength(2));

test("a length that may be one number or two is refused", () => {
  expect(() => swept("max_tokens", "1,500")).toThrow("1,500 looks like the one number 1500");
  expect(swept("max_tokens", "1,100,1000")).toHaveLength(3);
});
