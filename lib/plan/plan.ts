import type { RunFile } from "../schema/run-file.js";
import { type Choices, SETTING_NAMES, type SettingName, TABLE } from "../schema/settings.js";
import { UsageError } from "../util/errors.js";
import { globMatcher } from "../util/glob.js";
import type { Cell, Settings } from "./cell.js";
import { expandCells } from "./expand.js";
import { type FidelityPlan, fidelityOf } from "./fidelity.js";
import { readLeaves } from "./levels.js";
import { type Order, serverGroups } from "./order.js";
import type { BackendTraits } from "./resolve.js";
import type { ArmsSource } from "./source.js";

export interface Plan {
  name: string;
  order: Order;
  /** Null leaves the choice to the run. */
  planSeed: number | null;
  slo: RunFile["slo"];
  fidelity: FidelityPlan | null;
  cells: Cell[];
  /** Settings that were given, and apply to no cell. */
  unused: SettingName[];
}

export interface Shard {
  index: number;
  count: number;
}

export function makePlan(
  source: ArmsSource,
  flags: ArmsSource,
  backends: Record<string, BackendTraits>,
): Plan {
  const leaves = readLeaves(source, flags, Object.keys(backends));
  const top = (leaves[0]?.values ?? {}) as Choices;
  const name = top.name ?? source.name ?? "run";
  for (const leaf of leaves) leaf.values.name = name;
  const cells = expandCells(leaves, backends);
  const isUnused = (setting: SettingName): boolean =>
    leaves.some(({ values }) => [values[setting] ?? null].flat().some((value) => value !== null)) &&
    cells.every(({ settings }) => settings[setting as keyof Settings] === null);
  return {
    name,
    order: top.order ?? TABLE.order.default,
    planSeed: top.plan_seed ?? null,
    slo: top.slo ?? null,
    fidelity: fidelityOf(top.fidelity, cells),
    cells,
    unused: SETTING_NAMES.filter(isUnused),
  };
}

export function parseShard(text: string): Shard {
  const [index, count] = (/^(\d+)\/(\d+)$/.exec(text) ?? []).slice(1).map(Number);
  if (index !== undefined && count !== undefined && index < count) return { index, count };
  throw new UsageError(`--shard ${text} is not I/N with I from 0 to N − 1. The first of four is 0/4.`);
}

/** The cells that one process runs. Shards deal out whole servers, so that no comparison of caps spans two GPUs. */
export function selectCells(cells: Cell[], only: string[], shard: Shard | null): Cell[] {
  const arms = [...new Set(cells.map((cell) => cell.settings.arm))];
  const wanted = new Set(only.length > 0 ? only.flatMap((glob) => armsMatching(arms, glob)) : arms);
  return serverGroups(cells)
    .filter((_, index) => !shard || index % shard.count === shard.index)
    .flat()
    .filter((cell) => wanted.has(cell.settings.arm));
}

function armsMatching(arms: string[], glob: string): string[] {
  const matches = arms.filter(globMatcher(glob));
  if (matches.length > 0) return matches;
  const shown = arms.slice(0, 40).join(", ") + (arms.length > 40 ? ", …" : "");
  throw new UsageError(`--only ${glob} matches no arm. The arms are: ${shown}`);
}
