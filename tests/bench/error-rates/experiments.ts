import { ensure } from "../../../lib/util/collections.js";
import { normal, seededRandom } from "../../../lib/util/random.js";
import { batchedCell } from "../../helpers/batching.js";
import { judgedPairs, simulateRun } from "../../helpers/experiments.js";
import { type Case, isCalledDifferent, rateCase, SERVER } from "./case.js";

const differs = async (run) => isCalledDifferent((await judgedPairs(run, "a"))[0]);
const ROUNDS = { rounds: ({ rounds }) => rounds };

const precisions = ["1%", "2%", "3%"].flatMap((precision): Case[] => {
  const [{ decode_tok_s: truth }] = batchedCell(seededRandom("truth"), {
    server: SERVER,
    concurrency: 4,
    repeats: 1,
  });
  const config = { precision, concurrency: 4 };
  return [
    {
      name: `precision ${precision}`,
      prepare: () => async (random) => (await simulateRun(random, config, () => SERVER)).cells[0].summary,
      rates: {
        "not covered": [
          0.05,
          ({
            intervals: {
              decode_tok_s: { low, high },
            },
          }) => truth < low || truth > high,
        ],
      },
      medians: ROUNDS,
    },
    rateCase(`precision ${precision}`, "false verdict", 0.05, async (random) =>
      differs(await simulateRun(random, { ...config, arms: [{ arm: "a" }, { arm: "b" }] }, () => SERVER)),
    ),
  ];
});

const starts = [
  ["3% between them", 0.03, 0],
  ["10% between them", 0.1, 0],
  ["3% between them, and 0.3% of drift a round", 0.03, 0.003],
].map(([name, spread, drift]) =>
  rateCase(`three starts, ${name}`, "false verdict", 0.05, async (random) => {
    const paces = new Map();
    let rounds = 0;
    const arms = ["a", "b"].map((arm, at) => ({ arm, url: `http://127.0.0.1:${at + 1}`, server: arm }));
    const paceOf = ({ cell, turn }) =>
      ensure(paces, cell.settings.arm + turn, () => Math.exp(spread * normal(random))) *
      (1 - drift * rounds++);
    return differs(
      await simulateRun(random, { server_starts: 3, concurrency: 4, arms }, (round) => ({
        ...SERVER,
        pace: paceOf(round),
      })),
    );
  }),
);

export const EXPERIMENTS: Case[] = [...precisions, ...starts];
