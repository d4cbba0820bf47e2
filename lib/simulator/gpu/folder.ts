// The state folder. Each value has a file of its own, replaced whole, so that no two processes lose each other's change.
import { replaceFile } from "../../util/replace-file.js";
import type { GpuOptions } from "../options.js";
import type { Curve } from "./curve.js";

// Importing node:fs as a module would load its streams and promises, on each of ten starts a second.
const fs = process.getBuiltinModule("node:fs");

/** What does not change while the cards are in use. */
export interface Rig extends Omit<GpuOptions, "curve" | "limit_w"> {
  /** Part of each UUID. */
  id: string;
  curve: Curve;
  /** Whether the curve's speeds are measured ones, to be kept as they are. */
  measured: boolean;
  start_limit_w: number;
}

export type CardControl = "limit" | "clock";

export const RIG_FILE = "rig.json";

function readJson<Value>(path: string): Value | undefined {
  // A throw costs ten times this look, and the server looks often. These files are never removed.
  return fs.existsSync(path) ? JSON.parse(fs.readFileSync(path, "utf8")) : undefined;
}

export function readRig(dir: string): Rig | undefined {
  return readJson(`${dir}/${RIG_FILE}`);
}

export function writeSetting(dir: string, card: number, setting: CardControl, value: number | null): void {
  const text = JSON.stringify({ value, set_at_ms: Date.now() });
  replaceFile(`${dir}/${setting}-${card}.json`, [text], { durable: false });
}

/** The value last set, `null` if it was reset or lost, and `undefined` if none ever was. */
export function readSetting(
  dir: string,
  rig: Rig,
  card: number,
  setting: CardControl,
): number | null | undefined {
  const stored = readJson<{ value: number | null; set_at_ms: number }>(`${dir}/${setting}-${card}.json`);
  if (!stored) return undefined;
  const lost = rig.fault === "driver_reset" && Date.now() >= stored.set_at_ms + rig.reset_after_ms;
  return lost ? null : stored.value;
}
