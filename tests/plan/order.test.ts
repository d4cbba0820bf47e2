import { mean } from "simple-statistics";
import { expect, test } from "vitest";
import { orderRounds } from "../../lib/plan/order.js";
import { seededRandom } from "../../lib/util/random.js";
import { arrivals } from "../../lib/workload/arrivals.js";
import { planOf } from "../helpers/plans.js";

const SWEEP = { backend: "sim", power_cap_w: [200, 250, 300, 350], concurrency: [1, 2], repeats: 4 };
const ordered = (config, seed = 1, order = "shuffled") => orderRounds(planOf(config).cells, order, seed);
const names = (rounds) => rounds.map(({ cell }) => `${cell.settings.arm} ${cell.settings.concurrency}`);
const switches = (values) => values.filter((value, at) => value !== values[at - 1]).length;

test("each repeat visits every arm and cell once, in another order each time", () => {
  const rounds = ordered(SWEEP);
  const passes = [0, 1, 2, 3].map((repeat) => rounds.slice(8 * repeat, 8 * repeat + 8));
  for (const [repeat, pass] of passes.entries()) {
    expect(pass.map((round) => round.repeat)).toEqual(Array(8).fill(repeat));
    expect(new Set(names(pass)).size).toBe(8);
  }
  expect(new Set(passes.map((pass) => names(pass).join())).size).toBe(4);
});

test("the seed decides the order, and no arm is favoured", () => {
  expect(names(ordered(SWEEP, 7))).toEqual(names(ordered(SWEEP, 7)));
  const { cells } = planOf(SWEEP);
  const firsts = Array.from(
    { length: 400 },
    (_, seed) => orderRounds(cells, "shuffled", seed)[0].cell.settings.power_cap_w,
  );
  for (const cap of SWEEP.power_cap_w)
    expect(firsts.filter((first) => first === cap).length).toBeGreaterThan(70);
});

test("listed order finishes one arm before the next", () => {
  const rounds = ordered(SWEEP, 1, "listed");
  expect(names(rounds).slice(0, 5)).toEqual([...Array(4).fill("sim-200W 1"), "sim-200W 2"]);
  expect(rounds.every((round) => round.interleaveId === null)).toBe(true);
});

test("arms that differ in more than cap, or in hooks, do not take turns", () => {
  expect(switches(ordered({ ...SWEEP, model: ["a", "b"] }).map(({ cell }) => cell.settings.model))).toBe(2);
  const hooked = ordered({ ...SWEEP, hooks: { before_arm: "echo {power_cap_w}" } });
  expect(switches(hooked.map(({ cell }) => cell.settings.arm))).toBe(4);
});

test("arms on one server stand together, wherever they are listed", () => {
  const arms = ["a", "b", "a"].map((server, at) => ({ arm: `arm${at}`, server: { command: server } }));
  expect(
    switches(ordered({ backend: "vllm", arms }).map(({ cell }) => cell.settings.server.command[0])),
  ).toBe(2);
});

test("constant arrivals are even; Poisson gaps are seeded and exponential", () => {
  expect([...arrivals("constant", 4, 1, Math.random)]).toEqual([0, 0.25, 0.5, 0.75]);
  const times = [...arrivals("poisson", 100, 100, seededRandom(1))];
  const gaps = times.slice(1).map((time, at) => time - times[at]);
  expect(times).toEqual([...arrivals("poisson", 100, 100, seededRandom(1))]);
  expect(times).toHaveLength(10_000);
  expect(mean(gaps) * 100).toBeCloseTo(1, 1);
  expect(gaps.filter((gap) => gap > 0.01).length / gaps.length).toBeCloseTo(1 / Math.E, 1);
});
