import type { ReadLine } from "../records/check-stream.js";
import { type SpeechSettingFields, speechSettingFields } from "../schema/speech-fields.js";
import { type Scalar, type SettingFields, settingFields, workloadFields } from "../schema/stream-line.js";
import { unique } from "./collections.js";

/** A cell's settings: null where its lines do not tell. */
export type CellSettings = {
  [Name in keyof SettingFields]: SettingFields[Name] | null;
} & SpeechSettingFields & {
    concurrency: number | null;
    [name: `var_${string}`]: Scalar;
  };

const SETTING_NAMES = [
  "concurrency",
  ...Object.keys({ ...settingFields, ...speechSettingFields }),
] as (keyof CellSettings)[];

export type WorkloadName = "concurrency" | keyof typeof workloadFields;
const LOAD_NAMES: WorkloadName[] = ["concurrency", "rate", "load", "duration_s"];
/** The settings that make a cell, its load first; the others make its arm. */
export const WORKLOAD_NAMES = unique([...LOAD_NAMES, ...(Object.keys(workloadFields) as WorkloadName[])]);

/** Lines that name no load shape are waves. */
export const isInWaves = ({ load }: { load: string | null }): boolean => (load ?? "wave") === "wave";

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
