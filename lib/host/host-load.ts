import type { RoundLine } from "../schema/round-line.js";
import { now } from "../util/clock.js";
import { ensure, sumOf } from "../util/collections.js";
import { portOf } from "../util/url.js";
import { findListener } from "./listeners.js";
import { allProcesses, cpuSecondsOf, GROUP, PARENT, readProc, statOf, TICKS_A_SECOND } from "./processes.js";

export type HostFigures = Pick<RoundLine, keyof RoundLine & `host_${string}`>;

const UNKNOWN: HostFigures = {
  host_cores: null,
  host_busy_cores: null,
  host_other_cores: null,
  host_pressure_pct: null,
  host_run_queue: null,
};
/** The kernel counts in ticks, which say little about a shorter round. */
const SHORTEST_S = 0.5;
/** The columns of a core in /proc/stat, but for idle and iowait. Time that a hypervisor took counts as busy. */
const BUSY_COLUMNS = [1, 2, 3, 6, 7, 8];

/**
 * How busy the machine was in a round, from the kernel's counters at its two ends. They cost a round nothing,
 * and lose nothing on a machine that is too busy to run a sampler.
 */
export class HostLoad {
  /** By port: the process that listens there, or null if it is hidden from this user. */
  private readonly listeners = new Map<number, number | null>();
  private family = { key: "", t: 0, pids: [] as number[] };

  /**
   * Call it as a round starts, and call what it returns as the round ends. `url` is null for a server that is elsewhere.
   * `ours` are the run's processes, each with the group that it leads.
   */
  from(url: string | null, serverGroup?: number, ours: number[] = []): () => HostFigures {
    if (!url || !readProc("stat")) return () => UNKNOWN;
    const listener = serverGroup ?? this.listenerAt(portOf(new URL(url)));
    const cores = coresOf(listener ?? process.pid);
    const read = () => ({
      ...countersOf(cores),
      ownS: this.ownSeconds(listener, [serverGroup, ...ours]),
    });
    const start = read();
    return () => {
      if (cores.length === 0) return UNKNOWN;
      if (now() - start.t < SHORTEST_S)
        return {
          ...UNKNOWN,
          host_cores: cores.length,
          host_run_queue: Math.min(start.runnable, countersOf(cores).runnable),
        };
      const end = read();
      const perSecond = (name: "busyS" | "ownS" | "waitingS"): number =>
        (end[name] - start[name]) / (end.t - start.t);
      const busy = Math.min(cores.length, perSecond("busyS"));
      return {
        host_cores: cores.length,
        host_busy_cores: busy,
        host_other_cores: listener === null ? null : Math.max(0, busy - Math.max(0, perSecond("ownS"))),
        host_pressure_pct: Number.isNaN(end.waitingS) ? null : 100 * perSecond("waitingS"),
        host_run_queue: Math.min(start.runnable, end.runnable),
      };
    };
  }

  /** False where a process outside the group answers at `url`, as for a server in a container. Null if unknown. */
  isServedBy(url: string, group: number | undefined): boolean | null {
    if (group === undefined || !readProc("stat")) return null;
    const listener = this.listenerAt(portOf(new URL(url)));
    return listener !== null && Number(statOf(listener)?.[GROUP]) === group;
  }

  private listenerAt(port: number): number | null {
    if (statOf(this.listeners.get(port) ?? 0) === null && this.listeners.get(port))
      this.listeners.delete(port);
    return ensure(this.listeners, port, () => findListener(port));
  }

  /** The CPU time of this process, of the groups, and of the listener with all that it started. */
  private ownSeconds(listener: number | null, groups: (number | undefined)[]): number {
    const key = [listener, groups].join();
    // Reading every process costs more than a short round does.
    if (key !== this.family.key || now() - this.family.t > SHORTEST_S)
      this.family = { key, t: now(), pids: familyOf(listener, groups) };
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6 + sumOf(this.family.pids, (pid) => cpuSecondsOf(statOf(pid)));
  }
}

function countersOf(cores: number[]) {
  const stat = readProc("stat") ?? "";
  const rows = stat.split("\n").map((line) => line.split(" "));
  const names = new Set(cores.map((core) => `cpu${core}`));
  const own = rows.filter(([name = ""]) => names.has(name));
  return {
    t: now(),
    busyS: sumOf(own, (row) => sumOf(BUSY_COLUMNS, (column) => Number(row[column] ?? 0))) / TICKS_A_SECOND,
    waitingS: Number(/^some .*total=(\d+)/.exec(readProc("pressure/cpu") ?? "")?.[1]) / 1e6,
    // One of them is the reader.
    runnable: Math.max(0, Number(/^procs_running (\d+)/m.exec(stat)?.[1] ?? 0) - 1),
  };
}

function coresOf(pid: number): number[] {
  const ranges = /^Cpus_allowed_list:\s*(\S+)/m.exec(readProc(`${pid}/status`) ?? "")?.[1]?.split(",") ?? [];
  const online = readProc("stat") ?? "";
  return ranges
    .flatMap((range) => {
      const [first = 0, last = first] = range.split("-").map(Number);
      return Array.from({ length: last - first + 1 }, (_, at) => first + at);
    })
    .filter((core) => online.includes(`\ncpu${core} `));
}

function familyOf(listener: number | null, groups: (number | undefined)[]): number[] {
  const stats = new Map(allProcesses().map((pid) => [pid, statOf(pid) ?? []]));
  const descends = (pid: number): boolean =>
    pid === listener || (pid > 1 && descends(Number(stats.get(pid)?.[PARENT])));
  // A program that holds a server and also started us may have started anything.
  const isOfServer = descends(process.pid) ? (pid: number) => pid === listener : descends;
  const own = [...stats].filter(
    ([pid, stat]) => isOfServer(pid) || groups.includes(pid) || groups.includes(Number(stat[GROUP])),
  );
  return own.map(([pid]) => pid).filter((pid) => pid !== process.pid);
}
