import { closeSync, fsyncSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { writeFailure } from "./appender.js";

/** Replaces a file so that a crash or a power cut leaves either the old content or the new. */
export function replaceFile(path: string, pieces: Iterable<string | Uint8Array>, mode = 0o666): void {
  const temporary = `${path}.new`;
  try {
    withFile(temporary, "w", mode, (fd) => {
      for (const piece of pieces) writeFileSync(fd, piece);
      fsyncSync(fd);
    });
    renameSync(temporary, path);
  } catch (error) {
    rmSync(temporary, { force: true });
    throw writeFailure(path, error);
  }
  try {
    withFile(dirname(path), "r", mode, fsyncSync);
  } catch {
    // Some file systems cannot sync a folder.
  }
}

export function withFile<Result>(
  path: string,
  flags: string,
  mode: number,
  use: (fd: number) => Result,
): Result {
  const fd = openSync(path, flags, mode);
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}
