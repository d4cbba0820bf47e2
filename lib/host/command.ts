import { closeSync, fstatSync, mkdtempSync, openSync, readSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa, type Options, type ResultPromise } from "execa";
import { identify, type ProcessId, stopGroup } from "./processes.js";

const MAX_OUTPUT_BYTES = 64 * 1024;

/** All that is needed to run a command, also in another process and later. */
export interface Command {
  argv: string[];
  timeoutS: number;
  env?: Record<string, string>;
  cwd?: string;
}

export interface Outcome {
  /** The end of stdout and stderr together. */
  output: string;
  /** Null on success. */
  failure: string | null;
}

/** Records a process group that is about to start, and gives back the means to forget it. */
export type Enrol = (leader: ProcessId) => () => void;

export interface Child {
  subprocess: ResultPromise;
  leader: ProcessId;
  forget(): void;
}

// The command starts only once it is on record. If we die before that, the pipe closes and it never does.
// Its arguments are never read as shell code.
const GATE = ["-c", 'read -r _ && exec "$@"', "streambench"];

/** Starts a command in a process group of its own, and without a terminal on which it could prompt. */
export function startGroup(argv: string[], options: Options, enrol?: Enrol): Child {
  const subprocess = execa("/bin/sh", [...GATE, ...argv], {
    ...options,
    stdin: "pipe",
    detached: true,
    reject: false,
    buffer: false,
  }) as ResultPromise;
  if (subprocess.pid === undefined)
    throw new Error(`cannot start ${argv[0]}. Check the limits on processes and open files`);
  const leader = identify(subprocess.pid);
  try {
    const forget = enrol?.(leader) ?? ((): void => {});
    subprocess.stdin?.write("\n");
    return { subprocess, leader, forget };
  } catch (error) {
    subprocess.stdin?.end();
    throw error;
  }
}

/** execa's types know only the standard descriptors, though it takes any. */
export const outputTo = (fd: number): Options => ({ stdout: fd as 1, stderr: fd as 1 });

export const exitText = ({ exitCode, signal }: { exitCode?: number; signal?: string }): string =>
  signal
    ? `was ended by ${signal}`
    : exitCode === 127
      ? "was not found (exit code 127)"
      : `exited with code ${exitCode}`;

/** Runs a command to its end. At the timeout or the signal, its whole process group is stopped. */
export async function runCommand(command: Command, enrol?: Enrol, signal?: AbortSignal): Promise<Outcome> {
  signal?.throwIfAborted();
  // A file, as a pipe would stay open in any daemon that the command leaves behind.
  const fd = anonymousFile();
  try {
    const { subprocess, leader, forget } = startGroup(
      command.argv,
      { env: command.env, cwd: command.cwd, ...outputTo(fd) },
      enrol,
    );
    subprocess.stdin?.end();
    const { cutShort, cancel } = deadline(command.timeoutS, signal);
    const result = await Promise.race([subprocess, cutShort]).finally(cancel);
    if (!result) await stopGroup(leader, 1);
    forget();
    signal?.throwIfAborted();
    const failure = result
      ? result.failed
        ? exitText(result)
        : null
      : `did not end within ${command.timeoutS} s`;
    return { output: tailOf(fd, MAX_OUTPUT_BYTES).trim(), failure };
  } finally {
    closeSync(fd);
  }
}

function deadline(seconds: number, signal?: AbortSignal): { cutShort: Promise<void>; cancel(): void } {
  let cancel = (): void => {};
  const cutShort = new Promise<void>((resolve) => {
    const cut = (): void => resolve();
    const timer = setTimeout(cut, seconds * 1000);
    signal?.addEventListener("abort", cut);
    cancel = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cut);
    };
  });
  return { cutShort, cancel };
}

function anonymousFile(): number {
  const folder = mkdtempSync(join(tmpdir(), "streambench-"));
  const fd = openSync(join(folder, "output"), "a+");
  rmSync(folder, { recursive: true });
  return fd;
}

export function tailOf(fd: number, maxBytes: number): string {
  const { size } = fstatSync(fd);
  const bytes = Buffer.alloc(Math.min(size, maxBytes));
  return bytes.toString("utf8", 0, readSync(fd, bytes, 0, bytes.length, size - bytes.length));
}
