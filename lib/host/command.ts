import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, fstatSync, openSync, readSync, rmSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { unlessThrown } from "../util/errors.js";
import { randomId } from "../util/random.js";
import { within } from "../util/wait.js";
import { identify, type ProcessId, stopGroup } from "./processes.js";
import { workingFolder } from "./working-folder.js";

const MAX_OUTPUT_BYTES = 64 * 1024;
/** How long a pipe may outlast its command, as it does when ssh leaves a shared connection behind. */
const DRAIN_S = 0.5;

/** All that is needed to run a command, also in another process and later. */
export interface CommandSpec {
  argv: string[];
  timeoutS: number;
  env?: Record<string, string>;
  /** By default this process's folder, wherever that is by then. */
  cwd?: string;
  /** It starts no daemon, so its output needs no file. */
  isQuery?: boolean;
}

export interface CommandResult {
  /** The end of stdout and stderr together. */
  output: string;
  /** Null on success. */
  failure: string | null;
}

/** Records a process group that is about to start, and gives back the means to forget it. */
export type TrackGroup = (leader: ProcessId) => () => void;

export interface Child {
  subprocess: ChildProcess;
  /** Resolves when it has ended and its pipes have closed. */
  ended: Promise<{ exitCode: number | null; signal: string | null }>;
  leader: ProcessId;
  forget(): void;
}

type Output = "pipe" | "ignore" | number;
type GroupOptions = Pick<CommandSpec, "env" | "cwd"> & { stdout?: Output; stderr?: Output };

// The command starts only once it is on record. If we die before that, the pipe closes and it never does.
// Its arguments are never read as shell code.
const GATE = ["-c", 'read -r _ && exec "$@"', "streambench"];

/** Starts a command in a process group of its own, and without a terminal on which it could prompt. */
export function startGroup(argv: string[], options: GroupOptions, track?: TrackGroup): Child {
  const { stdout = "pipe", stderr = "pipe", cwd = workingFolder() } = options;
  const env = { ...process.env, ...options.env };
  const subprocess = spawn("/bin/sh", [...GATE, ...argv], {
    cwd,
    env,
    stdio: ["pipe", stdout, stderr],
    detached: true,
  });
  for (const emitter of [subprocess, subprocess.stdin]) emitter?.on("error", () => {});
  const ended: Child["ended"] = new Promise((resolve) =>
    subprocess.on("close", (exitCode, signal) => resolve({ exitCode, signal })),
  );
  if (subprocess.pid === undefined)
    throw new Error(`cannot start ${argv[0]}. Check the limits on processes and open files`);
  const leader = identify(subprocess.pid);
  try {
    const forget = track?.(leader) ?? ((): void => {});
    subprocess.stdin?.write("\n");
    return { subprocess, ended, leader, forget };
  } catch (error) {
    subprocess.stdin?.end();
    throw error;
  }
}

export function exitText({ exitCode, signal }: { exitCode?: number | null; signal?: string | null }): string {
  if (signal) return `was ended by ${signal}`;
  return exitCode === 127 ? "was not found (exit code 127)" : `exited with code ${exitCode}`;
}

/** Runs a command to its end. At the timeout or the signal, its whole process group is stopped. */
export async function runCommand(
  command: CommandSpec,
  track?: TrackGroup,
  signal?: AbortSignal,
): Promise<CommandResult> {
  signal?.throwIfAborted();
  // A daemon that the command leaves behind would die of a closed pipe, so a file is better where one can be had.
  const fd = command.isQuery ? undefined : anonymousFile();
  try {
    const options = { env: command.env, cwd: command.cwd, stdout: fd, stderr: fd };
    const { subprocess, ended, leader, forget } = startGroup(command.argv, options, track);
    subprocess.stdin?.end();
    let piped = "";
    const pipes = [subprocess.stdout, subprocess.stderr];
    for (const pipe of pipes) {
      pipe?.setEncoding("utf8").on("data", (text) => {
        piped = (piped + text).slice(-MAX_OUTPUT_BYTES);
      });
    }
    const exit = await within(command.timeoutS, once(subprocess, "exit"), signal);
    if (!exit) await stopGroup(leader, 1);
    await within(DRAIN_S, ended);
    for (const pipe of pipes) pipe?.destroy();
    forget();
    signal?.throwIfAborted();
    const output = (fd === undefined ? piped : tailOf(fd, MAX_OUTPUT_BYTES)).trim();
    if (!exit) return { output, failure: `did not end within ${command.timeoutS} s` };
    return { output, failure: exit[0] === 0 ? null : exitText({ exitCode: exit[0], signal: exit[1] }) };
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** None where the temporary folder is gone or full. */
export function anonymousFile(): number | undefined {
  const path = join(tmpdir(), randomId("streambench"));
  const fd = unlessThrown(() => openSync(path, "ax+", 0o600));
  if (fd === undefined) return undefined;
  unlessThrown(() => rmSync(path));
  return unlessThrown(() => writeSync(fd, "\n")) ? fd : void closeSync(fd);
}

export function tailOf(fd: number, maxBytes: number): string {
  const { size } = fstatSync(fd);
  const bytes = Buffer.alloc(Math.min(size, maxBytes));
  return bytes.toString("utf8", 0, readSync(fd, bytes, 0, bytes.length, size - bytes.length));
}
