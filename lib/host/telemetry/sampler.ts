import { createInterface } from "node:readline";
import type { Log } from "../../util/log.js";
import { waitUntil } from "../../util/wait.js";
import type { Custody } from "../cleanup/custody.js";
import { type Child, startGroup } from "../command.js";
import { groupEnds, ownScript, stopGroup } from "../processes.js";
import type { Notice, SamplerSetup, Watch } from "./protocol.js";

const BASELINE_SAMPLES = 3;
const BASELINE_TIMEOUT_S = 4;

/** The runner's handle on the sampler, a separate process because each spawn would block the runner's clock for milliseconds. */
export class Sampler {
  private child: Child | undefined;
  private watching: Omit<Watch, "idle"> = { hz: 0, gpus: null, server: null };
  private idleSamples = 0;
  private hasFailed = false;

  constructor(
    private readonly setup: SamplerSetup,
    private readonly custody: Custody,
    private readonly log: Log,
  ) {}

  get isWorking(): boolean {
    return this.watching.gpus !== null && !this.hasFailed;
  }

  watch(subject: Omit<Watch, "idle">): void {
    this.watching = subject.hz > 0 ? subject : { hz: 0, gpus: null, server: null };
    if (this.watching.gpus || this.watching.server) this.child ??= this.start();
    this.send(false);
  }

  /** Marks a few samples as the idle baseline. A sampler that gives none costs a short wait. */
  async takeBaseline(signal: AbortSignal): Promise<void> {
    if (!this.watching.gpus) return;
    this.idleSamples = 0;
    this.send(true);
    await waitUntil(() => this.hasFailed || this.idleSamples >= BASELINE_SAMPLES, BASELINE_TIMEOUT_S, signal);
    this.send(false);
  }

  async stop(): Promise<void> {
    if (!this.child) return;
    const { subprocess, leader, forget } = this.child;
    this.child = undefined;
    subprocess.stdin?.end();
    await groupEnds(leader, 0.3);
    await stopGroup(leader, 0);
    forget();
  }

  private send(idle: boolean): void {
    const input = this.child?.subprocess.stdin;
    if (input?.writable) input.write(`${JSON.stringify({ ...this.watching, idle } satisfies Watch)}\n`);
  }

  private start(): Child {
    const argv = [...ownScript("host/telemetry/entry.js"), JSON.stringify(this.setup)];
    const child = startGroup(argv, { stderr: "ignore" }, this.custody.enrol());
    createInterface({ input: child.subprocess.stdout as NodeJS.ReadableStream }).on("line", (line) => {
      const notice: Notice = JSON.parse(line);
      if ("failure" in notice) this.fail(notice.failure);
      else this.idleSamples++;
    });
    void child.subprocess.then(() => {
      if (this.child === child) this.fail("the sampler has ended");
    });
    return child;
  }

  private fail(reason: string): void {
    this.hasFailed = true;
    this.log.warn(`Telemetry is losing samples: ${reason}. The streams are not affected.`);
  }
}
