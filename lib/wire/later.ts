import { now } from "../util/clock.js";

/** The longest that deferred work keeps the thread from its sockets, and so from the clock. */
const SLICE_S = 0.0001;

/** Works until the given time, and says whether it has finished. */
type Task = (until: number) => boolean;

/** Work waits for all that is of an earlier rank. Reading replies and sending come first, then making requests. */
const RANKS = { first: new Set<Task>(), due: new Set<Task>(), ahead: new Set<Task>() };
export type Rank = keyof typeof RANKS;

const nextRank = (): Set<Task> | undefined => [RANKS.first, RANKS.due, RANKS.ahead].find(({ size }) => size);

/** Runs a task in slices, between which the event loop polls every socket. */
export function later(task: Task, rank: Rank = "first"): void {
  if (!nextRank()) setImmediate(runSlice);
  RANKS[rank].add(task);
}

function runSlice(): void {
  const until = now() + SLICE_S;
  const tasks = nextRank() as Set<Task>;
  const [task] = tasks;
  if (task?.(until)) tasks.delete(task);
  if (nextRank()) setImmediate(runSlice);
}

/** Runs `steps` in slices, the first at once. */
export function inSlices<Result>(steps: Generator<void, Result>, rank: Rank): Promise<Result> {
  return new Promise((resolve, reject) => {
    const task: Task = (until) => {
      try {
        let step = steps.next();
        while (!step.done && now() <= until) step = steps.next();
        if (step.done) resolve(step.value);
        return !!step.done;
      } catch (error) {
        reject(error);
        return true;
      }
    };
    if (!task(now() + SLICE_S)) later(task, rank);
  });
}

/** Resolves in a turn of the event loop that no other deferred work shares. */
export function ownTurn(): Promise<void> {
  return new Promise((resolve) =>
    later(() => {
      resolve();
      return true;
    }),
  );
}
