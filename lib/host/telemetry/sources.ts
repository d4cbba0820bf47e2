import type { MeterSettings } from "../../plan/cell.js";
import { gpuSource } from "./gpu-samples.js";
import { MeterSource } from "./meter-samples.js";
import { pageSource } from "./page-samples.js";
import { serverSource } from "./process-samples.js";
import type { News, Sample, Source } from "./source.js";

/** Each makes a source from what the runner says of its subject, and is sampled in a loop of its own. */
export const SOURCES = {
  gpus: gpuSource,
  server: serverSource,
  page: pageSource,
  meter: (meter: MeterSettings): Source => new MeterSource(meter),
};

/** What the sampler is to watch from now on. */
export type Watch = { hz: number; idle: boolean } & {
  [Name in keyof typeof SOURCES]?: Parameters<(typeof SOURCES)[Name]>[0] | null;
};

export type SourceName = keyof typeof SOURCES;

/** What the sampler tells. Of a source's failures in rounds, it tells only the first. */
export interface SamplerListener {
  onSamples(of: SourceName, samples: Sample[]): void;
  onNews(of: SourceName, news: News): void;
}
