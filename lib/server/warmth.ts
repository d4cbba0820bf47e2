import type { Cell, Settings } from "../plan/cell.js";
import { canonicalJson } from "../util/text.js";

/** What a server is warmed for does not depend on the arm's name, cap or clock. */
const workloadOf = (settings: Settings): string =>
  canonicalJson({ ...settings, arm: null, power_cap_w: null, clock_mhz: null, repeats: null });

/** Remembers which workloads the server has served since it last lost its model. */
export class Warmth {
  private readonly warmed = new Set<string>();
  private residence = "";
  private last = "";

  /** `generation` counts restarts and hooks. Another model or context size means a load too. */
  needsWarmUp({ settings }: Cell, generation: number): boolean {
    const residence = canonicalJson([generation, settings.model, settings.context_length]);
    if (residence !== this.residence) this.forget();
    this.residence = residence;
    const workload = workloadOf(settings);
    // Any other cell's prompts may have pushed this one's out of the prefix cache.
    const countsOnCache = settings.prefix_cache === "shared" || settings.prefix_cache === "reuse";
    const isWarm = countsOnCache ? this.last === workload : this.warmed.has(workload);
    this.warmed.add(workload);
    this.last = workload;
    return !isWarm;
  }

  /** Some other prompt has been sent. */
  disturbCache(): void {
    this.last = "";
  }

  forget(): void {
    this.warmed.clear();
    this.last = "";
  }
}
