import { HookFailed } from "../host/hooks.js";
import type { Cell } from "../plan/cell.js";
import { UsageError } from "../util/errors.js";
import type { LaunchContext } from "./launch-context.js";
import { runHookOwners } from "./preflight.js";
import type { Stage } from "./stage.js";

/**
 * Does `work` between the run hooks, then puts the machine back however it ended. Every step of that is
 * tried, whatever became of the one before. `onUnclean` hears of a step that failed.
 */
export async function perform(
  context: LaunchContext,
  stage: Stage,
  cells: Cell[],
  work: () => Promise<void>,
  onUnclean: () => void,
): Promise<void> {
  const { machine, recorder, log } = context;
  const afterHooks: (() => Promise<void>)[] = [];
  try {
    for (const settings of runHookOwners(cells)) {
      const scope = stage.hookScope("run", settings);
      afterHooks.unshift(scope.leave);
      await scope.enter();
    }
    await work();
  } catch (error) {
    throw error instanceof HookFailed ? new UsageError(error.message) : error;
  } finally {
    const restore = async (): Promise<void> => {
      if (!(await machine.caps.restore())) onUnclean();
    };
    const hadServer = stage.slot.managed !== null;
    const steps = [
      () => recorder.sampler?.stop(),
      // Before the slow steps, in case the next signal is a kill.
      restore,
      () => stage.leaveArm(),
      () => stage.stopServer(),
      // The driver may have unloaded with the server, and taken the limit with it.
      () => (hadServer ? restore() : undefined),
      ...afterHooks,
    ];
    for (const step of steps) {
      try {
        await step();
      } catch (error) {
        log.warn(`While cleaning up: ${error}`);
        onUnclean();
      }
    }
    if (machine.hooks.failedAfterwards) onUnclean();
  }
}
