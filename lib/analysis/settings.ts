import type { ReadLine } from "../records/check-stream.js";
import { type SpeechSettingFields, speechSettingFields } from "../schema/speech-fields.js";
import { type Scalar, type SettingFields, settingFields } from "../schema/stream-line.js";

/** A cell's settings: null where its lines do not tell. */
export type CellSettings = {
  [Name in keyof SettingFields]: SettingFields[Name] | null;
} & SpeechSettingFields & {
    concurrency: number | null;
    [name: `var_${string}`]: Scalar;
  };

export const SETTING_NAMES = [
  "concurrency",
  ...Object.keys({ ...settingFields, ...speechSettingFields }),
] as (keyof CellSettings)[];

/** The settings that make a cell; the others make its arm. */
export const WORKLOAD_NAMES = [
  "concurrency",
  "rate",
  "load",
  "duration_s",
  "prompt_length",
  "max_tokens",
  "warm_state",
  "stream",
  "prefix_cache",
  "shared_prefix_length",
  "text_length",
] as const satisfies (keyof CellSettings)[];
export type WorkloadName = (typeof WORKLOAD_NAMES)[number];

/** The setting and `var_` fields of a line or a cell, less those in `except`. */
export function settingEntries(source: object, except: readonly string[] = []): [string, Scalar][] {
  const vars = Object.keys(source).filter((name) => name.startsWith("var_"));
  return [...SETTING_NAMES, ...vars.sort()]
    .filter((name) => !except.includes(name))
    .map((name) => [name, (source as Record<string, Scalar>)[name] ?? null]);
}

export const settingsOf = (line: ReadLine): CellSettings =>
  Object.fromEntries(settingEntries(line)) as CellSettings;

/** The known workload settings as `key=value`, less those in `except`. It is the cell of a line that names none. */
export function workloadOf(source: Partial<CellSettings>, except: readonly WorkloadName[] = []): string {
  return WORKLOAD_NAMES.filter((name) => source[name] != null && !except.includes(name))
    .map((name) => `${name}=${source[name]}`)
    .join(",");
}
