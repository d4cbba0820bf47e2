import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { hostname } from "node:os";
import type { Writable } from "node:stream";
import type { ServerSettings, Settings } from "../plan/cell.js";
import { Secrets } from "../plan/secrets.js";
import type { Log } from "../util/log.js";
import { MIB } from "../util/text.js";
import { isOnThisMachine, portOf, showUrl } from "../util/url.js";
import { waitUntil, within } from "../util/wait.js";
import { stateFolder } from "./cleanup/journal.js";
import type { JournalKeeper } from "./cleanup/journal-keeper.js";
import { anonymousFile, type Child, type CommandSpec, exitText, runCommand, startGroup } from "./command.js";
import type { Assignment } from "./gpu/assigner.js";
import { acquireLock } from "./lock.js";
import { isListening } from "./ports.js";
import { isGroupAlive, ownScript, stopGroup } from "./processes.js";

const STOP_GRACE_S = 10;
const STOP_COMMAND_TIMEOUT_S = 120;
const FREE_TIMEOUT_S = 30;
const MEMORY_SLACK_MIB = 256;

/** Of a server that prints more between two looks, the earlier part is left out. */
const MOST_OUTPUT_BYTES = 64 * MIB;

class PortTaken extends Error {}

export interface ServedSetup {
  settings: Pick<Settings, "server" | "sim" | "gpu"> & { url: string };
  /** What makes it listen at `url`. */
  impliedEnv: Record<string, string>;
  /** The file for its output, and what must not get there. Without one, the output comes with its state. */
  output: { path: string; secrets: string[] } | null;
}

export interface ServedState {
  /** How it ended, if it has. */
  death: string | null;
  /** The whole lines that it has printed since it was last asked. */
  output: string;
}

/** A server's process, on the machine that runs it. */
export class Served {
  private child: Child | undefined;
  private releasePort: (() => void) | undefined;
  private exit: string | null = null;
  private relayEnded: Promise<unknown> | undefined;
  private stopper: { command: CommandSpec; forget(): void } | undefined;
  private memoryBefore: (number | null)[] = [];
  /** Holds the output that has no file to go to. */
  private spool: { fd: number; taken: number } | undefined;
  private readonly settings: Launch;
  private readonly url: string;

  constructor(
    private readonly setup: ServedSetup,
    private readonly assignment: Assignment,
    private readonly journal: JournalKeeper,
    private readonly log: Log,
  ) {
    this.settings = launchOf(setup, assignment);
    this.url = setup.settings.url;
  }

  /** Resolves to its process group, or to null if the port is taken. Call `stop` however this ends. */
  async start(signal: AbortSignal): Promise<number | null> {
    const { settings } = this;
    if (!(await this.claimPort(signal))) return null;
    this.memoryBefore = await this.gpuMemory();
    if (settings.stop) {
      const command = { argv: settings.stop, env: settings.env, timeoutS: STOP_COMMAND_TIMEOUT_S };
      this.stopper = { command, forget: this.journal.record({ kind: "stop", command }) };
    }
    return this.spawn().leader.pid;
  }

  async state(): Promise<ServedState> {
    // A launcher that hands the server to Docker or systemd ends without that meaning anything.
    const handedOver =
      this.exit === exitText({ exitCode: 0 }) &&
      (this.stopper || (this.child && isGroupAlive(this.child.leader)));
    const death = handedOver ? null : this.exit;
    if (death) await within(1, this.relayEnded);
    return { death, output: this.takeOutput(death !== null) };
  }

  /** Resolves to the last of its output. */
  async stop(): Promise<string> {
    await this.end().finally(this.releasePort);
    const output = this.takeOutput(true);
    if (this.spool) closeSync(this.spool.fd);
    return output;
  }

  /** Two runs that start servers at once would both find the port free, and one would measure the other's. */
  private async claimPort(signal: AbortSignal): Promise<boolean> {
    const url = new URL(this.url);
    const host = isOnThisMachine(url.href) ? hostname() : url.hostname;
    const name = `port-${host}-${portOf(url)}`.replace(/[^\w-]/g, "_");
    const contender = { guard: this.journal.guard, signal, refuse: () => new PortTaken() };
    this.releasePort = await acquireLock(stateFolder(), name, contender).catch((error) => {
      if (!(error instanceof PortTaken)) throw error;
      return undefined;
    });
    return !!this.releasePort && !(await isListening(this.url));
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
      this.log.warn(
        `Process group ${this.child.leader.pid} did not end. If it runs as another user, add server.stop.`,
      );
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

  /** Only whole lines, as a secret must not be cut in two. */
  private takeOutput(isLast: boolean): string {
    const { spool } = this;
    if (!spool) return "";
    const { size } = fstatSync(spool.fd);
    const bytes = Buffer.alloc(Math.min(size - spool.taken, MOST_OUTPUT_BYTES));
    readSync(spool.fd, bytes, 0, bytes.length, size - bytes.length);
    const length = isLast ? bytes.length : bytes.lastIndexOf("\n") + 1;
    spool.taken = size - bytes.length + length;
    return length > 0 ? new Secrets([]).scrub(bytes.toString("utf8", 0, length)) : "";
  }

  private spawn(): Child {
    const { settings } = this;
    const { path, secrets = [] } = this.setup.output ?? {};
    const fd = path ? openSync(path, "a") : anonymousFile();
    if (fd === undefined) throw new Error("the server's output needs room in the temporary folder");
    if (!path) this.spool = { fd, taken: fstatSync(fd).size };
    const [node = "", ...script] = ownScript("host/scrub-relay.js");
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
        this.journal.track(),
      );
    } finally {
      relay?.stdin?.destroy();
      if (path) closeSync(fd);
    }
    this.child.subprocess.stdin?.end();
    void this.child.ended.then((result) => {
      this.exit = exitText(result);
    });
    return this.child;
  }

  private gpuMemory(): Promise<(number | null)[]> {
    const { gpus, simulatedIn } = this.assignment;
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

type Launch = Pick<ServerSettings, "command" | "env" | "stop">;

function launchOf(
  { settings, impliedEnv }: ServedSetup,
  { gpus, simulatedIn, areInherited }: Assignment,
): Launch {
  const { server, sim, gpu } = settings;
  const url = new URL(settings.url);
  if (!server) {
    const setup = { port: Number(url.port), options: sim ?? {}, gpu_dir: simulatedIn };
    const command = [...ownScript("simulator/entry.js"), JSON.stringify(setup)];
    // It speaks no TLS, and reading certificates would be a fifth of its start.
    return { command, env: { NODE_EXTRA_CA_CERTS: "" }, stop: null };
  }
  const implied = { ...impliedEnv };
  // vLLM up to 0.22 crashes on a UUID, and only in this order does CUDA number cards as nvidia-smi does.
  if (gpu && gpus.length > 0 && !areInherited && !("CUDA_VISIBLE_DEVICES" in server.env)) {
    implied.CUDA_VISIBLE_DEVICES = gpus.map(({ record }) => record.index).join(",");
    implied.CUDA_DEVICE_ORDER = "PCI_BUS_ID";
  }
  return { ...server, env: { ...implied, ...server.env } };
}
