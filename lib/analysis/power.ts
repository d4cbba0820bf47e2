import { groupBy, sumOf } from "./collections.js";
import { distributionOf, known, medianOf } from "./distribution.js";
import type { GpuRound } from "./energy.js";
import type { GpuSamples } from "./gpu-samples.js";
import type { Round } from "./rounds.js";

export interface Range {
  min: number;
  mean: number;
  max: number;
}

export interface GpuPower {
  gpu_uuid: string;
  mean_w: number | null;
  median_w: number | null;
  energy_j: number | null;
  idle_w: number | null;
  enforced_limit_w: number | null;
  cap_binding: boolean | null;
  power_field: string | null;
  samples: number;
  memory_used_mib: Range | null;
  utilization_pct: Range | null;
  temperature_c: Range | null;
  clock_sm_mhz: Range | null;
}

/** Totals over all of a cell's GPUs. */
export interface Power {
  mean_w: number;
  /** null when a round has too few samples; the other figures then rest on the remaining `rounds`. */
  energy_j: number | null;
  j_per_token: number | null;
  tok_per_j: number | null;
  j_per_audio_s: number | null;
  /** True when it is so on any of the GPUs. */
  cap_binding: boolean | null;
  coverage: number;
  idle_w: number | null;
  energy_above_idle_j: number | null;
  j_per_token_above_idle: number | null;
  rounds: number;
  samples: number;
  gpus: GpuPower[];
}

export interface PoweredRound extends Round {
  gpus: GpuRound[];
}

export const BINDING_SHARE = 0.97;
const MIN_MEASURED_SHARE = 0.5;

/** A round's energy on all its GPUs; NaN unless each has enough samples. */
export const joulesOf = ({ gpus }: PoweredRound): number =>
  gpus.length > 0 ? sumOf(gpus, (gpu) => gpu.joules) : Number.NaN;

const secondsOf = (rounds: Round[]): number => sumOf(rounds, (round) => round.seconds);

/** The share of the spans' time that has a reading near it, on the worst-covered GPU of each round. */
export function coverageOf(rounds: PoweredRound[]): number {
  const covered = ({ gpus }: PoweredRound) =>
    gpus.length > 0 ? Math.min(...gpus.map((g) => g.coveredSeconds)) : 0;
  return Math.min(1, Number((sumOf(rounds, covered) / secondsOf(rounds)).toFixed(6)));
}

export function powerOf(
  rounds: PoweredRound[],
  samples: GpuSamples,
  tokensOf: (row: number) => number,
  audioSecondsOf?: (row: number) => number,
): Power | null {
  const measured = rounds.filter((round) => !Number.isNaN(joulesOf(round)));
  const seconds = secondsOf(measured);
  if (seconds === 0 || seconds < MIN_MEASURED_SHARE * secondsOf(rounds)) return null;
  const whole = measured.length === rounds.length;
  const joules = sumOf(measured, joulesOf);
  const idleJoules = sumOf(measured, (round) => round.seconds * sumOf(round.gpus, (gpu) => gpu.idleWatts));
  const output = sumOf(measured, (round) => sumOf(round.okRows, audioSecondsOf ?? tokensOf));
  const tokens = audioSecondsOf ? Number.NaN : output;
  const parts = measured.flatMap((round) => round.gpus.map((gpu) => ({ ...gpu, seconds: round.seconds })));
  const gpus = groupBy(parts, (part) => part.uuid).map((group) => gpuPower(group, samples, whole));
  const bindings = gpus.map((gpu) => gpu.cap_binding);
  return {
    mean_w: joules / seconds,
    energy_j: whole ? joules : null,
    j_per_token: known(joules / tokens),
    tok_per_j: known(tokens / joules),
    j_per_audio_s: audioSecondsOf ? known(joules / output) : null,
    cap_binding: bindings.includes(true) || (bindings.includes(null) ? null : false),
    coverage: coverageOf(rounds),
    idle_w: known(idleJoules / seconds),
    energy_above_idle_j: whole ? known(joules - idleJoules) : null,
    j_per_token_above_idle: known((joules - idleJoules) / tokens),
    rounds: measured.length,
    samples: sumOf(gpus, (gpu) => gpu.samples),
    gpus,
  };
}

type Part = GpuRound & { seconds: number };

function gpuPower(parts: [Part, ...Part[]], { columns }: GpuSamples, whole: boolean): GpuPower {
  const rows = parts.flatMap((part) => part.samples);
  const seconds = sumOf(parts, (part) => part.seconds);
  const joules = sumOf(parts, (part) => part.joules);
  const draw = medianOf(rows, columns.power_w.read);
  const limit = known(
    medianOf(rows, (row) => columns.enforced_limit_w.at(row) || columns.power_limit_w.at(row)),
  );
  const range = (name: keyof typeof columns): Range | null => {
    const all = distributionOf(rows, columns[name].read);
    return all && { min: all.min, mean: all.mean, max: all.max };
  };
  return {
    gpu_uuid: parts[0].uuid,
    mean_w: known(joules / seconds),
    median_w: known(draw),
    energy_j: whole ? joules : null,
    idle_w: known(sumOf(parts, (part) => part.idleWatts * part.seconds) / seconds),
    enforced_limit_w: limit,
    cap_binding: limit === null ? null : draw >= BINDING_SHARE * limit,
    power_field: parts[0].powerField,
    samples: sumOf(parts, (part) => part.readings),
    memory_used_mib: range("memory_used_mib"),
    utilization_pct: range("utilization_pct"),
    temperature_c: range("temperature_c"),
    clock_sm_mhz: range("clock_sm_mhz"),
  };
}
