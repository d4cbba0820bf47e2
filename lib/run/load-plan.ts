import type { Backend } from "../backends/backend.js";
import { addressOf } from "../backends/control.js";
import { BACKENDS } from "../backends/index.js";
import type { Cell, Settings } from "../plan/cell.js";
import { makePlan, type Plan, parseShard, type Shard, selectCells } from "../plan/plan.js";
import { Secrets } from "../plan/secrets.js";
import { fileSource, flagSource, objectSource } from "../plan/source.js";
import { UsageError } from "../util/errors.js";
import { setDefaultContexts } from "../workload/context.js";
import type { Prompt } from "../workload/prompt.js";
import { readPromptsFile } from "../workload/prompts-file.js";
import type { PlanOptions, RunConfig } from "./options.js";

/** A checked plan, with all that it reads from disk. Making one touches nothing. */
export interface LoadedPlan {
  plan: Plan;
  /** The cells that this process is to run. */
  cells: Cell[];
  shard: Shard | null;
  secrets: Secrets;
  backendOf(settings: Settings): Backend;
  ownPrompts(settings: Settings): Prompt[] | null;
}

export function loadPlan(config: RunConfig, options: PlanOptions): LoadedPlan {
  const backends = { ...BACKENDS, ...options.backends };
  const backendOf = (settings: Settings): Backend => backends[settings.backend] as Backend;
  const source = typeof config === "string" ? fileSource(config) : objectSource(config);
  const hasOnlyFlags = typeof config === "object" && Object.keys(config ?? {}).length === 0;
  const plan = makePlan(
    hasOnlyFlags ? flagSource({}) : source,
    flagSource(options.overrides ?? {}),
    backends,
  );
  const shard = options.shard === undefined ? null : parseShard(options.shard);
  if (shard && !options.out) throw new UsageError("--shard needs --out DIR, the same for every shard.");

  for (const name of plan.unused) {
    options.onLog?.(
      "warn",
      `${name} is set, but has no effect on any cell under its backend, load, prompt or prefix_cache.`,
    );
  }

  const files = new Map<string, Prompt[]>();
  const ownPrompts = ({ prompt, prompts_file: path }: Settings): Prompt[] | null => {
    if (!path) return prompt ? [[{ role: "user", content: prompt }]] : null;
    if (!files.has(path))
      files.set(
        path,
        readPromptsFile(path, (text) => options.onLog?.("warn", text)),
      );
    return files.get(path) ?? null;
  };
  for (const { settings } of plan.cells) ownPrompts(settings);
  // Over the whole plan, so that --only and --shard change no arm's settings.
  setDefaultContexts(
    plan.cells.filter(({ settings }) => backendOf(settings).setsContext),
    ownPrompts,
  );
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
