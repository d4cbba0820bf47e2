import { SAMPLE_FIELDS } from "../schema/names.js";
import type { ServerRecord } from "../schema/run-file.js";
import { PERFECT_SENSOR, type Sensor } from "../schema/sensors.js";
import type { TelemetryLine, telemetryLineSchema } from "../schema/telemetry-line.js";
import { ensure, firstPassing, recordOf } from "../util/collections.js";
import { medianOf, UNKNOWN } from "../util/distribution.js";
import { ByPosition } from "./by-position.js";
import { Column } from "./column.js";

export type SampleField = keyof typeof telemetryLineSchema.shape;

interface SampleRows {
  load: number[];
  idle: number[];
  sorted: boolean;
  lastT: number;
  powerField: string | null;
  source?: string;
  hasDraw?: boolean;
}

type Card = ServerRecord["gpus"][number];

/** A meter's samples are kept as those of a GPU with this name. */
export const meterId = (scope: string): string => `meter ${scope}`;

/** So are those of a managed server's processes, and of the metrics page of whichever server is in use. */
export const processId = (start: string | null | undefined): string => `process ${start}`;
export const PAGE_ID = "metrics page";

function idOf(line: TelemetryLine): string | null {
  if (line.kind === "meter") return meterId(line.scope ?? "");
  if (line.kind === "process") return processId(line.server_start_id);
  return line.kind === "server" ? PAGE_ID : line.gpu_uuid;
}

// Idle samples further apart than this belong to different baselines.
const BASELINE_GAP_S = 2;

/** Telemetry, one row a sample, looked up by launch, GPU and time. */
export class SampleTable {
  readonly numbers = recordOf(SAMPLE_FIELDS as SampleField[], () => new Column());
  private readonly series = new Map<string, SampleRows>();
  private readonly columnOf = new ByPosition((name) =>
    Object.hasOwn(this.numbers, name) ? this.numbers[name as SampleField] : undefined,
  );
  private latest: { launch: string; uuid: string; rows: SampleRows } | undefined;
  private readonly cards = new Map<string, Card>();
  private size = 0;

  add(line: TelemetryLine): void {
    const uuid = idOf(line);
    if (!uuid) return;
    const row = this.size++;
    let position = 0;
    for (const name in line) {
      const [column, value] = [this.columnOf.get(name, position++), line[name as keyof TelemetryLine]];
      if (typeof value === "number") column?.set(row, value);
    }
    const series = this.seriesOf(line.launch_id, uuid);
    (line.idle ? series.idle : series.load).push(row);
    if (line.t <= series.lastT) series.sorted = false;
    series.lastT = line.t;
    series.powerField ??= line.power_field ?? null;
    series.hasDraw ||= line.power_w != null;
    series.source = line.source ?? series.source;
  }

  describe(card: Card): void {
    this.cards.set(card.uuid, card);
  }

  cardOf(uuid: string): Card | undefined {
    return this.cards.get(uuid);
  }

  /** As the samples of that time state it. */
  sensorOf(launch: string, uuid: string, start: number, end: number): Sensor {
    const { lag_ms, blur_ms } = this.numbers;
    const rows = blur_ms.read === UNKNOWN ? [] : this.between(launch, uuid, start - 1, end + 1);
    const stated = { lag_ms: medianOf(rows, lag_ms.read), blur_ms: medianOf(rows, blur_ms.read) };
    return stated.lag_ms + stated.blur_ms >= 0 ? stated : PERFECT_SENSOR;
  }

  /** The samples from `start` to `end`, in order. */
  between(launch: string, uuid: string, start: number, end: number): number[] {
    const { load } = this.sortedSeries(launch, uuid);
    return load.slice(this.countBefore(load, start), this.countBefore(load, end + 1e-9));
  }

  /** The samples of the last idle baseline before `time`. */
  idleBefore(launch: string, uuid: string, time: number): number[] {
    const { idle } = this.sortedSeries(launch, uuid);
    const timeAt = (index: number) => this.numbers.t.at(idle[index] as number);
    const end = this.countBefore(idle, time);
    let start = Math.max(0, end - 1);
    while (start > 0 && timeAt(start) - timeAt(start - 1) < BASELINE_GAP_S) start--;
    return idle.slice(start, end);
  }

  powerField(launch: string, uuid: string): string | null {
    return this.seriesOf(launch, uuid).powerField;
  }

  /** It was sampled, and never gave a draw. */
  isUnread(launch: string, uuid: string): boolean {
    return this.seriesOf(launch, uuid).hasDraw === false;
  }

  sourceOf(launch: string, uuid: string): string | null {
    return this.seriesOf(launch, uuid).source ?? null;
  }

  private seriesOf(launch: string, uuid: string): SampleRows {
    if (this.latest?.launch === launch && this.latest.uuid === uuid) return this.latest.rows;
    const empty = (): SampleRows => ({
      load: [],
      idle: [],
      sorted: true,
      lastT: Number.NEGATIVE_INFINITY,
      powerField: null,
    });
    this.latest = { launch, uuid, rows: ensure(this.series, `${launch} ${uuid}`, empty) };
    return this.latest.rows;
  }

  private sortedSeries(launch: string, uuid: string): SampleRows {
    const series = this.seriesOf(launch, uuid);
    if (series.sorted) return series;
    const time = this.numbers.t.read;
    // A copy of a run's folder brings every sample a second time.
    const tidy = (rows: number[]) =>
      rows
        .sort((a, b) => time(a) - time(b))
        .filter((row, index) => index === 0 || time(row) !== time(rows[index - 1] as number));
    return Object.assign(series, { load: tidy(series.load), idle: tidy(series.idle), sorted: true });
  }

  private countBefore(rows: number[], time: number): number {
    return firstPassing(rows.length, (at) => !(this.numbers.t.at(rows[at] as number) < time));
  }
}
