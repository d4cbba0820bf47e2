import type { StreamLine } from "../schema/stream-line.js";
import { sleep } from "../util/wait.js";
import { CacheEvidence, type CacheTraits, type Miss, type Served } from "../workload/cache-miss.js";
import type { Client } from "./client.js";
import type { Sequel } from "./desk.js";

/** The round after which a pair may be sent. */
interface Host {
  readonly client: Client;
  readonly stopped: boolean;
  readonly beforeOwnRequests: (() => Promise<unknown>) | undefined;
}

/** Says of one cell's later turns why the cache missed. */
export class CacheWatch {
  private readonly evidence: CacheEvidence;

  /** `restS` keeps a request of its own out of a power sensor's readings of the rounds. */
  constructor(
    traits: CacheTraits,
    private readonly restS: number,
  ) {
    this.evidence = new CacheEvidence(traits);
  }

  /** Fills the line in, or returns what does so once the round's last stream has ended. */
  judge(
    line: StreamLine,
    sequel: Sequel | undefined,
    round: Host,
  ): (() => Promise<Miss | undefined>) | undefined {
    const { evidence } = this;
    evidence.isCounted ||= line.cached_tokens !== null;
    if (!sequel || !line.ok || !line.prompt_tokens) return undefined;
    const served = { ...sequel, prompt: line.prompt_tokens, cached: line.cached_tokens ?? 0 };
    evidence.note(served);
    if (!evidence.isOpen(served)) return void Object.assign(line, evidence.missOf(served));
    return async () => {
      if (evidence.needsPair(served) && !round.stopped) await this.sendPair(served, round);
      return evidence.missOf(served);
    };
  }

  private async sendPair(like: Served, { client, beforeOwnRequests }: Host): Promise<void> {
    const rest = () => sleep(this.restS, client.signal).catch(() => {});
    await Promise.all([beforeOwnRequests?.(), rest()]);
    await this.evidence.sendPair(like, (messages) =>
      client.ask({ messages, maxTokens: 1 }, { stream: false, client: "wire" }),
    );
    await rest();
  }
}
