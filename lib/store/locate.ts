import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Shard } from "../plan/plan.js";
import { FILES, shardFolder, slug } from "../schema/files.js";
import { type RunFile, runFileSchema } from "../schema/run-file.js";
import { explained, UsageError } from "../util/errors.js";
import { isFolder } from "../util/text-file.js";

const DEFAULT_PARENT = "out";
const SHARD = /^shard-\d+-of-\d+$/;

/** Where the run's files go. Nothing is made yet. */
export function locateFolder(
  name: string,
  shard: Shard | null,
  { out, resume }: { out?: string; resume?: boolean },
): string {
  if (out === undefined) return resume ? newestRun(name) : unusedFolder(name);
  if (!out || (existsSync(out) && !statSync(out).isDirectory())) {
    throw new UsageError(
      `--out takes a folder, and "${out}" is not one. To get the lines in a file: --out - > FILE`,
    );
  }
  const other = foldersIn(out).find((entry) => SHARD.test(entry) && !entry.endsWith(`-of-${shard?.count}`));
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

/** A run's folder, or the runs or shards in a folder of them. */
export function runFolders(path: string): string[] {
  const isRun = (folder: string): boolean => existsSync(join(folder, FILES.run));
  const below = (): string[] => (isFolder(path) ? readdirSync(path).map((name) => join(path, name)) : []);
  const folders = isRun(path) ? [path] : below().sort().filter(isRun);
  if (folders.length > 0) return folders;
  throw new UsageError(`${path} holds no ${FILES.run}. Give a run's folder, or the parent of its shards.`);
}

export function readRunFile(folder: string): RunFile | null {
  const path = join(folder, FILES.run);
  if (!existsSync(path)) return null;
  const remedy = "Put it back as it was, or use another folder.";
  return explained(
    () => runFileSchema.parse(JSON.parse(readFileSync(path, "utf8"))),
    (cause) =>
      `${path} is damaged, or from a later streambench (${cause.replace(/\s+/g, " ").slice(0, 200)}). ${remedy}`,
  );
}

/** The id that the shards which are already in `parent` have. */
export function idOfShards(parent: string, name: string): string | undefined {
  const shards = foldersIn(parent).filter((entry) => SHARD.test(entry));
  return shards.map((entry) => readRunFile(join(parent, entry))).find((run) => run?.name === name)?.run_id;
}
