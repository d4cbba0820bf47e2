import type { Measured } from "../protocols/meter.js";
import type { StreamLine } from "../schema/stream-line.js";
import { sleep } from "../util/wait.js";
import { CacheEvidence, LONG_PAUSE_S, type Miss, type Recurrence } from "../workload/cache-miss.js";
import { prefixed } from "../workload/cell-prompts.js";
import { marker } from "../workload/prompt.js";
import type { Request } from "../workload/request.js";
import type { Client } from "./client.js";
import type { ServerKind } from "./server-kind.js";

/** A later turn of a session, and how to send it again with the turn before it. */
export interface Sequel {
  recurrence: Recurrence;
  /** The round's `traffic` as the turn before was sent, and when that ended. */
  traffic: number;
  tEnd: number;
  pair(): [Request, Request];
}

/** Says of one cell's later turns why the cache missed. */
export class CacheWatch {
  private readonly evidence: CacheEvidence;
  private hasCounted = false;
  private pairing: Promise<void> | undefined;

  /** `restS` keeps a request of its own out of a power sensor's readings of the rounds. */
  constructor(
    kind: ServerKind,
    private readonly restS: number,
  ) {
    this.evidence = new CacheEvidence(kind.cachesByToken);
  }

  /** Fills the line in, or returns what does so once the round's last stream has ended. */
  judge(
    line: StreamLine,
    sequel: Sequel | undefined,
    hadCompany: boolean,
    client: Client,
  ): (() => Promise<Miss>) | undefined {
    // Some servers leave the count out where it is 0.
    this.hasCounted ||= line.cached_tokens !== null;
    if (!sequel || !line.ok || !line.prompt_tokens || !this.hasCounted) return undefined;
    const { evidence } = this;
    const served = {
      recurrence: sequel.recurrence,
      prompt: line.prompt_tokens,
      cached: line.cached_tokens ?? 0,
      wasInterrupted: hadCompany || line.t_send - sequel.tEnd >= LONG_PAUSE_S,
    };
    evidence.note(served);
    if (!evidence.isOpen(served)) return void Object.assign(line, evidence.missOf(served));
    return async () => {
      if (evidence.needsPair(served))
        this.pairing ??= this.sendPair(client, sequel).catch(() => evidence.notePair(undefined));
      await this.pairing;
      return evidence.missOf(served);
    };
  }

  private async sendPair(client: Client, { recurrence, pair }: Sequel): Promise<void> {
    await sleep(this.restS, client.signal);
    const salt = marker();
    let second: Measured = {};
    for (const request of pair())
      second = await client.ask(
        { ...request, messages: prefixed(request.messages, 0, salt), maxTokens: 1 },
        { stream: false, client: "wire" },
      );
    const { prompt_tokens: prompt, cached_tokens: cached } = second;
    this.evidence.notePair(
      prompt ? { recurrence, prompt, cached: cached ?? 0, wasInterrupted: false } : undefined,
    );
    await sleep(this.restS, client.signal);
  }
}
