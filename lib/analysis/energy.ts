import { sumOf } from "./collections.js";
import type { GpuSamples } from "./gpu-samples.js";
import type { Round, Span } from "./rounds.js";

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

/** The round's energy on each of its GPUs; empty when they are unknown. */
export function gpuRounds(round: Round, gpus: GpuSamples): GpuRound[] {
  const { launch, spans } = round;
  if (!round.line?.gpu_uuids || launch === null) return [];
  return round.line.gpu_uuids.split(",").map((listed) => {
    const uuid = listed.trim();
    const samples = samplesWithin(spans, gpus, launch, uuid);
    const readings = samples.filter((row) => !Number.isNaN(gpus.columns.power_w.at(row)));
    const coveredSeconds = coveredTime(spans, readings, gpus);
    const enough = readings.length >= MIN_READINGS && coveredSeconds >= MIN_COVERAGE * round.seconds;
    return {
      uuid,
      samples,
      readings: readings.length,
      coveredSeconds,
      joules: enough ? integrate(spans, powerCurve(readings, gpus)) : Number.NaN,
      idleWatts: gpus.idleWatts(launch, uuid, (spans[0] as Span).start),
      powerField: gpus.powerField(launch, uuid),
    };
  });
}

// A sample is stamped at the middle of its query. One whose query reaches past the round may have read the idle card.
function samplesWithin(spans: Span[], gpus: GpuSamples, launch: string, uuid: string): number[] {
  const { t, query_ms } = gpus.columns;
  const [first, last] = [spans[0] as Span, spans.at(-1) as Span];
  return spans
    .flatMap(({ start, end }) => gpus.between(launch, uuid, start, end))
    .filter((row) => {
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
