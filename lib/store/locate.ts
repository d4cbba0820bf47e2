import { randomInt } from "node:crypto";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import type { PlanOptions } from "../run/options.js";
import type { Prepared } from "../run/prepare.js";
import { FILES, shardFolder } from "../schema/files.js";
import { type RunFile, runFileSchema } from "../schema/run-file.js";
import { describeError, UsageError } from "../util/errors.js";
import { randomId, seedOf } from "../util/random.js";
import { sha256 } from "../util/text.js";

const DEFAULT_PARENT = "out";

/** A name as part of a file's name. */
export const slug = (name: string): string =>
  [...name.replace(/[^\p{L}\p{N}_.-]+/gu, "_").replace(/^[.-]/, "_")].slice(0, 50).join("");

/** Where the run's files go. Nothing is made yet. */
export function locateFolder({ plan, shard }: Prepared, { out, resume }: PlanOptions): string {
  if (out === undefined) return resume ? newestRun(plan.name) : unusedFolder(plan.name);
  if (!out || (existsSync(out) && !statSync(out).isDirectory())) {
    throw new UsageError(
      `--out takes a folder, and "${out}" is not one. To get the lines in a file: --out - > FILE`,
    );
  }
  const other = foldersIn(out).find(
    (name) => /^shard-\d+-of-\d+$/.test(name) && !name.endsWith(`-of-${shard?.count}`),
  );
  if (other) {
    throw new UsageError(
      `${out} holds ${other}. Resume it with the same number of shards, or give another --out.`,
    );
  }
  if (shard && existsSync(join(out, FILES.run))) {
    throw new UsageError(
      `${out} holds a run without shards. Resume it without --shard, or give another --out.`,
    );
  }
  return shard ? join(out, shardFolder(shard.index, shard.count)) : out;
}

const foldersIn = (parent: string): string[] => (existsSync(parent) ? readdirSync(parent) : []);

function unusedFolder(name: string): string {
  const time = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  const first = join(DEFAULT_PARENT, `${slug(name)}-${time}`);
  let folder = first;
  for (let count = 2; existsSync(folder); count++) folder = `${first}-${count}`;
  return folder;
}

function newestRun(name: string): string {
  const runs = foldersIn(DEFAULT_PARENT).flatMap((entry) => {
    const folder = join(DEFAULT_PARENT, entry);
    try {
      const run = readRunFile(folder);
      return run?.name === name ? [{ folder, started: run.launches[0]?.started_at ?? "" }] : [];
    } catch (error) {
      if (entry.startsWith(`${slug(name)}-`)) throw error;
      return [];
    }
  });
  const [newest] = runs.sort((a, b) => b.started.localeCompare(a.started));
  if (newest) return newest.folder;
  throw new UsageError(
    `There is no run named "${name}" in ${DEFAULT_PARENT}/ to resume. Give its folder as --out, or drop --resume.`,
  );
}

export function readRunFile(folder: string): RunFile | null {
  const path = join(folder, FILES.run);
  if (!existsSync(path)) return null;
  try {
    return runFileSchema.parse(JSON.parse(readFileSync(path, "utf8")));
  } catch (error) {
    const reason = describeError(error).replace(/\s+/g, " ").slice(0, 200);
    throw new UsageError(
      `${path} is damaged, or from a later streambench (${reason}). Put it back as it was, or use another folder.`,
    );
  }
}

export type Identity = Pick<RunFile, "run_id" | "plan_seed">;

/** Shards cannot talk to each other, so they derive these from what they share: the name and the folder. */
export function identityOf(
  { plan, shard }: Prepared,
  { out }: PlanOptions,
  earlier: RunFile | null,
): Identity {
  if (earlier) return { run_id: earlier.run_id, plan_seed: earlier.plan_seed };
  if (!shard) return { run_id: randomId("run"), plan_seed: plan.planSeed ?? randomInt(2 ** 28) };
  const common = `${plan.name}\n${resolve(out ?? "")}`;
  return { run_id: `run-${sha256(common).slice(0, 12)}`, plan_seed: plan.planSeed ?? seedOf(common) };
}
