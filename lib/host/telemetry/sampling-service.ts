import { now } from "../../util/clock.js";
import { describeError } from "../../util/errors.js";
import { sleep } from "../../util/wait.js";
import type { Channel } from "../channel.js";
import type { Sample, Source, Tell } from "./source.js";
import { type SamplerListener, SOURCES, type Watch } from "./sources.js";

/** How often a source with nothing to watch looks for something. */
const RESTING_HZ = 10;

/** Queries that fall just as the sensor refreshes see some readings twice, and miss others. A reading seen twice shows that. */
class SensorPhase {
  private recent: Sample["power_w"][] = [];

  isAtRefresh(sample: Sample | undefined): boolean {
    if (sample?.kind !== "gpu" || !sample.blur_ms) return false;
    this.recent = [sample.power_w, ...this.recent.slice(0, 4)];
    // Among readings that otherwise all differ, or it is only a steady draw.
    const isTwice = this.recent[0] === this.recent[1] && new Set(this.recent).size === 4;
    if (isTwice) this.recent = [];
    return isTwice;
  }
}

/** A worker in the role of a sampler. It samples what it was last told to watch. */
export class SamplingService {
  private watch: Watch = { hz: 0, idle: false };
  private readonly listener: SamplerListener;

  constructor(channel: Channel) {
    this.listener = channel.remote<SamplerListener>();
    for (const name of Object.keys(SOURCES)) void this.keepSampling(name as keyof typeof SOURCES);
  }

  onWatch(watch: Watch): void {
    this.watch = watch;
  }

  private async keepSampling(name: keyof typeof SOURCES): Promise<never> {
    // Kept, as a source may hold a connection, or have learned what its driver lacks.
    const sources = new Map<string, Source>();
    const tell: Tell = (news) => this.listener.onNews(name, news);
    const phase = new SensorPhase();
    let [hasFailed, watched] = [false, undefined as Source | undefined];
    for (let due = now(); ; await sleep(due - now())) {
      const asked = this.watch;
      const key = JSON.stringify(asked[name]);
      if (asked[name] && !sources.has(key)) sources.set(key, SOURCES[name](asked[name] as never, tell));
      const source = sources.get(key);
      if (source !== watched) await watched?.close?.();
      const started = now();
      watched = source;
      const interval = 1 / (source ? Math.min(asked.hz, source.maxHz) : RESTING_HZ);
      try {
        const samples = (await source?.sample(interval)) ?? [];
        const timing = {
          t: (started + now()) / 2,
          interval_ms: 1000 * interval,
          late_ms: 1000 * Math.max(0, started - due),
          query_ms: 1000 * (now() - started),
        };
        const idle = asked.idle && this.watch.idle;
        if (samples.length > 0)
          this.listener.onSamples(
            name,
            samples.map((sample) => ({ ...timing, idle, ...sample })),
          );
        if (phase.isAtRefresh(samples[0])) due -= interval / 2;
      } catch (error) {
        if (!hasFailed || this.watch.idle) tell({ failure: describeError(error) });
        hasFailed = true;
      }
      // Missed turns are dropped, not made up in a burst.
      due += interval * Math.max(1, Math.floor((now() - due) / interval));
    }
  }
}
