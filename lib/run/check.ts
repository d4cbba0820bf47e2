import { accessSync, constants, existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { Cell } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import { orderRounds } from "../plan/order.js";
import { LineFormat } from "../send/lines.js";
import { GiveUp } from "../send/setbacks.js";
import { now } from "../util/clock.js";
import { describeError, UsageError } from "../util/errors.js";
import { groupMap } from "../util/group-map.js";
import type { Log } from "../util/log.js";
import { estimateSeconds, type Trial } from "./estimate.js";
import { stopperFor } from "./launch.js";
import { type LaunchContext, Machine } from "./launch-context.js";
import type { PlanOptions, RunConfig } from "./options.js";
import { perform } from "./perform.js";
import { assignGpus, fileLimitProblem, takeGpus } from "./preflight.js";
import { checkApiKeys, type Prepared, prepare } from "./prepare.js";
import { Stage } from "./stage.js";
import { Visitor } from "./visit.js";

export interface CheckResult {
  arms: { arm: string; ok: boolean }[];
  problems: string[];
  /** The run's time, from one stream of each workload; null where one could not be tried. */
  estimate: { least_s: number; most_s: number } | null;
}

/** Tries every server, model, context, cap, right and limit of a plan once, and keeps nothing. */
export async function check(
  config: RunConfig,
  options: PlanOptions & { onArm?(arm: string): void } = {},
): Promise<CheckResult> {
  const prepared = prepare(config, options);
  const { stopper, detach } = stopperFor(options.signal);
  const scratch = mkdtempSync(join(tmpdir(), "streambench-check-"));
  const context = contextFor(prepared, options, scratch, stopper.signal);
  try {
    return await new Check(context, options).run();
  } finally {
    await context.machine.release();
    rmSync(scratch, { recursive: true, force: true });
    detach();
  }
}

function contextFor(
  prepared: Prepared,
  { onLog }: PlanOptions,
  scratch: string,
  signal: AbortSignal,
): LaunchContext {
  const { plan, secrets } = prepared;
  const log: Log = {
    info: (text) => onLog?.("info", secrets.scrub(text)),
    warn: (text) => onLog?.("warn", secrets.scrub(text)),
  };
  const ids = { run_id: "run-check", launch_id: "launch-check" };
  const ignore = (): void => {};
  const recorder = {
    format: new LineFormat(
      plan.cells.map((cell) => cell.settings),
      ids,
      secrets,
    ),
    facts: { ...ids, name: plan.name, out: scratch },
    serverOutput: (name: string) => join(scratch, `${name}.log`),
    line: ignore,
    event: ignore,
    server: ignore,
    step: ignore,
  };
  return { prepared, machine: new Machine(prepared, log, signal), recorder, log, signal };
}

class Check {
  /** The arms that each problem concerns. */
  private readonly problems = new Map<string, Set<string>>();
  private readonly trials = new Map<Cell, Trial>();
  private readonly deadServers = new Map<string, string>();
  private readonly stage: Stage;
  private readonly visitor: Visitor;

  constructor(
    private readonly context: LaunchContext,
    private readonly options: PlanOptions & { onArm?(arm: string): void },
  ) {
    this.stage = new Stage(context);
    this.visitor = new Visitor(context, this.stage, 0);
  }

  async run(): Promise<CheckResult> {
    const { context } = this;
    const { cells, plan } = context.prepared;
    for (const problem of [fileLimitProblem(cells), folderProblem(this.options.out ?? "out")])
      if (problem) this.note(problem);
    for (const cell of cells) {
      for (const problem of await assignGpus(context, [cell])) this.note(problem, cell);
      // Its server and model can still be tried.
      if (!context.machine.assignments.has(cell.settings.arm))
        context.machine.assignments.set(cell.settings.arm, { gpus: [], capW: null });
    }
    await this.attempt(undefined, () => takeGpus(context, cells));
    const tryAll = (): Promise<void> => this.tryArms(cells);
    await this.attempt(undefined, () =>
      perform(context, this.stage, cells, tryAll, () => this.note("Cleaning up failed; see above.")),
    );

    const blamed = new Set([...this.problems.values()].flatMap((arms) => [...arms]));
    const tried = new Set([...this.trials.keys()].map(({ settings }) => settings.arm));
    return {
      arms: [...new Set(cells.map(({ settings }) => settings.arm))].map((arm) => ({
        arm,
        ok: tried.has(arm) && !blamed.has(arm),
      })),
      problems: [...this.problems].map(([text, arms]) => {
        const [first] = arms;
        return first ? `${first}${arms.size > 1 ? ` and ${arms.size - 1} more` : ""}: ${text}` : text;
      }),
      estimate: estimateSeconds(orderRounds(cells, plan.order, 0), this.trials),
    };
  }

  private async tryArms(cells: Cell[]): Promise<void> {
    const known = new Map<string, Trial>();
    for (const own of groupMap(cells, ({ settings }) => serverKey(settings) + settings.arm).values()) {
      this.options.onArm?.(own[0]?.settings.arm ?? "");
      for (const cell of own) {
        const dead = this.deadServers.get(serverKey(cell.settings));
        if (dead) this.note(dead, cell);
        else await this.attempt(cell, () => this.tryCell(cell, known));
      }
    }
    // The run that follows may start with another.
    await this.stage.leaveModel();
  }

  private async tryCell(cell: Cell, known: Map<string, Trial>): Promise<void> {
    checkApiKeys([cell]);
    // One stream stands for every load, and under every cap.
    const load = {
      concurrency: null,
      rate: null,
      load: null,
      duration_s: null,
      warm_state: null,
      repeats: null,
    };
    const workload = { ...cell.settings, ...load, power_cap_w: null, clock_mhz: null };
    const [inArm, anywhere] = [JSON.stringify(workload), JSON.stringify({ ...workload, arm: null })];
    let trial = known.get(inArm);
    if (!trial) {
      const station = await this.stage.enter(cell);
      trial = known.get(anywhere);
      if (!trial) {
        const started = now();
        const prompts = await this.visitor.promptsFor(station);
        const measured = await station.target.ask(prompts(0));
        if (!measured.ok)
          throw new GiveUp(
            "cell",
            measured.error_kind === "http" ? station.explain(measured) : `a stream failed: ${measured.error}`,
          );
        const streamS = measured.total_s ?? 0;
        trial = {
          streamS,
          setupS: now() - started - streamS,
          startS: (this.stage.slot.managed?.startMs ?? 0) / 1000,
        };
      }
    }
    known.set(inArm, trial).set(anywhere, trial);
    this.trials.set(cell, trial);
  }

  private async attempt(cell: Cell | undefined, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      this.context.signal.throwIfAborted();
      this.note(describeError(error), cell);
      if (cell && error instanceof GiveUp && error.scope === "server")
        this.deadServers.set(serverKey(cell.settings), error.message);
      if (!(error instanceof GiveUp || error instanceof UsageError)) await this.stage.stopServer();
    }
  }

  private note(problem: string, cell?: Cell): void {
    const text = this.context.prepared.secrets.scrub(problem);
    const arms = this.problems.get(text) ?? new Set();
    this.problems.set(text, cell ? arms.add(cell.settings.arm) : arms);
  }
}

function folderProblem(out: string): string | null {
  let existing = resolve(out);
  while (!existsSync(existing)) existing = dirname(existing);
  try {
    accessSync(existing, constants.W_OK);
    return null;
  } catch {
    return `${out} cannot be written. Give another --out.`;
  }
}
