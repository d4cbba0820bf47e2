import { mean } from "simple-statistics";
import type { MeasuredCell, MeasuredRound } from "../read/run.js";
import type { SampleTable } from "../read/sample-table.js";
import type { StreamTable } from "../read/stream-table.js";
import { countOf, groupBy, joinLists, maxOf, memo, sumOf } from "../util/collections.js";
import { distributionOf, known, medianOf, quantileOf } from "../util/distribution.js";
import {
  type GpuRound,
  gpusIn,
  joulesOf,
  LEAST_WINDOWS,
  MIN_READINGS,
  meteredIn,
  wattsInside,
} from "./energy.js";

interface Range {
  min: number;
  mean: number;
  max: number;
}

interface GpuPower {
  gpu_uuid: string;
  mean_w: number | null;
  median_w: number | null;
  energy_j: number | null;
  idle_w: number | null;
  enforced_limit_w: number | null;
  cap_binding: boolean | null;
  power_field: string | null;
  /** nvidia-smi or nvml. */
  source: string | null;
  /** The same as `energy_j`, by the card's own counter. */
  counter_j: number | null;
  samples: number;
  /** Of the samples taken while a stream was open: the highest draw, and how many fell while a prompt was being read. */
  busy_max_w: number | null;
  prefill_samples: number;
  memory_used_mib: Range | null;
  utilization_pct: Range | null;
  temperature_c: Range | null;
  clock_sm_mhz: Range | null;
}

/** A lone stream's energy: that up to its first token, a prompt token that was computed; and the rest, a later token. */
type Phases = Record<"prefill_j_per_token" | "decode_j_per_token", number | null>;

/** What a cell's meter read, or else the totals over its GPUs. */
export interface Power extends Phases {
  /** The meter's; null for GPUs. */
  scope: string | null;
  /** What the readings were moved back by. */
  lag_ms: number;
  mean_w: number;
  /** null when a round has too few samples; the other figures then rest on the remaining `rounds`. */
  energy_j: number | null;
  j_per_token: number | null;
  tok_per_j: number | null;
  j_per_audio_s: number | null;
  /** The draw reached 97% of the limit, on any of the GPUs. */
  cap_binding: boolean | null;
  coverage: number;
  idle_w: number | null;
  energy_above_idle_j: number | null;
  j_per_token_above_idle: number | null;
  rounds: number;
  samples: number;
  gpus: GpuPower[];
}

const BINDING_SHARE = 0.97;
/** A cap binds if it is reached in this share of the busy samples, or of those in prefill. Fewer could be spikes. */
const [AT_LIMIT_BUSY, AT_LIMIT_PREFILL] = [0.05, 0.25];
const POWER_CAP_BIT = 0x4;
const MIN_MEASURED_SHARE = 0.5;
/** Even a perfect sensor is read only so often. */
const MIN_WINDOW_S = 0.1;

/** How long the work had to last, and how long it did, if the sensor is too slow for most of the rounds. */
export function sensorShortfall(cell: MeasuredCell): { leastS: number; seenS: number } | null {
  const parts = cell.rounds.flatMap((round) => meteredIn(cell, round).filter(({ joules }) => joules >= 0));
  const short = parts.filter(({ leastSeconds, unbrokenSeconds }) => unbrokenSeconds < leastSeconds);
  if (short.length === 0 || 2 * short.length < parts.length) return null;
  return {
    leastS: medianOf(short, (part) => part.leastSeconds),
    seenS: medianOf(short, (part) => part.unbrokenSeconds),
  };
}

const secondsOf = (rounds: MeasuredRound[]): number => sumOf(rounds, (round) => round.seconds);

/** The share of the spans' time that has a reading near it, on the worst-covered GPU of each round. */
export function coverageOf(cell: MeasuredCell): number {
  const covered = (round: MeasuredRound) =>
    known(Math.min(...meteredIn(cell, round).map((part) => part.coveredSeconds))) ?? 0;
  return Math.min(1, Number((sumOf(cell.rounds, covered) / secondsOf(cell.rounds)).toFixed(6)));
}

export const powerOf = memo((cell: MeasuredCell): Power | null => {
  const { rounds, samples, table, speech } = cell;
  const joulesIn = (round: MeasuredRound) => joulesOf(meteredIn(cell, round));
  const measured = rounds.filter((round) => !Number.isNaN(joulesIn(round)));
  const seconds = secondsOf(measured);
  if (seconds === 0 || seconds < MIN_MEASURED_SHARE * secondsOf(rounds)) return null;
  const whole = measured.length === rounds.length;
  const joules = sumOf(measured, joulesIn);
  const idleJoules = sumOf(
    measured,
    (round) => round.seconds * sumOf(meteredIn(cell, round), (part) => part.idleWatts),
  );
  const made = table.numbers[speech ? "audio_seconds" : "completion_tokens"].read;
  const output = sumOf(measured, (round) => sumOf(round.okRows, made));
  const tokens = speech ? Number.NaN : output;
  const parts = measured.flatMap((round) => gpusIn(cell, round).map((gpu) => ({ ...gpu, round })));
  const gpus = groupBy(parts, (part) => part.uuid).map((group) => gpuPower(group, samples, table, whole));
  const metered = measured.flatMap((round) => meteredIn(cell, round));
  // The cap of cap_commands may be another device's.
  const bindings = cell.record?.settings.cap_commands ? [null] : gpus.map((gpu) => gpu.cap_binding);
  return {
    mean_w: joules / seconds,
    energy_j: whole ? joules : null,
    j_per_token: known(joules / tokens),
    tok_per_j: known(tokens / joules),
    j_per_audio_s: speech ? known(joules / output) : null,
    cap_binding: bindings.includes(true) || (bindings.includes(null) || gpus.length === 0 ? null : false),
    coverage: coverageOf(cell),
    idle_w: known(idleJoules / seconds),
    energy_above_idle_j: whole ? known(joules - idleJoules) : null,
    j_per_token_above_idle: known((joules - idleJoules) / tokens),
    rounds: measured.length,
    samples: sumOf(metered, (part) => part.readings),
    gpus,
    scope: measured[0]?.line?.meter_scope ?? null,
    lag_ms: maxOf(metered, ({ sensor }) => sensor.lag_ms),
    ...phasesOf(measured, cell),
  };
});

type Part = GpuRound & { round: MeasuredRound };

/** The samples that fell between some ok stream's send and its `until`. */
function samplesDuring(
  { lagged, sensor, round }: Part,
  { numbers: columns }: SampleTable,
  table: StreamTable,
  until: (row: number) => number,
): number[] {
  const sent = table.numbers.t_send.read;
  const streams = round.okRows.toSorted((a, b) => sent(a) - sent(b));
  let [next, busyUntil] = [0, Number.NEGATIVE_INFINITY];
  return lagged.filter((sample) => {
    const t = columns.t.at(sample) - sensor.lag_ms / 1000;
    for (; next < streams.length && sent(streams[next] as number) <= t; next++)
      busyUntil = Math.max(busyUntil, until(streams[next] as number));
    return t <= busyUntil && columns.power_w.at(sample) >= 0;
  });
}

/** Null where the draw stays under the limit, but the card says that it held its clock down for power, and did. */
function isBinding(
  { numbers: columns }: SampleTable,
  limit: number,
  busy: number[],
  prefill: number[],
): boolean | null {
  const reaches = (rows: number[], share: number) => {
    const count = countOf(rows, (row) => columns.power_w.at(row) >= BINDING_SHARE * limit);
    return count >= Math.max(Math.min(2, busy.length), share * rows.length);
  };
  if (busy.length === 0) return null;
  if (reaches(busy, AT_LIMIT_BUSY) || reaches(prefill, AT_LIMIT_PREFILL)) return true;
  // Cards set the bit at rest too. A sensor that averages over a second hides a short prefill at the limit.
  const working = busy.filter((row) => !(columns.utilization_pct.at(row) < 50));
  const flagged = working.filter((row) => columns.throttle_reasons.at(row) & POWER_CAP_BIT);
  const slowed = quantileOf(working, columns.clock_sm_mhz.read, 0.9) * 0.9;
  return countOf(flagged, (row) => columns.clock_sm_mhz.at(row) < slowed) >= Math.max(2, 0.02 * busy.length)
    ? null
    : false;
}

function gpuPower(
  parts: [Part, ...Part[]],
  samples: SampleTable,
  table: StreamTable,
  whole: boolean,
): GpuPower {
  const columns = samples.numbers;
  const rows = joinLists(parts.map((part) => part.samples));
  const seconds = sumOf(parts, (part) => part.round.seconds);
  const [busy, prefill] = [table.endOf, table.outputStart].map((until) =>
    joinLists(parts.map((part) => samplesDuring(part, samples, table, until))),
  ) as [number[], number[]];
  const joules = sumOf(parts, (part) => part.joules);
  const draw = medianOf(rows, columns.power_w.read);
  const limit = known(
    medianOf(rows, (row) => columns.enforced_limit_w.at(row) || columns.power_limit_w.at(row)),
  );
  const binding = limit === null ? null : isBinding(samples, limit, busy, prefill);
  // A reading that mixes in the rest around a short round never reaches the limit.
  const isBlurred = parts.some(({ sensor, unbrokenSeconds }) => sensor.blur_ms > 500 * unbrokenSeconds);
  const range = (name: keyof typeof columns): Range | null => {
    const all = distributionOf(rows, columns[name].read);
    return all && { min: all.min, mean: all.mean, max: all.max };
  };
  return {
    gpu_uuid: parts[0].uuid,
    mean_w: known(joules / seconds),
    median_w: known(draw),
    energy_j: whole ? known(joules) : null,
    idle_w: known(sumOf(parts, (part) => part.idleWatts * part.round.seconds) / seconds),
    enforced_limit_w: limit,
    cap_binding: isBlurred && !binding ? null : binding,
    power_field: parts[0].powerField,
    source: samples.sourceOf(parts[0].round.launch ?? "", parts[0].uuid),
    counter_j: whole ? known(sumOf(parts, (part) => part.counterJoules)) : null,
    samples: sumOf(parts, (part) => part.readings),
    busy_max_w: known(quantileOf(busy, columns.power_w.read, 1)),
    prefill_samples: prefill.length,
    memory_used_mib: range("memory_used_mib"),
    utilization_pct: range("utilization_pct"),
    temperature_c: range("temperature_c"),
    clock_sm_mhz: range("clock_sm_mhz"),
  };
}

/** Of streams that ran alone, each of whose phases lasted long enough to be read. */
function phasesOf(rounds: MeasuredRound[], cell: MeasuredCell): Phases {
  const { table, samples, voided } = cell;
  const { t_send, t_first_token: first, t_last_token: last, prompt_tokens, cached_tokens } = table.numbers;
  const [rows, parts] = [
    rounds.flatMap(({ okRows }) => okRows),
    rounds.flatMap((round) => meteredIn(cell, round)),
  ];
  const windowS = Math.max(
    MIN_WINDOW_S,
    maxOf(parts, ({ sensor }) => sensor.blur_ms / 1000),
  );
  const [prefillS, decodeS] = [
    (row: number) => first.at(row) - t_send.at(row),
    (row: number) => last.at(row) - first.at(row),
  ];
  const isAlone = ({ spans, rows: all, okRows }: MeasuredRound) =>
    spans.length === all.length && okRows.length === all.length;
  if (
    !rounds.every(isAlone) ||
    ![prefillS, decodeS].every((phase) => medianOf(rows, phase) >= LEAST_WINDOWS * windowS)
  )
    return { prefill_j_per_token: null, decode_j_per_token: null };
  // Decoding draws steadily, so readings inside it tell its energy. The rest of the round's is the prompt's.
  const decodeJoules = sumOf(rounds, (round) => {
    const decoding = round.spans.map(({ rows: [row = 0] }) => ({ start: first.at(row), end: last.at(row) }));
    const watts = sumOf(meteredIn(cell, round), (part) => {
      const inside = wattsInside(decoding, samples, part);
      return inside.length < MIN_READINGS ? Number.NaN : mean(inside);
    });
    return watts * sumOf(decoding, ({ start, end }) => end - start);
  });
  const joules = sumOf(parts, (part) => part.joules);
  const read = sumOf(rows, (row) => prompt_tokens.at(row) - (cached_tokens.at(row) || 0));
  return {
    prefill_j_per_token: voided.includes("cached_tokens") ? null : known((joules - decodeJoules) / read),
    decode_j_per_token: known(
      decodeJoules / sumOf(rows, (row) => table.numbers.completion_tokens.at(row) - 1),
    ),
  };
}
