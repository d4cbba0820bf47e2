import { readlinkSync } from "node:fs";
import type { Readable, Writable } from "node:stream";
import type { MachineRecord } from "../schema/run-file.js";
import { now } from "../util/clock.js";
import { UsageError, unlessThrown } from "../util/errors.js";
import { clip } from "../util/text.js";
import { VERSION } from "../util/version.js";
import { within } from "../util/wait.js";
import { Channel, type Remote } from "./channel.js";
import { type Child, exitText, startGroup, type TrackGroup } from "./command.js";
import { BOOT, identify, ownScript, type ProcessId, stopGroup } from "./processes.js";
import { thisMachine } from "./provenance.js";

/** Each side takes the other for lost after so long a silence. */
export const SILENCE_S = 30;
const BEAT_S = 1;
/** A launcher may have to log in, or to be scheduled. */
const START_S = 120;
const STOP_S = 2;
/** The clock is read so often, and on a slow link for no longer than this. */
const [ROUND_TRIPS, ROUND_TRIPS_S] = [32, 0.25];

/** A worker has died, has fallen silent, or could not be started. */
export class WorkerLost extends UsageError {}

/** What a worker says of itself, first of all. Every release must give `version` so. */
export interface Greeting {
  version: string;
  machine: MachineRecord;
  process: ProcessId;
  /** Processes with the same one read the same monotonic clock. Null if unknown. */
  clock: string | null;
}

export const greeting = (): Greeting => ({
  version: VERSION,
  machine: thisMachine(),
  process: identify(process.pid),
  clock: BOOT && `${BOOT} ${unlessThrown(() => readlinkSync("/proc/self/ns/time")) ?? ""}`,
});

export type Role = "sender" | "sampler" | "host";

/** What every worker answers, whatever its role. */
export interface WorkerBase {
  time(): number;
  /** Resolves once it has the role's methods. */
  takeRole(role: Role, setup: unknown): Promise<void>;
}

/** How far a worker's clock is ahead of ours, and how wrong that can be. */
export interface Offset {
  offsetS: number;
  boundS: number;
}

/** Of the offset that was used for a round: its own bound, or at the round's end that of the next and the drift. */
export const boundOf = (before: Offset, after: Offset): number =>
  Math.max(before.boundS, after.boundS + Math.abs(after.offsetS - before.offsetS));

/** Beats are counted, not timed, so that a process which was itself stopped blames no one. */
export function watchSilence(channel: Channel, onSilence: () => void, onBeat?: () => void): NodeJS.Timeout {
  let silentS = 0;
  return setInterval(() => {
    silentS = channel.hasHeard ? 0 : silentS + BEAT_S;
    channel.hasHeard = false;
    if (silentS + BEAT_S >= SILENCE_S) onSilence();
    else onBeat?.();
  }, 1000 * BEAT_S).unref();
}

/** A launcher may name the program itself, where that is not on the PATH. */
function commandOf(launcher: string[]): string[] {
  if (/streambench\S* worker$/.test(launcher.join(" "))) return launcher;
  const isNamed = /(^|\/bin\/)streambench(\.js)?$/.test(launcher.at(-1) as string);
  return [...launcher, ...(isNamed ? [] : ["streambench"]), "worker"];
}

/** The coordinator's end of a `streambench worker`, which ends when its input closes. */
export class Worker<Service> {
  readonly service: Remote<Service>;
  /** What the worker may call. */
  listener: object | undefined;
  /** Set once it is ready. */
  greeting!: Greeting;
  lost: WorkerLost | undefined;
  /** Rejects if it cannot be started. */
  readonly ready: Promise<void>;
  readonly child: Child;
  private readonly channel: Channel;
  private readonly base: Remote<WorkerBase>;
  private heartbeat: NodeJS.Timeout | undefined;
  private lastWords = "";

  /** An empty `launcher` starts it on this machine. */
  constructor(
    readonly name: string,
    private readonly launcher: string[],
    [role, setup]: Parameters<WorkerBase["takeRole"]>,
    track: TrackGroup,
    private readonly onLost?: (lost: WorkerLost) => void,
  ) {
    const argv = launcher.length > 0 ? commandOf(launcher) : ownScript("run/worker-entry.js");
    this.child = startGroup(argv, {}, track);
    const { stdin, stdout, stderr } = this.child.subprocess;
    stderr?.setEncoding("utf8").on("data", (text) => {
      this.lastWords = (this.lastWords + text).slice(-2000);
    });
    let onGreeting!: (own?: Greeting) => void;
    const greeted = new Promise<Greeting | undefined>((resolve) => {
      onGreeting = (own) => {
        resolve(own);
        // Each would do all that it is told, and so multiply the load.
        onGreeting = (next) => next && this.lose("started several processes, as srun does without -n1");
      };
    });
    this.channel = new Channel(stdout as Readable, stdin as Writable, (call) =>
      call === "onGreeting" ? { onGreeting } : this.listener,
    );
    [this.base, this.service] = [this.channel.remote(), this.channel.remote()];
    // Its pipes may outlast it, as they do when ssh leaves a shared connection behind.
    this.child.subprocess.once("exit", async (exitCode, signal) => {
      await within(0.5, this.child.ended);
      this.lose(exitText({ exitCode, signal }));
      onGreeting();
    });
    this.ready = this.begin(greeted, role, setup);
    this.ready.catch(() => {});
  }

  /** It runs on the coordinator's machine. */
  get isHere(): boolean {
    const { process, machine } = this.greeting;
    return BOOT ? process.boot === BOOT : machine.host === thisMachine().host;
  }

  /** By the shortest round trip, half of which bounds the error. */
  async offset(): Promise<Offset> {
    const { clock } = this.greeting;
    if (clock && clock === greeting().clock) return { offsetS: 0, boundS: 0 };
    let best = { offsetS: 0, boundS: Number.POSITIVE_INFINITY };
    for (
      let [trips, started] = [0, now()];
      trips < ROUND_TRIPS && (trips < 3 || now() - started < ROUND_TRIPS_S);
      trips++
    ) {
      const [before, t, after] = [now(), await this.base.time(), now()];
      if (after - before < 2 * best.boundS)
        best = { offsetS: t - (before + after) / 2, boundS: (after - before) / 2 };
    }
    return best;
  }

  async stop(): Promise<void> {
    const { subprocess, leader, forget, ended } = this.child;
    const wasLost = !!this.lost;
    this.end(new WorkerLost(`${this.name} was stopped`));
    if (!wasLost) await within(STOP_S, ended);
    await stopGroup(leader, 0);
    for (const pipe of [subprocess.stdout, subprocess.stderr]) pipe?.destroy();
    forget();
  }

  private async begin(greeted: Promise<Greeting | undefined>, role: Role, setup: unknown): Promise<void> {
    const own = await within(START_S, greeted);
    if (own?.version === VERSION) {
      this.greeting = own;
      const beat = () => void this.base.time().catch(() => {});
      this.heartbeat = watchSilence(this.channel, () => this.lose(`was silent for ${SILENCE_S} s`), beat);
      await this.base.takeRole(role, setup).catch((error) => {
        if (!this.lost) throw error;
      });
      if (!this.lost) return;
    } else this.lose(own ? `is streambench ${own.version}, not ${VERSION}` : `did not start in ${START_S} s`);
    if (this.launcher.length === 0) throw this.lost;
    const remedy = own
      ? own.version === VERSION
        ? "A launcher must start one worker and pass its standard input on, as docker and kubectl do with -i"
        : `Install ${VERSION} there`
      : `A launcher is a whole command, such as ssh box. It must need no password and wait in no queue, and streambench ${VERSION} must be on the PATH there. Or end it with the whole command: … /path/to/streambench worker`;
    throw new WorkerLost(`${this.lost?.message}. ${remedy}.`);
  }

  /** Gives it up, which closes its input. */
  lose(cause: string): WorkerLost {
    if (this.lost) return this.lost;
    const words = clip(this.lastWords.trim().split("\n").slice(-3).join(" "), 400).replace(/\.$/, "");
    const lost = new WorkerLost(`${this.name} ${cause}${words && `: ${words}`}`);
    this.end(lost);
    this.onLost?.(lost);
    return lost;
  }

  private end(cause: WorkerLost): void {
    this.lost ??= cause;
    clearInterval(this.heartbeat);
    this.channel.fail(cause);
    this.child.subprocess.stdin?.end();
  }
}
