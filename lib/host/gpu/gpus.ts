import { gpuControlOf, type Settings } from "../../plan/cell.js";
import type { ServerRecord } from "../../schema/run-file.js";
import { POWER_FIELDS } from "../../schema/sensors.js";
import { AUTO_CAPS } from "../../schema/values.js";
import { UsageError } from "../../util/errors.js";
import type { Log } from "../../util/log.js";
import { waitUntil } from "../../util/wait.js";
import { type Limiter, numberIn, type Smi, type SmiRow } from "./nvidia-smi.js";

/** What a run may cap. */
export interface Device {
  uuid: string;
  smi: Limiter;
}

export interface Gpu extends Device {
  record: ServerRecord["gpus"][number];
  smi: Smi;
  minW: number | null;
  maxW: number | null;
  maxClockMhz: number | null;
  /** The field that its draw is read from; null if it tells none. */
  powerField: string | null;
}

const LIMITS = ["power.default_limit", "power.min_limit", "power.max_limit", "clocks.max.sm"];
const FIELDS = [
  "index",
  "name",
  "driver_version",
  "memory.total",
  "mig.mode.current",
  ...LIMITS,
  ...POWER_FIELDS,
];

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
    powerField: POWER_FIELDS.find((name) => numberIn(row[name]) !== null) ?? null,
    record: {
      uuid,
      index: numberIn(row.index) ?? position,
      name: row.name ?? null,
      driver_version: row.driver_version ?? null,
      memory_total_mib: numberIn(row["memory.total"]),
      default_limit_w: numberIn(row["power.default_limit"]),
      simulated: uuid.startsWith("GPU-simulated-"),
      ...(row["mig.mode.current"] === "Enabled" && { mig: true }),
    },
  };
}

export const controlsGpu = (settings: Settings): boolean => gpuControlOf(settings) !== undefined;

const listing = (gpus: Gpu[]): string =>
  gpus.map(({ record }) => `\n  ${record.index}: ${record.name} (${record.uuid})`).join("");

/** The cards that this process was given, as by Slurm; null where it may use any. */
export function inheritedGpus(all: Gpu[], env = process.env): Gpu[] | null {
  const names = env.CUDA_VISIBLE_DEVICES?.split(",").map((name) => name.trim().toLowerCase()) ?? [];
  if (!names[0] || names[0] === "all") return null;
  const isNamed = ({ record, uuid }: Gpu, name: string) =>
    name === String(record.index) || (name.startsWith("gpu-") && uuid.toLowerCase().startsWith(name));
  // CUDA stops at the first that it does not know.
  const unknown = names.findIndex((name) => !all.some((gpu) => isNamed(gpu, name)));
  const known = unknown < 0 ? names : names.slice(0, unknown);
  const named = all.filter((gpu) => known.some((name) => isNamed(gpu, name)));
  // A container or a cgroup shows only the job's cards, numbered anew. A MIG slice does not name its card.
  if (named.length === 0 && all.length <= names.length && !/^(-|nodev)/.test(names[0])) return all;
  const isUnsure = /^\d/.test(names[0]) && env.CUDA_DEVICE_ORDER !== "PCI_BUS_ID";
  if (isUnsure && named.length < all.length && new Set(all.map(({ record }) => record.name)).size > 1)
    throw new UsageError(
      `CUDA_VISIBLE_DEVICES is ${names}, and CUDA may number these unlike cards in another order. Export CUDA_DEVICE_ORDER=PCI_BUS_ID, or give a UUID there:${listing(all)}`,
    );
  return names[0].startsWith("mig-") ? all.filter(({ record }) => record.mig) : named;
}

/** The arm's GPUs; none where it needs none and nothing says which. */
export function chooseGpus(all: Gpu[], inherited: Gpu[] | null, settings: Settings): Gpu[] {
  const inheritance = `CUDA_VISIBLE_DEVICES is ${process.env.CUDA_VISIBLE_DEVICES}`;
  if (!settings.gpu) {
    const isSlice = process.env.CUDA_VISIBLE_DEVICES?.startsWith("MIG-");
    const usable = inherited ?? all;
    if (usable.length === 1 || (inherited?.length && !isSlice)) return usable;
    if (!controlsGpu(settings)) return [];
    if (usable.length === 0)
      throw new UsageError(`${inheritance}, which is none of these. Mend or unset it:${listing(all)}`);
    throw new UsageError(
      `There are ${usable.length} GPUs. Set gpu to those that the server uses:${listing(usable)}`,
    );
  }
  const chosen = settings.gpu.map((name) => {
    const gpu = all.find(
      ({ record }) => name === String(record.index) || name.toLowerCase() === record.uuid.toLowerCase(),
    );
    if (!gpu)
      throw new UsageError(`There is no GPU ${name}. Set gpu to one of these:${listing(inherited ?? all)}`);
    if (inherited && !inherited.includes(gpu))
      throw new UsageError(
        `${inheritance}, so GPU ${name} may be someone else's. Leave out gpu to use what was given, or unset the variable:${listing(inherited)}`,
      );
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
  const watts =
    typeof cap === "number" ? cap : cap.endsWith("%") ? shareOfDefault(gpus, cap) : autoCap(gpus, cap);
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

/** Evenly from the least cap that all the cards take to their default. */
function autoCap(gpus: Gpu[], name: string): number {
  const least = Math.ceil(Math.max(...gpus.map(({ minW }) => minW ?? Number.NaN)));
  const most = Math.min(...gpus.map(({ record }) => record.default_limit_w ?? Number.NaN));
  const steps = AUTO_CAPS.length - 1;
  if (!(most - least >= steps))
    throw new UsageError(
      "power_cap_w auto needs a range of limits, which this GPU lacks. Give watts, or try clock_mhz.",
    );
  const step = AUTO_CAPS.indexOf(name);
  return step === steps ? most : Math.round(least + ((most - least) * step) / steps);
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
