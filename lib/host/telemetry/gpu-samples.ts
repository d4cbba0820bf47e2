import { GpuQuery, numberIn, type SmiCommands, type SmiRow } from "../gpu/nvidia-smi.js";
import type { Sample, Source } from "./sources.js";
import { transportFor } from "./transport.js";

const COLUMNS = {
  power_limit_w: "power.limit",
  enforced_limit_w: "enforced.power.limit",
  clock_sm_mhz: "clocks.sm",
  clock_mem_mhz: "clocks.mem",
  temperature_c: "temperature.gpu",
  memory_used_mib: "memory.used",
  utilization_pct: "utilization.gpu",
};
// Since Ampere, power.draw is the mean of the last second, which blurs a round's edges.
const POWER_FIELDS = ["power.draw.instant", "power.draw"];
const THROTTLE_FIELDS = ["clocks_throttle_reasons.active", "clocks_event_reasons.active"];

const SAMPLED_FIELDS = [...POWER_FIELDS, ...Object.values(COLUMNS), ...THROTTLE_FIELDS];

export function gpuSource({ smi, uuids }: { smi: SmiCommands; uuids: string[] }): Source {
  const query = new GpuQuery(transportFor(smi));
  return { maxHz: 10, sample: async () => (await query.rows(SAMPLED_FIELDS, uuids)).map(gpuSample) };
}

export function gpuSample(row: SmiRow): Sample {
  const firstKnown = (fields: string[]): string | undefined =>
    fields.find((name) => numberIn(row[name]) !== null);
  const powerField = firstKnown(POWER_FIELDS);
  return {
    kind: "gpu",
    gpu_uuid: row.uuid,
    power_w: numberIn(row[powerField ?? ""]),
    power_field: powerField,
    throttle_reasons: numberIn(row[firstKnown(THROTTLE_FIELDS) ?? ""]),
    ...Object.fromEntries(Object.entries(COLUMNS).map(([column, name]) => [column, numberIn(row[name])])),
  };
}
