import type { Settings } from "../plan/cell.js";
import { modelKey, warmUpKey } from "../plan/keys.js";

/** The workloads that a server has served since it last loaded a model. */
export interface Warmth {
  readonly model: string;
  readonly served: ReadonlySet<string>;
  /** Whose prompts it was sent last, if those were a workload's. */
  readonly last: string | null;
}

export const COLD: Warmth = { model: "", served: new Set(), last: null };

export function isWarm({ model, served, last }: Warmth, settings: Settings): boolean {
  // Any other prompts may have pushed this cell's out of the prefix cache.
  const countsOnCache = settings.prefix_cache === "shared" || settings.prefix_cache === "reuse";
  const key = warmUpKey(settings);
  return model === modelKey(settings) && (countsOnCache ? last === key : served.has(key));
}

export function afterServing(warmth: Warmth, settings: Settings): Warmth {
  const [model, last] = [modelKey(settings), warmUpKey(settings)];
  const { served } = model === warmth.model ? warmth : COLD;
  return { model, last, served: served.has(last) ? served : new Set(served).add(last) };
}

/** After prompts that are no workload's, such as a probe. They too may load another model. */
export const afterOtherPrompts = (warmth: Warmth, settings: Settings): Warmth =>
  warmth.model === modelKey(settings) ? { ...warmth, last: null } : COLD;
