import { setMaxListeners } from "node:events";
import { join } from "node:path";
import { Sampler } from "../host/telemetry/sampler.js";
import { cellId, idOf } from "../plan/cell.js";
import { FILES } from "../schema/files.js";
import type { ServerRecord } from "../schema/run-file.js";
import { LineFormat } from "../send/lines.js";
import { rehearse } from "../send/rehearsal.js";
import { configHash } from "../store/arm-records.js";
import { locateFolder } from "../store/locate.js";
import { Manifest } from "../store/manifest.js";
import { describeLaunch } from "../store/provenance.js";
import { lockFolder, RunFolder } from "../store/run-store.js";
import { describeError, UsageError } from "../util/errors.js";
import { randomId } from "../util/random.js";
import { type LaunchContext, Machine, type Recorder } from "./launch-context.js";
import type { RunConfig, RunOptions, RunResult } from "./options.js";
import { readStanding, type Standing } from "./pending.js";
import { perform } from "./perform.js";
import { assignGpus, fileLimitProblem, takeGpus } from "./preflight.js";
import { checkApiKeys, type Prepared, prepare } from "./prepare.js";
import { sameServer } from "./same-server.js";
import { Stage } from "./stage.js";
import { type Books, Sweep } from "./sweep.js";

/** A controller that follows the caller's signal, and that every open socket may listen to. */
export function stopperFor(signal: AbortSignal | undefined): { stopper: AbortController; detach(): void } {
  const stopper = new AbortController();
  const stop = (): void => stopper.abort(signal?.reason);
  setMaxListeners(0, stopper.signal);
  if (signal?.aborted) stop();
  signal?.addEventListener("abort", stop);
  return { stopper, detach: () => signal?.removeEventListener("abort", stop) };
}

/** Runs what is missing of a plan, into its folder. */
export async function launch(config: RunConfig, options: RunOptions = {}): Promise<RunResult> {
  options.signal?.throwIfAborted();
  const prepared = prepare(config, options);
  checkApiKeys(prepared.cells);
  const { stopper, detach } = stopperFor(options.signal);
  const path = locateFolder(prepared, options);
  const unlock = await lockFolder(path, stopper.signal);
  try {
    const standing = readStanding(prepared, options, path);
    const ids = { run_id: standing.identity.run_id, launch_id: randomId("launch") };
    const record = await describeLaunch(ids.launch_id, configHash(prepared), path);
    const manifest = new Manifest(path, prepared, standing.identity, record, standing.earlier, standing.done);
    manifest.save();
    const folder = new RunFolder(path, ids.launch_id, prepared.secrets, options.onLog, (error) =>
      stopper.abort(error),
    );
    const books = { folder, manifest, ids, redoRounds: options.redoRounds ?? true };
    return await new Launch(
      prepared,
      standing,
      books,
      guardCallbacks(options, stopper),
      stopper.signal,
    ).run();
  } finally {
    unlock();
    detach();
  }
}

/** A caller's callback that throws stops the run in good order, not in the middle of a wave. */
function guardCallbacks(options: RunOptions, stopper: AbortController): RunOptions {
  const onLine: RunOptions["onLine"] = (line, text) => {
    try {
      options.onLine?.(line, text);
    } catch (error) {
      stopper.abort(error);
    }
  };
  return { ...options, onLine };
}

class Launch {
  private readonly context: LaunchContext;
  private readonly stage: Stage;
  private readonly sweep: Sweep;
  private cleanupFailed = false;

  constructor(
    prepared: Prepared,
    private readonly standing: Standing,
    private readonly books: Books,
    private readonly options: RunOptions,
    signal: AbortSignal,
  ) {
    const { log } = books.folder;
    const machine = new Machine(prepared, log, signal);
    this.context = { prepared, machine, log, signal, recorder: this.recorder(prepared, machine) };
    this.stage = new Stage(this.context);
    this.sweep = new Sweep(this.context, this.stage, books, standing.pending);
  }

  async run(): Promise<RunResult> {
    const { folder, manifest } = this.books;
    const { machine, prepared, signal } = this.context;
    const stop = await this.work().then(
      () => null,
      (error: unknown) => ({ error: signal.aborted ? signal.reason : error }),
    );
    await machine.release();
    const isInterrupt = stop !== null && !!this.options.signal?.aborted;
    const reason = isInterrupt ? "the run was stopped" : prepared.secrets.scrub(describeError(stop?.error));
    if (stop && !isInterrupt && manifest.rounds.length > 0) {
      folder.log.warn(
        `The finished rounds are kept. To go on, repeat the command with --out ${this.options.out ?? folder.path}`,
      );
    }
    folder.log.info(stop ? `Stopped: ${reason}` : "Finished.");
    await folder.close();
    await manifest
      .finish(stop ? { status: isInterrupt ? "interrupted" : "failed", reason } : undefined)
      .catch((error) => {
        if (!stop) throw error;
      });
    if (stop && !isInterrupt) throw stop.error;
    return this.result(isInterrupt);
  }

  private async work(): Promise<void> {
    const { context, standing, stage } = this;
    const { log, prepared, recorder, signal } = context;
    if (standing.earlier)
      log.warn(
        `Resuming ${this.books.folder.path}: ${standing.planned - standing.pending.length} of ${standing.planned} rounds are done.`,
      );
    await this.books.folder.abandon(standing.spoiled);
    const cells = [...new Set(standing.pending.map(({ cell }) => cell))];
    const problems = await assignGpus(context, cells);
    if (problems.length > 0) throw new UsageError(problems.join("\n"));
    await takeGpus(context, cells);
    const fileLimit = fileLimitProblem(cells);
    if (fileLimit) log.warn(fileLimit);
    const first = cells[0]?.settings;
    if (first) await rehearse(first, prepared.backendOf(first), recorder.format, signal);
    await perform(
      context,
      stage,
      cells,
      () => this.sweep.run(),
      () => {
        this.cleanupFailed = true;
      },
    );
  }

  private result(isInterrupt: boolean): RunResult {
    const { run, rounds } = this.books.manifest;
    const { setbacks } = this.sweep;
    if (rounds.length === 0 && setbacks.length > 0 && setbacks.every((setback) => setback.isMisconfigured)) {
      const reasons = [...new Set(this.books.manifest.reasons.values())];
      throw new UsageError(`Nothing was measured: ${reasons.join("\n")}`);
    }
    const own = new Set(this.context.prepared.cells.map(idOf));
    const not_run = run.not_run.filter(({ arm, cell }) => own.has(cellId(arm, cell)));
    return {
      folder: this.books.folder.path,
      run_id: run.run_id,
      status: isInterrupt ? "interrupted" : not_run.length > 0 ? "incomplete" : "complete",
      streams: run.actual.streams ?? 0,
      failed: run.actual.failed,
      not_run,
      cleanup_failed: this.cleanupFailed,
    };
  }

  private recorder({ plan, secrets }: Prepared, { journal }: Machine): Recorder {
    const { folder, manifest, ids } = this.books;
    const format = new LineFormat(
      plan.cells.map((cell) => cell.settings),
      ids,
      secrets,
    );
    return {
      format,
      sampler: new Sampler({ path: join(folder.path, FILES.telemetry), ...ids }, journal, folder.log),
      facts: { ...ids, name: plan.name, out: folder.path },
      line: (line) => {
        const text = format.text(line);
        folder.append(line.purpose === "measured" ? "streams" : "warmup", text);
        if (line.purpose === "measured") this.options.onLine?.(line, text);
      },
      event: (event) =>
        manifest.addEvent({ ...event, message: event.message ? secrets.scrub(event.message) : null }),
      server: (arm, server) => this.noteServer(arm, server),
      serverOutput: (name) => folder.serverOutput(name),
      step: (step) => this.report(step),
    };
  }

  private noteServer(arm: string, server: ServerRecord): void {
    const { manifest, folder } = this.books;
    const before = manifest.rounds.some((round) => round.arm === arm) ? manifest.serverOf(arm) : null;
    manifest.setServer(arm, before ? sameServer(arm, before, server, folder.log) : server);
  }

  private report(step: string): void {
    const { current, passed, eta } = this.sweep;
    const { planned, pending } = this.standing;
    if (!current) return;
    const { cell, repeat } = current;
    const roundsDone = planned - pending.length + passed;
    const place = { arm: cell.settings.arm, cell: cell.key, repeat };
    this.options.onProgress?.({
      folder: this.books.folder.path,
      roundsDone,
      rounds: planned,
      ...place,
      step,
      etaS: eta.seconds,
    });
  }
}
