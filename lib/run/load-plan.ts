import type { Cell, Settings } from "../plan/cell.js";
import { referenceFirst } from "../plan/fidelity.js";
import { makePlan, parseShard, selectCells } from "../plan/plan.js";
import { Secrets } from "../plan/secrets.js";
import { fileSource, flagSource, objectSource } from "../plan/source.js";
import type { RunFile } from "../schema/run-file.js";
import { addressOf } from "../send/address.js";
import { type Backend, kindOf, type ServerKind } from "../send/server-kind.js";
import { BACKENDS } from "../server/kinds/index.js";
import { fingerprint } from "../store/arm-records.js";
import { locateFolder, readRunFile } from "../store/locate.js";
import type { Selection } from "../store/selection.js";
import { groupBy, keyOf, recordOf } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { setDefaultContexts } from "../workload/context.js";
import { fidelityPrompts } from "../workload/fidelity-prompts.js";
import { readPromptsFile } from "../workload/prompts-file.js";
import { FEATURES, type Features } from "../workload/request.js";
import { promptsHash, readSources } from "../workload/sources.js";
import { isTable } from "../workload/table-file.js";
import { tooLong } from "../workload/trace.js";
import type { PlanOptions, RunConfig } from "./options.js";

/** A checked plan, with all that it reads from disk. Making one touches nothing. */
export interface LoadedPlan extends Selection {
  backendOf(settings: Settings): ServerKind;
}

export async function loadPlan(config: RunConfig, options: PlanOptions): Promise<LoadedPlan> {
  const own = options.backends ?? {};
  const backends = { ...BACKENDS, ...recordOf(Object.keys(own), (name) => kindOf(own[name] as Backend)) };
  const backendOf = (settings: Settings): ServerKind => backends[settings.backend] as ServerKind;
  const source = typeof config === "string" ? fileSource(config) : objectSource(config);
  const hasOnlyFlags = typeof config === "object" && Object.keys(config ?? {}).length === 0;
  const flags = flagSource(options.overrides ?? {});
  const plan = makePlan(hasOnlyFlags ? flagSource({}) : source, flags, backends);
  if (options.needsSlo && !Object.values(plan.slo ?? {}).some(Boolean))
    throw new UsageError(
      "--fail-on-slo needs an SLO, and the plan has none. Add --slo ttft_ms=500, or the like.",
    );
  const ofOwn = plan.cells.find(({ settings }) => settings.workers && Object.hasOwn(own, settings.backend));
  if (ofOwn)
    throw new UsageError(
      `backend ${ofOwn.settings.backend} is your program's own, so a worker does not have it. Remove workers.`,
    );
  const shard = options.shard === undefined ? null : parseShard(options.shard);
  if (shard && !options.out) throw new UsageError("--shard needs --out DIR, the same for every shard.");
  if (shard && plan.fidelity)
    throw new UsageError(
      "fidelity cannot go with --shard, as every arm needs the reference's text. Score it in a run of its own.",
    );

  const warn = (text: string): void => options.onLog?.("warn", text);
  for (const name of plan.unused)
    warn(`${name} is set, but has no effect on any cell under its backend, load, prompt or prefix_cache.`);

  const earlier = (): RunFile | null => readRunFile(locateFolder(plan.name, shard, options));
  const sources = await readSources(plan.cells, warn, (settings) => wasReadAsText(settings, earlier));
  for (const [{ settings }] of groupBy(plan.cells, ({ key, settings }) =>
    keyOf(key, settings.trace_file, settings.context_length),
  )) {
    const trace = sources.traceOf(settings);
    const problem = trace && settings.context_length && tooLong(trace, settings.context_length);
    if (problem) warn(problem.message);
  }
  for (const { settings } of plan.cells)
    refuseUncarried(settings, backendOf(settings), sources.featuresOf(settings));
  const isNatural = ({ settings }: Cell) =>
    [FEATURES.tools, "response_format"].some((name) => sources.featuresOf(settings).has(name));
  if (plan.cells.some((cell) => cell.settings.ignore_eos && isNatural(cell)))
    warn("ignore_eos is not sent with tools or a response_format, as it would force output past their end.");
  const mayDrain = ({ settings: { search, duration_s, requests }, settings }: Cell) =>
    search?.over === "concurrency" &&
    !(duration_s ?? requests) &&
    Number(sources.sessionsOf(settings)?.sessions.length) > 1;
  if (plan.cells.some(mayDrain))
    warn(
      "Sessions of unequal length leave places empty, and such a round shows no capacity. Set duration_s for this search.",
    );
  // Over the whole plan, so that --only and --shard change no arm's settings.
  const settingContext = plan.cells.filter(
    ({ settings }) => backendOf(settings).protocol(settings).setsContext,
  );
  setDefaultContexts(settingContext, sources);
  return {
    plan,
    cells: referenceFirst(selectCells(plan.cells, [options.only ?? []].flat(), shard), plan.fidelity),
    fidelityPrompts: plan.fidelity ? await fidelityPrompts(plan.fidelity, warn) : [],
    shard,
    secrets: new Secrets(plan.cells.map((cell) => cell.settings)),
    backendOf,
    ...sources,
  };
}

function refuseUncarried(settings: Settings, kind: ServerKind, features: Features): void {
  const { carries } = kind.protocol(settings);
  // A protocol that says nothing gets any messages, as long as they are text.
  const [feature, place] =
    [...features].find(([name]) => !(carries?.(name) ?? name === FEATURES.lateSystem)) ?? [];
  if (!feature) return;
  const { arm, backend, endpoint } = settings;
  const part = Object.values<string>(FEATURES).includes(feature)
    ? feature
    : `the field ${JSON.stringify(feature)}`;
  throw new UsageError(
    `${place}: this has ${part}, which backend ${backend}${endpoint ? ` on endpoint ${endpoint}` : ""} cannot carry (arm ${arm}). ` +
      "Without it the request would be another, so take it out of the file, or use another endpoint.",
  );
}

/** Whether the run that is being resumed read this table as commit 45b77f9 did: a prompt a line. */
async function wasReadAsText(
  { prompts_file: path }: Settings,
  earlier: () => RunFile | null,
): Promise<boolean> {
  const arms = path && isTable(path) ? (earlier()?.arms ?? []) : [];
  if (arms.length === 0) return false;
  const lines = await readPromptsFile(path as string, {
    field: null,
    turns: [null],
    recordedReplies: false,
    ownLimits: false,
    asText: true,
  });
  const print = fingerprint(promptsHash(lines, { turns: null }));
  return arms.some(({ fingerprints }) => fingerprints.prompts_file === print);
}

/** A missing key must not come to light at hour five. */
export function checkApiKeys(cells: Cell[]): void {
  for (const { settings } of cells) addressOf(settings, settings.url ?? "http://127.0.0.1");
}
