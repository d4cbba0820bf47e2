import { clip } from "../../util/text.js";
import { type CommandResult, type CommandSpec, runCommand, type TrackGroup } from "../command.js";
import { withoutSudo, withSudo } from "./rights.js";

/** A driver that is not loaded takes seconds to answer. */
const TIMEOUT_S = 15;
/** Asked after every round, when the driver is loaded. */
const PROCESSES_TIMEOUT_S = 5;
const CSV = "--format=csv,noheader,nounits";

export interface SmiCommands {
  query: string[];
  set: string[];
  cwd?: string;
  /** They are a user's `cap_commands`, which take no arguments of ours. */
  areCapCommands?: true;
}

export type PowerLimits = Record<"requested" | "enforced", number | null>;

/** What reads and sets a device's power limit. */
export interface Limiter {
  readonly commands: SmiCommands;
  limits(uuid: string): Promise<PowerLimits>;
  setLimit(uuid: string, watts: number, track?: TrackGroup): Promise<void>;
}

/** A row's fields by name. What the card cannot tell is null. */
export type SmiRow = Record<string, string | null>;
export type RunSmi = (args: string[]) => Promise<CommandResult>;

/** A command of the user's makes changes as given. Ours gets `sudo`. */
export function smiCommands(given: string[] | null): SmiCommands {
  if (given) return { query: withoutSudo(given), set: given };
  return { query: ["nvidia-smi"], set: process.getuid?.() === 0 ? ["nvidia-smi"] : withSudo(["nvidia-smi"]) };
}

const field = (text: string | undefined): string | null => {
  const value = text?.trim();
  return !value || value === "N/A" || /^\[.*\]$/.test(value) ? null : value;
};

/** A number, with or without its unit. Anything else is null, never 0. */
export function numberIn(text: string | null | undefined): number | null {
  const digits = /^(0x[\da-f]+|-?\d+(?:\.\d+)?)(?: ?(?:W|MHz|MiB|%|C))?$/i.exec(text ?? "")?.[1];
  return digits === undefined ? null : Number(digits);
}

/** By position, as drivers rename their columns. Lines of another shape are warnings and events. */
export function parseRows(output: string, fields: string[]): SmiRow[] {
  return output
    .split("\n")
    .map((line) => line.split(","))
    .filter((values) => values.length === fields.length)
    .map((values) => Object.fromEntries(fields.map((name, at) => [name, field(values[at])])));
}

const failureText = ({ output, failure }: CommandResult): string =>
  `nvidia-smi ${failure ?? "gave no answer"}${output && `: ${clip(output.replace(/\s+/g, " "), 400)}`}`;

/** Asks for GPU fields, and learns which of them this driver lacks. */
export class GpuQuery {
  private readonly unknown = new Set<string>();

  constructor(private readonly run: RunSmi) {}

  async rows(fields: string[], uuids?: string[]): Promise<SmiRow[]> {
    const asked = ["uuid", ...fields.filter((name) => !this.unknown.has(name))];
    const only = uuids?.length === 1 ? ["-i", ...uuids] : [];
    const outcome = await this.run([...only, `--query-gpu=${asked.join(",")}`, CSV]);
    // One unknown field fails the whole query.
    const refused = /Field "([^"]+)" is not a valid field/.exec(outcome.output)?.[1];
    if (refused && refused !== "uuid" && asked.includes(refused)) {
      this.unknown.add(refused);
      return this.rows(fields, uuids);
    }
    const rows = parseRows(outcome.output, asked).filter(
      ({ uuid }) => uuid && (uuids?.includes(uuid) ?? !/\s/.test(uuid)),
    );
    if (rows.length === 0) throw new Error(failureText(outcome));
    return rows;
  }
}

export interface GpuProcess {
  pid: number;
  name: string;
  /** 0 where it is not told. */
  memoryMib: number;
}

/** One machine's nvidia-smi. */
export class Smi extends GpuQuery implements Limiter {
  constructor(
    readonly commands: SmiCommands,
    private readonly signal?: AbortSignal,
  ) {
    super((args) => runCommand(this.command("query", args), undefined, signal));
  }

  async number(uuid: string, name: string): Promise<number | null> {
    const [row] = await this.rows([name], [uuid]);
    return numberIn(row?.[name]);
  }

  async limits(uuid: string): Promise<PowerLimits> {
    const [row] = await this.rows(["power.limit", "enforced.power.limit"], [uuid]);
    return { requested: numberIn(row?.["power.limit"]), enforced: numberIn(row?.["enforced.power.limit"]) };
  }

  setLimit(uuid: string, watts: number, track?: TrackGroup): Promise<void> {
    return this.set(uuid, ["-pl", String(watts)], track);
  }

  async processes(uuid: string): Promise<GpuProcess[]> {
    const args = ["-i", uuid, "--query-compute-apps=pid,process_name,used_gpu_memory", CSV];
    const command = { ...this.command("query", args), timeoutS: PROCESSES_TIMEOUT_S };
    const { output, failure } = await runCommand(command, undefined, this.signal);
    if (failure) return [];
    // A process's name may hold commas.
    return [...output.matchAll(/^(\d+), (.*), ([^,\n]*)$/gm)].map(([, pid, name = "", memory]) => ({
      pid: Number(pid),
      name,
      memoryMib: numberIn(memory?.trim()) ?? 0,
    }));
  }

  /** Never cut short by a signal: a change that is under way has to end before it can be undone. */
  async set(uuid: string, args: string[], track?: TrackGroup): Promise<void> {
    const outcome = await runCommand(this.command("set", ["-i", uuid, ...args]), track);
    // A card that cannot do it says so, and exits with 0.
    if (/not supported/i.test(outcome.output)) outcome.failure ??= "refused";
    if (outcome.failure) throw new Error(failureText(outcome));
  }

  private command(use: "query" | "set", args: string[]): CommandSpec {
    const { cwd, [use]: argv } = this.commands;
    return { argv: [...argv, ...args], cwd, timeoutS: TIMEOUT_S, isQuery: true };
  }
}
