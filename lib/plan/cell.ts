import { type LengthSource, lengthText } from "../schema/lengths.js";
import type { SearchRecord } from "../schema/search.js";
import {
  type Choices,
  type HookName,
  isDefault,
  SETTINGS,
  type SettingName,
  type SettingTable,
  settingsWhere,
} from "../schema/settings.js";
import type { Scalar } from "../schema/stream-line.js";
import { UsageError } from "../util/errors.js";
import { isRecord } from "../util/text.js";
import { isOnThisMachine } from "../util/url.js";

export interface ServerSettings {
  command: string[];
  env: Record<string, string>;
  stop: string[] | null;
  ready_timeout_s: number;
  max_restarts: number;
}

export interface MeterSettings {
  command: string[];
  unit: "w" | "j";
  lag_s: number;
  scope: string;
  /** What it prints, times this, is watts or joules. */
  scale: number;
  /** The number at which its counter starts again, as printed. */
  wrap: number | null;
}

/** A load, a cap or a clock. A cap may be a share, or `auto1`; null is the card as it was found. */
export type Level = number | string | null;

export interface SearchSettings extends Pick<SearchRecord, "over" | "slo" | "max_slowdown"> {
  from: number | string;
  to: Level;
}

export type Hooks = Partial<Record<HookName, string[]>> & { timeout_s: number };

/** Where the resolved form differs from the written one. */
type Reshaped = {
  arm: string;
  backend: string;
  /** A level that is written here stands in `thinking_level`. */
  thinking: boolean | null;
  /** Where lengths or pauses vary, these are their upper bounds, and `ranges` has the rest. */
  prompt_length: number | null;
  max_tokens: number | null;
  think_time_s: number | null;
  ranges?: Partial<Record<"prompt_length" | "max_tokens" | "think_time_s", LengthSource>>;
  /** Its server has refused a system message. */
  takesNoSystem?: true;
  headers: Record<string, string>;
  nvidia_smi: string[] | null;
  server_host: string[] | null;
  /** Each one's launcher, which is empty on this machine. */
  workers: string[][] | null;
  server: ServerSettings | null;
  hooks: Hooks;
  meter: MeterSettings | null;
  /** `set` still holds {power_cap_w}, as it also restores the cap. */
  cap_commands: Record<"set" | "get", string[]> | null;
  vars: Record<string, Scalar>;
  precision: number | null;
  search: SearchSettings | null;
};
type Unset<Row> = Row extends { only: string } | { appliesIf: unknown }
  ? null
  : Row extends { default: unknown }
    ? never
    : null;
type Resolved<Names extends SettingName> = {
  [Name in Names as SettingTable[Name] extends { runWide: true } ? never : Name]:
    | NonNullable<Choices[Name]>
    | Unset<SettingTable[Name]>;
};

/** One cell's settings, with defaults and templates applied. What does not apply to it is null. */
export type Settings = Reshaped & Resolved<Exclude<SettingName, keyof Reshaped>>;

/** Settings, for code that walks the table. */
export type SettingValues = Partial<Record<SettingName, unknown>>;

/** One arm under one workload. */
export interface Cell {
  /** The workload as `key=value` pairs: the lines' `cell` field. */
  key: string;
  settings: Settings;
  /** Where the arm has its default name: the parts of that, by setting. */
  nameParts?: Record<string, string>;
  /** `context_length` was worked out, not given, so it may yield to the model's limit. */
  contextIsDefault?: boolean;
  /** The user gave no `temperature`, so it may yield to the server's own. */
  temperatureIsDefault?: boolean;
  /** `url` is the backend's usual one, so the server may be at its other. */
  urlIsDefault?: boolean;
  /** Under a search: its cell at another level, or with short rounds. */
  probeAt?(level: Level, isShort?: boolean): Cell;
}

/** A fault in one setting, to which the planner adds the place where it was written. */
export class SettingError extends UsageError {
  constructor(
    readonly setting: SettingName,
    message: string,
  ) {
    super(message);
  }
}

export const CELL_KEY_SETTINGS = settingsWhere(
  ({ group, sweeps, field }) => group === "workload" && (sweeps || field),
);

export function cellKey(settings: SettingValues & Pick<Settings, "ranges">): string {
  const varying = Object.entries(settings.ranges ?? {}).map(([name, source]) => [name, lengthText(source)]);
  const shown: SettingValues = { ...settings, ...Object.fromEntries(varying) };
  const isNamed = (name: SettingName): boolean =>
    SETTINGS[name].alwaysInKey ? shown[name] !== null : !isDefault(name, shown[name]);
  return CELL_KEY_SETTINGS.filter(isNamed)
    .map((name) => `${name}=${shown[name]}`)
    .join(",");
}

/** Names a cell within a run. */
export const cellId = (arm: string, key: string): string => JSON.stringify([arm, key]);
export const idOf = (cell: Cell): string => cellId(cell.settings.arm, cell.key);

/** The rounds that a cell is owed before anything has been measured. */
export const firstRepeats = ({ search, repeats }: Settings): number => (search ? 1 : repeats);

/** Sessions in each round, at the most; null where rounds last for a time. */
export const roundSize = ({ duration_s, requests, concurrency }: Settings): number | null =>
  duration_s === null ? (requests ?? concurrency) : null;

/** A speech arm keeps its `sim` options only when it names no server. */
export const isSimulated = ({ backend, sim }: Settings): boolean => backend === "sim" || sim !== null;
/** The built-in server runs unless a `sim` arm names another. */
export const startsSimulator = (settings: Settings): boolean =>
  isSimulated(settings) && settings.url === null;
export const isManaged = (settings: Settings): boolean =>
  settings.server !== null || startsSimulator(settings);

/** Its server is on the machine where its caps and telemetry run, unless `url` turns out to be a tunnel. */
export const isAtHost = ({ url, server_host }: Settings): boolean =>
  server_host !== null || url === null || isOnThisMachine(url);

/** Its prompts are cut from the corpus, in whole or in part. A trace or a file of sessions may yet turn out to have texts of its own. */
export const generatesText = ({
  prompt_length,
  shared_prefix_length,
  context_depth,
  load,
  sessions_file,
}: Settings): boolean =>
  !!(prompt_length || shared_prefix_length || context_depth || sessions_file) || load === "trace";

/** Its prompts hold text of ours, if only the marker. */
export const addsText = (settings: Settings): boolean =>
  generatesText(settings) || settings.prefix_cache === "defeat" || settings.prefix_cache === "shared";

/** The first setting that acts on a GPU through nvidia-smi. */
export const gpuControlOf = (settings: Settings) =>
  (["power_cap_w", "clock_mhz", "cooldown_c"] as const).find(
    (name) => settings[name] !== null && !(name === "power_cap_w" && settings.cap_commands),
  );

const GRAMMAR_FIELD =
  /^(response_format|json_schema|grammar|structured_outputs|structural_tag|regex|ebnf|guided_(json|regex|choice|grammar)|tools)$/;

/** The field of `extra_body` that holds the output to a grammar. A length cannot be forced past a grammar's end. */
export const grammarOf = ({ extra_body }: Settings): string | undefined =>
  Object.entries(extra_body).find(
    ([name, value]) => GRAMMAR_FIELD.test(name) && value && !(isRecord(value) && value.type === "text"),
  )?.[0];

/** Its marker is to open a system message, which streambench adds where a prompt has none. */
export const marksSystem = ({ prefix_cache, endpoint }: Settings): boolean =>
  prefix_cache === "defeat" && endpoint !== "completions";
