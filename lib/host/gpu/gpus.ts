import type { Settings } from "../../plan/cell.js";
import type { ServerRecord } from "../../schema/run-file.js";
import { UsageError } from "../../util/errors.js";
import type { Log } from "../../util/log.js";
import { waitUntil } from "../../util/wait.js";
import { numberIn, type Smi, type SmiRow } from "./nvidia-smi.js";

export interface Gpu {
  record: ServerRecord["gpus"][number];
  uuid: string;
  smi: Smi;
  minW: number | null;
  maxW: number | null;
  maxClockMhz: number | null;
}

const LIMITS = ["power.default_limit", "power.min_limit", "power.max_limit", "clocks.max.sm"];
const FIELDS = ["index", "name", "driver_version", "memory.total", ...LIMITS];

export async function listGpus(smi: Smi): Promise<Gpu[]> {
  // Twice, as all of a launch's telemetry hangs on this answer.
  const rows = await smi.rows(FIELDS).catch(() => smi.rows(FIELDS));
  return rows.map((row, position) => gpuOf(smi, row, position));
}

function gpuOf(smi: Smi, row: SmiRow, position: number): Gpu {
  const uuid = String(row.uuid);
  return {
    uuid,
    smi,
    minW: numberIn(row["power.min_limit"]),
    maxW: numberIn(row["power.max_limit"]),
    maxClockMhz: numberIn(row["clocks.max.sm"]),
    record: {
      uuid,
      index: numberIn(row.index) ?? position,
      name: row.name ?? null,
      driver_version: row.driver_version ?? null,
      memory_total_mib: numberIn(row["memory.total"]),
      default_limit_w: numberIn(row["power.default_limit"]),
      simulated: uuid.startsWith("GPU-simulated-"),
    },
  };
}

export const controlsGpu = ({ power_cap_w, clock_mhz, cooldown_c }: Settings): boolean =>
  power_cap_w !== null || clock_mhz !== null || cooldown_c !== null;

/** The arm's GPUs; none where it needs none and does not say which. */
export function chooseGpus(all: Gpu[], settings: Settings): Gpu[] {
  const listing = all.map(({ record }) => `\n  ${record.index}: ${record.name} (${record.uuid})`).join("");
  if (!settings.gpu) {
    if (all.length === 1 || !controlsGpu(settings)) return all.length === 1 ? all : [];
    throw new UsageError(`There are ${all.length} GPUs. Set gpu to those that the server uses:${listing}`);
  }
  const chosen = settings.gpu.map((name) => {
    const gpu = all.find(
      ({ record }) => name === String(record.index) || name.toLowerCase() === record.uuid.toLowerCase(),
    );
    if (!gpu) throw new UsageError(`There is no GPU ${name}. Set gpu to one of these:${listing}`);
    return gpu;
  });
  return [...new Set(chosen)];
}

/** The arm's cap in watts, checked with its clock against what each card allows. */
export function resolveCap(gpus: Gpu[], { power_cap_w: cap, clock_mhz: clock }: Settings): number | null {
  const tooFast = gpus.find(({ maxClockMhz }) => clock && maxClockMhz && clock > maxClockMhz);
  if (tooFast) {
    throw new UsageError(
      `clock_mhz ${clock} is above the ${tooFast.maxClockMhz} MHz that ${tooFast.uuid} can reach. Lower it.`,
    );
  }
  if (cap === null) return null;
  const watts = typeof cap === "number" ? cap : shareOfDefault(gpus, cap);
  const unfit = gpus.find(({ minW, maxW }) => watts < (minW ?? 0) || watts > (maxW ?? watts));
  if (!unfit) return watts;
  throw new UsageError(
    `power_cap_w ${cap}${watts === cap ? "" : ` (${watts} W)`} is outside the range of ${unfit.record.name} ` +
      `(${unfit.uuid}). Use ${unfit.minW} to ${unfit.maxW} W.`,
  );
}

function shareOfDefault(gpus: Gpu[], share: string): number {
  const [limit, ...others] = new Set(gpus.map(({ record }) => record.default_limit_w));
  if (!limit || others.length > 0) {
    throw new UsageError(
      `power_cap_w ${share} needs one known default limit, which these GPUs lack. Give watts.`,
    );
  }
  return Math.round(limit * Number.parseFloat(share)) / 100;
}

const COOLDOWN_TIMEOUT_S = 600;

/** Goes on with a warning if the GPUs never get that cool, as a room may be too warm for it. */
export async function coolDown(gpus: Gpu[], limitC: number, log: Log, signal: AbortSignal): Promise<void> {
  let readings: (number | null)[] = [];
  const isCool = async (): Promise<boolean> => {
    readings = await Promise.all(
      gpus.map(({ smi, uuid }) => smi.number(uuid, "temperature.gpu").catch(() => null)),
    );
    return readings.every((celsius) => celsius === null || celsius <= limitC);
  };
  if (!(await waitUntil(isCool, COOLDOWN_TIMEOUT_S, signal))) {
    log.warn(
      `The GPU is still at ${readings.join(" and ")} °C after ${COOLDOWN_TIMEOUT_S} s. Going on; raise cooldown_c.`,
    );
  } else if (readings.includes(null))
    log.warn("The GPU's temperature cannot be read, so cooldown_c was not waited for.");
}
