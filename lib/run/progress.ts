import { mean, sum } from "simple-statistics";
import type { Cell } from "../plan/cell.js";
import type { PlannedRound } from "../plan/order.js";
import { groupMap } from "../util/collections.js";
import type { Progress } from "./options.js";
import type { Schedule } from "./schedule.js";

/** Counts the rounds that are left, and estimates their time workload by workload, as a wide round takes far longer than a narrow one. */
export class ProgressMeter {
  private counted: { of: PlannedRound[]; left: Map<Cell, number> } | undefined;
  /** By the cells' key. */
  private readonly timed = new Map<string, { rounds: number; seconds: number }>();

  constructor(
    private readonly schedule: Schedule,
    private readonly isGivenUp: (cell: Cell) => boolean,
  ) {}

  finished(cell: Cell, seconds: number): void {
    const before = this.timed.get(cell.key) ?? { rounds: 0, seconds: 0 };
    this.timed.set(cell.key, { rounds: before.rounds + 1, seconds: before.seconds + seconds });
    this.left.set(cell, Math.max(0, (this.left.get(cell) ?? 0) - 1));
  }

  at({ cell, repeat }: PlannedRound, step: string): Omit<Progress, "folder"> {
    const { total } = this.schedule;
    const means = new Map([...this.timed].map(([key, { rounds, seconds }]) => [key, seconds / rounds]));
    const typical = means.size > 0 ? mean([...means.values()]) : null;
    const owed = (counts: Map<Cell, number>) => [...counts].filter(([each]) => !this.isGivenUp(each));
    const [left, further] = [owed(this.left), owed(this.schedule.further)];
    const countOf = (some: typeof left): number => sum(some.map(([, rounds]) => rounds));
    const secondsOf = (some: typeof left): number | null =>
      typical && sum(some.map(([{ key }, rounds]) => rounds * (means.get(key) ?? typical)));
    return {
      roundsDone: total - countOf(left),
      rounds: total,
      arm: cell.settings.arm,
      cell: cell.key,
      repeat,
      step,
      etaS: secondsOf(left),
      mostRounds: total + countOf(further),
      mostEtaS: secondsOf([...left, ...further]),
    };
  }

  private get left(): Map<Cell, number> {
    const { pending } = this.schedule;
    if (this.counted?.of !== pending) {
      const byCell = groupMap(pending, ({ cell }) => cell);
      this.counted = {
        of: pending,
        left: new Map([...byCell].map(([cell, rounds]) => [cell, rounds.length])),
      };
    }
    return this.counted.left;
  }
}
