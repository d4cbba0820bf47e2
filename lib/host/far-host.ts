import { join as joinCommand } from "shlex";
import { UsageError } from "../util/errors.js";
import { within } from "../util/wait.js";
import type { Remote } from "./channel.js";
import type { TrackGroup } from "./command.js";
import type { HostListener, HostService } from "./host.js";
import { type Offset, Worker } from "./worker.js";

/** The link to a `server_host`. When it is lost, the guard there undoes all, and a new link starts afresh. */
export class FarHost {
  readonly name: string;
  /** How far its clock is ahead, as last read. */
  offset: Offset = { offsetS: 0, boundS: 0 };
  worker: Worker<HostService> | undefined;
  /** It has locked GPUs, and may have changed them. */
  hasTaken = false;

  constructor(
    private readonly launcher: string[],
    private readonly simulatesGpu: boolean,
    private readonly listener: HostListener,
    private readonly track: TrackGroup,
    private readonly signal: AbortSignal,
  ) {
    this.name = `server_host (${joinCommand(launcher)})`;
    signal.addEventListener("abort", () => this.worker?.service.onAbort());
  }

  get host(): Remote<HostService> {
    return (this.worker as Worker<HostService>).service;
  }

  get isLinked(): boolean {
    return !!this.worker && !this.worker.lost;
  }

  /** `restart` tells the new worker what the lost one knew. */
  async link(restart: (host: Remote<HostService>) => Promise<void>): Promise<void> {
    const { listener, name, signal } = this;
    const earlier = this.worker;
    await earlier?.stop();
    const worker = new Worker<HostService>(name, this.launcher, ["host", this.simulatesGpu], this.track);
    worker.listener = {
      onLog: (level, message) => listener.onLog(level, `On ${worker.greeting.machine.host}: ${message}`),
      onSamples: (samples) =>
        listener.onSamples(
          samples.map((sample) => ({ ...sample, t: Number(sample.t) - this.offset.offsetS })),
        ),
    } satisfies HostListener;
    try {
      await within(Number.POSITIVE_INFINITY, worker.ready, signal);
      signal.throwIfAborted();
      this.worker = worker;
      if (earlier) await worker.service.outlive(earlier.greeting.process);
      await this.readClock();
      await restart(worker.service);
    } catch (error) {
      await worker.stop();
      throw error;
    }
  }

  async readClock(): Promise<Offset> {
    this.offset = await (this.worker as Worker<HostService>).offset();
    return this.offset;
  }

  /** Says where, as a remedy such as a sudoers line is for that machine. */
  readonly located = (error: unknown): never => {
    if (error instanceof UsageError && this.isLinked)
      throw new UsageError(`On ${this.worker?.greeting.machine.host}: ${error.message}`);
    throw error;
  };
}
