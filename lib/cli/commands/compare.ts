import type { ArgumentsCamelCase, Argv } from "yargs";
import { type Comparison, compare, DEFAULT_MARGINS, formatComparison } from "../../api/compare.js";
import { type Format, parseDecimal, STDIN } from "../../api/summarize.js";
import { UsageError } from "../../util/errors.js";
import { plural } from "../../util/text.js";
import { analysisOptions, TERMS_FLAGS, termsIn } from "../analysis-flags.js";
import { EXIT, printResult, printWarning } from "../command.js";
import { TEXT_FLAG } from "../flags.js";

export function builder(yargs: Argv): Argv {
  return analysisOptions(yargs)
    .usage(
      "$0 compare PATH… --baseline ARM\n$0 compare PATH… --by SETTING --baseline VALUE\n$0 compare OLD NEW\n\nCompare arms with a baseline arm, or new results " +
        "with old ones, cell by cell. Each path is a JSONL file, a run's folder or a folder of runs.",
    )
    .option("baseline", {
      ...TEXT_FLAG,
      describe: "The arm to compare with; with --by, that setting's value",
    })
    .option("by", {
      ...TEXT_FLAG,
      describe: "Compare each arm with the one that differs only in this setting",
    })
    .option("threshold", {
      ...TEXT_FLAG,
      default: `${100 * DEFAULT_MARGINS.threshold}%`,
      describe: "The least difference that matters",
    })
    .option("failure-margin", {
      ...TEXT_FLAG,
      default: `${100 * DEFAULT_MARGINS.failureMargin}%`,
      describe: "The points by which a share of streams, such as the failed ones, may rise",
    })
    .options(TERMS_FLAGS)
    .option("fail-on-regression", {
      type: "boolean",
      describe: "Exit with 1 on a regression, and with 2 if no cell could be judged or one ran another model",
    })
    .option("strict", {
      type: "boolean",
      describe: "The same, and exit with 2 if a gross regression cannot be excluded",
    })
    .example("$0 compare out/my-run --baseline q4-450W", "Every other arm against that one")
    .example("$0 compare out/my-run --by quantization --baseline f16", "Each against its own f16")
    .example("$0 compare out/old out/new", "A new run against an old one")
    .example("$0 compare old new --fail-on-regression", "A gate for CI");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const comparison = await compareArgs(args);
  await printResult(formatComparison(comparison, args.format as Format));
  if (!args.failOnRegression && !args.strict) return EXIT.done;
  if (comparison.regressions > 0) return EXIT.failed;
  if (comparison.invalid > 0) {
    throw new UsageError(
      `${plural(comparison.invalid, "cell")} could not be judged, as a side did not measure what was asked for. streambench summarize explains its findings.`,
    );
  }
  if (comparison.cells_judged === 0) {
    throw new UsageError(
      "No cell could be judged. Each side needs two or more whole rounds with successful streams.",
    );
  }
  if (comparison.inconclusive === 0) return EXIT.done;
  const doubt = `A gross regression cannot be excluded in ${plural(comparison.inconclusive, "cell")}.`;
  if (args.strict)
    throw new UsageError(`${doubt} Measure them again, with equal work and more repeats or runs.`);
  printWarning(`${doubt} With --strict, that fails the gate.`);
  return EXIT.done;
}

function compareArgs(args: ArgumentsCamelCase): Promise<Comparison> {
  const paths = args._.slice(1).map(String);
  const options = {
    threshold: parsePercentage("--threshold", String(args.threshold)),
    failureMargin: parsePercentage("--failure-margin", String(args.failureMargin)),
    ...termsIn(args),
    onWarning: printWarning,
  };
  const { baseline, by } = args as Partial<Record<string, string>>;
  if (baseline !== undefined && paths.length > 0) return compare(paths, { ...options, baseline, by });
  if (by !== undefined)
    throw new UsageError(
      "--by needs results, and the value to compare with: PATH --by quantization --baseline f16",
    );
  const [old, recent, ...extra] = paths;
  if (old === undefined || recent === undefined || extra.length > 0) {
    throw new UsageError(
      "Give PATH --baseline ARM, or the two paths OLD NEW. For several runs a side, give a folder that holds them.",
    );
  }
  if (old === STDIN && recent === STDIN) throw new UsageError("Only one of OLD and NEW can be stdin.");
  return compare(old, recent, options);
}

// Without the sign, 0.5 could be half a percent or a half, and a wrong guess would let regressions through.
function parsePercentage(flag: string, text: string): number {
  const value = parseDecimal(text.replace(/%\s*$/, ""));
  if (value === 0 || (text.includes("%") && value > 0 && value < 100)) return value / 100;
  throw new UsageError(
    `${flag} takes a percentage under 100 with its sign, such as 2%, not ${JSON.stringify(text)}.`,
  );
}
