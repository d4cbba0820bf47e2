import { bestBy, groupBy, keyOf, unique } from "../util/collections.js";
import type { SummarizedCell } from "./cell-summary.js";
import type { ArmRef } from "./labels.js";
import { settingEntries } from "./settings.js";

export interface SweepPoint extends ArmRef {
  /** For an arm that asked for no cap, the limit that the card enforced. */
  power_cap_w: number;
  /** This and `j_per_token` are null for speech; the two audio figures are null for text. */
  output_tok_s: number | null;
  audio_s_per_s: number | null;
  mean_w: number | null;
  j_per_token: number | null;
  j_per_audio_s: number | null;
  cap_binding: boolean | null;
}

/** Arms that differ only in their power cap, under one workload. */
export interface Sweep {
  cell: string;
  arms: string[];
  /** The least energy for its output; null unless at least two caps have an energy figure. */
  best_efficiency_cap_w: number | null;
  /** The lowest cap whose total throughput is at least 95% of the best. */
  lowest_cap_within_5pct_w: number;
  best_throughput_cap_w: number;
  points: SweepPoint[];
}

export const throughputOf = (point: Pick<SweepPoint, "output_tok_s" | "audio_s_per_s">): number =>
  point.output_tok_s ?? point.audio_s_per_s ?? 0;
export const energyOf = (point: SweepPoint): number | null => point.j_per_token ?? point.j_per_audio_s;

type Group = [SummarizedCell, ...SummarizedCell[]];

/** Reads the cells' findings, so it comes after them. */
export function sweepsOf(cells: SummarizedCell[]): Sweep[] {
  const alike = (cell: SummarizedCell) =>
    keyOf(cell.cell, cell.simulated, settingEntries(cell.settings, ["power_cap_w"]));
  return groupBy(cells.filter(isUsable), alike)
    .flatMap(byRun)
    .flatMap((group) => (hasDistinctCaps(group) ? [group] : groupBy(group, nameWithoutCap)))
    .map((group) =>
      hasDistinctCaps(group) ? group : group.filter((cell) => cell.settings.power_cap_w !== null),
    )
    .filter((group) => group.length > 1 && hasDistinctCaps(group))
    .filter((group) => group.some((cell) => cell.settings.power_cap_w !== null))
    .map(sweepFrom);
}

const capOf = ({ summary }: SummarizedCell): number | null =>
  summary.power_cap_w ?? summary.power?.gpus[0]?.enforced_limit_w ?? null;

const isUsable = (cell: SummarizedCell): boolean =>
  capOf(cell) !== null &&
  throughputOf(cell.summary) > 0 &&
  !cell.summary.findings.some(({ code }) => code === "cap_changed");

// Whoever sets caps by hand makes one run a cap; those runs form a sweep when they share a machine.
function byRun(cells: Group): Group[] {
  const runs = groupBy(cells, (cell) => cell.run_id);
  const machine = (cell: SummarizedCell) => keyOf([...cell.hosts], cell.rounds[0]?.line?.gpu_uuids);
  const singles = runs.filter((run) => run.length === 1).flat();
  return [...runs.filter((run) => run.length > 1), ...groupBy(singles, machine)];
}

const hasDistinctCaps = (cells: SummarizedCell[]): boolean =>
  unique(cells.map(capOf)).length === cells.length;

// Two arms at one cap differ in something that lines do not hold, such as the server's command.
function nameWithoutCap({ arm, settings }: SummarizedCell): string {
  const at = arm.lastIndexOf(String(settings.power_cap_w));
  return at < 0 ? "" : arm.slice(0, at) + arm.slice(at + String(settings.power_cap_w).length);
}

function sweepFrom(cells: SummarizedCell[]): Sweep {
  const points = cells.map(pointOf).sort((a, b) => a.power_cap_w - b.power_cap_w);
  const fastest = bestBy(points, throughputOf) as SweepPoint;
  const isNearlyAsFast = (point: SweepPoint) => throughputOf(point) >= 0.95 * throughputOf(fastest);
  const measured = points.filter((point) => energyOf(point) !== null);
  const thriftiest = bestBy(measured.length > 1 ? measured : [], (point) => -(energyOf(point) as number));
  return {
    cell: (cells[0] as SummarizedCell).cell,
    arms: points.map((point) => point.arm),
    best_efficiency_cap_w: thriftiest?.power_cap_w ?? null,
    lowest_cap_within_5pct_w: (points.find(isNearlyAsFast) as SweepPoint).power_cap_w,
    best_throughput_cap_w: fastest.power_cap_w,
    points,
  };
}

function pointOf(cell: SummarizedCell): SweepPoint {
  const { run_id, arm, output_tok_s, audio_s_per_s, power } = cell.summary;
  return {
    run_id,
    arm,
    power_cap_w: capOf(cell) as number,
    output_tok_s,
    audio_s_per_s,
    mean_w: power?.mean_w ?? null,
    j_per_token: power?.j_per_token ?? null,
    j_per_audio_s: power?.j_per_audio_s ?? null,
    cap_binding: power?.cap_binding ?? null,
  };
}
