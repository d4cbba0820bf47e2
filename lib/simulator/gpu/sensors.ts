import { now } from "../../util/clock.js";
import type { Activity } from "./activity.js";
import type { SimCard } from "./card.js";
import type { Rig } from "./folder.js";
import { type PowerField, SENSOR_MODELS, type SensorModel, sensedAt } from "./power-sensor.js";

export const REASONS = {
  gpu_idle: 0x1,
  applications_clocks_setting: 0x2,
  sw_power_cap: 0x4,
  hw_slowdown: 0x8,
  sync_boost: 0x10,
  sw_thermal_slowdown: 0x20,
  hw_thermal_slowdown: 0x40,
  hw_power_brake_slowdown: 0x80,
};

export const IDLE_MHZ = 210;
const IDLE_C = 35;
const OVERHEATED_C = 89;
const DEGREES_PER_WATT = 0.11;
const BINDING_SHARE = 0.97;
const SERVER_MIB = 5120;
const DRIVER_MIB = 2;
// Above Linux's highest process id, so that it names no real process.
const STRANGER = { pid: 4_200_000, name: "simulated-other-tenant", memoryMib: 2048 };

export type SimTenant = typeof STRANGER;

/** What one card's sensors read at this instant. */
export interface CardReading extends SimCard {
  rig: Rig;
  busy: boolean;
  /** The draw in the sensor's own scale, with no lag. */
  drawW: number;
  /** What a power field reads. */
  sensed(field: (model: SensorModel) => PowerField): number;
  smMhz: number;
  temperatureC: number;
  memoryMib: number;
  reasons: number;
  tenants: SimTenant[];
}

export function readSensors(card: SimCard, rig: Rig, activities: Activity[]): CardReading {
  const servers = card.used ? activities : [];
  const busy = servers.some((server) => server.busy);
  const heat = Math.max(0, ...servers.map((server) => server.heat));
  const tenants = servers.map(({ pid }) => ({ pid, name: "streambench-simulator", memoryMib: SERVER_MIB }));
  if (rig.fault === "shared") tenants.push(STRANGER);
  const rise = heat * DEGREES_PER_WATT * Math.max(0, card.underLoad.draw_w - rig.idle_w);
  const drawW = busy ? card.underLoad.draw_w : rig.idle_w;
  const meanOver = (from: number, to: number) =>
    rig.idle_w +
    (card.underLoad.draw_w - rig.idle_w) *
      Math.max(0, ...servers.map((server) => server.busyShare(from, to)));
  const model = rig.sensor && SENSOR_MODELS[rig.sensor];
  return {
    ...card,
    rig,
    busy,
    drawW,
    sensed: (field) => (model ? sensedAt(now(), model, field(model), meanOver) : drawW),
    smMhz: Math.round(busy ? card.underLoad.sm_mhz : (card.lockedMhz ?? IDLE_MHZ)),
    temperatureC: busy && rig.fault === "thermal" ? OVERHEATED_C : Math.round(IDLE_C + rise),
    memoryMib: tenants.reduce((sum, tenant) => sum + tenant.memoryMib, DRIVER_MIB),
    reasons: busy ? reasonsUnderLoad(card, rig) : REASONS.gpu_idle,
    tenants,
  };
}

function reasonsUnderLoad({ underLoad, limitW, lockedMhz }: SimCard, rig: Rig): number {
  if (rig.fault === "thermal") return REASONS.sw_thermal_slowdown;
  if (lockedMhz === Math.round(underLoad.sm_mhz)) return REASONS.applications_clocks_setting;
  return underLoad.draw_w >= BINDING_SHARE * limitW ? REASONS.sw_power_cap : 0;
}
