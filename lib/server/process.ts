import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { hostname } from "node:os";
import { stateFolder } from "../host/cleanup/journal.js";
import type { JournalKeeper } from "../host/cleanup/journal-keeper.js";
import {
  type Child,
  type CommandSpec,
  exitText,
  outputTo,
  runCommand,
  startGroup,
  tailOf,
} from "../host/command.js";
import type { Gpu } from "../host/gpu/gpus.js";
import { acquireLock, LockHeld } from "../host/lock.js";
import { isListening } from "../host/ports.js";
import { isGroupAlive, ownScript, stopGroup } from "../host/processes.js";
import type { ServerSettings } from "../plan/cell.js";
import { now } from "../util/clock.js";
import type { Log } from "../util/log.js";
import { randomId } from "../util/random.js";
import { withFile } from "../util/replace-file.js";
import { isOnThisMachine, portOf, showUrl } from "../util/url.js";
import { sleep, waitUntil } from "../util/wait.js";

const STOP_GRACE_S = 10;
const STOP_COMMAND_TIMEOUT_S = 120;
const FREE_TIMEOUT_S = 30;
const MEMORY_SLACK_MIB = 256;

export interface ServerLaunch {
  settings: ServerSettings;
  url: string;
  gpus: Gpu[];
  outputPath: string;
  secrets: string[];
  isReady(): Promise<boolean>;
}

export class ServerWontStart extends Error {}

/** One start of a server that this run manages. */
export class ManagedServer {
  readonly id = randomId("start");
  /** From spawn to ready. */
  startMs: number | null = null;
  private child: Child | undefined;
  private releasePort: (() => void) | undefined;
  private exit: string | null = null;
  private relayEnded: Promise<unknown> | undefined;
  private stopper: { command: CommandSpec; forget(): void } | undefined;
  private memoryBefore: (number | null)[] = [];

  constructor(
    private readonly launch: ServerLaunch,
    private readonly journal: JournalKeeper,
    private readonly log: Log,
  ) {}

  get group(): number | undefined {
    return this.child?.leader.pid;
  }

  /** How it ended, if it has. A launcher that hands the server to Docker or systemd ends without that meaning anything. */
  get death(): string | null {
    const handedOver =
      this.exit === exitText({ exitCode: 0 }) &&
      (this.stopper || (this.child && isGroupAlive(this.child.leader)));
    return handedOver ? null : this.exit;
  }

  /** Call `stop` afterwards, also when this rejects. */
  async start(signal: AbortSignal): Promise<void> {
    const { settings, url, isReady } = this.launch;
    if (!(await this.claimPort(signal)) || (await isListening(url))) {
      throw new ServerWontStart(
        `something already holds the port of ${showUrl(url)}. Stop it, give the server another port, or remove "server" to measure it.`,
      );
    }
    this.memoryBefore = await this.gpuMemory();
    if (settings.stop) {
      const command = {
        argv: settings.stop,
        env: settings.env,
        timeoutS: STOP_COMMAND_TIMEOUT_S,
      };
      this.stopper = { command, forget: this.journal.record({ kind: "stop", command }) };
    }
    const started = this.spawn();
    const settled = await waitUntil(
      async () => this.death !== null || (await isReady()),
      settings.ready_timeout_s,
      signal,
    );
    if (settled && this.death === null) {
      this.startMs = (now() - started) * 1000;
      return;
    }
    const cause =
      this.death ??
      `was not ready at ${showUrl(url)} within ${settings.ready_timeout_s} s (see url and server.ready_timeout_s)`;
    throw new ServerWontStart(`the server ${settings.command[0]} ${cause}. ${await this.lastWords()}`);
  }

  async stop(): Promise<void> {
    await this.end().finally(this.releasePort);
  }

  /** Two runs that start servers at once would both find the port free, and one would measure the other's. */
  private async claimPort(signal: AbortSignal): Promise<boolean> {
    const url = new URL(this.launch.url);
    const host = isOnThisMachine(url.href) ? hostname() : url.hostname;
    const name = `port-${host}-${portOf(url)}`.replace(/[^\w-]/g, "_");
    try {
      this.releasePort = await acquireLock(stateFolder(), name, { guard: this.journal.guard, signal });
      return true;
    } catch (error) {
      if (error instanceof LockHeld) return false;
      throw error;
    }
  }

  private async end(): Promise<void> {
    if (this.stopper) {
      const { failure, output } = await runCommand(this.stopper.command, this.journal.track());
      if (failure) this.log.warn(`server.stop ${failure}: ${output.slice(-400)}`);
      this.stopper.forget();
    }
    if (!this.child) return;
    if (await stopGroup(this.child.leader, STOP_GRACE_S)) this.child.forget();
    else
      this.log.warn(`Process group ${this.group} did not end. If it runs as another user, add server.stop.`);
    await this.flushOutput();
    const { url } = this.launch;
    if (!(await waitUntil(async () => !(await isListening(url)), FREE_TIMEOUT_S))) {
      this.log.warn(
        `${showUrl(url)} still answers after its server was stopped. For Docker or systemd, add server.stop.`,
      );
    }
    if (!(await waitUntil(() => this.isGpuMemoryFree(), FREE_TIMEOUT_S))) {
      this.log.warn(
        `GPU memory is still in use ${FREE_TIMEOUT_S} s after the server stopped. See nvidia-smi for what holds it.`,
      );
    }
  }

  async lastWords(): Promise<string> {
    await this.flushOutput();
    const { outputPath } = this.launch;
    const lines = withFile(outputPath, "r", 0, (fd) => tailOf(fd, 1500))
      .trim()
      .split("\n")
      .slice(-6);
    return lines[0] ? `Its output, in ${outputPath}, ends:\n  ${lines.join("\n  ")}` : "It printed nothing.";
  }

  /** Returns the time at which the command was let go. */
  private spawn(): number {
    const { settings, outputPath, secrets } = this.launch;
    const fd = openSync(outputPath, "a");
    const [node = "", ...script] = ownScript("server/scrub-relay.js");
    const relay =
      secrets.length > 0 ? spawn(node, script, { stdio: ["pipe", fd, "ignore"], detached: true }) : undefined;
    try {
      relay?.unref();
      relay?.stdin?.on("error", () => {}).write(`${JSON.stringify(secrets)}\n`);
      this.relayEnded = relay && once(relay, "exit").catch(() => {});
      // Passed as a descriptor, or execa would carry the output through this process.
      const sink = relay ? (relay.stdin as unknown as { _handle: { fd: number } })._handle.fd : fd;
      this.child = startGroup(
        settings.command,
        { env: settings.env, ...outputTo(sink) },
        this.journal.track(),
      );
    } finally {
      relay?.stdin?.destroy();
      closeSync(fd);
    }
    this.child.subprocess.stdin?.end();
    void this.child.subprocess.then((result) => {
      this.exit = exitText(result);
    });
    return now();
  }

  private async flushOutput(): Promise<void> {
    const patience = new AbortController();
    await Promise.race([this.relayEnded, sleep(1, patience.signal).catch(() => {})]);
    patience.abort();
  }

  private gpuMemory(): Promise<(number | null)[]> {
    return Promise.all(
      this.launch.gpus.map(({ smi, uuid }) => smi.number(uuid, "memory.used").catch(() => null)),
    );
  }

  private async isGpuMemoryFree(): Promise<boolean> {
    const used = await this.gpuMemory();
    return this.memoryBefore.every(
      (before, at) => before === null || (used[at] ?? 0) <= before + MEMORY_SLACK_MIB,
    );
  }
}
