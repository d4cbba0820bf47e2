import { countOf, groupBy, joinLists, sumOf } from "../util/collections.js";
import type { MeasuredCell } from "./cell.js";
import type { GpuSamples } from "./dataset/gpu-samples.js";
import type { StreamTable } from "./dataset/stream-table.js";
import { distributionOf, known, medianOf, quantileOf } from "./distribution.js";
import type { MeasuredRound, Span } from "./rounds.js";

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
  samples: number;
  /** Of the samples taken while a stream was open: the highest draw, and how many fell while a prompt was being read. */
  busy_max_w: number | null;
  prefill_samples: number;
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

const BINDING_SHARE = 0.97;
/** A cap binds if it is reached in this share of the busy samples, or of those in prefill. Fewer could be spikes. */
const [AT_LIMIT_BUSY, AT_LIMIT_PREFILL] = [0.05, 0.25];
const POWER_CAP_BIT = 0x4;
const MIN_MEASURED_SHARE = 0.5;

/** A round's energy on all its GPUs; NaN unless each has enough samples. */
export const joulesOf = ({ gpus }: MeasuredRound): number =>
  gpus.length > 0 ? sumOf(gpus, (gpu) => gpu.joules) : Number.NaN;

const secondsOf = (rounds: MeasuredRound[]): number => sumOf(rounds, (round) => round.seconds);

/** The share of the spans' time that has a reading near it, on the worst-covered GPU of each round. */
export function coverageOf(rounds: MeasuredRound[]): number {
  const covered = ({ gpus }: MeasuredRound) =>
    gpus.length > 0 ? Math.min(...gpus.map((g) => g.coveredSeconds)) : 0;
  return Math.min(1, Number((sumOf(rounds, covered) / secondsOf(rounds)).toFixed(6)));
}

export function powerOf({ rounds, samples, table, speech, tokensOf }: MeasuredCell): Power | null {
  const measured = rounds.filter((round) => !Number.isNaN(joulesOf(round)));
  const seconds = secondsOf(measured);
  if (seconds === 0 || seconds < MIN_MEASURED_SHARE * secondsOf(rounds)) return null;
  const whole = measured.length === rounds.length;
  const joules = sumOf(measured, joulesOf);
  const idleJoules = sumOf(measured, (round) => round.seconds * sumOf(round.gpus, (gpu) => gpu.idleWatts));
  const made = speech ? table.numbers.audio_seconds.read : tokensOf;
  const output = sumOf(measured, (round) => sumOf(round.okRows, made));
  const tokens = speech ? Number.NaN : output;
  const parts = measured.flatMap((round) => round.gpus.map((gpu) => ({ ...gpu, round })));
  const gpus = groupBy(parts, (part) => part.uuid).map((group) => gpuPower(group, samples, table, whole));
  const bindings = gpus.map((gpu) => gpu.cap_binding);
  return {
    mean_w: joules / seconds,
    energy_j: whole ? joules : null,
    j_per_token: known(joules / tokens),
    tok_per_j: known(tokens / joules),
    j_per_audio_s: speech ? known(joules / output) : null,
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

type Part = GpuRound & { round: MeasuredRound };

/** The samples that fell between some ok stream's send and its `until`. */
function samplesDuring(
  { samples, round }: Part,
  { columns }: GpuSamples,
  table: StreamTable,
  until: (row: number) => number,
): number[] {
  const sent = table.numbers.t_send.read;
  const streams = round.okRows.toSorted((a, b) => sent(a) - sent(b));
  let [next, busyUntil] = [0, Number.NEGATIVE_INFINITY];
  return samples.filter((sample) => {
    const t = columns.t.at(sample);
    for (; next < streams.length && sent(streams[next] as number) <= t; next++)
      busyUntil = Math.max(busyUntil, until(streams[next] as number));
    return t <= busyUntil && columns.power_w.at(sample) >= 0;
  });
}

/** Null where the draw stays under the limit, but the card says that it held its clock down for power, and did. */
function isBinding(
  { columns }: GpuSamples,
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
  samples: GpuSamples,
  table: StreamTable,
  whole: boolean,
): GpuPower {
  const { columns } = samples;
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
  const range = (name: keyof typeof columns): Range | null => {
    const all = distributionOf(rows, columns[name].read);
    return all && { min: all.min, mean: all.mean, max: all.max };
  };
  return {
    gpu_uuid: parts[0].uuid,
    mean_w: known(joules / seconds),
    median_w: known(draw),
    energy_j: whole ? joules : null,
    idle_w: known(sumOf(parts, (part) => part.idleWatts * part.round.seconds) / seconds),
    enforced_limit_w: limit,
    cap_binding: limit === null ? null : isBinding(samples, limit, busy, prefill),
    power_field: parts[0].powerField,
    samples: sumOf(parts, (part) => part.readings),
    busy_max_w: known(quantileOf(busy, columns.power_w.read, 1)),
    prefill_samples: prefill.length,
    memory_used_mib: range("memory_used_mib"),
    utilization_pct: range("utilization_pct"),
    temperature_c: range("temperature_c"),
    clock_sm_mhz: range("clock_sm_mhz"),
  };
}

/** One GPU in one round. */
export interface GpuRound {
  uuid: string;
  /** The samples inside the round's spans. */
  samples: number[];
  /** Of those, the ones that read a draw. */
  readings: number;
  /** Time that lies within one sampling interval of a reading. */
  coveredSeconds: number;
  /** NaN with too few readings. */
  joules: number;
  idleWatts: number;
  powerField: string | null;
}

export const MIN_READINGS = 3;
const MIN_COVERAGE = 0.25;
const USUAL_INTERVAL_MS = 100;

/** One GPU's energy over a round's spans. */
export function gpuRound(spans: Span[], gpus: GpuSamples, launch: string, uuid: string): GpuRound {
  const seconds = sumOf(spans, ({ start, end }) => end - start);
  const samples = samplesWithin(spans, gpus, launch, uuid);
  const readings = samples.filter((row) => !Number.isNaN(gpus.columns.power_w.at(row)));
  const coveredSeconds = coveredTime(spans, readings, gpus);
  const enough = readings.length >= MIN_READINGS && coveredSeconds >= MIN_COVERAGE * seconds;
  return {
    uuid,
    samples,
    readings: readings.length,
    coveredSeconds,
    joules: enough ? integrate(spans, powerCurve(readings, gpus)) : Number.NaN,
    idleWatts: gpus.idleWatts(launch, uuid, (spans[0] as Span).start),
    powerField: gpus.powerField(launch, uuid),
  };
}

// A sample is stamped at the middle of its query. One whose query reaches past the round may have read the idle card.
function samplesWithin(spans: Span[], gpus: GpuSamples, launch: string, uuid: string): number[] {
  const { t, query_ms } = gpus.columns;
  const [first, last] = [spans[0] as Span, spans.at(-1) as Span];
  return joinLists(spans.map(({ start, end }) => gpus.between(launch, uuid, start, end))).filter((row) => {
    const reach = (query_ms.at(row) || 0) / 2000;
    return t.at(row) - reach >= first.start && t.at(row) + reach <= last.end;
  });
}

/** A stretch of time over which a value moves in a straight line. */
interface Segment {
  start: number;
  end: number;
  valueAt(time: number): number;
}

// Straight lines join the readings, and the first and last hold out to the round's edges.
function powerCurve(readings: number[], { columns: { t, power_w } }: GpuSamples): Segment[] {
  const [first, last] = [readings[0] as number, readings.at(-1) as number];
  const between = readings.slice(1).map((to, index) => {
    const from = readings[index] as number;
    const [start, end] = [t.at(from), t.at(to)];
    const slope = (power_w.at(to) - power_w.at(from)) / (end - start);
    return { start, end, valueAt: (time: number) => power_w.at(from) + slope * (time - start) };
  });
  return [
    { start: Number.NEGATIVE_INFINITY, end: t.at(first), valueAt: () => power_w.at(first) },
    ...between,
    { start: t.at(last), end: Number.POSITIVE_INFINITY, valueAt: () => power_w.at(last) },
  ];
}

function coveredTime(spans: Span[], readings: number[], { columns: { t, interval_ms } }: GpuSamples): number {
  let reached = Number.NEGATIVE_INFINITY;
  const near = readings.map((row) => {
    const reach = (interval_ms.at(row) || USUAL_INTERVAL_MS) / 1000;
    const start = Math.max(reached, t.at(row) - reach);
    reached = Math.max(start, t.at(row) + reach);
    return { start, end: reached, valueAt: () => 1 };
  });
  return integrate(spans, near);
}

/** The area under `segments` inside `spans`. Both are in order. */
function integrate(spans: Span[], segments: Segment[]): number {
  let first = 0;
  return sumOf(spans, (span) => {
    while ((segments[first]?.end ?? span.end) < span.start) first++;
    let area = 0;
    for (let index = first; index < segments.length; index++) {
      const segment = segments[index] as Segment;
      if (segment.start >= span.end) break;
      const [start, end] = [Math.max(span.start, segment.start), Math.min(span.end, segment.end)];
      if (end > start) area += (end - start) * segment.valueAt((start + end) / 2);
    }
    return area;
  });
}
