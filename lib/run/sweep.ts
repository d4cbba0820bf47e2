import { HookFailed } from "../host/hooks.js";
import { type Cell, idOf, isManaged } from "../plan/cell.js";
import { serverKey } from "../plan/keys.js";
import type { PlannedRound } from "../plan/order.js";
import { GiveUp, ServerLost } from "../send/setbacks.js";
import type { Manifest } from "../store/manifest.js";
import type { RunFolder } from "../store/run-store.js";
import { now } from "../util/clock.js";
import { blamesServer } from "./canary.js";
import { Eta } from "./eta.js";
import type { LaunchContext } from "./launch-context.js";
import type { Stage } from "./stage.js";
import { type Visit, Visitor } from "./visit.js";

const DEFAULT_MAX_RESTARTS = 3;
/** So many rounds in a row without one success show that more would only burn through the plan. */
const HOPELESS_ROUNDS = 3;

export interface Books {
  folder: RunFolder;
  manifest: Manifest;
  ids: { run_id: string; launch_id: string };
  redoRounds: boolean;
}

/** Works through the rounds, and decides what a crash or a refusal costs. */
export class Sweep {
  readonly eta: Eta;
  readonly setbacks: GiveUp[] = [];
  current: PlannedRound | undefined;
  passed = 0;
  private readonly visitor: Visitor;
  /** By arm. */
  private readonly restarts = new Map<string, number>();
  private readonly failedInArm = new Map<string, number>();
  /** By cell. */
  private readonly failedInCell = new Map<string, number>();

  constructor(
    private readonly context: LaunchContext,
    private readonly stage: Stage,
    private readonly books: Books,
    private readonly pending: PlannedRound[],
  ) {
    this.eta = new Eta(pending);
    this.visitor = new Visitor(context, stage, books.manifest.run.plan_seed);
  }

  async run(): Promise<void> {
    for (const round of this.pending) {
      this.context.signal.throwIfAborted();
      const started = now();
      const isGivenUp = (): boolean => this.books.manifest.reasons.has(idOf(round.cell));
      this.current = round;
      if (!isGivenUp()) await this.attempt(round).catch((error) => this.giveUp(round.cell, error));
      this.eta.passed(round, isGivenUp() ? null : now() - started);
      this.passed++;
    }
  }

  private async attempt(round: PlannedRound): Promise<void> {
    for (;;) {
      let seen: Visit | undefined;
      let isKept = false;
      try {
        await this.visitor.visit(round, async (visit) => {
          seen = visit;
          isKept = await this.keep(round.cell, visit);
        });
        return this.judge(round.cell, seen as Visit);
      } catch (error) {
        if (!(error instanceof ServerLost)) throw error;
        this.context.signal.throwIfAborted();
        await this.recover(round.cell, error, seen?.line.round_id ?? null);
        if (isKept) return;
      }
    }
  }

  /** Commits the round, unless its server crashed and it can be redone. */
  private async keep(cell: Cell, { line }: Visit): Promise<boolean> {
    const { folder, manifest, ids, redoRounds } = this.books;
    if (line.server_lost && redoRounds && this.mayRestart(cell)) return false;
    const whole = { schema: 1, ...ids, ...line } as const;
    await folder.commit(whole);
    manifest.rounds.push(whole);
    this.context.log.info(
      `${line.arm}, ${line.cell}, repeat ${line.repeat}: ${line.ok} of ${line.streams} ok.`,
    );
    return true;
  }

  private judge(cell: Cell, { outcome }: Visit): void {
    const error = outcome.lastFailure?.error ?? "";
    if (outcome.serverLost) throw new ServerLost(error);
    const isTotal = outcome.ok === 0;
    // What the server does wrong, it will do to every cell of the arm. A refusal may be this cell's alone.
    const inArm = countRun(
      this.failedInArm,
      cell.settings.arm,
      isTotal && blamesServer(outcome.lastFailure ?? {}),
    );
    const inCell = countRun(this.failedInCell, idOf(cell), isTotal);
    if (Math.max(inArm, inCell) < HOPELESS_ROUNDS) return;
    const reason = `no stream succeeded in ${HOPELESS_ROUNDS} rounds in a row. The last error: ${error}`;
    throw new GiveUp(inArm >= HOPELESS_ROUNDS ? "arm" : "cell", reason, false);
  }

  private mayRestart({ settings }: Cell): boolean {
    const limit = settings.server?.max_restarts ?? DEFAULT_MAX_RESTARTS;
    return isManaged(settings) && (this.restarts.get(settings.arm) ?? 0) < limit;
  }

  private async recover(cell: Cell, lost: ServerLost, roundId: string | null): Promise<void> {
    const { arm } = cell.settings;
    const { log, recorder } = this.context;
    const death = this.stage.slot.managed?.death;
    const message = death ? `the server ${death}` : `the server stopped answering (${lost.message})`;
    recorder.event({ kind: "server_crashed", arm, cell: cell.key, round_id: roundId, message });
    await this.stage.stopServer();
    const restarts = this.restarts.get(arm) ?? 0;
    if (!this.mayRestart(cell)) {
      const remedy = isManaged(cell.settings)
        ? `, after ${restarts} restarts. See its output in servers/.`
        : ". Start it again, then resume.";
      throw new GiveUp("arm", message + remedy, false);
    }
    this.restarts.set(arm, restarts + 1);
    log.warn(`${arm}: ${message}. Restarting it.`);
    await this.books.folder.abandon();
  }

  private giveUp(cell: Cell, error: unknown): void {
    this.context.signal.throwIfAborted();
    const setback = error instanceof HookFailed ? new GiveUp("arm", error.message, false) : error;
    if (!(setback instanceof GiveUp)) throw error;
    const { prepared, recorder, log } = this.context;
    const { arm } = cell.settings;
    const scopeOf = (other: Cell): unknown =>
      ({ cell: other, arm: other.settings.arm, server: serverKey(other.settings) })[setback.scope];
    const reason = prepared.secrets.scrub(setback.message);
    for (const other of prepared.cells) {
      if (scopeOf(other) === scopeOf(cell)) this.books.manifest.reasons.set(idOf(other), reason);
    }
    this.setbacks.push(setback);
    const subject = { cell: `${arm} at ${cell.key}`, arm, server: `${arm} and all arms on its server` }[
      setback.scope
    ];
    log.warn(`Giving up ${subject}: ${reason}`);
    recorder.event({
      kind: "arm_given_up",
      arm,
      cell: setback.scope === "cell" ? cell.key : null,
      message: reason,
    });
  }
}

/** How often in a row something has now been so. */
function countRun(counts: Map<string, number>, key: string, isSo: boolean): number {
  const count = isSo ? (counts.get(key) ?? 0) + 1 : 0;
  counts.set(key, count);
  return count;
}
