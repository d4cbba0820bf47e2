import { createHistogram, monitorEventLoopDelay } from "node:perf_hooks";
import type { RoundLine } from "../schema/round-line.js";
import { now } from "../util/clock.js";
import { recordOf, sumOf } from "../util/collections.js";
import { PauseWatch } from "./pause-watch.js";

const TICK_MS = 10;
/** Any client needs about this long to parse a reply and connect anew. */
const USUAL_TURN_S = 0.002;

export type ClientFigures = Pick<
  RoundLine,
  keyof RoundLine & `${"loop_lag" | "client_cpu" | "send" | "lane"}_${string}`
>;

/** Measures how busy this process is while streams are open, which is when it could make a stamp late. */
export class ClientLoad {
  readonly pauses = new PauseWatch();
  private readonly lag = monitorEventLoopDelay({ resolution: TICK_MS });
  private readonly lateness = createHistogram();
  private resumed: { t: number; cpu: NodeJS.CpuUsage } | null = null;
  private wallS = 0;
  private cpuS = 0;
  private laneIdleS: number | null = null;
  private spreadMs: number | null = null;

  resume(): void {
    this.lag.enable();
    this.pauses.start();
    this.resumed ??= { t: now(), cpu: process.cpuUsage() };
  }

  pause(): void {
    if (!this.resumed) return;
    this.lag.disable();
    this.pauses.stop();
    const { user, system } = process.cpuUsage(this.resumed.cpu);
    this.cpuS += (user + system) / 1e6;
    this.wallS += now() - this.resumed.t;
    this.resumed = null;
  }

  noteSpread(seconds: number): void {
    this.spreadMs = Math.max(this.spreadMs ?? 0, 1000 * seconds);
  }

  /** A closed loop's lane took `seconds` from one stream's end to the next one's send. */
  noteTurn(seconds: number, lanes: number): void {
    this.laneIdleS = (this.laneIdleS ?? 0) + Math.max(0, seconds - USUAL_TURN_S) / lanes;
  }

  noteLateness(seconds: number): void {
    this.lateness.record(Math.max(1, Math.round(seconds * 1e6)));
  }

  figures(): ClientFigures {
    this.pause();
    // The monitor records the time between its ticks, of which only the excess is lag.
    const lag = (nanoseconds: number): number | null =>
      this.lag.count > 0 ? Math.max(0, nanoseconds / 1e6 - TICK_MS) : null;
    return {
      loop_lag_p50_ms: lag(this.lag.percentile(50)),
      loop_lag_p99_ms: lag(this.lag.percentile(99)),
      loop_lag_max_ms: lag(this.lag.max),
      client_cpu_s: this.cpuS,
      client_cpu_pct: this.wallS > 0 ? (100 * this.cpuS) / this.wallS : 0,
      lane_idle_pct: this.laneIdleS === null ? null : (100 * this.laneIdleS) / this.wallS,
      send_spread_ms: this.spreadMs,
      send_late_p99_ms: this.lateness.count > 0 ? this.lateness.percentile(99) / 1000 : null,
    };
  }
}

/** Several senders' figures as one: their CPU time together, and otherwise the worst. */
export function worstOf(all: ClientFigures[]): ClientFigures {
  const worst = recordOf(Object.keys(all[0] ?? {}) as (keyof ClientFigures)[], (name) => {
    const known = all.flatMap((figures) => figures[name] ?? []);
    return known.length > 0 ? Math.max(...known) : null;
  });
  return { ...worst, client_cpu_s: sumOf(all, ({ client_cpu_s }) => client_cpu_s) } as ClientFigures;
}
