import type { Argv } from "yargs";
import { FORMATS } from "../api/summarize.js";
import { TEXT_FLAG } from "./flags.js";

export const FORMAT_FLAG = { ...TEXT_FLAG, choices: FORMATS, default: "table" } as const;

/** Adds `--format`, and lets paths stand among the flags: yargs would drop a declared positional that is `-`. */
export function analysisOptions(yargs: Argv): Argv {
  const format = { ...FORMAT_FLAG, alias: "f", describe: "How to print the result" };
  return yargs.strict(false).strictOptions().option("format", format);
}
