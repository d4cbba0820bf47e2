import type { Log } from "../../util/log.js";
import { waitUntil } from "../../util/wait.js";
import type { Gpu } from "./gpus.js";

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
