import { setMaxListeners } from "node:events";
import { HookFailed } from "../host/hooks.js";
import { fileLimitProblem } from "../host/machine.js";
import { WorkerLost } from "../host/worker.js";
import { cellId, idOf } from "../plan/cell.js";
import { withBounds } from "../plan/search.js";
import { stampsProblem } from "../send/client.js";
import { rehearse } from "../send/rehearsal.js";
import { refuseOtherText } from "../store/history.js";
import { locateFolder } from "../store/locate.js";
import { notRun, probeIds } from "../store/run-record.js";
import { RunStore } from "../store/run-store.js";
import { maxOf, unique } from "../util/collections.js";
import { describeError, UsageError } from "../util/errors.js";
import type { Executor } from "./executor.js";
import { checkApiKeys, type LoadedPlan, loadPlan } from "./load-plan.js";
import type { RunConfig, RunOptions, RunResult } from "./options.js";
import { RoundLoop } from "./round-loop.js";
import type { Schedule, ScheduleOf } from "./schedule.js";
import { cellsOf, openingSteps } from "./steps.js";

/** A signal that follows the caller's, that `stop` aborts too, and that every open socket may listen to. */
export function stoppable(outer?: AbortSignal): { signal: AbortSignal; stop(reason: unknown): void } {
  const own = new AbortController();
  const signal = AbortSignal.any([own.signal, outer ?? []].flat());
  setMaxListeners(0, signal);
  return { signal, stop: (reason) => own.abort(reason) };
}

/** Runs what is missing of a plan, into its folder. */
export async function launch(
  config: RunConfig,
  options: RunOptions,
  scheduleOf: ScheduleOf,
): Promise<RunResult> {
  options.signal?.throwIfAborted();
  const plan = await loadPlan(config, options);
  checkApiKeys(plan.cells);
  const noStamps = await stampsProblem(plan.cells);
  if (noStamps) throw new UsageError(noStamps);
  const { signal, stop } = stoppable(options.signal);
  const folder = locateFolder(plan.plan.name, plan.shard, options);
  const store = await RunStore.open(folder, plan, { signal, onLog: options.onLog, onFailure: stop });
  const schedule = scheduleOf(plan, store.history);
  // A caller's callback that throws stops the run in good order, not in the middle of a wave.
  const onLine: RunOptions["onLine"] = (line, text) => {
    try {
      options.onLine?.(line, text);
    } catch (error) {
      stop(error);
    }
  };
  const loop = new RoundLoop(plan, store, schedule, { ...options, onLine }, signal);

  let failure: { error: unknown } | null = null;
  try {
    // What was measured before may call for more, or for no more.
    await loop.next();
    refuseOtherText(folder, plan.plan.cells, store.rounds, cellsOf(schedule.pending));
    await begin(plan, store, schedule, loop.executor, signal);
    await loop.run();
  } catch (error) {
    // Both name a command, which may hold a secret.
    const own =
      error instanceof HookFailed || error instanceof WorkerLost
        ? new UsageError(plan.secrets.scrub(error.message))
        : error;
    failure = { error: signal.aborted ? signal.reason : own };
  }
  const isClean = await loop.executor.close();
  return { ...(await end(plan, store, loop, failure, options)), cleanup_failed: !isClean };
}

async function begin(
  plan: LoadedPlan,
  store: RunStore,
  { pending, total }: Schedule,
  executor: Executor,
  signal: AbortSignal,
): Promise<void> {
  if (store.history.earlier)
    store.log.warn(`Resuming ${store.path}: ${total - pending.length} of ${total} rounds are done.`);
  const cells = withBounds(cellsOf([...pending, ...executor.state.unscored]));
  for (const { settings } of cells)
    if (settings.tokenizer) await executor.sending.tokenizers.named(settings.tokenizer);
  await executor.machine.requireGpus(cells);
  await executor.machine.takeGpus(cells);
  for (const crew of unique(cells.map(({ settings }) => executor.sending.crewOf(settings))))
    await crew?.start();
  const fileLimit = fileLimitProblem(cells);
  if (fileLimit) store.log.warn(fileLimit);
  const own = cells.filter(({ settings }) => !settings.workers);
  const first = own[0]?.settings;
  const widest = maxOf(own, ({ settings }) => settings.concurrency ?? Number.POSITIVE_INFINITY);
  if (first) await rehearse(first, widest, plan.backendOf(first), executor.sending.format, signal);
  await executor.execute(openingSteps(cells));
}

/** Closes the store, and gives the result or throws what stopped the launch. */
async function end(
  { cells, secrets }: LoadedPlan,
  store: RunStore,
  { givenUp }: RoundLoop,
  failure: { error: unknown } | null,
  { signal, out }: RunOptions,
): Promise<Omit<RunResult, "cleanup_failed">> {
  const isInterrupt = failure !== null && !!signal?.aborted;
  const stopped = failure && (isInterrupt ? "the run was stopped" : describeError(failure.error));
  const paused = new Set(
    store.rounds.filter((round) => round.client_paused).map(({ arm, cell }) => cellId(arm, cell)),
  );
  const otherwise = (id: string): string =>
    paused.has(id) ? "the client stood still" : "left for a later launch";
  const reasonFor = (id: string): string =>
    secrets.scrub(givenUp.get(id)?.message ?? stopped ?? otherwise(id));
  const own = new Set([...cells.map(idOf), ...probeIds(store.run, cells)]);
  const not_run = notRun(store.run, store.rounds, reasonFor).filter(({ arm, cell }) =>
    own.has(cellId(arm, cell)),
  );
  const causes = [...givenUp.values()];
  const blamesSettings = failure
    ? failure.error instanceof UsageError
    : causes.length > 0 && causes.every(({ isMisconfigured }) => isMisconfigured);

  if (failure && !isInterrupt && store.rounds.length > 0 && store.isInPlace)
    store.log.warn(
      `The finished rounds are kept. To go on, repeat the command with --out ${out ?? store.path}`,
    );
  store.log.info(stopped ? `Stopped: ${stopped}` : "Finished.");
  const blamesServerStart = causes.some(({ scope }) => scope === "server");
  const closing =
    blamesSettings && !store.hasMeasured
      ? store.discard(reasonFor, blamesServerStart)
      : store.close(reasonFor, failure ? (isInterrupt ? "interrupted" : "failed") : undefined);
  await closing.catch((error) => {
    if (!failure) throw error;
  });

  if (failure && !isInterrupt) throw failure.error;
  if (blamesSettings && store.rounds.length === 0)
    throw new UsageError(`Nothing was measured: ${unique([...givenUp.keys()].map(reasonFor)).join("\n")}`);
  const { run_id, actual } = store.run;
  const status = isInterrupt ? "interrupted" : not_run.length > 0 ? "incomplete" : "complete";
  return { folder: store.path, run_id, status, streams: actual.streams ?? 0, failed: actual.failed, not_run };
}
