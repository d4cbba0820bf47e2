import type { ArgumentsCamelCase, Argv } from "yargs";
import { BACKEND_NAMES } from "../api/discover.js";
import { dryRun, type PlanOptions, type RunConfig } from "../api/run.js";
import { FILES } from "../schema/files.js";
import {
  helpOf,
  isPlain,
  isSettingName,
  SETTING_NAMES,
  SETTINGS,
  type SettingName,
} from "../schema/settings.js";
import { names } from "../schema/values.js";
import { explained, UsageError } from "../util/errors.js";
import { onDemand } from "../util/on-demand.js";
import { snakeCase, suggest } from "../util/spelling.js";
import { ALL_FLAG, FAIL_ON_SLO_FLAG, FORMAT_FLAG, parseMapping, TERMS_FLAGS } from "./analysis-flags.js";
import { EXIT, printLines, printWarning } from "./command.js";
import { declareFlags, type Flag, flagName, TEXT_FLAG, writtenFor } from "./flags.js";

/** `check` takes them too, so that one command line serves both. */
const RUN_FLAGS = {
  out: { ...TEXT_FLAG, describe: "The run's folder, resumed if it holds one; - prints each line" },
  resume: { type: "boolean", describe: "Continue the newest run of this name in out/" },
  "dry-run": { type: "boolean", describe: "Print what would be done, and touch nothing" },
  shard: { ...TEXT_FLAG, describe: "I/N: run one share of the servers, from 0; needs --out" },
  only: { type: "string", requiresArg: true, describe: "Only the arms whose name matches this glob" },
  set: {
    type: "string",
    requiresArg: true,
    describe: "KEY.KEY=VALUE: any setting, or one key of it. May be repeated",
  },
  slo: { ...TERMS_FLAGS.slo, defaultDescription: "the arms file's" },
  price: { ...TERMS_FLAGS.price, defaultDescription: "the arms file's" },
  ...FAIL_ON_SLO_FLAG,
  format: { ...FORMAT_FLAG, describe: "How to print the summary" },
  all: ALL_FLAG,
  report: { type: "boolean", default: true, describe: `Write ${FILES.report}; --no-report skips it` },
  quiet: { type: "boolean", describe: "Show no progress" },
  verbose: { type: "boolean", describe: "Show the whole log" },
} as const;

const HEADINGS = { arm: "Arm:", workload: "Workload:", run: "Run:" };
const yaml = onDemand<typeof import("yaml")>("yaml");
const PLAIN = SETTING_NAMES.filter(isPlain);

// The plan checks the values and applies the defaults, as it does for a file.
function flagOf(name: SettingName): Flag {
  const { schema, expects, coerce, sweeps } = SETTINGS[name];
  const help = `${sweeps ? "↻ " : ""}${helpOf(name, BACKEND_NAMES)}`;
  const isList = sweeps || schema === names.schema;
  return { schema, expects, coerce, help, isList, options: { choices: undefined } };
}

/** Adds an arms file, the flags of a run, and a flag for each plain setting. */
export function settingFlags(yargs: Argv): Argv {
  // Unknown flags are refused in `planArguments`, which can name the nearest spelling.
  yargs.strict(false).options(RUN_FLAGS);
  for (const name of PLAIN) declareFlags(yargs, { [name]: flagOf(name) }, HEADINGS[SETTINGS[name].group]);
  return yargs.epilogue(
    "A flag wins over the arms file. Flags marked ↻ sweep a list, as in --concurrency 1,4,16.",
  );
}

export function planArguments(args: ArgumentsCamelCase): PlanOptions & { config: RunConfig } {
  const known = [...PLAIN, "help", "h", "version", ...Object.keys(RUN_FLAGS).map(snakeCase)];
  const overrides: Record<string, unknown> = {};
  for (const [flag, value] of Object.entries(args)) {
    const name = snakeCase(flag);
    if (flag === "_" || flag === "$0" || value === undefined) continue;
    if (isSettingName(name) && !known.includes(name))
      throw new UsageError(
        `${name} is a mapping, so it has no flag. Put it in an arms file, or use --set ${name}.KEY=VALUE.`,
      );
    if (!known.includes(name)) {
      throw new UsageError(
        `Unknown flag --${flag}. ${suggest(name, known, "--help lists the flags.").replace(/(?<=mean )\w+/, (near) => `--${flagName(near)}`)}`,
      );
    }
    // yargs gives a flag under both its spellings.
    if (name === "slo" || name === "price") overrides[name] = parseMapping(name, value);
    else if (isSettingName(name) && !(name in overrides)) overrides[name] = flagValue(name, value);
  }
  for (const text of [args.set ?? []].flat()) Object.assign(overrides, assignmentIn(String(text)));
  const [file, ...more] = args._.slice(1).map(String);
  if (more.length > 0) {
    throw new UsageError(
      `Expected one arms file, got ${[file, ...more].join(" and ")}. A list in a flag takes commas, not spaces.`,
    );
  }
  if (file === undefined && Object.keys(overrides).length === 0) {
    throw new UsageError(
      "Give an arms file, or flags such as --backend ollama --model mistral. `streambench init` writes a file.",
    );
  }
  return {
    config: file ?? {},
    overrides,
    only: [args.only ?? []].flat().map(String),
    out: args.out === "-" ? undefined : (args.out as string | undefined),
    resume: !!args.resume,
    shard: args.shard as string | undefined,
    needsSlo: !!args.failOnSlo,
  };
}

export async function printSteps(config: RunConfig, options: PlanOptions): Promise<number> {
  await printLines(await dryRun(config, { ...options, onLog: (_level, text) => printWarning(text) }));
  return EXIT.done;
}

/** A plain setting's value is read as its flag's would be. Any other is read as in a file, but that a command needs no quotes. */
function assignmentIn(text: string): Record<string, unknown> {
  const [, setting, keys = "", value = ""] = /^([\w-]+)((?:\.[^.=]+)*)=(.*)$/s.exec(text) ?? [];
  // The text may hold a key.
  if (!setting)
    throw new UsageError("--set takes KEY=VALUE or KEY.KEY=VALUE, as in --set server.env.HF_HUB_OFFLINE=1.");
  const name = snakeCase(setting);
  if (!keys && isSettingName(name) && isPlain(name) && !/^[[{]/.test(value))
    return { [name]: flagValue(name, value) };
  const isText = /^(server\.env|headers)\./.test(name + keys) && value !== "null";
  const isYaml =
    !isText && /^(\[.*\]|\{.*:.*\}|".*"|'.*'|null|true|false|[-+]?\.?\d[\d.e+-]*)$/is.test(value);
  const explain = () =>
    `--set ${setting}${keys} has a value that is not valid YAML. Mend it, or put it in quotes.`;
  return { [name + keys]: isYaml ? explained(() => yaml().parse(value), explain) : value };
}

function flagValue(name: SettingName, given: unknown): unknown {
  const written = writtenFor(name, flagOf(name), given);
  const orNull = (text: string): string | null => (text === "null" ? null : text);
  return SETTINGS[name].sweeps ? [written].flat().map(orNull) : orNull(String(written));
}
