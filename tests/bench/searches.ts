// Today's searches against those of release 0.1.0, on the same simulated servers. It needs the git history, and npm.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { mean, median } from "simple-statistics";
import { seededRandom } from "../../lib/util/random.js";
import { ROOT } from "../helpers/cli.js";
import { SEARCHES } from "./error-rates/searches.js";
import { inTempFolder } from "./support/files.js";
import { figure } from "./support/table.js";

const RELEASE = "9621596";
const TRIALS = Number(process.env.TRIALS ?? 400);
const wanted = new RegExp(process.argv[2] ?? "");

await inTempFolder(async (cwd) => {
  await execa("git", ["archive", "--output", join(cwd, "release.tar"), RELEASE], { cwd: ROOT });
  await execa("tar", ["xf", "release.tar"], { cwd });
  await execa("npm", ["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"], { cwd });
  // Its helpers import vitest, of which one process can load only one copy.
  symlinkSync(join(ROOT, "node_modules/vitest"), join(cwd, "node_modules/vitest"));
  const { simulateRun: released } = await import(join(cwd, "tests/helpers/experiments.ts"));

  console.log(
    `Simulated: ${TRIALS} seeded trials a case.\n\n|Case|Figure|${RELEASE}|Today|\n|---|---|--:|--:|`,
  );
  for (const { name, prepare, rates } of SEARCHES.filter(({ name }) => wanted.test(name))) {
    const [trial, before, today] = [await prepare(), [], []];
    for (let seed = 0; seed < TRIALS; seed++) {
      before.push(await trial(seededRandom("against the release", name, seed), released));
      today.push(await trial(seededRandom("against the release", name, seed)));
    }
    const row = (what, of) => console.log(`|${name}|${what}|${of(before)}|${of(today)}|`);
    const secondsOf = (outcomes) => mean(outcomes.map(({ seconds }) => seconds));
    row("mean sending seconds", (outcomes) => figure(secondsOf(outcomes)));
    row("their ratio", (outcomes) => (secondsOf(outcomes) / secondsOf(before)).toFixed(2));
    for (const [error, [, happened]] of Object.entries(rates))
      row(error, (outcomes) => `${((100 * outcomes.filter(happened).length) / TRIALS).toFixed(1)}%`);
    for (const end of ["best", "failed"].filter((key) => key in today[0]))
      row(`median ${end} over the truth`, (outcomes) => figure(median(outcomes.map((each) => each[end]))));
  }
});
