import type { TelemetryLine } from "../../schema/telemetry-line.js";

export type Sample = Partial<TelemetryLine>;

/** Something whose gauges or counters go to telemetry.jsonl. A `sample` that throws loses only that sample. */
export interface Source {
  maxHz: number;
  sample(intervalS?: number): Sample[] | Promise<Sample[]>;
  /** Called when it is no longer watched. It may be sampled again later. */
  close?(): unknown;
}

export type News = { failure: string } | { note: string; isWarning: boolean } | { holdsCards: boolean };
export type Tell = (news: News) => void;
