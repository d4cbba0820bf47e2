import { HookFailed } from "../host/hooks.js";
import { unlessLost } from "../host/machine.js";
import { WorkerLost } from "../host/worker.js";
import { type Cell, idOf, isManaged, type Settings } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import type { RoundLine } from "../schema/round-line.js";
import { isLoad } from "../schema/search.js";
import { blamesServer, GiveUp, ServerLost } from "../send/failures.js";
import { passOf } from "../store/passes.js";
import type { RunStore } from "../store/run-store.js";
import { now } from "../util/clock.js";
import { sleep } from "../util/wait.js";
import { Executor, KEPT_CONNECTION_S } from "./executor.js";
import type { LoadedPlan } from "./load-plan.js";
import type { RunOptions } from "./options.js";
import { ProgressMeter } from "./progress.js";
import type { Schedule } from "./schedule.js";
import type { SentRound } from "./send-steps.js";
import type { State, Step } from "./state.js";
import { cellsOf, stepsFor, stepsToLeaveRound, stepsToScore, stepsToStop } from "./steps.js";

const DEFAULT_MAX_RESTARTS = 3;
/** So many rounds in a row without one success show that more would only burn through the plan. */
const HOPELESS_ROUNDS = 3;
/** A client that pauses in more rounds in a row will go on doing so. */
const MAX_PAUSES = 3;
/** Before each new try in a row, as a network takes a while to come back. */
const AFTER_LOSS_S = [0, 5, 15, 40];

/** Schedule → steps → execute, round after round. It decides what a crash, a pause or a refusal costs. */
export class RoundLoop {
  readonly executor: Executor;
  /** By the cell's id. */
  readonly givenUp = new Map<string, GiveUp>();
  private readonly progress: ProgressMeter;
  private current: PlannedRound | undefined;
  /** By `restartKey`. */
  private readonly restarts = new Map<string, number>();
  /** Rounds in a row without a success, by arm and by the cell's id. */
  private readonly failedInArm = new Map<string, number>();
  private readonly failedInCell = new Map<string, number>();
  private readonly pausedInCell = new Map<string, number>();
  private readonly lossesInArm = new Map<string, number>();
  /** Of the current round's time, what later rounds will not take again. */
  private scoringS = 0;
  private lostRound: string | null = null;

  constructor(
    private readonly plan: LoadedPlan,
    private readonly store: RunStore,
    private readonly schedule: Schedule,
    private readonly options: Pick<RunOptions, "redoRounds" | "onLine" | "onProgress">,
    private readonly signal: AbortSignal,
  ) {
    this.progress = new ProgressMeter(schedule, (cell) => this.givenUp.has(idOf(cell)));
    this.executor = new Executor(plan, store, signal, {
      onLine: options.onLine,
      onRound: (cell, round) => this.keep(cell, round),
      onActivity: (activity) => {
        if (!this.current) return;
        const progress = this.progress.at(this.current, activity);
        store.tell({ ...progress, at: new Date().toISOString() });
        options.onProgress?.({ folder: store.path, ...progress });
      },
    });
  }

  async run(): Promise<void> {
    const { store, schedule, signal } = this;
    for (const cell of cellsOf(schedule.pending)) {
      const problem = await this.executor.machine.hostOf(cell.settings).outranking(cell.settings.arm);
      if (problem && !this.givenUp.has(idOf(cell))) this.giveUp(cell, new GiveUp("arm", problem));
    }
    for (let round = await this.next(); round; round = await this.next()) {
      signal.throwIfAborted();
      const { cell } = round;
      const [started, committed] = [now(), store.rounds.length];
      this.current = round;
      this.scoringS = 0;
      await this.attempt(cell, (state) => stepsFor(state, round, this.plan.backendOf));
      if (store.rounds.length > committed) this.progress.finished(cell, now() - started - this.scoringS);
    }
    for (const { cell, isReference } of this.executor.state.unscored) {
      const { fidelity } = store.run;
      if (this.givenUp.has(idOf(cell)) || !(isReference || passOf(fidelity, fidelity?.reference ?? "")))
        continue;
      this.current = { cell, repeat: 0, interleaveId: null, turn: null };
      await this.attempt(cell, (state) => stepsToScore(state, cell, this.plan.backendOf));
    }
  }

  async next(): Promise<PlannedRound | undefined> {
    const { executor, store } = this;
    const started = now();
    const round = await this.schedule.next({
      store,
      isGivenUp: (cell) => this.givenUp.has(idOf(cell)),
      async wattsOf(cell) {
        await executor.machine.requireGpus([cell]);
        return executor.machine.demandOf(cell.settings).capW;
      },
    });
    if (round && now() - started > KEPT_CONNECTION_S) executor.serverOf(round.cell).closeConnections();
    return round;
  }

  private attempt(cell: Cell, stepsFrom: (state: State) => Step[]): Promise<void> {
    return this.carryOut(cell, stepsFrom).catch((error) => this.giveUp(cell, error));
  }

  private async carryOut(cell: Cell, stepsFrom: (state: State) => Step[]): Promise<void> {
    const { executor } = this;
    this.lostRound = null;
    try {
      await executor.machine.reach(cell.settings);
      await executor.machine.requireGpus([cell]);
      for (const step of stepsFrom(executor.state)) {
        const started = now();
        await executor.execute([step]);
        if (step.kind === "score") this.scoringS += now() - started;
      }
    } catch (error) {
      await executor.execute(stepsToLeaveRound(executor.state));
      this.signal.throwIfAborted();
      if (error instanceof WorkerLost) return this.replaceWorker(cell, error);
      if (!(error instanceof ServerLost)) throw error;
      await this.recover(cell, error);
    }
  }

  /** Commits the round, unless its server crashed and it can be redone. Then judges whether to go on. */
  private async keep(cell: Cell, { line, lastFailure, pause }: SentRound): Promise<void> {
    this.lossesInArm.delete(line.arm);
    const pauses = countInARow(this.pausedInCell, idOf(cell), pause !== null && !line.server_lost);
    if (pauses > 0) return this.setAside(cell, line, `${line.arm}, repeat ${line.repeat}: ${pause}`, pauses);
    // Once a load has been served, one that is not is what the search is looking for.
    const seeksFailure =
      isLoad(cell.settings.search?.over) &&
      this.store.rounds.some(({ arm, ok }) => arm === line.arm && ok > 0);
    if (seeksFailure && line.failed > 0 && !line.server_lost) await this.requireServing(cell);
    const isRedone = line.server_lost && this.options.redoRounds !== false && this.mayRestart(cell);
    if (!isRedone) {
      await this.store.commit(line);
      this.store.log.info(
        `${line.arm}, ${line.cell}, repeat ${line.repeat}: ${line.ok} of ${line.streams} ok.`,
      );
    }
    const error = lastFailure?.error ?? "";
    if (line.server_lost) {
      this.lostRound = line.round_id;
      throw new ServerLost(error);
    }
    if (seeksFailure) return;
    // What the server does wrong, it will do to every cell of the arm. A refusal may be this cell's alone.
    const inArm = countInARow(this.failedInArm, line.arm, line.ok === 0 && blamesServer(lastFailure ?? {}));
    const inCell = countInARow(this.failedInCell, idOf(cell), line.ok === 0);
    if (Math.max(inArm, inCell) < HOPELESS_ROUNDS) return;
    const reason = `no stream succeeded in ${HOPELESS_ROUNDS} rounds in a row. The last error: ${error}`;
    throw new GiveUp(inArm >= HOPELESS_ROUNDS ? "arm" : "cell", reason, false);
  }

  /** Failures that outlast the load, as when a quota runs out, say nothing of it, so their round is not kept. */
  private async requireServing(cell: Cell): Promise<void> {
    const refusal = await this.executor.serverOf(cell).refusalAtRest();
    if (!refusal) return;
    await this.store.abandon();
    throw new GiveUp(
      "arm",
      `it no longer serves even one request: ${refusal}. Mend that, then resume.`,
      false,
    );
  }

  /** A paused round is redone, or else committed with its mark, which keeps it out of every figure. */
  private async setAside(
    { settings }: Cell,
    line: RoundLine,
    what: string,
    pausesInARow: number,
  ): Promise<void> {
    const isRedone = this.mayRedo(settings) && pausesInARow <= MAX_PAUSES;
    this.store.log.warn(`${what}, so the round is ${isRedone ? "redone" : "left out"}.`);
    await (isRedone ? this.store.abandon() : this.store.commit(line));
  }

  private mayRedo({ prefix_cache, prompts_file }: Settings): boolean {
    // A second try would find its own prompts in the cache, as no other round does.
    return this.options.redoRounds !== false && !(prefix_cache === "reuse" && prompts_file !== null);
  }

  /** The round is owed still. The next attempt starts another worker, and under `server_host` the server too. */
  private async replaceWorker({ settings }: Cell, { message }: WorkerLost): Promise<void> {
    const { executor, store } = this;
    const cause = message.replace(/\.$/, "");
    const hadSent = await store.abandon();
    if (executor.machine.farOf(settings)?.isLinked === false)
      await executor.execute(stepsToStop(executor.state));
    const waitS = AFTER_LOSS_S[countInARow(this.lossesInArm, settings.arm, true) - 1];
    if (waitS === undefined || (hadSent && !this.mayRedo(settings)))
      throw new GiveUp("arm", `${cause}. Resume when it is back.`, false);
    store.log.warn(
      `${settings.arm}: ${cause}. Starting it again${waitS > 0 ? ` in ${waitS} s` : ""}${hadSent ? ", to redo the round" : ""}.`,
    );
    await sleep(waitS, this.signal);
  }

  private mayRestart(cell: Cell): boolean {
    const { settings } = cell;
    const limit = settings.server?.max_restarts ?? DEFAULT_MAX_RESTARTS;
    return isManaged(settings) && (this.restarts.get(restartKey(cell)) ?? 0) < limit;
  }

  private async recover(cell: Cell, lost: ServerLost): Promise<void> {
    const { executor, store } = this;
    const { arm } = cell.settings;
    const death = await executor.serverOf(cell).process?.death().catch(unlessLost);
    const message = death ? `the server ${death}` : `the server stopped answering (${lost.message})`;
    store.addEvent({ kind: "server_crashed", arm, cell: cell.key, round_id: this.lostRound, message });
    await executor.execute(stepsToStop(executor.state));
    store.log.subject = { arm, cell: cell.key, round_id: this.lostRound ?? undefined };
    const restarts = this.restarts.get(restartKey(cell)) ?? 0;
    if (!this.mayRestart(cell)) {
      const remedy = isManaged(cell.settings)
        ? `, after ${restarts} restarts. See its output in servers/.`
        : ". Start it again, then resume.";
      throw new GiveUp("arm", message + remedy, false);
    }
    this.restarts.set(restartKey(cell), restarts + 1);
    store.log.warn(`${arm}: ${message}. Restarting it.`);
    await store.abandon();
  }

  private giveUp(cell: Cell, error: unknown): void {
    this.signal.throwIfAborted();
    const cause = error instanceof HookFailed ? new GiveUp("arm", error.message, false) : error;
    if (!(cause instanceof GiveUp)) throw error;
    const { scope, message } = cause;
    const { arm } = cell.settings;
    const scopeOf = (other: Cell): unknown =>
      ({ cell: other, arm: other.settings.arm, server: serverKey(other.settings) })[scope];
    const own = this.store.cells.filter((each) => each.probeAt || this.plan.cells.includes(each));
    for (const other of own.filter((each) => scopeOf(each) === scopeOf(cell)))
      this.givenUp.set(idOf(other), cause);
    const subjects = { cell: `${arm} at ${cell.key}`, arm, server: `${arm} and all arms on its server` };
    this.store.log.warn(`Giving up ${subjects[scope]}: ${message}`);
    this.store.addEvent({ kind: "arm_given_up", arm, cell: scope === "cell" ? cell.key : null, message });
  }
}

/** A search goes looking for the load that is too much, so each of its loads has restarts of its own. */
const restartKey = (cell: Cell): string => (cell.settings.search ? idOf(cell) : cell.settings.arm);

/** How often in a row something has now been so. */
function countInARow(counts: Map<string, number>, key: string, isSo: boolean): number {
  const count = isSo ? (counts.get(key) ?? 0) + 1 : 0;
  counts.set(key, count);
  return count;
}
