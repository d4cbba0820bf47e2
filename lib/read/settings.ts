import type { OptionalSettingFields } from "../schema/feature-fields.js";
import * as names from "../schema/names.js";
import type { Scalar, SettingFields } from "../schema/stream-line.js";
import { parseJson } from "../util/text.js";
import type { ReadLine } from "./check-stream.js";

/** A cell's settings: null where its lines do not tell. */
export type CellSettings = {
  [Name in keyof SettingFields]: SettingFields[Name] | null;
} & OptionalSettingFields & {
    concurrency: number | null;
    /** Where each stream has its own, the setting is null, and these say how it was written. */
    prompt_length_range: string | null;
    max_tokens_range: string | null;
    think_time_s_range: string | null;
    [name: `var_${string}`]: Scalar;
  };

export type SettingKey = Exclude<keyof CellSettings, `var_${string}`>;

const SETTING_KEYS = names.SETTING_KEYS as SettingKey[];
/** The settings that make a cell, its load first; the others make its arm. */
export const WORKLOAD_NAMES = names.WORKLOAD_KEYS as SettingKey[];

/** Lines that name no load shape are waves. */
export const isInWaves = ({ load }: { load: string | null }): boolean => (load ?? "wave") === "wave";

export const replaysSessions = ({
  prompt_length_range,
}: Pick<CellSettings, "prompt_length_range">): boolean => prompt_length_range === "sessions";

/** Its sessions pause between turns, or are an agent's. Their total throughput then hides much of a server's speed. */
export const isJudgedByUser = ({ think_time_s, think_time_s_range, turn_length }: CellSettings): boolean =>
  !!(think_time_s || think_time_s_range || turn_length);

/** Its prompts share what a file says, and that is the server's to cache. */
export const isReplay = (settings: Pick<CellSettings, "load" | "prompt_length_range">): boolean =>
  settings.load === "trace" || replaysSessions(settings);

/** The setting and `var_` fields of a line or a cell, less those in `except`. */
export function settingEntries(source: object, except: readonly string[] = []): [string, Scalar][] {
  const vars = Object.keys(source).filter((name) => name.startsWith("var_"));
  return [...SETTING_KEYS, ...vars.sort()]
    .filter((name) => !except.includes(name))
    .map((name) => [name, (source as Record<string, Scalar>)[name] ?? null]);
}

export const LENGTHS = ["prompt_length", "max_tokens"] as const;

/** The settings that a cell's key names. This is the only place that takes a key apart. */
export function settingsInKey(key: string): Partial<CellSettings> {
  const entries = key.split(",").flatMap((pair): [string, unknown][] => {
    const [name = "", written = ""] = pair.split("=");
    const value = parseJson(written) ?? written;
    if (typeof value !== "string" || ![...LENGTHS, "think_time_s", "turns"].includes(name))
      return [[name, value]];
    return name !== "turns"
      ? [
          [name, null],
          [`${name}_range`, value],
        ]
      : [[name, null]];
  });
  return Object.fromEntries(entries) as Partial<CellSettings>;
}

/** A line has its stream's own lengths and turns. Only its cell's key tells whether the other streams have the same. */
export function settingsOf(line: ReadLine): CellSettings {
  const inKey = Object.entries(settingsInKey(line.cell ?? ""));
  const ofCell = inKey.filter(([name]) =>
    /^(prompt_length|max_tokens|think_time_s|turns)(_range)?$/.test(name),
  );
  return Object.fromEntries([...settingEntries(line), ...ofCell]) as CellSettings;
}

/** A model's name without its quantization, which is all that tells `m:q4_K_M` from `m:q8_0`. */
export function baseModel({ model, quantization }: Partial<CellSettings>): string | null {
  const at = quantization ? (model?.toLowerCase().lastIndexOf(quantization.toLowerCase()) ?? -1) : -1;
  if (!model || !quantization || at <= 0) return model ?? null;
  return model.slice(0, at).replace(/[-_:./]$/, "") + model.slice(at + quantization.length);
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
  // Beside a concurrency, a speedup is no level of load: it only shortens sessions' pauses.
  const isKept = (name: SettingKey) =>
    !except.includes(name) || (name === "speedup" && source.concurrency != null);
  return WORKLOAD_NAMES.filter((name) => source[name] != null && isKept(name))
    .map((name) => `${name}=${source[name]}`)
    .join(",");
}
