import type { PlannedRound } from "../plan/order.js";
import { groupMap } from "../util/group-map.js";

/** Estimates the time left from the rounds so far, workload by workload, as a wide round takes far longer than a narrow one. */
export class Eta {
  private readonly workloads = new Map<string, { left: number; done: number; seconds: number }>();

  constructor(pending: PlannedRound[]) {
    for (const [key, rounds] of groupMap(pending, ({ cell }) => cell.key)) {
      this.workloads.set(key, { left: rounds.length, done: 0, seconds: 0 });
    }
  }

  /** `seconds` is null for a round that was skipped. */
  passed({ cell }: PlannedRound, seconds: number | null): void {
    const workload = this.workloads.get(cell.key);
    if (!workload) return;
    workload.left--;
    workload.done += seconds === null ? 0 : 1;
    workload.seconds += seconds ?? 0;
  }

  get seconds(): number | null {
    const all = [...this.workloads.values()];
    const means = all.filter(({ done }) => done > 0).map(({ done, seconds }) => seconds / done);
    if (means.length === 0) return null;
    const typical = means.reduce((sum, mean) => sum + mean) / means.length;
    return all.reduce(
      (sum, { left, done, seconds }) => sum + left * (done > 0 ? seconds / done : typical),
      0,
    );
  }
}
