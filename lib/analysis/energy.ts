import { COUNTER_FIELD, reachS, restS, type Sensor } from "../schema/sensors.js";
import { joinLists, sumOf } from "../util/collections.js";
import type { GpuSamples } from "./dataset/gpu-samples.js";
import { medianOf } from "./distribution.js";

export interface Stretch {
  start: number;
  end: number;
}

/** One GPU, or a meter, in one round. */
export interface GpuRound {
  uuid: string;
  /** The samples inside the round's spans. */
  samples: number[];
  /** The samples whose draw is that of the spans: the same, but for a sensor's lag. */
  lagged: number[];
  /** Of those, the ones that read a draw. */
  readings: number;
  /** Time that lies within one sampling interval of a reading. */
  coveredSeconds: number;
  /** NaN with too few readings. */
  joules: number;
  /** The same by the card's own counter; NaN without one. */
  counterJoules: number;
  idleWatts: number;
  powerField: string | null;
  sensor: Sensor;
  /** The shortest unbroken work whose energy this sensor can tell, and how long the round's was. */
  leastSeconds: number;
  unbrokenSeconds: number;
}

/** Where a round's samples are, and what the runner did around it. */
export interface RoundPlace {
  launch: string;
  /** Nothing was sent for so long before and after. */
  restS: number;
  /** Work that is not the round's came between its spans. */
  hasWorkBetween: boolean;
}

export const MIN_READINGS = 3;
const MIN_COVERAGE = 0.25;
const USUAL_INTERVAL_MS = 100;
/** Work must last so many blurs: with a rest on both sides, and with its edges unseen. */
export const LEAST_BLURS = 4.5;
const LEAST_BLURS_UNRESTED = 10;
/** Readings further apart than so many intervals do not show an edge. */
const WIDEST_GAP = 2.5;

const lengthOf = ({ start, end }: Stretch): number => end - start;

/** One device's energy over a round's spans. */
export function gpuRound(spans: Stretch[], gpus: GpuSamples, place: RoundPlace, uuid: string): GpuRound {
  const { launch } = place;
  const { power_w, interval_ms } = gpus.columns;
  const whole = { start: (spans[0] as Stretch).start, end: (spans.at(-1) as Stretch).end };
  const sensor = gpus.sensorOf(launch, uuid, whole.start, whole.end);
  const lagS = sensor.lag_ms / 1000;
  const series = new Series(gpus, launch, uuid, lagS);
  const samples = new Series(gpus, launch, uuid, 0).within(spans);
  const lagged = lagS > 0 ? series.within(spans) : samples;
  const readings = lagged.filter((row) => !Number.isNaN(power_w.at(row)));
  const intervalMs = medianOf(readings, interval_ms.read) || USUAL_INTERVAL_MS;
  const coveredSeconds = series.covered(spans, readings, intervalMs);
  const isEnough = readings.length >= MIN_READINGS && coveredSeconds >= MIN_COVERAGE * sumOf(spans, lengthOf);

  const reach = reachS(sensor, intervalMs);
  const neededRestS = restS(sensor, intervalMs);
  const isRested = neededRestS > 0 && place.restS >= neededRestS && !place.hasWorkBetween;
  const rested = isRested ? series.betweenRests(spans, reach, intervalMs / 1000) : Number.NaN;
  const blocks = place.hasWorkBetween ? spans : joinNear(spans, reach);
  const joules = Number.isNaN(rested) ? series.fromInside(spans, blocks, readings, sensor) : rested;
  const isShared = gpus.cardOf(uuid)?.mig === true;
  return {
    uuid,
    samples,
    lagged,
    readings: readings.length,
    coveredSeconds,
    joules: isEnough && !isShared ? joules : Number.NaN,
    counterJoules: joules + series.counterExcess(whole, reach),
    idleWatts: gpus.idleWatts(launch, uuid, whole.start),
    powerField: gpus.powerField(launch, uuid),
    sensor,
    leastSeconds: ((Number.isNaN(rested) ? LEAST_BLURS_UNRESTED : LEAST_BLURS) * sensor.blur_ms) / 1000,
    unbrokenSeconds: Number.isNaN(rested) ? medianOf(blocks, lengthOf) : lengthOf(whole),
  };
}

/** The readings that tell of nothing but these stretches. */
export function wattsInside(stretches: Stretch[], gpus: GpuSamples, { lagged, sensor }: GpuRound): number[] {
  return pureRows(lagged, stretches, gpus, sensor).map(gpus.columns.power_w.read).filter(Number.isFinite);
}

/** Both lists are in order. */
function pureRows(rows: number[], stretches: Stretch[], { columns }: GpuSamples, sensor: Sensor): number[] {
  let at = 0;
  return rows.filter((row) => {
    const [t, half] = [
      columns.t.at(row) - sensor.lag_ms / 1000,
      (columns.blur_ms.at(row) || sensor.blur_ms) / 2000,
    ];
    while (at < stretches.length - 1 && (stretches[at] as Stretch).end < t) at++;
    const { start, end } = stretches[at] as Stretch;
    return t - half >= start && t + half <= end;
  });
}

function joinNear(spans: Stretch[], gapS: number): Stretch[] {
  const blocks: Stretch[] = [];
  for (const { start, end } of spans) {
    const last = blocks.at(-1);
    if (last && start - last.end < gapS) last.end = end;
    else blocks.push({ start, end });
  }
  return blocks;
}

/** A stretch of time over which a value moves in a straight line. */
interface Segment extends Stretch {
  valueAt(time: number): number;
}

/** One device's samples, moved back by a lag. */
class Series {
  constructor(
    private readonly gpus: GpuSamples,
    private readonly launch: string,
    private readonly uuid: string,
    private readonly lagS: number,
  ) {}

  private readonly timeOf = (row: number): number => this.gpus.columns.t.at(row) - this.lagS;

  private get isCounter(): boolean {
    return this.gpus.powerField(this.launch, this.uuid) === COUNTER_FIELD;
  }

  private between(start: number, end: number): number[] {
    return this.gpus.between(this.launch, this.uuid, start + this.lagS, end + this.lagS);
  }

  private readingsBetween(start: number, end: number): number[] {
    return this.between(start, end).filter((row) => this.gpus.columns.power_w.at(row) >= 0);
  }

  // A sample is stamped at the middle of its query. One whose query reaches past the round may have read the idle card.
  within(spans: Stretch[]): number[] {
    const [first, last] = [spans[0] as Stretch, spans.at(-1) as Stretch];
    return joinLists(spans.map(({ start, end }) => this.between(start, end))).filter((row) => {
      const reach = (this.gpus.columns.query_ms.at(row) || 0) / 2000;
      return this.timeOf(row) - reach >= first.start && this.timeOf(row) + reach <= last.end;
    });
  }

  /** A meter that has stalled tells no more by its next reading. */
  covered(spans: Stretch[], readings: number[], usualMs: number): number {
    let reached = Number.NEGATIVE_INFINITY;
    const near = readings.map((row) => {
      const reach = Math.min(this.gpus.columns.interval_ms.at(row) || usualMs, WIDEST_GAP * usualMs) / 1000;
      const start = Math.max(reached, this.timeOf(row) - reach);
      reached = Math.max(start, this.timeOf(row) + reach);
      return { start, end: reached, valueAt: () => 1 };
    });
    return integrate(spans, near);
  }

  /**
   * A sensor smears energy past a round's edges, but loses none. So this takes all of it as far as it reaches,
   * less the resting draw outside the spans. NaN if an edge was not sampled.
   */
  betweenRests(spans: Stretch[], reach: number, intervalS: number): number {
    const [start, end] = [(spans[0] as Stretch).start, (spans.at(-1) as Stretch).end];
    const wide = { start: start - reach, end: end + reach };
    const curve = this.curve(this.readingsBetween(wide.start - intervalS, wide.end + intervalS));
    // A counter's mean is two segments.
    const widestS = (WIDEST_GAP * intervalS) / (this.isCounter ? 2 : 1);
    const isSeen = (edge: number) =>
      curve.every((part) => {
        const overlap = Math.min(part.end, edge + reach) - Math.max(part.start, edge - reach);
        const isHeld = !Number.isFinite(lengthOf(part));
        return isHeld ? overlap <= intervalS : overlap <= 0 || lengthOf(part) <= widestS;
      });
    if (curve.length === 0 || !isSeen(start) || !isSeen(end)) return Number.NaN;
    const [before, after] = [valueOn(curve, wide.start), valueOn(curve, wide.end)];
    const pauses = end - start - sumOf(spans, lengthOf);
    return integrate([wide], curve) - reach * before - (reach + pauses) * after;
  }

  /** From the readings that mix in nothing from outside the blocks, held out to the edges. With too few, from all. */
  fromInside(spans: Stretch[], blocks: Stretch[], readings: number[], sensor: Sensor): number {
    const pure = pureRows(readings, blocks, this.gpus, sensor);
    return integrate(spans, this.curve(pure.length >= MIN_READINGS ? pure : readings));
  }

  /** How much more the energy counter gained than the readings add up to, from before the round to after it. */
  counterExcess({ start, end }: Stretch, reach: number): number {
    const { energy_j } = this.gpus.columns;
    const rows = this.readingsBetween(start - reach, end + reach).filter((row) => energy_j.at(row) >= 0);
    const [first, last] = [rows[0] as number, rows.at(-1) as number];
    const gain = rows.length < MIN_READINGS ? Number.NaN : energy_j.at(last) - energy_j.at(first);
    // A driver that is loaded anew starts it again.
    if (!(gain >= 0)) return Number.NaN;
    return gain - integrate([{ start: this.timeOf(first), end: this.timeOf(last) }], this.curve(rows));
  }

  // Straight lines join the readings, or steps a counter's means, and the first and last hold out to the edges.
  private curve(readings: number[]): Segment[] {
    const [{ timeOf }, watts] = [this, this.gpus.columns.power_w.read];
    const [first, last] = [readings[0], readings.at(-1)];
    if (first === undefined || last === undefined) return [];
    const between = readings.slice(1).flatMap((to, index): Segment | Segment[] => {
      const from = readings[index] as number;
      const [start, end] = [timeOf(from), timeOf(to)];
      const step = Math.min(end, start + this.gpus.columns.interval_ms.at(from) / 2000);
      if (this.isCounter)
        return [
          { start, end: step, valueAt: () => watts(from) },
          { start: step, end, valueAt: () => watts(to) },
        ];
      const slope = (watts(to) - watts(from)) / (end - start);
      return { start, end, valueAt: (time: number) => watts(from) + slope * (time - start) };
    });
    return [
      { start: Number.NEGATIVE_INFINITY, end: timeOf(first), valueAt: () => watts(first) },
      ...between,
      { start: timeOf(last), end: Number.POSITIVE_INFINITY, valueAt: () => watts(last) },
    ];
  }
}

const valueOn = (curve: Segment[], time: number): number =>
  (curve.find(({ end }) => end >= time) as Segment).valueAt(time);

/** The area under `segments` inside `spans`. Both are in order. */
function integrate(spans: Stretch[], segments: Segment[]): number {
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
