import { join as joinCommand } from "shlex";
import type { TrackGroup } from "../host/command.js";
import type { ProcessId } from "../host/processes.js";
import { boundOf, type Offset, Worker } from "../host/worker.js";
import type { Settings } from "../plan/cell.js";
import type { RoundLine } from "../schema/round-line.js";
import { maxOf } from "../util/collections.js";
import { isOnThisMachine, showUrl } from "../util/url.js";
import { within } from "../util/wait.js";
import type { Sizes } from "../workload/cell-prompts.js";
import type { Workload } from "../workload/workload.js";
import type { WriterData } from "../workload/writer.js";
import type { Client } from "./client.js";
import { ClientLoad } from "./client-load.js";
import type { Job, Order, Post, SenderOutcome } from "./desk.js";
import { GiveUp } from "./failures.js";
import type { RoundOutcome, RoundSetup } from "./round.js";

/** How long the word to begin may take to reach a worker, besides its round trips. */
const LEAD_S = 0.005;
/** How long a run that is stopped waits for a worker's last lines. */
const STOPPING_S = 5;

/** What a worker needs to send for a cell. */
export interface Assignment {
  /** Its headers hold the key. */
  settings: Client["settings"];
  /** Changes when the connections that are open may no longer be used. */
  pool: number;
}

/** A worker in the role of a sender. */
export interface SendingWorker {
  /** Gets ready to send, and tries one connection. Resolves to why that failed. */
  prepare(assignment: Assignment): Promise<string | null>;
  onSizes(frame: number | undefined, writer: WriterData | undefined): void;
  send(assignment: Assignment, job: Job): Promise<SenderOutcome>;
  onOrder(order: Order): void;
}

interface Member {
  worker: Worker<SendingWorker>;
  /** What it has been told. */
  url?: string;
  sizes?: Sizes;
}

export type CrewFigures = Pick<RoundLine, "workers" | "clock_bound_ms">;

/** The workers of one value of `workers`. Each is started when it is first needed, and again after it was lost. */
export class Crew {
  private readonly members: (Member | undefined)[] = [];

  constructor(
    private readonly launchers: NonNullable<Settings["workers"]>,
    private readonly track: TrackGroup,
    private readonly signal: AbortSignal,
  ) {}

  get processes(): ProcessId[] {
    return this.members.flatMap((member) => member?.worker.greeting?.process ?? []);
  }

  async start(): Promise<void> {
    const starting = this.launchers.map(async (launcher, at) => {
      const earlier = this.members[at]?.worker;
      if (earlier?.lost) await earlier.stop();
      if (!earlier || earlier.lost) {
        const name = `worker ${at}${launcher.length > 0 ? ` (${joinCommand(launcher)})` : ""}`;
        this.members[at] = { worker: new Worker(name, launcher, ["sender", null], this.track) };
      }
      await this.members[at]?.worker.ready;
    });
    await within(Number.POSITIVE_INFINITY, Promise.all(starting), this.signal);
    this.signal.throwIfAborted();
  }

  /** Sees that every worker reaches the server, or its failures would count as the server's. */
  async prepare(client: Client): Promise<Member[]> {
    await this.start();
    const { url } = client.settings;
    const members = this.members as Member[];
    const preparing = members.map(async (member) => {
      const { worker } = member;
      if (member.url === url) return;
      if (isOnThisMachine(url) && !worker.isHere)
        throw new GiveUp(
          "arm",
          `${worker.name} is on another machine, where ${showUrl(url)} is not this server. Give url the server's host name.`,
        );
      const failure = await worker.service.prepare(assignmentOf(client));
      if (failure)
        throw new GiveUp(
          "arm",
          `${worker.name} cannot reach the server: ${failure}. Every worker must reach url, and trust its certificate.`,
          false,
        );
      member.url = url;
    });
    await within(Number.POSITIVE_INFINITY, Promise.all(preparing), this.signal);
    this.signal.throwIfAborted();
    return members;
  }

  /** Has `run` send a round from its workers, between two readings of their clocks. */
  async send(
    client: Client,
    { shape, lanes, sizes }: Workload,
    run: (crew: Pick<RoundSetup, "posts" | "pauses">) => Promise<RoundOutcome>,
  ): Promise<RoundOutcome & { crewFigures: CrewFigures }> {
    const members = (await this.prepare(client)).slice(0, shape === "schedule" ? undefined : lanes);
    const offsets = () => Promise.all(members.map(({ worker }) => worker.offset()));
    for (const member of members.filter((each) => each.sizes !== sizes)) {
      member.worker.service.onSizes(sizes.frame, sizes.writer?.data);
      member.sizes = sizes;
    }
    const before = await offsets();
    const own = new ClientLoad();
    own.resume();
    const posts = members.map(({ worker }, at) => postOf(worker, at, client, before[at] as Offset));
    const outcome = await run({ posts, pauses: own.pauses }).finally(() => own.pause());
    if (outcome.counts.failed > 0 && !outcome.counts.server_lost) await requireReach(members, client);
    const bounds = (await offsets()).map((after, at) => boundOf(before[at] as Offset, after));
    outcome.clientFigures.client_cpu_s += own.figures().client_cpu_s;
    return {
      ...outcome,
      pause: outcome.pause ?? own.pauses.pause,
      crewFigures: { workers: members.length, clock_bound_ms: 1000 * maxOf(bounds, Number) },
    };
  }

  async stop(): Promise<void> {
    await Promise.all(this.members.splice(0).map((member) => member?.worker.stop()));
  }
}

/** Failures are not the server's where the coordinator reaches it, and a worker no longer does. */
async function requireReach(members: Member[], client: Client): Promise<void> {
  const failures = await Promise.all(
    members.map(({ worker }) => worker.service.prepare(assignmentOf(client))),
  );
  const at = failures.findIndex(Boolean);
  if (at >= 0) throw (members[at] as Member).worker.lose(`could no longer reach the server: ${failures[at]}`);
}

const assignmentOf = ({ settings, address, links }: Client): Assignment => ({
  settings: { ...settings, api_key_env: null, headers: address.headers },
  pool: links.generation,
});

function postOf(
  worker: Worker<SendingWorker>,
  index: number,
  client: Client,
  { offsetS, boundS }: Offset,
): Post {
  let impatience: NodeJS.Timeout | undefined;
  return {
    fields: { worker: index, host: worker.greeting.machine.host },
    leadS: LEAD_S + 4 * boundS,
    send(job, desk) {
      worker.listener = desk;
      return worker.service
        .send(assignmentOf(client), { ...job, offsetS })
        .finally(() => clearTimeout(impatience));
    },
    order(order) {
      worker.service.onOrder(order);
      if (client.signal.aborted)
        impatience ??= setTimeout(() => worker.lose("did not stop"), 1000 * STOPPING_S).unref();
    },
  };
}
