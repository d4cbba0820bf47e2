import { type Cell, cellId } from "../plan/cell.js";
import { orderRounds, type PlannedRound } from "../plan/order.js";
import type { RoundLine } from "../schema/round-line.js";
import type { History, Selection } from "../store/history.js";

/** Decides which round is next. A round that was not committed may be given again. */
export interface Schedule {
  /** The rounds that it expects to give, and how many it has in all, with those that were done before. */
  readonly pending: PlannedRound[];
  readonly total: number;
  next(committed: readonly RoundLine[], isGivenUp: (cell: Cell) => boolean): PlannedRound | undefined;
}

const idOfLine = ({ arm, cell, repeat }: RoundLine): string => cellId(arm, cell) + repeat;
const idOfPlanned = ({ cell, repeat }: PlannedRound): string => cellId(cell.settings.arm, cell.key) + repeat;

/** Every repeat of every cell, in the plan's order. */
export function fixedSchedule({ cells, plan }: Selection, { plan_seed, rounds }: History): Schedule {
  const all = orderRounds(cells, plan.order, plan_seed);
  const done = new Set(rounds.map(idOfLine));
  const pending = all.filter((round) => !done.has(idOfPlanned(round)));
  let [at, read] = [0, rounds.length];
  return {
    pending,
    total: all.length,
    next(committed, isGivenUp) {
      for (const line of committed.slice(read)) done.add(idOfLine(line));
      read = committed.length;
      const isPast = (round?: PlannedRound): boolean =>
        !!round && (done.has(idOfPlanned(round)) || isGivenUp(round.cell));
      while (isPast(pending[at])) at++;
      return pending[at];
    },
  };
}
