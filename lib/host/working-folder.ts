import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";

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
  try {
    lastSeen = realpathSync.native(".");
  } catch {
    if (!existsSync(lastSeen)) return NO_FOLDER;
  }
  return lastSeen;
}
workingFolder();

/** With the time of birth, as an inode's number is given out again. */
function idOf(path: string): string | undefined {
  try {
    const { ino, birthtimeNs } = statSync(path, { bigint: true });
    return birthtimeNs ? `${ino}-${birthtimeNs}` : undefined;
  } catch {
    return undefined;
  }
}

export const recordFolder = (): FolderRecord => ({ path: workingFolder(), id: idOf(".") });

/** Looks for the folder in its old place, here, and beside its old place. */
export function findFolder({ path, id }: FolderRecord): string {
  const candidates = [path, workingFolder(), ...entriesOf(dirname(path))];
  const found = id && candidates.find((candidate) => idOf(candidate) === id);
  return found || (existsSync(path) ? path : NO_FOLDER);
}

/** The paths in a folder; none if it cannot be read. */
export function entriesOf(folder: string): string[] {
  try {
    return readdirSync(folder).map((name) => join(folder, name));
  } catch {
    return [];
  }
}
