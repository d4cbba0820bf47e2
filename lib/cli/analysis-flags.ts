import type { Argv } from "yargs";
import { FORMATS, parseDecimal, type Slo } from "../api/summarize.js";
import { UsageError } from "../util/errors.js";
import { TEXT_FLAG } from "./flags.js";

export const FORMAT_FLAG = { ...TEXT_FLAG, choices: FORMATS, default: "table" } as const;

export const ALL_FLAG = {
  type: "boolean",
  describe: "Print every table and answer, not only the main ones",
} as const;

/** Adds `--format`, and lets paths stand among the flags: yargs would drop a declared positional that is `-`. */
export function analysisOptions(yargs: Argv): Argv {
  const format = { ...FORMAT_FLAG, alias: "f", describe: "How to print the result" };
  return yargs.strict(false).strictOptions().option("format", format);
}

export const SLO_FLAG = {
  type: "string",
  requiresArg: true,
  describe: "Judge goodput under ttft_ms=MOST,decode_tok_s=LEAST",
  defaultDescription: "the run's own",
} as const;

/** Takes `ttft_ms=500,decode_tok_s=20`, the same in JSON or YAML's braces, and `--slo.ttft_ms 500`. */
export function parseSlo(flag: unknown): Slo | null {
  if (flag === undefined) return null;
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
