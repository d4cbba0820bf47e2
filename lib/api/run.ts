import { EventEmitter, on } from "node:events";
import type { CheckResult } from "../run/check.js";
import type { CheckOptions, PlanOptions, RunConfig, RunOptions, RunResult } from "../run/options.js";
import type { ScheduleOf } from "../run/schedule.js";
import type { StreamLine } from "../schema/stream-line.js";

export { recentDraw } from "../read/recent-draw.js";
export type * from "../run/options.js";
export type { CheckResult };

/** A decision sees the cells as `summarize` does, so that the two cannot disagree. */
async function scheduler({ signal }: PlanOptions): Promise<ScheduleOf> {
  const { PlanSchedule } = await import("../experiment/schedule.js");
  async function observe(folder: string) {
    const [{ judgeCells }, { readRun }] = await Promise.all([
      import("../judge/judge.js"),
      import("../read/read-run.js"),
    ]);
    return judgeCells(await readRun(folder, { signal })).cells;
  }
  return (selection, history) => new PlanSchedule(selection, history, observe);
}

/** A run, which starts when it is first awaited or iterated. Iterate it for its measured lines; await it for its result. */
export interface Run extends Promise<RunResult>, AsyncIterable<StreamLine> {}

/**
 * Runs an arms file, or its content as an object. It prints nothing, and rejects with a `UsageError` on bad
 * settings. Leaving a `for await` early stops the run, as `options.signal` does.
 */
export function run(config: RunConfig, options: RunOptions = {}): Run {
  const events = new EventEmitter();
  const leaver = new AbortController();
  let isIterated = false;
  let result: Promise<RunResult> | undefined;

  const start = async (): Promise<RunResult> => {
    const { launch } = await import("../run/launch.js");
    const signal = AbortSignal.any([leaver.signal, options.signal ?? []].flat());
    const onLine = (line: StreamLine, text: string): void => {
      options.onLine?.(line, text);
      events.emit("line", line);
    };
    // A line that has been handed over cannot be taken back.
    return launch(
      config,
      { redoRounds: !isIterated, ...options, signal, onLine },
      await scheduler({ signal }),
    );
  };
  const started = (): Promise<RunResult> => {
    result ??= start();
    return result;
  };

  return {
    [Symbol.toStringTag]: "Run",
    // biome-ignore lint/suspicious/noThenProperty: being awaitable is the point
    then: (onResult, onError) => started().then(onResult, onError),
    catch: (onError) => started().catch(onError),
    finally: (onEnd) => started().finally(onEnd),
    async *[Symbol.asyncIterator]() {
      isIterated = true;
      const lines = on(events, "line", { close: ["end"] });
      const end = (): boolean => events.emit("end");
      void started().then(end, end);
      try {
        for await (const [line] of lines) yield line as StreamLine;
      } finally {
        leaver.abort();
        await started();
      }
    },
  };
}

/** What `run` would do, in order, a step a line, and the counts. It starts, writes and asks nothing. */
export async function dryRun(config: RunConfig, options: PlanOptions = {}): Promise<string[]> {
  return (await import("../run/dry-run.js")).dryRun(config, options, await scheduler(options));
}

/** Tries every server, model, context, cap, right and limit of a plan once, and keeps nothing. */
export async function check(config: RunConfig, options: CheckOptions = {}): Promise<CheckResult> {
  return (await import("../run/check.js")).check(config, options, await scheduler(options));
}
