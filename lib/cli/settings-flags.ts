import type { ArgumentsCamelCase, Argv } from "yargs";
import { BACKEND_NAMES } from "../api/discover.js";
import type { PlanOptions, RunConfig } from "../api/run.js";
import {
  helpOf,
  isPlain,
  isSettingName,
  SETTING_NAMES,
  SETTINGS,
  type SettingName,
} from "../schema/settings.js";
import { names } from "../schema/values.js";
import { UsageError } from "../util/errors.js";
import { snakeCase, suggest } from "../util/spelling.js";
import { parseSlo } from "./analysis-flags.js";
import { declareFlags, type Flag, flagName, writtenFor } from "./flags.js";

const HEADINGS = { arm: "Arm:", workload: "Workload:", run: "Run:" };
const PLAIN = SETTING_NAMES.filter(isPlain);

// The plan checks the values and applies the defaults, as it does for a file.
function flagOf(name: SettingName): Flag {
  const { schema, expects, coerce, sweeps } = SETTINGS[name];
  const help = `${sweeps ? "↻ " : ""}${helpOf(name, BACKEND_NAMES)}`;
  const isList = sweeps || schema === names.schema;
  return { schema, expects, coerce, help, isList, options: { choices: undefined } };
}

/** Adds an arms file, `--only`, and a flag for each plain setting. */
export function settingFlags(yargs: Argv): Argv {
  // Unknown flags are refused in `planArguments`, which can name the nearest spelling.
  yargs.strict(false).option("only", {
    type: "string",
    requiresArg: true,
    describe: "Only the arms whose name matches this glob",
  });
  for (const name of PLAIN) declareFlags(yargs, { [name]: flagOf(name) }, HEADINGS[SETTINGS[name].group]);
  return yargs.epilogue(
    "A flag wins over the arms file. Flags marked ↻ sweep a list, as in --concurrency 1,4,16.",
  );
}

/** `ownFlags` are the command's other flags. */
export function planArguments(
  args: ArgumentsCamelCase,
  ownFlags: string[],
): PlanOptions & { config: RunConfig } {
  const known = [...PLAIN, "only", "help", "h", "version", ...ownFlags.map(snakeCase)];
  const overrides: Record<string, unknown> = {};
  for (const [flag, value] of Object.entries(args)) {
    const name = snakeCase(flag);
    if (flag === "_" || flag === "$0" || value === undefined) continue;
    if (isSettingName(name) && !known.includes(name))
      throw new UsageError(`${name} is a mapping, so it has no flag. Put it in an arms file.`);
    if (!known.includes(name)) {
      throw new UsageError(
        `Unknown flag --${flag}. ${suggest(name, known, "--help lists the flags.").replace(/(?<=mean )\w+/, (near) => `--${flagName(near)}`)}`,
      );
    }
    // yargs gives a flag under both its spellings.
    if (name === "slo") overrides.slo = parseSlo(value);
    else if (isSettingName(name) && !(name in overrides)) overrides[name] = flagValue(name, value);
  }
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
  return { config: file ?? {}, overrides, only: [args.only ?? []].flat().map(String) };
}

function flagValue(name: SettingName, given: unknown): unknown {
  const written = writtenFor(name, flagOf(name), given);
  const orNull = (text: string): string | null => (text === "null" ? null : text);
  return SETTINGS[name].sweeps ? [written].flat().map(orNull) : orNull(String(written));
}
