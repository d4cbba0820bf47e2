import { expect, test } from "vitest";
import { orderRounds } from "../../lib/plan/order.js";
import { planOf, settingsOf } from "../helpers/plans.js";

const SLO = "backend: sim\nslo: {ttft_ms: 500}\n";

test.each(["2%", "2 %", "±2%", "+/-2%", "0.02", '"0.02"'])("precision: %s is two percent", (written) => {
  expect(settingsOf(`backend: sim\nprecision: ${written}`)).toMatchObject([
    { precision: 0.02, repeats: 5, max_repeats: 30 },
  ]);
});

test("repeats are raised to what a rule needs, and kept within max_repeats", () => {
  const repeatsOf = (config) =>
    settingsOf({ backend: "sim", ...config }).map(({ repeats, max_repeats }) => [repeats, max_repeats])[0];
  expect(repeatsOf({ precision: "2%", repeats: 1 })).toEqual([3, 30]);
  expect(repeatsOf({ precision: "2%", repeats: 40 })).toEqual([40, 40]);
  expect(repeatsOf({ precision: "2%", max_repeats: 4 })).toEqual([4, 4]);
  expect(repeatsOf({ server_starts: 3, repeats: 1 })).toEqual([3, null]);
});

test("a search for a rate needs only its slo, and a flag can give its bounds", () => {
  expect(settingsOf(`${SLO}search: Rate`)).toMatchObject([
    { load: "poisson", duration_s: 60, rate: 0.33, search: { from: 0.083, to: 1000 } },
  ]);
  expect(settingsOf(SLO, { search: "{over: rate, from: 2, to: 50/s}" })).toMatchObject([
    { rate: 2, search: { from: 2, to: 50 } },
  ]);
});

test("a probe has its level in its name and its templates", () => {
  const { cells } = planOf({
    backend: "sim",
    arm: "x",
    search: "power_cap_w",
    hooks: { before_arm: "echo {arm}" },
  });
  expect(cells[0].probeAt(250).settings).toMatchObject({
    arm: "x-250W",
    power_cap_w: 250,
    hooks: { before_arm: ["echo", "x-250W"] },
  });
});

test.each([
  ["backend: sim\nsearch: rate", /arms.yaml:2.* there is none. Add one, as in slo:/],
  ["backend: sim\nsearch: concurrency\nslo: {}", /there is none/],
  [`${SLO}search: speed`, /search must be rate, concurrency, power_cap_w, clock_mhz, or/],
  [`${SLO}search: {over: rate, form: 1}`, /search must be .*from, to/],
  [`${SLO}search: {over: rate, from: 8, to: 2}`, /search.from \(8\) must be below search.to \(2\)/],
  [`${SLO}search: {over: rate, from: 0}`, /search.from must be a number from 0.001/],
  [`${SLO}search: {over: concurrency, to: 2.5}`, /search.to must be a whole number/],
  [`${SLO}search: {over: concurrency, from: 2000}`, /must be below search.to \(1024\)/],
  [`${SLO}search: {over: rate, max_slowdown: 5%}`, /max_slowdown is for caps and clocks/],
  [`${SLO}search: rate\nrate: [1, 2]`, /search picks rate itself/],
  [`${SLO}search: rate\nload: closed`, /load: closed has no rate/],
  [`${SLO}search: concurrency\nload: poisson`, /load: poisson has no concurrency/],
  [`${SLO}search: concurrency\nstream: false`, /not streamed/],
  [`${SLO}search: rate\nserver_starts: 3`, /on one server start/],
  ["backend: sim\nsearch: power_cap_w\npower_cap_w: 300", /search sets power_cap_w itself/],
  ["backend: sim\nsearch: {over: power_cap_w, max_slowdown: 5}", /a share such as 5%/],
  ["backend: sim\nsearch: {over: power_cap_w, from: 90%, to: 60%}", /must be below/],
  ["backend: sim\nsearch: clock_mhz\ntelemetry_hz: 0", /needs energy/],
  ["backend: vllm\nurl: http://far.example\nsearch: power_cap_w", /url is on another/],
  ["backend: sim\narms: [{search: power_cap_w}, {power_cap_w: 250}]", /may name a probe "sim-250W"/],
  ["backend: sim\nprecision: 2", /a share above 0, such as 2%/],
  ["backend: sim\nprecision: 0%", /a share above 0/],
  ["backend: sim\nprecision: 2%\nrepeats: 10\nmax_repeats: 6", /max_repeats 6 is below repeats/],
])("%j is refused", (text, message) => {
  expect(() => planOf(text)).toThrow(message);
});

test.each([
  [2, 2, 0],
  [2, 3, 1],
  [3, 3, 0],
  [4, 3, 1],
  [5, 3, 0],
  [4, 4, 0],
  [3, 5, 0],
])("%i servers with %i starts come equally late, to within %i in all", (count, server_starts, spread) => {
  const arms = Array.from({ length: count }, (_, seed) => ({ arm: `arm-${seed}`, sim: { seed } }));
  const rounds = orderRounds(
    planOf({ backend: "sim", server_starts, repeats: 1, arms }).cells,
    "shuffled",
    1,
  );
  const lateness = arms.map(({ arm }) =>
    rounds.reduce((sum, { cell }, at) => sum + (cell.settings.arm === arm ? at : 0), 0),
  );
  expect([rounds.length, Math.max(...lateness) - Math.min(...lateness)]).toEqual([
    count * server_starts,
    spread,
  ]);
});
