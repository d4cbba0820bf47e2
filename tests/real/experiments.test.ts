import { join } from "node:path";
import { median } from "simple-statistics";
import { describe, test } from "vitest";
import { compare } from "../../lib/api/compare.js";
import { operatingPoint } from "../../lib/simulator/gpu/curve.js";
import { readRig } from "../../lib/simulator/gpu/folder.js";
import { createSimulatedGpu } from "../../lib/simulator/gpu-state.js";
import { ensure } from "../../lib/util/collections.js";
import { normal, seededRandom } from "../../lib/util/random.js";
import { batchedCell, capacityOf } from "../helpers/batching.js";
import { needSharedData, SHARED_DATA, tempFolder } from "../helpers/cli.js";
import { simulateRun } from "../helpers/experiments.js";
import { writeRun } from "../helpers/results.js";
import { expectRate, expectShare, TRIALS, trialsOf } from "./support/rates.js";

// Seeded experiments on the batching model, with 2% noise. TRIALS=200 gives the rates in docs/measurements.md.

const SERVER = { tokens: 48, decode_tok_s: 60, batch_slowdown: 0.08, slots: 24, prefill_tok_s: 5000 };
const MIXED = { ...SERVER, spread: 0.5 };
const tell = (name, values) => process.env.TRIALS && console.log(`${name}: ${median(values)}`);

describe.each(["1%", "2%", "3%"])("under precision %s", (precision) => {
  const [truth] = batchedCell(Math.random, { server: SERVER, concurrency: 4, repeats: 1 });

  test("the interval covers the truth", async () => {
    const cells = await trialsOf(
      precision,
      async (random) =>
        (await simulateRun(random, { precision, concurrency: 4 }, () => SERVER)).cells[0].summary,
      5 * TRIALS,
    );
    const misses = ({ low, high }) => truth.decode_tok_s < low || truth.decode_tok_s > high;
    expectShare(
      `precision ${precision}: not covered`,
      0.07,
      cells.map(({ intervals }) => misses(intervals.decode_tok_s)),
    );
    tell(
      `precision ${precision}: rounds`,
      cells.map(({ rounds }) => rounds),
    );
  });

  test("equal arms that take turns are seldom called different", () =>
    expectRate(`precision ${precision}: false verdict`, 0.05, async (random) => {
      const config = { precision, concurrency: 4, arms: [{ arm: "a" }, { arm: "b" }] };
      return isCalledDifferent(await simulateRun(random, config, () => SERVER));
    }));
});

async function isCalledDifferent({ streams, rounds }) {
  const [{ metrics, shares }] = (await compare(writeRun({ streams, rounds }), { baseline: "a" })).cells;
  return [...Object.values(metrics), ...Object.values(shares)].some((each) =>
    ["better", "worse"].includes(each?.verdict),
  );
}

test.each([
  ["3% between starts", 0.03, 0],
  ["10% between starts", 0.1, 0],
  ["3% between starts, and 0.3% of drift a round", 0.03, 0.003],
])("with server_starts: 3 and %s, identical arms are seldom called different", (name, spread, drift) =>
  expectRate(
    `${name}: false verdict`,
    0.05,
    async (random) => {
      const paces = new Map();
      let rounds = 0;
      const arms = ["a", "b"].map((arm, at) => ({ arm, url: `http://127.0.0.1:${at + 1}`, server: arm }));
      const config = { server_starts: 3, concurrency: 4, arms };
      const paceOf = ({ cell, turn }) =>
        ensure(paces, cell.settings.arm + turn, () => Math.exp(spread * normal(random))) *
        (1 - drift * rounds++);
      return isCalledDifferent(
        await simulateRun(random, config, (round) => ({ ...SERVER, pace: paceOf(round) })),
      );
    },
    3 * TRIALS,
  ),
);

/** The rate at which 95% of all streams meet the SLO in rounds of a minute, if the server can keep up with that. */
function highestRate(server, { ttft_ms = Number.POSITIVE_INFINITY, decode_tok_s = 0 }) {
  const random = seededRandom("truth");
  const capacity = capacityOf(server, random);
  const missed = (rate, repeats) => {
    let [count, total] = [0, 0];
    for (let repeat = 0; repeat < repeats; repeat++) {
      const lines = batchedCell(random, {
        server,
        load: "poisson",
        rate,
        duration_s: 60,
        noise: 0.02,
        repeats: 1,
      });
      count += lines.filter((line) => line.ttft_ms > ttft_ms || line.decode_tok_s < decode_tok_s).length;
      total += lines.length;
    }
    return Math.log(count / total / 0.05);
  };
  if (missed(capacity, 20) < 0) return capacity;
  let [low, high] = [capacity / 4, capacity];
  while (high > 1.05 * low) {
    const middle = Math.sqrt(low * high);
    [low, high] = missed(middle, 60) < 0 ? [middle, high] : [low, middle];
  }
  const [below, above] = [low / 1.02, high * 1.02];
  const [under, over] = [below, above].map((rate) => missed(rate, 8 * TRIALS));
  return below + ((above - below) * under) / (under - over);
}

test.each(
  [
    ["TTFT", MIXED, { ttft_ms: 500 }],
    ["decode speed", MIXED, { decode_tok_s: 25 }],
    ["TTFT with few slots", { ...MIXED, slots: 6 }, { ttft_ms: 1000 }],
    ["TTFT with a small KV cache", { ...MIXED, slots: 128, kv_tokens: 6000 }, { ttft_ms: 2000 }],
    ["overload", MIXED, { ttft_ms: 60_000 }],
    [
      "overload of a growing batch",
      { ...MIXED, slots: 128, tokens: 128, batch_slowdown: 0.05 },
      { ttft_ms: 60_000 },
    ],
  ].filter((_, at) => process.env.TRIALS || at % 4 === 0),
)(
  "the rate that is found under %s is just below the true one",
  async (name, server, slo) => {
    const truth = highestRate(server, slo);
    const searches = await trialsOf(
      name,
      async (random) => {
        // The levels that are tried follow from the first.
        const rate = Number((0.33 * 2 ** random()).toPrecision(2));
        return (await simulateRun(random, { search: "rate", rate, slo }, () => server)).searches[0];
      },
      process.env.TRIALS ? TRIALS : 20,
    );
    expectShare(
      `${name}: above`,
      0.05,
      searches.map(({ best }) => best > truth),
    );
    expectShare(
      `${name}: not within 10% under`,
      // With few slots the rounds differ so much that the answer stays further under the truth: see docs/questions.md.
      server.slots < 10 ? 0.15 : 0.1,
      searches.map(({ best }) => best > truth || best < 0.9 * truth),
    );
    // Just under its capacity, a server is taken to be overloaded, as the answer says.
    expectShare(
      `${name}: outside the ends`,
      0.05,
      searches.map(
        ({ best, lowest_failed }) => best > truth || lowest_failed < (slo.ttft_ms > 10_000 ? 0.9 : 1) * truth,
      ),
    );
    tell(
      `${name}: rounds`,
      searches.map(({ rounds }) => rounds),
    );
  },
  3_600_000,
);

test.for([0.05, 0.3])(
  "on the 3090's curve, the cap for a slowdown of %d is near the best, on a third of the grid's rounds",
  { timeout: 3_600_000 },
  async (max_slowdown, context) => {
    needSharedData(context);
    const folder = tempFolder();
    await createSimulatedGpu(folder, { curve: join(SHARED_DATA, "power-curves/rtx3090-decode-c1.csv") });
    const { curve } = readRig(folder);
    const at = (cap) => operatingPoint(curve, cap ?? 390, Number.POSITIVE_INFINITY, 25);
    const joules = (cap) => at(cap).draw_w / at(cap).tok_s;
    const slowdown = (cap) => 1 - at(cap).tok_s / at(null).tok_s;
    const caps = Array.from({ length: 201 }, (_, watts) => 190 + watts);
    const least = Math.min(...caps.filter((cap) => slowdown(cap) <= max_slowdown).map(joules));
    const serverFor = ({ cell }) => {
      const { tok_s, draw_w } = at(cell.settings.power_cap_w);
      return { decode_tok_s: tok_s, watts: draw_w, tokens: 128, ttft_ms: 1, prefill_tok_s: 1e6 };
    };
    const config = { search: { over: "power_cap_w", max_slowdown } };
    const searches = await trialsOf(
      `cap ${max_slowdown}`,
      async (random) => (await simulateRun(random, config, serverFor, { leastW: 190 })).searches[0],
      process.env.TRIALS ? TRIALS : 30,
    );
    const name = `cap within ${max_slowdown}`;
    expectShare(
      `${name}: off by 2%, or dear`,
      0.1,
      searches.map(({ best, rounds }) => Math.abs(joules(best) / least - 1) > 0.02 || rounds > 35),
    );
    expectShare(
      `${name}: too slow`,
      0.2,
      searches.map(({ best }) => slowdown(best) > max_slowdown),
    );
    expectShare(
      `${name}: too slow, yet found`,
      0.05,
      searches.map(({ best, status }) => slowdown(best) > max_slowdown && status === "found"),
    );
    expectShare(
      `${name}: saving not covered`,
      0.1,
      searches.map(({ trial: { level, saving } }) => {
        const truth = 1 - joules(level) / joules(null);
        return truth < saving.low || truth > saving.high;
      }),
    );
  },
);
