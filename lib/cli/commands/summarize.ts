import type { ArgumentsCamelCase, Argv } from "yargs";
import { type Format, formatSummary, parseDecimal, type Slo, STDIN, summarize } from "../../api/summarize.js";
import { UsageError } from "../../util/errors.js";
import { analysisOptions } from "../analysis-flags.js";
import { EXIT, printResult, printWarning } from "../command.js";

export function builder(yargs: Argv): Argv {
  return analysisOptions(yargs)
    .usage(
      "$0 summarize [PATH…|-]\n\nReduce stream lines to figures and findings. PATH is a JSONL file (also gzipped), " +
        "a run's folder or a folder of runs; - is stdin.",
    )
    .option("slo", {
      type: "string",
      requiresArg: true,
      describe: "Report goodput under ttft_ms=MOST,decode_tok_s=LEAST",
      defaultDescription: "the run's own",
    })
    .example("$0 summarize out/my-run", "Print the table and the findings")
    .example("$0 summarize out -f csv > cells.csv", "One row a cell, of every run in out/")
    .example("$0 summarize out/my-run --slo ttft_ms=500", "Add goodput")
    .example("$0 summarize - -f json < streams.jsonl", "Read stdin");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const paths = args._.slice(1).map(String);
  if (paths.length === 0 && process.stdin.isTTY) {
    throw new UsageError("Name a results file or a run's folder, as in: streambench summarize out");
  }
  const options = { slo: args.slo === undefined ? null : parseSlo(args.slo), onWarning: printWarning };
  const summary = await summarize(paths.length > 0 ? paths : STDIN, options);
  await printResult(formatSummary(summary, args.format as Format));
  return EXIT.done;
}

/** Takes `ttft_ms=500,decode_tok_s=20`, the same in JSON or YAML's braces, and `--slo.ttft_ms 500`. */
function parseSlo(flag: unknown): Slo {
  const texts = [flag].flat().map((part) => (typeof part === "string" ? part : JSON.stringify(part)));
  const slo: Slo = {};
  const bare = texts.join(",").replace(/[{}"'\s]/g, "");
  for (const pair of bare.split(",")) {
    const [, key = "", text = ""] = /^([^=:]*)[=:](.*)$/.exec(pair) ?? [];
    const name = key.replaceAll("-", "_");
    const value = parseDecimal(name === "ttft_ms" ? text.replace(/ms$/, "") : text);
    if ((name !== "ttft_ms" && name !== "decode_tok_s") || !(value > 0)) {
      throw new UsageError(
        `--slo cannot use ${JSON.stringify(pair)}. Give limits above 0, as in --slo ttft_ms=500,decode_tok_s=20.`,
      );
    }
    slo[name] = value;
  }
  return slo;
}
