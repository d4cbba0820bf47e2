import { describe, expect, test } from "vitest";
import { rank } from "../../lib/analysis/conclusions/leaders.js";
import { compare } from "../../lib/api/compare.js";
import { readAndAnalyze, summarize } from "../../lib/api/summarize.js";
import { normal, seededRandom } from "../../lib/util/random.js";
import { batchedCell, capacityOf } from "../helpers/batching.js";
import { expectRate, TRIALS } from "./support/rates.js";

// Seeded experiments on the simulator's batching model. TRIALS=400 gives the rates in docs/measurements.md.
const NOISE = 0.02;

const SERVER = { tokens: 48, decode_tok_s: 60, batch_slowdown: 0.08, slots: 24, prefill_tok_s: 5000 };
const MIXED = { ...SERVER, spread: 0.5 };
const CAPACITY = capacityOf(MIXED, seededRandom("capacity"));
const poisson = (share) => ({ load: "poisson", rate: share * CAPACITY, duration_s: 20, server: MIXED });
const LOADS = {
  "waves of 1": { concurrency: 1, server: SERVER },
  "waves of 16": { concurrency: 16, server: SERVER },
  "a closed loop of 16": { load: "closed", concurrency: 16, duration_s: 15, server: MIXED },
  "Poisson at 30%": poisson(0.3),
  "Poisson at 70%": poisson(0.7),
  "Poisson at 130%": poisson(1.3),
};
const HEALTHY = Object.entries(LOADS).slice(0, -1);

/** Arms with these speeds, which take turns on one server and get the same arrivals. */
function arms(random, load, paces, fields = () => ({})) {
  const seed = random();
  return paces.flatMap((pace, index) =>
    batchedCell(random, {
      ...{ ...load, arm: `arm-${index}`, noise: NOISE, at: 1000 * index, ...fields(index) },
      server: { ...load.server, pace },
      schedule: (repeat) => seededRandom(seed, repeat),
    }),
  );
}

const verdictsOf = ({ metrics, shares }) =>
  [...Object.values(metrics), ...Object.values(shares)].map((each) => each?.verdict);

describe.each(Object.entries(LOADS))("%s", (name, load) => {
  test("equal arms seldom get a verdict", () =>
    expectRate(`${name}: false verdict`, 0.05, async (random) => {
      const { cells } = await compare(arms(random, load, [1, 1]), { baseline: "arm-0" });
      return verdictsOf(cells[0]).some((verdict) => verdict === "better" || verdict === "worse");
    }));

  test("the arm that is 1% faster is seldom left out of the leaders", () =>
    expectRate(`${name}: wrong winner`, 0.05, async (random) => {
      const { cells } = await readAndAnalyze(arms(random, load, [1.01, 1, 1]));
      const rankings = ["ttft_ms", "decode_tok_s", "output_tok_s"].map((metric) => rank(cells, metric));
      return rankings.some(({ leaders }) => leaders.length > 0 && !leaders.includes(cells[0]));
    }));

  test("an arm that is 10% slower is seldom missed", () =>
    expectRate(`${name}: missed 10%`, 0.1, async (random) => {
      const { cells } = await compare(arms(random, load, [1, 0.9]), { baseline: "arm-0" });
      return !verdictsOf(cells[0]).includes("worse");
    }));
});

test.each(HEALTHY)("a healthy run of %s seldom raises a finding", (name, load) =>
  expectRate(
    `${name}: finding`,
    0.05,
    async (random) => (await summarize(arms(random, load, [1, 0.9, 0.95]))).findings.length > 0,
  ),
);

test.each(Object.entries(LOADS).slice(1, -1))(
  "under %s, the lowest cap within 5%% is seldom misnamed",
  (name, load) =>
    expectRate(`${name}: wrong cap`, 0.05, async (random) => {
      const lines = arms(random, load, [0.7, 0.88, 1, 1, 1], (index) => ({ power_cap_w: 200 + 50 * index }));
      const caps = (await summarize(lines)).sweeps[0].lowest_caps_within_5pct_w;
      return caps.length > 0 && !caps.includes(300);
    }),
);

describe("the capacity under an SLO", () => {
  const SERVERS = {
    "few slots": { ...MIXED, slots: 6 },
    "a growing batch": { ...MIXED, slots: 128, tokens: 128, batch_slowdown: 0.05 },
    "a small KV cache": { ...MIXED, slots: 128, kv_tokens: 6000 },
  };

  test.each(Object.entries(SERVERS))("is seldom overstated for a server with %s", async (name, server) => {
    const capacity = capacityOf(server, seededRandom(name));
    await expectRate(
      `${name}: capacity`,
      0.05,
      async (random) => {
        const scale = 1.4 ** random();
        const rates = [0.3, 0.42, 0.59, 0.82, 1.15].map((share) => share * scale * capacity);
        const lines = rates.flatMap((rate) =>
          batchedCell(random, { server, load: "poisson", rate, duration_s: 30, noise: NOISE }),
        );
        // So lax that only the backlog can miss it.
        const [answer] = (await summarize(lines, { slo: { ttft_ms: 60_000 } })).goodput.capacity;
        expect(answer.shown_load).toBeGreaterThan(0);
        return answer.highest_rate > capacity;
      },
      TRIALS / 2,
    );
  });
});

describe("the gate, with 7 cells and 2% between server starts", () => {
  const CELLS = [1, 2, 4, 8, 16]
    .map((concurrency) => ({ concurrency, server: SERVER }))
    .concat([LOADS["a closed loop of 16"], poisson(0.4)]);
  function run(random, run_id, speed = 1) {
    const pace = speed * Math.exp(0.02 * normal(random));
    return CELLS.flatMap((load) =>
      batchedCell(random, { ...load, run_id, noise: 0.005, server: { ...load.server, pace } }),
    );
  }

  test("seldom fails an unchanged server", () =>
    expectRate(
      "gate: unchanged",
      0.1,
      async (random) => (await compare(run(random, "old"), run(random, "new"))).regressions > 0,
    ));

  test("seldom passes one that is 1.5 times slower than two baseline runs", () =>
    expectRate("gate: slower", 0.05, async (random) => {
      const old = [...run(random, "a"), ...run(random, "b")];
      return (await compare(old, run(random, "new", 1 / 1.5))).regressions === 0;
    }));
});

test("across runs, 10% at 2% noise between rounds is seldom missed", () =>
  expectRate(
    "across runs: missed 10%",
    0.1,
    async (random) => {
      const [old, recent] = [1, 1.1].map((pace) => arms(random, LOADS["waves of 16"], [pace]));
      return (await compare(old, recent)).cells[0].metrics.decode_tok_s.verdict !== "better";
    },
    4 * TRIALS,
  ));

test("an SLO that 80% of streams meet, round by round, is seldom shown to be met", () =>
  expectRate("SLO shown", 0.05, async (random) => {
    const load = LOADS["waves of 16"];
    const [{ decode_tok_s }] = batchedCell(random, { ...load, repeats: 1 });
    const slo = { decode_tok_s: decode_tok_s * Math.exp(-0.84 * NOISE) };
    return (await summarize(arms(random, load, [1]), { slo })).cells[0].goodput.shown;
  }));
