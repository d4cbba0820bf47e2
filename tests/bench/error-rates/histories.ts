import { drifting, judgeHistory, stepping, weeklyRuns } from "../../helpers/history.js";
import type { Case } from "./case.js";

/** The change begins at any run from the second to `last`. */
const trial =
  (pacesFrom, last, between = 0.02) =>
  () =>
  async (random) => {
    const from = 1 + Math.floor(last * random());
    const { fails, changes } = await judgeHistory(weeklyRuns(random, pacesFrom(from), between));
    return { from, fails, changes, inSpeed: changes.filter(({ figure }) => figure === "decode_tok_s") };
  };
const STEADY = () => stepping(0, 1);

export const HISTORIES: Case[] = [
  ...[0.02, 0.05].map(
    (between): Case => ({
      name: `a steady history, with ${100 * between}% between starts`,
      prepare: trial(STEADY, 1, between),
      rates: between > 0.02 ? {} : { "ever fails the gate": [0.05, ({ fails }) => fails.includes(true)] },
      shares: {
        "has a change": ({ changes }) => changes.length > 0,
        "its twelfth run fails the gate": ({ fails }) => fails.at(-1),
      },
    }),
  ),
  {
    name: "a history that drifts by 4% a run",
    prepare: trial(drifting, 7),
    rates: {
      "passes the gate five times": [0.05, ({ from, fails }) => !fails.slice(from, from + 5).includes(true)],
    },
    shares: {
      "its twelfth run fails the gate": ({ fails }) => fails.at(-1),
      "called a drift": ({ inSpeed }) => inSpeed[0]?.kind === "drift",
    },
    medians: { "runs until it fails": ({ from, fails }) => fails.indexOf(true, from) - from + 1 },
  },
  {
    name: "a history with a step of 10%",
    prepare: trial(stepping, 11),
    rates: {
      "not placed at its run": [
        0.1,
        ({ from, inSpeed }) => !inSpeed.some(({ at, kind }) => at === from && kind === "step"),
      ],
    },
    shares: {
      "fails the gate at once": ({ from, fails }) => fails[from],
      "its twelfth run fails the gate": ({ fails }) => fails.at(-1),
    },
  },
];
