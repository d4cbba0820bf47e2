import { now } from "../util/clock.js";

/** The longest that deferred work keeps the thread from its sockets, and so from the clock. */
const SLICE_S = 0.0001;

/** Works until the given time, and says whether it has finished. */
type Task = (until: number) => boolean;

const tasks = new Set<Task>();

/** Runs a task in slices, between which the event loop polls every socket. */
export function later(task: Task): void {
  if (tasks.size === 0) setImmediate(runSlice);
  tasks.add(task);
}

function runSlice(): void {
  const until = now() + SLICE_S;
  const [task] = tasks;
  if (task?.(until)) tasks.delete(task);
  if (tasks.size > 0) setImmediate(runSlice);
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
