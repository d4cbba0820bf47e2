import { accessSync, constants, existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileLimitProblem } from "../host/machine.js";
import type { Cell } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import { turnOf } from "../plan/order.js";
import { boundsOf, withBounds } from "../plan/search.js";
import { stampsProblem } from "../send/client.js";
import { GiveUp } from "../send/failures.js";
import { RunStore } from "../store/run-store.js";
import { now } from "../util/clock.js";
import { ensure, groupBy, unique } from "../util/collections.js";
import { describeError, UsageError, unlessThrown } from "../util/errors.js";
import { type Estimate, estimate, timingKey } from "./estimate.js";
import { Executor } from "./executor.js";
import { stoppable } from "./launch.js";
import { checkApiKeys, type LoadedPlan, loadPlan } from "./load-plan.js";
import type { CheckOptions, RunConfig } from "./options.js";
import type { Schedule, ScheduleOf } from "./schedule.js";
import type { OwedPass } from "./score-step.js";
import { openingSteps, plannedSteps, stepsToStop, stepsToTry, stepsToUnload } from "./steps.js";

export interface CheckResult {
  arms: { arm: string; ok: boolean }[];
  problems: string[];
  /** What `precision` and each search may add: the bounds, and the most rounds. */
  questions: string[];
  /** The run's time, from one stream of each workload; null where one could not be tried. `most_s` has every round that may be added. */
  estimate: Estimate | null;
}

export async function check(
  config: RunConfig,
  options: CheckOptions,
  scheduleOf: ScheduleOf,
): Promise<CheckResult> {
  const plan = await loadPlan(config, options);
  const { signal, stop } = stoppable(options.signal);
  const scratch = mkdtempSync(join(tmpdir(), "streambench-check-"));
  try {
    const storing = { signal, onLog: options.onLog, onFailure: stop };
    const store = await RunStore.open(scratch, { ...plan, shard: null }, storing);
    // By these a hook can tell a check from a run.
    Object.assign(store.ids, { run_id: "run-check", launch_id: "launch-check" });
    const checking = new Check(
      plan,
      scheduleOf(plan, store.history),
      new Executor(plan, store, signal),
      signal,
    );
    return await checking.run(options).finally(() => store.discard(() => "", false));
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

class Check {
  /** The arms that each problem concerns. */
  private readonly problems = new Map<string, Set<string>>();
  private readonly seconds = new Map<string, number>();
  private readonly triedArms = new Set<string>();
  private readonly passes: OwedPass[];
  private readonly deadServers = new Map<string, string>();

  constructor(
    private readonly plan: LoadedPlan,
    private readonly schedule: Schedule,
    private readonly executor: Executor,
    private readonly signal: AbortSignal,
  ) {
    this.passes = [...executor.state.unscored];
  }

  async run({ out = "out", onArm }: CheckOptions): Promise<CheckResult> {
    const cells = withBounds(this.plan.cells);
    const { executor } = this;
    for (const problem of [fileLimitProblem(cells), folderProblem(out), await stampsProblem(cells)])
      if (problem) this.note(problem);
    try {
      for (const [arm, problem] of await executor.machine.assignGpus(cells)) this.note(problem, arm);
      await this.attempt(undefined, () => executor.machine.takeGpus(cells));
      await this.attempt(undefined, () => this.tryArms(cells, onArm));
    } finally {
      if (!(await executor.close())) this.note("Cleaning up failed; see above.");
    }

    const blamed = new Set([...this.problems.values()].flatMap((arms) => [...arms]));
    const arms = unique(cells.map(({ settings }) => settings.arm));
    return {
      arms: arms.map((arm) => ({ arm, ok: this.triedArms.has(arm) && !blamed.has(arm) })),
      problems: [...this.problems].map(([text, [first, ...others]]) =>
        first ? `${first}${others.length > 0 ? ` and ${others.length} more` : ""}: ${text}` : text,
      ),
      questions: this.schedule.questions(({ settings }) => executor.machine.demandOf(settings).capW),
      estimate: this.estimate(),
    };
  }

  private estimate(): Estimate | null {
    const { pending, further } = this.schedule;
    const added = [...further].flatMap(([cell, count]) =>
      Array.from({ length: count }, (_, at) => {
        const repeat = cell.settings.repeats + at;
        // A search changes its cap for nearly every round.
        return {
          cell: (at % 2 === 0 && boundsOf(cell)[0]) || cell,
          repeat,
          interleaveId: null,
          turn: turnOf(cell.settings, repeat),
        };
      }),
    );
    const [least, most] = [pending, [...pending, ...added]].map((rounds) =>
      estimate(plannedSteps(rounds, this.plan.backendOf, this.passes), this.seconds, this.plan),
    );
    return least && most ? { least_s: least.least_s, most_s: most.most_s } : null;
  }

  private async tryArms(cells: Cell[], onArm: CheckOptions["onArm"]): Promise<void> {
    const { backendOf } = this.plan;
    await this.executor.execute(openingSteps(cells));
    for (const own of groupBy(cells, ({ settings }) => serverKey(settings) + settings.arm)) {
      onArm?.(own[0].settings.arm);
      for (const cell of own) {
        const dead = this.deadServers.get(serverKey(cell.settings));
        if (dead) this.note(dead, cell.settings.arm);
        // A server_host that is out of reach has been noted.
        else if (this.executor.machine.farOf(cell.settings)?.isLinked !== false)
          await this.attempt(cell, () => this.tryCell(cell));
      }
    }
    // The run that follows may start with another model.
    await this.executor.execute(stepsToUnload(this.executor.state, backendOf));
  }

  private async tryCell(cell: Cell): Promise<void> {
    checkApiKeys([cell]);
    await this.executor.sending.crewOf(cell.settings)?.start();
    // One stream stands for every load, and under every cap.
    const isTried = this.seconds.has(timingKey({ kind: "try", cell }));
    for (const step of stepsToTry(this.executor.state, cell, isTried, this.plan.backendOf)) {
      const started = now();
      await this.executor.execute([step]);
      this.seconds.set(timingKey(step), now() - started);
    }
    this.triedArms.add(cell.settings.arm);
  }

  private async attempt(cell: Cell | undefined, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.signal.throwIfAborted();
      this.note(describeError(error), cell?.settings.arm);
      if (cell && error instanceof GiveUp && error.scope === "server")
        this.deadServers.set(serverKey(cell.settings), error.message);
      if (!(error instanceof GiveUp || error instanceof UsageError))
        await this.executor.execute(stepsToStop(this.executor.state));
    }
  }

  private note(problem: string, arm?: string): void {
    const arms = ensure(this.problems, this.plan.secrets.scrub(problem), () => new Set<string>());
    if (arm) arms.add(arm);
  }
}

function folderProblem(out: string): string | null {
  let existing = resolve(out);
  while (!existsSync(existing)) existing = dirname(existing);
  const isWritable = unlessThrown(() => accessSync(existing, constants.W_OK) ?? true);
  return isWritable ? null : `${out} cannot be written. Give another --out.`;
}
