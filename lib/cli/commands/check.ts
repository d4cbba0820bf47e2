import type { ArgumentsCamelCase, Argv } from "yargs";
import { type CheckResult, check } from "../../api/run.js";
import { plural } from "../../util/text.js";
import { EXIT, printLines } from "../command.js";
import { duration } from "../progress.js";
import { planArguments, printSteps, settingFlags } from "../settings-flags.js";
import { withDisplay } from "../with-display.js";

export function builder(yargs: Argv): Argv {
  return settingFlags(yargs)
    .usage(
      "$0 check [ARMS_FILE] [--SETTING VALUE…]\n\nStart each server, set each cap and send one stream of each workload. " +
        "Report all problems together, and estimate the run's time. It takes every flag of run.",
    )
    .example("$0 check arms.yaml", "Before leaving it for the night");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const { config, ...selection } = planArguments(args);
  if (args.dryRun) return printSteps(config, selection);
  return withDisplay({ quiet: !!args.quiet, verbose: !!args.verbose }, async (display, signal) => {
    const onArm = (arm: string): void => display.say(`Trying ${arm}`);
    const result = await check(config, { ...selection, signal, onLog: display.log, onArm });
    await display.close();
    await printLines(describe(result).flatMap((text) => text.split("\n")));
    return result.problems.length > 0 ? EXIT.usage : EXIT.done;
  });
}

function describe({ arms, problems, questions, estimate }: CheckResult): string[] {
  const lines = [...arms.map(({ arm, ok }) => `${ok ? "ok    " : "FAILS "} ${arm}`), ""];
  lines.push(problems.length > 0 ? `${plural(problems.length, "problem")}:` : "No problems.");
  lines.push(...problems.map((problem) => `- ${problem.replaceAll("\n", "\n  ")}`));
  lines.push(...questions);
  if (!estimate) return lines;
  const [least, most] = [duration(estimate.least_s), duration(estimate.most_s)];
  if (questions.length > 0)
    return [
      ...lines,
      `Estimated time: about ${most} if every round is added that may be. Most runs need far fewer.`,
    ];
  const range =
    least === most
      ? `about ${least}`
      : `from ${least}, if the servers batch perfectly, to ${most}, if they serve one stream at a time`;
  return [...lines, `Estimated time: ${range}.`];
}
