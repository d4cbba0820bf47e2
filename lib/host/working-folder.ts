import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { unlessThrown } from "../util/errors.js";

/** Stands in for a folder that is gone. It holds nobody's files, whereas a hook's `rm -r *` would be a disaster in `/`. */
const NO_FOLDER = "/dev/fd";

/** A folder, described so that another process can find it after it was renamed. */
export interface FolderRecord {
  path: string;
  id?: string;
}

let lastSeen = NO_FOLDER;

/** Where this process's folder is now, or what has taken its place. `process.cwd()` remembers its old name, or throws. */
export function workingFolder(): string {
  lastSeen = unlessThrown(() => realpathSync.native(".")) ?? lastSeen;
  return existsSync(lastSeen) ? lastSeen : NO_FOLDER;
}
workingFolder();

/** With the time of birth, as an inode's number is given out again. */
function idOf(path: string): string | undefined {
  const stats = unlessThrown(() => statSync(path, { bigint: true }));
  return stats?.birthtimeNs ? `${stats.ino}-${stats.birthtimeNs}` : undefined;
}

export const recordFolder = (): FolderRecord => ({ path: workingFolder(), id: idOf(".") });

/** Looks for the folder in its old place, here, and beside its old place. */
export function findFolder({ path, id }: FolderRecord): string {
  const candidates = [path, workingFolder(), ...entriesOf(dirname(path))];
  const found = id && candidates.find((candidate) => idOf(candidate) === id);
  return found || (existsSync(path) ? path : NO_FOLDER);
}

/** The paths in a folder; none if it cannot be read. */
export const entriesOf = (folder: string): string[] =>
  unlessThrown(() => readdirSync(folder))?.map((name) => join(folder, name)) ?? [];
