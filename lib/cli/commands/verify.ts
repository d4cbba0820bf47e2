import type { ArgumentsCamelCase, Argv } from "yargs";
import { verify } from "../../api/verify.js";
import { EXIT, printLines } from "../command.js";

export function builder(yargs: Argv): Argv {
  return yargs
    .positional("dir", { type: "string", describe: "A run's folder, or the parent of its shards" })
    .example("$0 verify out/sweep", "Is it whole, and as it was written?");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const verdicts = await verify(String(args.dir));
  const lines = verdicts.flatMap(({ folder, checked, problems }) =>
    problems.length > 0 ? problems.map((problem) => `${folder}: ${problem}`) : [`${folder}: ok (${checked})`],
  );
  await printLines(lines);
  return verdicts.some(({ problems }) => problems.length > 0) ? EXIT.failed : EXIT.done;
}
