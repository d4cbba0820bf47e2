import type { ArgumentsCamelCase, Argv } from "yargs";
import { type Format, formatSummary, STDIN, summarize } from "../../api/summarize.js";
import { UsageError } from "../../util/errors.js";
import {
  ALL_FLAG,
  analysisOptions,
  FAIL_ON_SLO_FLAG,
  sloExit,
  TERMS_FLAGS,
  termsIn,
} from "../analysis-flags.js";
import { EXIT, printResult, printWarning } from "../command.js";

export function builder(yargs: Argv): Argv {
  return analysisOptions(yargs)
    .usage(
      "$0 summarize [PATH…|-]\n\nReduce stream lines to figures and findings. PATH is a JSONL file (also gzipped), " +
        "a run's folder or a folder of runs; - is stdin.",
    )
    .options({ ...TERMS_FLAGS, ...FAIL_ON_SLO_FLAG, all: ALL_FLAG })
    .example("$0 summarize out/my-run", "Print the answer, the main table and the findings")
    .example("$0 summarize out -f csv > cells.csv", "One row a cell, of every run in out/")
    .example("$0 summarize out/my-run --slo ttft_ms=500", "Add goodput")
    .example("$0 summarize - -f json < streams.jsonl", "Read stdin");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const paths = args._.slice(1).map(String);
  if (paths.length === 0 && process.stdin.isTTY) {
    throw new UsageError("Name a results file or a run's folder, as in: streambench summarize out");
  }
  const options = { ...termsIn(args), onWarning: printWarning };
  const summary = await summarize(paths.length > 0 ? paths : STDIN, options);
  await printResult(formatSummary(summary, args.format as Format, { brief: !args.all }));
  return args.failOnSlo ? sloExit(summary) : EXIT.done;
}
