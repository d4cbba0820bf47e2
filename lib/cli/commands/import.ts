import type { ArgumentsCamelCase, Argv } from "yargs";
import { formatImportedLine, importResults, STDIN } from "../../api/import.js";
import { UsageError } from "../../util/errors.js";
import { EXIT, printResult, printWarning } from "../command.js";
import { TEXT_FLAG } from "../flags.js";

// The paths are not declared, as yargs would drop one that is `-`.
export function builder(yargs: Argv): Argv {
  return yargs
    .strict(false)
    .strictOptions()
    .usage(
      "$0 import FILE… [--arm NAME]\n\nPrint another tool's results as stream lines. FILE is a result of vllm bench serve " +
        "--save-detailed, AIPerf's profile_export.jsonl or its folder, or GuideLLM's benchmarks.json; - is stdin.",
    )
    .option("arm", {
      ...TEXT_FLAG,
      coerce: undefined,
      describe: "The arm that the files measured; those of one load are its repeats",
      defaultDescription: "tool and model",
    })
    .example("$0 import vllm-*.json --arm theirs > theirs.jsonl", "Several files as one arm")
    .example("$0 import benchmarks.json | $0 summarize -", "Our table of their results");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  // Elsewhere the last value wins. Here that would pool two servers' files under one name.
  if (Array.isArray(args.arm))
    throw new UsageError("--arm names the arm of all the files. Run import once for each server.");
  const paths = args._.slice(1).map(String);
  const options = { arm: args.arm as string | undefined, onWarning: printWarning };
  const lines = await importResults(paths.length > 0 || process.stdin.isTTY ? paths : STDIN, options);
  await printResult(lines.map(formatImportedLine).join(""));
  return EXIT.done;
}
