import { median } from "simple-statistics";
import { leastShare } from "../../../lib/figures/shares.js";
import { seededRandom } from "../../../lib/util/random.js";
import { CONCLUSIONS } from "./conclusions.js";
import { EXPERIMENTS } from "./experiments.js";
import { HISTORIES } from "./histories.js";
import { INTERVALS } from "./intervals.js";
import { SEARCHES } from "./searches.js";

/** With 400, a true rate of 5% is called over that limit once in 20, and one of 10% is missed once in 50. */
const TRIALS = Number(process.env.TRIALS ?? 400);
const wanted = new RegExp(process.argv[2] ?? "");

console.log(
  `Simulated: ${TRIALS} seeded trials a case.\n\n|Case|Error|Share of trials|Limit|\n|---|---|--:|--:|`,
);
for (const { name, prepare, rates, shares = {}, medians = {} } of [
  ...INTERVALS,
  ...CONCLUSIONS,
  ...EXPERIMENTS,
  ...SEARCHES,
  ...HISTORIES,
]) {
  if (!wanted.test(`${name} ${Object.keys(rates)}`)) continue;
  const [trial, random] = [await prepare(), seededRandom(name, ...Object.keys(rates))];
  const outcomes = [];
  while (outcomes.length < TRIALS) outcomes.push(await trial(random));
  for (const [error, [limit, happened]] of Object.entries(rates)) {
    const count = outcomes.filter(happened).length;
    const isOver = leastShare({ count, total: TRIALS }) > limit;
    if (isOver) process.exitCode = 1;
    console.log(
      `|${name}|${error}|${((100 * count) / TRIALS).toFixed(1)}%|${Math.round(100 * limit)}%${isOver ? ", EXCEEDED" : ""}|`,
    );
  }
  for (const [what, holds] of Object.entries(shares))
    console.log(`|${name}|(${what})|${((100 * outcomes.filter(holds).length) / TRIALS).toFixed(1)}%||`);
  for (const [what, read] of Object.entries(medians))
    console.log(`|${name}|median ${what}|${median(outcomes.map(read))}||`);
}
