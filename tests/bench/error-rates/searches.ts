import { existsSync } from "node:fs";
import { join } from "node:path";
import { operatingPoint } from "../../../lib/simulator/gpu/curve.js";
import { readRig } from "../../../lib/simulator/gpu/folder.js";
import { createSimulatedGpu } from "../../../lib/simulator/gpu-state.js";
import { sumOf } from "../../../lib/util/collections.js";
import { seededRandom } from "../../../lib/util/random.js";
import { batchedCell, capacityOf } from "../../helpers/batching.js";
import { SHARED_DATA } from "../../helpers/cli.js";
import { simulateRun } from "../../helpers/experiments.js";
import { inTempFolder } from "../support/files.js";
import { type Case, MIXED } from "./case.js";

// A trial takes the `simulateRun` of another release too.

const secondsOf = ({ rounds }) => sumOf(rounds, ({ t_start, t_end }) => t_end - t_start);
const MINUTES = { minutes: ({ seconds }) => Math.round(seconds / 60) };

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
  const [under, over] = [below, above].map((rate) => missed(rate, 1600));
  return below + ((above - below) * under) / (under - over);
}

const rateSearches = [
  ["TTFT", MIXED, { ttft_ms: 500 }],
  ["decode speed", MIXED, { decode_tok_s: 25 }],
  ["TTFT with six slots", { ...MIXED, slots: 6 }, { ttft_ms: 1000 }],
  ["TTFT with a small KV cache", { ...MIXED, slots: 128, kv_tokens: 6000 }, { ttft_ms: 2000 }],
  ["overload", MIXED, { ttft_ms: 60_000 }],
  [
    "overload of a growing batch",
    { ...MIXED, slots: 128, tokens: 128, batch_slowdown: 0.05 },
    { ttft_ms: 60_000 },
  ],
].map(
  ([name, server, slo]): Case => ({
    name: `rate search limited by ${name}`,
    prepare() {
      const truth = highestRate(server, slo);
      return async (random, simulate = simulateRun) => {
        // The levels that are tried follow from the first.
        const rate = Number((0.33 * 2 ** random()).toPrecision(2));
        const run = await simulate(random, { search: "rate", rate, slo }, () => server);
        const [{ status, best, lowest_failed }] = run.searches;
        return { status, best: best / truth, failed: lowest_failed / truth, seconds: secondsOf(run) };
      };
    },
    rates: {
      "above the truth": [0.05, ({ best }) => best > 1],
      // With few slots the rounds differ so much that the answer stays further under the truth.
      "not within 10% under it": [server.slots < 10 ? 0.15 : 0.1, ({ best }) => best > 1 || best < 0.9],
      // Each end is a test at 5%. With few slots the lower end uses all of that, and the upper end's errors come on top.
      // Just under its capacity, a server is taken to be overloaded, as the answer says.
      "outside the two ends": [
        server.slots < 10 ? 0.1 : 0.05,
        ({ best, failed }) => best > 1 || failed < (slo.ttft_ms > 10_000 ? 0.9 : 1),
      ],
    },
    medians: MINUTES,
    shares: { "status is found": ({ status }) => status === "found" },
  }),
);

const CURVE = process.env.CURVE ?? join(SHARED_DATA, "power-curves/rtx3090-decode-c1.csv");

const capSearches = (existsSync(CURVE) ? [0.05, 0.3] : []).map(
  (max_slowdown): Case => ({
    name: `cap search at ${100 * max_slowdown}% slowdown`,
    async prepare() {
      const curve = await inTempFolder(async (folder) => {
        await createSimulatedGpu(folder, { curve: CURVE });
        return readRig(folder).curve;
      });
      const at = (cap) => operatingPoint(curve, cap ?? 390, Number.POSITIVE_INFINITY, 25);
      const joules = (cap) => at(cap).draw_w / at(cap).tok_s;
      const isTooSlow = (cap) => 1 - at(cap).tok_s / at(null).tok_s > max_slowdown;
      const caps = Array.from({ length: 201 }, (_, watts) => 190 + watts);
      const least = Math.min(...caps.filter((cap) => !isTooSlow(cap)).map(joules));
      function serverFor({ cell }) {
        const { tok_s, draw_w } = at(cell.settings.power_cap_w);
        return { decode_tok_s: tok_s, watts: draw_w, tokens: 128, ttft_ms: 1, prefill_tok_s: 1e6 };
      }
      return async (random, simulate = simulateRun) => {
        const config = { search: { over: "power_cap_w", max_slowdown } };
        const run = await simulate(random, config, serverFor, { leastW: 190 });
        const [{ best, status, trial }] = run.searches;
        const saving = 1 - joules(trial.level) / joules(null);
        const isCovered = saving >= trial.saving.low && saving <= trial.saving.high;
        return {
          status,
          seconds: secondsOf(run),
          isCovered,
          excess: joules(best) / least - 1,
          isTooSlow: isTooSlow(best),
        };
      };
    },
    rates: {
      "off the best J/token by 2%": [0.05, ({ excess }) => Math.abs(excess) > 0.02],
      "too slow": [0.15, ({ isTooSlow }) => isTooSlow],
      "too slow, yet found": [0.05, ({ isTooSlow, status }) => isTooSlow && status === "found"],
      "saving not covered": [0.05, ({ isCovered }) => !isCovered],
    },
    medians: MINUTES,
  }),
);

export const SEARCHES: Case[] = [...rateSearches, ...capSearches];
