import fc from "fast-check";
import { split } from "shlex";
import { expect, test } from "vitest";
import { summarize } from "../../lib/index.js";
import { cellsOf, facetsOf, onlyFlag } from "../../lib/show/html/choice.js";
import { seededRandom } from "../../lib/util/random.js";
import { weeklyRuns } from "../helpers/history.js";
import { waves, writeRun } from "../helpers/results.js";

const NAMES = [
  "a",
  "a*",
  "a,b",
  "b",
  "{a,b}",
  "it's (new)",
  "!a",
  "org/m:q4",
  "a|b",
  "[a]",
  "c\\d",
  "$(x) +@(y)",
  "-v",
];
const LINES = NAMES.flatMap((arm, at) =>
  [1, 4].flatMap((concurrency) => waves({ arm, concurrency, repeats: 1, power_cap_w: at % 2 ? 250 : null })),
);
const idsOf = (cells) => cells.map(({ arm, cell }) => `${arm} ${cell}`);

test("readers choose by arm, and by each setting that varies", async () => {
  const facets = facetsOf(await summarize(LINES));
  expect(facets.map(({ name }) => name)).toEqual(["arm", "concurrency", "power_cap_w"]);
  expect(facets[2].options.map(({ label }) => label).sort()).toEqual(["250", "none"]);
});

test("the flag that the page gives for a choice makes that choice, whatever the names", async () => {
  const summary = await summarize(LINES);
  const ticks = facetsOf(summary).map(({ name, options }) =>
    fc.tuple(
      fc.constant(name),
      fc.subarray(
        options.map(({ value }) => value),
        { maxLength: 2 },
      ),
    ),
  );
  const property = fc.asyncProperty(fc.tuple(...ticks), async (ticked) => {
    const choice = new Map(ticked.filter(([, values]) => values.length > 0));
    const chosen = cellsOf(summary, choice);
    fc.pre(choice.size > 0 && chosen.length > 0);
    const [word, ...rest] = split(onlyFlag(choice));
    expect(rest).toEqual([]);
    const { cells } = await summarize(LINES, { only: word.slice("--only=".length) });
    expect(idsOf(cells)).toEqual(idsOf(chosen));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("a history's runs are chosen by date, or by the id that the page gives", async () => {
  const runs = weeklyRuns(seededRandom(1), [1, 1, 1, 1, 1, 1]);
  const [streams, rounds] = ["streams", "rounds"].map((name) => runs.flatMap((run) => run[name]));
  const folder = writeRun({ streams, rounds });
  const summary = await summarize(folder);
  const [{ name, options }, ...others] = facetsOf(summary);
  expect([name, others, options[5].label]).toEqual(["run", [], "2026-02-05"]);
  const choice = new Map([[name, options.slice(0, 5).map(({ value }) => value)]]);
  const runsIn = (cells) => cells.map(({ run_id }) => run_id);
  const january = runsIn(runs.slice(0, 5));
  expect(runsIn(cellsOf(summary, choice))).toEqual(january);
  for (const only of ["run=2026-01*", onlyFlag(choice).slice("--only=".length)])
    expect((await summarize(folder, { only })).histories[0].run_ids).toEqual(january);
});
