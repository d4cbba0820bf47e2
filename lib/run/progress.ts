import { mean, sum } from "simple-statistics";
import type { Cell } from "../plan/cell.js";
import type { PlannedRound } from "../plan/order.js";
import { groupMap } from "../util/collections.js";
import type { Progress } from "./options.js";
import type { Schedule } from "./schedule.js";

/** Counts the rounds that are left, and estimates their time workload by workload, as a wide round takes far longer than a narrow one. */
export class ProgressMeter {
  private readonly left: Map<Cell, number>;
  /** By the cells' key. */
  private readonly timed = new Map<string, { rounds: number; seconds: number }>();

  constructor(private readonly schedule: Schedule) {
    const byCell = groupMap(schedule.pending, ({ cell }) => cell);
    this.left = new Map([...byCell].map(([cell, rounds]) => [cell, rounds.length]));
  }

  finished(cell: Cell, seconds: number): void {
    const before = this.timed.get(cell.key) ?? { rounds: 0, seconds: 0 };
    this.timed.set(cell.key, { rounds: before.rounds + 1, seconds: before.seconds + seconds });
    this.left.set(cell, Math.max(0, (this.left.get(cell) ?? 0) - 1));
  }

  givenUp(cell: Cell): void {
    this.left.delete(cell);
  }

  at({ cell, repeat }: PlannedRound, step: string): Omit<Progress, "folder"> {
    const { total } = this.schedule;
    const means = new Map([...this.timed].map(([key, { rounds, seconds }]) => [key, seconds / rounds]));
    const typical = means.size > 0 ? mean([...means.values()]) : null;
    const left = [...this.left];
    return {
      roundsDone: total - sum(left.map(([, rounds]) => rounds)),
      rounds: total,
      arm: cell.settings.arm,
      cell: cell.key,
      repeat,
      step,
      etaS: typical && sum(left.map(([{ key }, rounds]) => rounds * (means.get(key) ?? typical))),
    };
  }
}
