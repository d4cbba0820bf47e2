import type { SmiCommands } from "../gpu/nvidia-smi.js";

/** The sampler's argument. */
export interface SamplerSetup {
  path: string;
  run_id: string;
  launch_id: string;
}

/** A line to the sampler: what to watch from now on. */
export interface Watch {
  hz: number;
  gpus: { smi: SmiCommands; uuids: string[] } | null;
  server: { id: string; group: number } | null;
  idle: boolean;
}

/** A line from the sampler. It is silent during rounds, but for its first failure. */
export type Notice = { idleSample: true } | { failure: string };
