import { readProc } from "../host/processes.js";
import type { Cell, Settings } from "../plan/cell.js";
import { UsageError } from "../util/errors.js";
import { canonicalJson } from "../util/text.js";
import type { LaunchContext } from "./launch-context.js";

/** Descriptors that the process needs besides its streams' sockets. */
const OWN_FILES = 64;

export const armsOf = (cells: Cell[]): Settings[] => [
  ...new Map(cells.map(({ settings }) => [settings.arm, settings])).values(),
];

/** Finds each arm's GPUs, and checks its cap against their range. Resolves to the problems, all together. */
export async function assignGpus({ machine }: LaunchContext, cells: Cell[]): Promise<string[]> {
  const problems = new Set<string>();
  for (const settings of armsOf(cells)) {
    try {
      machine.assignments.set(settings.arm, await machine.assigner.assign(settings));
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      problems.add(error.message);
    }
  }
  return [...problems];
}

export function takeGpus({ machine }: LaunchContext, cells: Cell[]): Promise<void> {
  const demands = armsOf(cells).flatMap(({ arm, clock_mhz }) => {
    const assignment = machine.assignments.get(arm);
    return assignment ? [{ ...assignment, clockMhz: clock_mhz }] : [];
  });
  return machine.caps.take(demands);
}

/** One arm for each distinct pair of run hooks. */
export function runHookOwners(cells: Cell[]): Settings[] {
  const owners = new Map<string, Settings>();
  for (const { settings } of cells) {
    const key = canonicalJson([settings.hooks.before_run, settings.hooks.after_run]);
    if (!owners.has(key)) owners.set(key, settings);
  }
  return [...owners.values()];
}

export function fileLimitProblem(cells: Cell[]): string | null {
  const limit = Number(/^Max open files\s+(\d+)/m.exec(readProc("self/limits") ?? "")?.[1]);
  const widest = cells.reduce((most, { settings }) => Math.max(most, settings.concurrency ?? 0), 0);
  if (!(widest + OWN_FILES > limit)) return null;
  return `Concurrency ${widest} needs about ${widest + OWN_FILES} open files, but the limit is ${limit}. Raise it with ulimit -n.`;
}
