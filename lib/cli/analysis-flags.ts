import type { Argv } from "yargs";
import { FORMATS, parseDecimal, type SummarizeOptions, type Summary, sloOutcome } from "../api/summarize.js";
import { price, slo } from "../schema/settings.js";
import { UsageError } from "../util/errors.js";
import { plural } from "../util/text.js";
import { listed } from "../util/words.js";
import { EXIT, printNote } from "./command.js";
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

const MAPPINGS = {
  slo: { schema: slo, what: "limits", example: "ttft_ms=500,decode_tok_s=20" },
  price: { schema: price, what: "prices", example: "per_hour=2.5,per_kwh=0.15" },
};

/** What a reader of results may choose, or give in place of what the run recorded. */
export const TERMS_FLAGS = {
  only: {
    type: "string",
    requiresArg: true,
    describe: "Only these arms and workloads, as in 'vllm*,concurrency=4'",
  },
  slo: {
    type: "string",
    requiresArg: true,
    describe: "Judge goodput under any of ttft_ms=MOST,decode_tok_s=LEAST,total_s=MOST,itl_ms=MOST",
    defaultDescription: "the run's own",
  },
  price: {
    type: "string",
    requiresArg: true,
    describe: "Work out costs from per_hour=N (for one card), per_kwh=N, or both",
    defaultDescription: "each arm's own",
  },
} as const;

export const FAIL_ON_SLO_FLAG = {
  "fail-on-slo": {
    type: "boolean",
    describe: "Exit with 1 if the SLO is missed, and with 2 if it cannot be judged",
  },
} as const;

export const termsIn = (args: Record<string, unknown>): SummarizeOptions => ({
  only: [args.only ?? []].flat().map(String),
  slo: parseMapping("slo", args.slo),
  price: parseMapping("price", args.price),
});

/** Takes `ttft_ms=500,decode_tok_s=20`, the same in JSON or YAML's braces, and `--slo.ttft_ms 500`. */
export function parseMapping(flag: keyof typeof MAPPINGS, given: unknown): Record<string, number> | null {
  if (given === undefined) return null;
  const { schema, what, example } = MAPPINGS[flag];
  const texts = [given].flat().map((part) => (typeof part === "string" ? part : JSON.stringify(part)));
  const pairs = texts
    .join(",")
    .replace(/[{}"'\s]/g, "")
    .split(",");
  const entries = pairs.map((pair) => {
    const [, key = "", text = ""] = /^([^=:]*)[=:](.*)$/.exec(pair) ?? [];
    const name = key.replaceAll("-", "_");
    const unit = flag === "price" ? /^\$/ : new RegExp(`${/(?<=^[a-z]+_)m?s$/.exec(name)?.[0] ?? ""}$`);
    const value = parseDecimal(text.replace(unit, ""));
    if (Object.hasOwn(schema.shape, name) && value > 0) return [name, value];
    throw new UsageError(
      `--${flag} cannot use ${JSON.stringify(pair)}. Give ${what} above 0, as in --${flag} ${example}. It takes ${listed(Object.keys(schema.shape), 9)}.`,
    );
  });
  return Object.fromEntries(entries);
}

/** The exit code under `--fail-on-slo`. */
export function sloExit(summary: Summary): number {
  const { missed, unjudged } = sloOutcome(summary);
  if (missed > 0) {
    printNote(`The SLO is missed in ${plural(missed, "cell")}.`);
    return EXIT.failed;
  }
  if (!summary.cells.some((cell) => cell.slo))
    throw new UsageError(
      "--fail-on-slo needs an SLO, and these results have none. Add --slo ttft_ms=500, or the like.",
    );
  if (unjudged > 0)
    throw new UsageError(`The SLO could not be judged in ${plural(unjudged, "cell")}. The summary says why.`);
  return EXIT.done;
}
