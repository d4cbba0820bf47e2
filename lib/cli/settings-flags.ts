import type { ArgumentsCamelCase, Argv } from "yargs";
import type { RunConfig } from "../api/run.js";
import {
  ARM_SETTINGS,
  isPlain,
  RUN_SETTINGS,
  SETTING_NAMES,
  SETTINGS,
  type SettingName,
  WORKLOAD_SETTINGS,
} from "../schema/settings.js";
import { truth } from "../schema/values.js";
import { UsageError } from "../util/errors.js";
import { snakeCase, suggest } from "../util/spelling.js";

const GROUPS = { "Arm:": ARM_SETTINGS, "Workload:": WORKLOAD_SETTINGS, "Run:": RUN_SETTINGS };
const PLAIN = SETTING_NAMES.filter(isPlain);
const flagOf = (name: string): string => name.replaceAll("_", "-");
const isSwitch = (name: SettingName): boolean => SETTINGS[name].schema === truth.schema;

/** Adds an arms file, `--only`, and a flag for each plain setting. */
export function settingFlags(yargs: Argv): Argv {
  // Unknown flags are refused in `planArguments`, which can name the nearest spelling.
  yargs.strict(false).option("only", {
    type: "string",
    requiresArg: true,
    describe: "Only the arms whose name matches this glob",
  });
  for (const [group, settings] of Object.entries(GROUPS)) {
    for (const name of PLAIN.filter((plain) => plain in settings)) {
      const { help, sweeps } = SETTINGS[name];
      yargs.option(flagOf(name), {
        type: "string",
        requiresArg: !isSwitch(name),
        group,
        describe: `${sweeps ? "↻ " : ""}${help}`,
      });
    }
  }
  return yargs.epilogue(
    "A flag wins over the arms file. Flags marked ↻ sweep a list, as in --concurrency 1,4,16.",
  );
}

export interface PlanArguments {
  config: RunConfig;
  overrides: Record<string, unknown>;
  only: string[];
}

/** `ownFlags` are the command's other flags. */
export function planArguments(args: ArgumentsCamelCase, ownFlags: string[]): PlanArguments {
  const known = [...PLAIN, "only", "help", "h", "version", ...ownFlags.map(snakeCase)];
  const overrides: Record<string, unknown> = {};
  for (const [flag, value] of Object.entries(args)) {
    const name = snakeCase(flag);
    if (flag === "_" || flag === "$0" || value === undefined) continue;
    if (name in SETTINGS && !known.includes(name))
      throw new UsageError(`${name} is a mapping, so it has no flag. Put it in an arms file.`);
    if (!known.includes(name)) {
      throw new UsageError(
        `Unknown flag --${flag}. ${suggest(name, known).replace(/(mean|is) (\w+)/, (_all, lead, near) => `${lead} --${flagOf(near)}`)}`,
      );
    }
    if (name in SETTINGS) overrides[name] = flagValue(name as SettingName, value);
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
  const texts = [given].flat().map((text) => (text === "" && isSwitch(name) ? "true" : String(text)));
  const orNull = (text: string | undefined): string | null =>
    text === undefined || text === "null" ? null : text;
  if (SETTINGS[name].sweeps)
    return texts.flatMap((text) => text.split(",")).map((text) => orNull(text.trim()));
  return name === "gpu" || name === "record_headers" ? orNull(texts.join(",")) : orNull(texts.at(-1));
}
