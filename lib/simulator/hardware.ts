import { isDeepStrictEqual } from "node:util";
import { now } from "../util/clock.js";
import { ActivityWriter } from "./gpu/activity.js";
import { readCards } from "./gpu/card.js";
import { highestPoint } from "./gpu/curve.js";
import { type Rig, readRig } from "./gpu/folder.js";
import { createSimulatedGpu } from "./gpu-state.js";
import { DEFAULT_DECODE_TOK_S, gpuOptionsSchema, type SimOptions } from "./options.js";

const REREAD_AFTER_S = 0.005;

/** What the engine runs on. */
export interface Hardware {
  /** A lone stream's tokens a second at the default power cap. */
  readonly fullSpeed: number;
  /** The present speed, as a share of that at the default cap. */
  relativeSpeed(): number;
  setBusy(busy: boolean): void;
  close(): void;
}

export async function openHardware(options: SimOptions, gpuDir: string | undefined): Promise<Hardware> {
  if (gpuDir === undefined) {
    const fullSpeed = options.decode_tok_s ?? DEFAULT_DECODE_TOK_S;
    return { fullSpeed, relativeSpeed: () => 1, setBusy() {}, close() {} };
  }
  // A server that says nothing of its GPU joins the cards that are there, faults and all.
  const saysNothing = isDeepStrictEqual(options.gpu, gpuOptionsSchema.parse({}));
  if (!saysNothing || !readRig(gpuDir)) await createSimulatedGpu(gpuDir, options.gpu);
  return new SimulatedCards(gpuDir, options.decode_tok_s);
}

class SimulatedCards extends ActivityWriter implements Hardware {
  readonly fullSpeed: number;
  private rig: Rig;
  private lastSpeed = 1;
  private readAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly dir: string,
    decodeSpeed: number | null,
  ) {
    super(dir);
    this.rig = readRig(dir) as Rig;
    this.fullSpeed =
      decodeSpeed ?? (this.rig.measured ? highestPoint(this.rig.curve).tok_s : DEFAULT_DECODE_TOK_S);
  }

  relativeSpeed(): number {
    const time = now();
    if (time - this.readAt < REREAD_AFTER_S) return this.lastSpeed;
    this.readAt = time;
    this.rig = readRig(this.dir) ?? this.rig;
    // Cards that share a model wait for the slowest.
    const used = readCards(this.dir, this.rig).filter((card) => card.used);
    const slowest = Math.min(...used.map((card) => card.underLoad.tok_s));
    this.lastSpeed = slowest / highestPoint(this.rig.curve).tok_s;
    return this.lastSpeed;
  }
}
