import { type Choices, type HookName, type SettingName, WORKLOAD_SETTINGS } from "../schema/settings.js";
import type { Scalar } from "../schema/stream-line.js";
import { UsageError } from "../util/errors.js";

export interface ServerSettings {
  command: string[];
  env: Record<string, string>;
  stop: string[] | null;
  ready_timeout_s: number;
  max_restarts: number;
}

export type Hooks = Partial<Record<HookName, string[]>> & { timeout_s: number };

type Given = { [Name in SettingName]-?: NonNullable<Choices[Name]> };
type Reshaped = {
  headers: Record<string, string>;
  nvidia_smi: string[] | null;
  server: ServerSettings | null;
  hooks: Hooks;
  vars: Record<string, Scalar>;
};
type AlwaysSet =
  | "arm"
  | "backend"
  | "client"
  | "connection"
  | "extra_body"
  | "settle_s"
  | "telemetry_hz"
  | "load"
  | "warm_state"
  | "stream"
  | "repeats"
  | "warmup"
  | "probe"
  | "timeout_s"
  | "idle_timeout_s"
  | "record_headers";
type RunWide = "name" | "order" | "plan_seed" | "slo";

/** One cell's settings, with defaults and templates applied. What does not apply to it is null. */
export type Settings = Reshaped &
  Pick<Given, AlwaysSet> & {
    [Name in Exclude<SettingName, keyof Reshaped | AlwaysSet | RunWide>]: Given[Name] | null;
  };

/** One arm under one workload. */
export interface Cell {
  /** The workload as `key=value` pairs: the lines' `cell` field. */
  key: string;
  settings: Settings;
  /** `context_length` was worked out, not given, so it may yield to the model's limit. */
  contextIsDefault?: boolean;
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

export const CELL_KEY_SETTINGS = Object.entries(WORKLOAD_SETTINGS).flatMap(([name, { sweeps }]) =>
  sweeps || name === "duration_s" ? [name as keyof Settings] : [],
);

export function cellKey(settings: Settings): string {
  return CELL_KEY_SETTINGS.flatMap((name) =>
    settings[name] === null ? [] : [`${name}=${settings[name]}`],
  ).join(",");
}

/** Names a cell within a run. */
export const cellId = (arm: string, key: string): string => JSON.stringify([arm, key]);
export const idOf = (cell: Cell): string => cellId(cell.settings.arm, cell.key);

/** Streams in each round, or null where rounds last for a time. */
export const roundSize = ({ duration_s, concurrency }: Settings): number | null =>
  duration_s === null ? concurrency : null;

/** A speech arm keeps its `sim` options only when it names no server. */
export const isSimulated = ({ backend, sim }: Settings): boolean => backend === "sim" || sim !== null;
/** The built-in server runs unless a `sim` arm names another. */
export const startsSimulator = (settings: Settings): boolean =>
  isSimulated(settings) && settings.url === null;
export const isManaged = (settings: Settings): boolean =>
  settings.server !== null || startsSimulator(settings);
