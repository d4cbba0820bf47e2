import { type CurvePoint, highestPoint, lowestPoint, operatingPoint } from "./curve.js";
import { type Rig, readSetting } from "./folder.js";
import { SENSOR_MODELS } from "./power-sensor.js";

// An overheated card runs at this share of the clock that its cap would allow.
const THERMAL_CLOCK_SHARE = 0.7;

export const cardName = ({ sensor }: Rig): string =>
  sensor ? SENSOR_MODELS[sensor].name : "Simulated GPU 24GB";

export interface SimCard {
  index: number;
  uuid: string;
  serial: string;
  bus: string;
  /** Whether simulated servers run on it. */
  used: boolean;
  limitW: number;
  lockedMhz: number | null;
  /** How it runs when it is busy. */
  underLoad: CurvePoint;
}

/** Every card as it is set right now. */
export function readCards(dir: string, rig: Rig): SimCard[] {
  return Array.from({ length: rig.count }, (_, index) => {
    const limitW = limitOf(dir, rig, index);
    const lockedMhz = readSetting(dir, rig, index, "clock") ?? null;
    const at = (mhz: number) => operatingPoint(rig.curve, limitW, mhz, rig.idle_w);
    const allowed = at(lockedMhz ?? Number.POSITIVE_INFINITY);
    return {
      index,
      uuid: `GPU-simulated-${rig.id}-${String(index).padStart(4, "0")}`,
      serial: String(9_000_000_000_000 + index),
      bus: `00000000:${(index + 1).toString(16).toUpperCase().padStart(2, "0")}:00.0`,
      used: rig.used?.includes(index) ?? true,
      limitW,
      lockedMhz,
      underLoad: rig.fault === "thermal" ? at(allowed.sm_mhz * THERMAL_CLOCK_SHARE) : allowed,
    };
  });
}

function limitOf(dir: string, rig: Rig, index: number): number {
  const [minimum, maximum] = [lowestPoint(rig.curve).cap_w, highestPoint(rig.curve).cap_w];
  const set = readSetting(dir, rig, index, "limit");
  const limit = set === undefined ? rig.start_limit_w : (set ?? maximum);
  // The folder may have been given another curve since the limit was set.
  return Math.min(Math.max(limit, minimum), maximum);
}
