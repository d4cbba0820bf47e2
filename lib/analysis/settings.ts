import type { ReadLine } from "../records/check-stream.js";
import { isSettingName, SETTINGS } from "../schema/settings.js";
import { type SpeechSettingFields, speechSettingFields } from "../schema/speech-fields.js";
import { type Scalar, type SettingFields, settingFields } from "../schema/stream-line.js";
import { unique } from "../util/collections.js";

/** A cell's settings: null where its lines do not tell. */
export type CellSettings = {
  [Name in keyof SettingFields]: SettingFields[Name] | null;
} & SpeechSettingFields & {
    concurrency: number | null;
    /** Where each stream has its own, the setting is null, and these say how it was written. */
    prompt_length_range: string | null;
    max_tokens_range: string | null;
    [name: `var_${string}`]: Scalar;
  };

export type SettingKey = Exclude<keyof CellSettings, `var_${string}`>;

const SETTING_KEYS = [
  "concurrency",
  ...Object.keys({ ...settingFields, ...speechSettingFields }),
  "prompt_length_range",
  "max_tokens_range",
] as SettingKey[];
const LOAD_KEYS: SettingKey[] = ["concurrency", "rate", "load", "duration_s"];
/** The settings that make a cell, its load first; the others make its arm. */
export const WORKLOAD_NAMES = unique([
  ...LOAD_KEYS,
  ...SETTING_KEYS.filter((name) => !isSettingName(name) || SETTINGS[name].group === "workload"),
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

/** A line has its stream's own lengths. Only its cell's key tells whether the other streams have the same. */
export function settingsOf(line: ReadLine): CellSettings {
  const settings = Object.fromEntries(settingEntries(line));
  for (const [, name = "", written = ""] of line.cell?.matchAll(
    /(?:^|,)(prompt_length|max_tokens|turns)=([^,]*)/g,
  ) ?? []) {
    if (/^\d+$/.test(written)) settings[name] = name === "turns" ? Number(written) : (settings[name] ?? null);
    else Object.assign(settings, { [name]: null }, name !== "turns" && { [`${name}_range`]: written });
  }
  return settings as CellSettings;
}

/** Its sends follow a schedule, whatever the server does. */
export const isOpenLoop = ({ rate, load }: Pick<CellSettings, "rate" | "load">): boolean =>
  rate !== null || load === "trace";

/** The settings that say how much load there is. A cell has one of them. */
export const LOAD_LEVELS = ["concurrency", "rate", "speedup"] as const;
export const loadOf = ({ concurrency, rate, speedup }: CellSettings): number =>
  concurrency ?? rate ?? speedup ?? 0;

/** The known workload settings as `key=value`, less those in `except`. It is the cell of a line that names none. */
export function workloadOf(source: Partial<CellSettings>, except: readonly SettingKey[] = []): string {
  return WORKLOAD_NAMES.filter((name) => source[name] != null && !except.includes(name))
    .map((name) => `${name}=${source[name]}`)
    .join(",");
}
