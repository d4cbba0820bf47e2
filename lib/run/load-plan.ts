import type { Backend } from "../backends/backend.js";
import { addressOf } from "../backends/control.js";
import { BACKENDS } from "../backends/index.js";
import type { Cell, Settings } from "../plan/cell.js";
import { makePlan, parseShard, selectCells } from "../plan/plan.js";
import { Secrets } from "../plan/secrets.js";
import { fileSource, flagSource, objectSource } from "../plan/source.js";
import type { Selection } from "../store/history.js";
import { ensure } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { setDefaultContexts } from "../workload/context.js";
import type { Prompt } from "../workload/prompt.js";
import { readPromptsFile } from "../workload/prompts-file.js";
import type { PlanOptions, RunConfig } from "./options.js";

/** A checked plan, with all that it reads from disk. Making one touches nothing. */
export interface LoadedPlan extends Selection {
  backendOf(settings: Settings): Backend;
}

export function loadPlan(config: RunConfig, options: PlanOptions): LoadedPlan {
  const backends = { ...BACKENDS, ...options.backends };
  const backendOf = (settings: Settings): Backend => backends[settings.backend] as Backend;
  const source = typeof config === "string" ? fileSource(config) : objectSource(config);
  const hasOnlyFlags = typeof config === "object" && Object.keys(config ?? {}).length === 0;
  const flags = flagSource(options.overrides ?? {});
  const plan = makePlan(hasOnlyFlags ? flagSource({}) : source, flags, backends);
  const shard = options.shard === undefined ? null : parseShard(options.shard);
  if (shard && !options.out) throw new UsageError("--shard needs --out DIR, the same for every shard.");

  const warn = (text: string): void => options.onLog?.("warn", text);
  for (const name of plan.unused)
    warn(`${name} is set, but has no effect on any cell under its backend, load, prompt or prefix_cache.`);

  const files = new Map<string, Prompt[]>();
  const ownPrompts = ({ prompt, prompts_file: path }: Settings): Prompt[] | null => {
    if (!path) return prompt ? [[{ role: "user", content: prompt }]] : null;
    return ensure(files, path, () => readPromptsFile(path, warn));
  };
  for (const { settings } of plan.cells) ownPrompts(settings);
  // Over the whole plan, so that --only and --shard change no arm's settings.
  const settingContext = plan.cells.filter(({ settings }) => backendOf(settings).setsContext);
  setDefaultContexts(settingContext, ownPrompts);
  return {
    plan,
    cells: selectCells(plan.cells, [options.only ?? []].flat(), shard),
    shard,
    secrets: new Secrets(plan.cells.map((cell) => cell.settings)),
    backendOf,
    ownPrompts,
  };
}

/** A missing key must not come to light at hour five. */
export function checkApiKeys(cells: Cell[]): void {
  for (const { settings } of cells) addressOf(settings, settings.url ?? "http://127.0.0.1");
}
