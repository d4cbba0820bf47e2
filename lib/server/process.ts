import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { hostname } from "node:os";
import type { Writable } from "node:stream";
import { stateFolder } from "../host/cleanup/journal.js";
import type { JournalKeeper } from "../host/cleanup/journal-keeper.js";
import { type Child, type CommandSpec, exitText, runCommand, startGroup, tailOf } from "../host/command.js";
import type { Assignment } from "../host/gpu/assigner.js";
import { acquireLock } from "../host/lock.js";
import { isListening } from "../host/ports.js";
import { isGroupAlive, ownScript, stopGroup } from "../host/processes.js";
import type { ServerSettings } from "../plan/cell.js";
import type { Client } from "../send/client.js";
import { GiveUp } from "../send/failures.js";
import { now } from "../util/clock.js";
import type { Log } from "../util/log.js";
import { randomId } from "../util/random.js";
import { withFile } from "../util/replace-file.js";
import { isOnThisMachine, portOf, showUrl } from "../util/url.js";
import { waitUntil, within } from "../util/wait.js";
import { isHealthy } from "./health.js";

const STOP_GRACE_S = 10;
const STOP_COMMAND_TIMEOUT_S = 120;
const FREE_TIMEOUT_S = 30;
const MEMORY_SLACK_MIB = 256;

export interface ProcessSetup {
  /** Has the arm's settings and the server's address, and asks whether it is ready. */
  client: Client;
  assignment: Assignment;
  outputPath: string;
  secrets: string[];
  journal: JournalKeeper;
}

/** One start of a server that this run manages. */
export class ServerProcess {
  readonly id = randomId("start");
  /** From spawn to ready. */
  startMs: number | null = null;
  private child: Child | undefined;
  private releasePort: (() => void) | undefined;
  private exit: string | null = null;
  private relayEnded: Promise<unknown> | undefined;
  private stopper: { command: CommandSpec; forget(): void } | undefined;
  private memoryBefore: (number | null)[] = [];
  private readonly settings: ServerSettings;
  private readonly url: string;

  constructor(
    private readonly setup: ProcessSetup,
    private readonly log: Log,
  ) {
    this.settings = serverSettings(setup.client, setup.assignment);
    this.url = setup.client.settings.url;
  }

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

  async stop(): Promise<void> {
    await this.end().finally(this.releasePort);
  }

  /** Resolves when it is ready. Call `stop` however this ends. */
  async start(): Promise<void> {
    const { settings, url } = this;
    const { client } = this.setup;
    const { signal } = client;
    await this.claimPort(signal);
    this.memoryBefore = await this.gpuMemory();
    if (settings.stop) {
      const command = { argv: settings.stop, env: settings.env, timeoutS: STOP_COMMAND_TIMEOUT_S };
      this.stopper = { command, forget: this.setup.journal.record({ kind: "stop", command }) };
    }
    const started = this.spawn();
    const hasSettled = async () => this.death !== null || (await isHealthy(client));
    const settled = await waitUntil(hasSettled, settings.ready_timeout_s, signal);
    if (settled && this.death === null) {
      this.startMs = (now() - started) * 1000;
      return;
    }
    const cause =
      this.death ??
      `was not ready at ${showUrl(url)} within ${settings.ready_timeout_s} s (see url and server.ready_timeout_s)`;
    throw new GiveUp("server", `the server ${settings.command[0]} ${cause}. ${await this.lastWords()}`);
  }

  /** Two runs that start servers at once would both find the port free, and one would measure the other's. */
  private async claimPort(signal: AbortSignal): Promise<void> {
    const url = new URL(this.url);
    const host = isOnThisMachine(url.href) ? hostname() : url.hostname;
    const name = `port-${host}-${portOf(url)}`.replace(/[^\w-]/g, "_");
    const remedy = 'Stop it, give the server another port, or remove "server" to measure it.';
    const refuse = () =>
      new GiveUp("server", `something already holds the port of ${showUrl(url)}. ${remedy}`);
    this.releasePort = await acquireLock(stateFolder(), name, {
      guard: this.setup.journal.guard,
      signal,
      refuse,
    });
    if (await isListening(this.url)) throw refuse();
  }

  private async end(): Promise<void> {
    if (this.stopper) {
      const { failure, output } = await runCommand(this.stopper.command, this.setup.journal.track());
      if (failure) this.log.warn(`server.stop ${failure}: ${output.slice(-400)}`);
      this.stopper.forget();
    }
    if (!this.child) return;
    if (await stopGroup(this.child.leader, STOP_GRACE_S)) this.child.forget();
    else
      this.log.warn(`Process group ${this.group} did not end. If it runs as another user, add server.stop.`);
    await within(1, this.relayEnded);
    const { url } = this;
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

  private async lastWords(): Promise<string> {
    await within(1, this.relayEnded);
    const { outputPath } = this.setup;
    const tail = withFile(outputPath, "r", 0, (fd) => tailOf(fd, 1500));
    const lines = tail.trim().split("\n").slice(-6);
    return lines[0] ? `Its output, in ${outputPath}, ends:\n  ${lines.join("\n  ")}` : "It printed nothing.";
  }

  /** Returns the time at which the command was let go. */
  private spawn(): number {
    const { settings } = this;
    const { outputPath, secrets } = this.setup;
    const fd = openSync(outputPath, "a");
    const [node = "", ...script] = ownScript("server/scrub-relay.js");
    const relay =
      secrets.length > 0 ? spawn(node, script, { stdio: ["pipe", fd, "ignore"], detached: true }) : undefined;
    try {
      relay?.unref();
      relay?.stdin?.on("error", () => {}).write(`${JSON.stringify(secrets)}\n`);
      this.relayEnded = relay && once(relay, "exit").catch(() => {});
      const sink = relay ? (relay.stdin as Writable & { _handle: { fd: number } })._handle.fd : fd;
      this.child = startGroup(
        settings.command,
        { env: settings.env, stdout: sink, stderr: sink },
        this.setup.journal.track(),
      );
    } finally {
      relay?.stdin?.destroy();
      closeSync(fd);
    }
    this.child.subprocess.stdin?.end();
    void this.child.ended.then((result) => {
      this.exit = exitText(result);
    });
    return now();
  }

  private gpuMemory(): Promise<(number | null)[]> {
    const { gpus, simulatedIn } = this.setup.assignment;
    // The built-in GPU's memory is free the moment that its server ends.
    return Promise.all(
      (simulatedIn ? [] : gpus).map(({ smi, uuid }) => smi.number(uuid, "memory.used").catch(() => null)),
    );
  }

  private async isGpuMemoryFree(): Promise<boolean> {
    const used = await this.gpuMemory();
    return this.memoryBefore.every(
      (before, at) => before === null || (used[at] ?? 0) <= before + MEMORY_SLACK_MIB,
    );
  }
}

function serverSettings(
  { settings, backend }: Client,
  { gpus, simulatedIn, areInherited }: Assignment,
): ServerSettings {
  const { server, sim, gpu } = settings;
  const url = new URL(settings.url);
  if (!server) {
    const setup = { port: Number(url.port), options: sim ?? {}, gpu_dir: simulatedIn };
    const command = [...ownScript("simulator/entry.js"), JSON.stringify(setup)];
    const ready_timeout_s = 60 + (sim?.start_ms ?? 0) / 1000;
    // It speaks no TLS, and reading certificates would be a fifth of its start.
    return { command, env: { NODE_EXTRA_CA_CERTS: "" }, stop: null, ready_timeout_s, max_restarts: 3 };
  }
  const implied = { ...backend.serverEnv?.(url) };
  // vLLM up to 0.22 crashes on a UUID, and only in this order does CUDA number cards as nvidia-smi does.
  if (gpu && gpus.length > 0 && !areInherited && !("CUDA_VISIBLE_DEVICES" in server.env)) {
    implied.CUDA_VISIBLE_DEVICES = gpus.map(({ record }) => record.index).join(",");
    implied.CUDA_DEVICE_ORDER = "PCI_BUS_ID";
  }
  return { ...server, env: { ...implied, ...server.env } };
}
