import { now } from "../util/clock.js";
import type { Link } from "./link.js";

/** Under the 5 s after which many servers close an idle connection, perhaps just as it is used. */
export const MAX_IDLE_S = 4;
const MAX_DIALLING = 64;
/** About what opening one socket costs this thread. */
const DIAL_COST_MS = 0.5;

let generations = 0;

/** Opens connections, keeps those that may be reused, and closes them all at once when asked. */
export class Links {
  /** Changes when all are closed, so that those who keep connections in its place can do the same. */
  generation = generations++;
  private readonly busy = new Set<Link>();
  private idle: { link: Link; since: number }[] = [];
  private readonly waiting: (() => void)[] = [];
  private dialling = 0;
  private fastestMs = Number.POSITIVE_INFINITY;
  private diallingLimit = 1;

  constructor(
    private readonly open: () => Promise<Link>,
    private readonly reuse: boolean,
    private readonly isSecure: boolean,
  ) {}

  async take(): Promise<Link> {
    const link = this.takeIdle() ?? (await this.dial());
    this.busy.add(link);
    return link;
  }

  giveBack(link: Link): void {
    this.busy.delete(link);
    if (this.reuse && link.usable) this.idle.push({ link, since: now() });
    else link.close();
  }

  /** For a pause, or the end. Open exchanges end as aborted. */
  closeAll(): void {
    for (const link of [...this.busy, ...this.idle.map((entry) => entry.link)]) link.close();
    this.idle = [];
    this.generation = generations++;
  }

  private takeIdle(): Link | undefined {
    for (let entry = this.idle.pop(); entry; entry = this.idle.pop()) {
      if (entry.link.usable && now() - entry.since < MAX_IDLE_S) return entry.link;
      entry.link.close();
    }
    return undefined;
  }

  /** No more handshakes at once than the round trip hides, or connect_ms would measure this thread. */
  private async dial(): Promise<Link> {
    if (this.dialling >= this.diallingLimit) await new Promise<void>((resolve) => this.waiting.push(resolve));
    else this.dialling++;
    // One handshake that hangs must not hold up the others for long.
    const impatience = setTimeout(() => this.allow(MAX_DIALLING), 1000);
    try {
      const start = now();
      const link = await this.open();
      // TLS adds round trips and the server's own work, in which others can dial.
      const waitedMs = this.isSecure ? 1000 * (now() - start) : (link.connectMs ?? 0);
      this.fastestMs = Math.min(this.fastestMs, waitedMs);
      this.diallingLimit = Math.min(MAX_DIALLING, Math.ceil(this.fastestMs / DIAL_COST_MS) || 1);
      return link;
    } finally {
      clearTimeout(impatience);
      this.dialling--;
      this.allow(this.diallingLimit);
    }
  }

  private allow(limit: number): void {
    this.diallingLimit = limit;
    while (this.dialling < limit && this.waiting.length > 0) {
      this.dialling++;
      this.waiting.shift()?.();
    }
  }
}
