import type { ReadLine } from "../records/check-stream.js";
import { SETTINGS } from "../schema/settings.js";
import { type SpeechSettingFields, speechSettingFields } from "../schema/speech-fields.js";
import { type Scalar, type SettingFields, settingFields } from "../schema/stream-line.js";
import { unique } from "../util/collections.js";

/** A cell's settings: null where its lines do not tell. */
export type CellSettings = {
  [Name in keyof SettingFields]: SettingFields[Name] | null;
} & SpeechSettingFields & {
    concurrency: number | null;
    [name: `var_${string}`]: Scalar;
  };

export type SettingKey = Exclude<keyof CellSettings, `var_${string}`>;

const SETTING_KEYS = [
  "concurrency",
  ...Object.keys({ ...settingFields, ...speechSettingFields }),
] as SettingKey[];
const LOAD_KEYS: SettingKey[] = ["concurrency", "rate", "load", "duration_s"];
/** The settings that make a cell, its load first; the others make its arm. */
export const WORKLOAD_NAMES = unique([
  ...LOAD_KEYS,
  ...SETTING_KEYS.filter((name) => SETTINGS[name].group === "workload"),
]);

/** Lines that name no load shape are waves. */
export const isInWaves = ({ load }: { load: string | null }): boolean => (load ?? "wave") === "wave";

/** The setting and `var_` fields of a line or a cell, less those in `except`. */
export function settingEntries(source: object, except: readonly string[] = []): [string, Scalar][] {
  const vars = Object.keys(source).filter((name) => name.startsWith("var_"));
  return [...SETTING_KEYS, ...vars.sort()]
    .filter((name) => !except.includes(name))
    .map((name) => [name, (source as Record<string, Scalar>)[name] ?? null]);
}

export const settingsOf = (line: ReadLine): CellSettings =>
  Object.fromEntries(settingEntries(line)) as CellSettings;

/** The known workload settings as `key=value`, less those in `except`. It is the cell of a line that names none. */
export function workloadOf(source: Partial<CellSettings>, except: readonly SettingKey[] = []): string {
  return WORKLOAD_NAMES.filter((name) => source[name] != null && !except.includes(name))
    .map((name) => `${name}=${source[name]}`)
    .join(",");
}
