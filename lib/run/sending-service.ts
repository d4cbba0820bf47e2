import { setMaxListeners } from "node:events";
import type { Channel } from "../host/channel.js";
import { Secrets } from "../plan/secrets.js";
import { Client, stampsProblem } from "../send/client.js";
import type { Assignment, SendingWorker } from "../send/crew.js";
import type { Desk, Job, Order, SenderOutcome } from "../send/desk.js";
import { LineFormat } from "../send/lines.js";
import { rehearse } from "../send/rehearsal.js";
import { Sender } from "../send/sender.js";
import type { ServerKind } from "../send/server-kind.js";
import { BACKENDS } from "../server/kinds/index.js";
import { UsageError } from "../util/errors.js";
import type { Sizes } from "../workload/cell-prompts.js";
import { Writer, type WriterData } from "../workload/writer.js";

/** A worker's side of `Crew`. */
export class SendingService implements SendingWorker {
  private stopper = new AbortController();
  private sizes: Sizes = {};
  private last: { client: Client; pool: number } | undefined;
  private sender: Sender | undefined;

  constructor(private readonly channel: Channel) {}

  async prepare(assignment: Assignment): Promise<string | null> {
    const client = this.clientOf(assignment);
    const { settings, backend, signal, links } = client;
    const noStamps = await stampsProblem([{ settings }]);
    if (noStamps) throw new UsageError(noStamps);
    const format = new LineFormat([settings], { run_id: "", launch_id: "" }, new Secrets([]));
    await rehearse(settings, settings.concurrency ?? Number.POSITIVE_INFINITY, backend, format, signal);
    const link = await client.connect();
    links.closeAll();
    return "kind" in link ? link.message : null;
  }

  onSizes(frame: number | undefined, writer: WriterData | undefined): void {
    this.sizes = { frame, writer: writer ? Writer.of(writer) : undefined };
  }

  send(assignment: Assignment, job: Job): Promise<SenderOutcome> {
    this.sender = new Sender(this.clientOf(assignment), this.sizes, job, this.channel.remote<Desk>());
    return this.sender.run();
  }

  onOrder(order: Order): void {
    this.sender?.halt();
    if (order === "abort") this.stopper.abort();
  }

  private clientOf({ settings, pool }: Assignment): Client {
    const { last } = this;
    const previous = last?.pool === pool && !this.stopper.signal.aborted ? last.client : undefined;
    if (this.stopper.signal.aborted) this.stopper = new AbortController();
    setMaxListeners(0, this.stopper.signal);
    const client = new Client(
      settings,
      BACKENDS[settings.backend] as ServerKind,
      this.stopper.signal,
      previous,
    );
    if (client.links !== last?.client.links) last?.client.links.closeAll();
    this.last = { client, pool };
    return client;
  }
}
