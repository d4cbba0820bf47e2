import { describeError, errorCode, unlessThrown } from "./errors.js";

// The simulated nvidia-smi starts ten times a second, and importing node:fs would load its streams and promises.
const fs = process.getBuiltinModule("node:fs");
const { dirname } = process.getBuiltinModule("node:path");

/** A file could not be written. The message names it, and says so if the disk is full. */
export class WriteError extends Error {
  constructor(name: string, cause: unknown) {
    const isFull = ["ENOSPC", "EDQUOT", "EFBIG"].includes(errorCode(cause) ?? "");
    const remedy = isFull ? " Its disk is full. Free some space, then resume." : "";
    super(`cannot write ${name}: ${describeError(cause)}.${remedy}`);
  }
}

/**
 * Replaces a file so that a reader sees the old content or the new. If `durable`, that holds after a power cut too,
 * and the file has one writer, whose next try overwrites what a crash left.
 */
export function replaceFile(
  path: string,
  pieces: Iterable<string | Uint8Array>,
  { mode = 0o666, durable = true } = {},
): void {
  const temporary = durable ? `${path}.new` : `${path}.${process.pid}.new`;
  try {
    withFile(temporary, "w", mode, (fd) => {
      for (const piece of pieces) fs.writeFileSync(fd, piece);
      if (durable) fs.fsyncSync(fd);
    });
    fs.renameSync(temporary, path);
  } catch (error) {
    if (fs.existsSync(temporary)) fs.rmSync(temporary);
    throw new WriteError(path, error);
  }
  // Some file systems cannot sync a folder.
  if (durable) unlessThrown(() => withFile(dirname(path), "r", mode, fs.fsyncSync));
}

export function withFile<Result>(
  path: string,
  flags: string,
  mode: number,
  use: (fd: number) => Result,
): Result {
  const fd = fs.openSync(path, flags, mode);
  try {
    return use(fd);
  } finally {
    fs.closeSync(fd);
  }
}
