import { type CardKind, FAST_FIELD, POWER_FIELDS, sensorOf } from "../../schema/sensors.js";
import { describeError } from "../../util/errors.js";
import { GpuQuery, numberIn, type SmiCommands, type SmiRow } from "../gpu/nvidia-smi.js";
import { openNvml } from "./nvml.js";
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
const THROTTLE_FIELDS = ["clocks_throttle_reasons.active", "clocks_event_reasons.active"];

const SAMPLED_FIELDS = [...POWER_FIELDS, ...Object.values(COLUMNS), ...THROTTLE_FIELDS];

interface GpuWatch {
  smi: SmiCommands;
  cards: (CardKind & { uuid: string })[];
  tryNvml: boolean;
}

/** The draw may move between two readings, by a share and by watts. */
const [DRAW_SHARE, DRAW_W] = [0.25, 15];

/** Reads NVML if it loads and agrees with nvidia-smi, which is read otherwise. */
export function gpuSource({ smi, cards, tryNvml }: GpuWatch, tell: (note: string) => void): Source {
  const query = new GpuQuery(transportFor(smi));
  const uuids = cards.map(({ uuid }) => uuid);
  const bySmi = async (): Promise<Sample[]> => (await query.rows(SAMPLED_FIELDS, uuids)).map(gpuSample);
  let [isUntried, byNvml] = [tryNvml, null as (() => Sample[]) | null];
  const giveUp = (cause: string): void => {
    [isUntried, byNvml] = [false, null];
    tell(`Sampling through nvidia-smi, not NVML: ${cause}.`);
  };

  async function tryIt(): Promise<Sample[]> {
    let read: () => Sample[];
    try {
      read = openNvml(uuids);
    } catch (error) {
      giveUp(describeError(error).split("\n")[0] as string);
      return [];
    }
    const [before, told, after] = [read(), await bySmi(), read()];
    const cause = told.flatMap((one) =>
      disagreement(
        one,
        [...before, ...after].filter(({ gpu_uuid }) => gpu_uuid === one.gpu_uuid),
      ),
    )[0];
    if (cause) giveUp(cause);
    else [isUntried, byNvml] = [false, read];
    return [];
  }

  async function sample(): Promise<Sample[]> {
    if (isUntried) return tryIt();
    const samples = byNvml?.() ?? (await bySmi());
    if (byNvml && samples.some(({ power_w, clock_sm_mhz }) => (power_w ?? clock_sm_mhz) === null))
      giveUp("it stopped answering");
    return samples.map((each) => {
      const card = cards.find(({ uuid }) => uuid === each.gpu_uuid);
      return card && each.power_field ? { ...each, ...sensorOf(card, each.power_field) } : each;
    });
  }
  return { maxHz: 10, sample };
}

/** Where NVML, read before and after nvidia-smi, tells less or otherwise. */
function disagreement(told: Sample, own: Sample[]): string[] {
  const differs = (
    name: "power_w" | "power_limit_w" | "temperature_c",
    slack: (value: number) => number,
  ): string[] => {
    const [value, values] = [told[name], own.map((each) => each[name] ?? Number.NaN)];
    if (
      value == null ||
      (value >= Math.min(...values) - slack(value) && value <= Math.max(...values) + slack(value))
    )
      return [];
    return [`its ${name} is ${own[0]?.[name]}, and nvidia-smi's ${value}`];
  };
  return [
    ...differs("power_w", (watts) => DRAW_SHARE * watts + DRAW_W),
    ...differs("power_limit_w", () => 1),
    ...differs("temperature_c", () => 5),
    ...(told.power_field === FAST_FIELD && own[0]?.power_field !== FAST_FIELD
      ? [`it lacks ${FAST_FIELD}`]
      : []),
  ];
}

export function gpuSample(row: SmiRow): Sample {
  const firstKnown = (fields: string[]): string | undefined =>
    fields.find((name) => numberIn(row[name]) !== null);
  const powerField = firstKnown(POWER_FIELDS);
  return {
    kind: "gpu",
    source: "nvidia-smi",
    gpu_uuid: row.uuid,
    power_w: numberIn(row[powerField ?? ""]),
    power_field: powerField,
    throttle_reasons: numberIn(row[firstKnown(THROTTLE_FIELDS) ?? ""]),
    ...Object.fromEntries(Object.entries(COLUMNS).map(([column, name]) => [column, numberIn(row[name])])),
  };
}
