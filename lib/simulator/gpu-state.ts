import { statSync } from "node:fs";
import { mkdir, realpath } from "node:fs/promises";
import { join } from "node:path";
import { join as joinCommand } from "shlex";
import type { z } from "zod";
import { builtPath } from "../util/built.js";
import { describeError, explained, UsageError } from "../util/errors.js";
import { onDemand } from "../util/on-demand.js";
import { replaceFile } from "../util/replace-file.js";
import { MIB, sha256 } from "../util/text.js";
import { readTextFile } from "../util/text-file.js";
import { BUILT_IN_CURVE, type Curve, highestPoint, lowestPoint } from "./gpu/curve.js";
import { RIG_FILE, type Rig } from "./gpu/folder.js";
import { type GpuOptions, gpuOptionsSchema, parseOptions } from "./options.js";

const csv = onDemand<typeof import("csv-parse/sync")>("csv-parse/sync");

/**
 * Makes `dir` hold simulated cards, and returns the command that stands in for nvidia-smi; `dir/nvidia-smi` runs it too.
 * A second call describes the cards anew, with another fault for example, and keeps the limits and clocks that were set.
 */
export async function createSimulatedGpu(
  dir: string,
  input: z.input<typeof gpuOptionsSchema> = {},
): Promise<string[]> {
  const rig = describeRig(parseOptions(gpuOptionsSchema, input));
  const script = builtPath("simulator/gpu/nvidia-smi.js");
  try {
    await mkdir(dir, { recursive: true });
    const folder = await realpath(dir);
    const command = [process.execPath, script, folder];
    // Locks and journals go by UUID, so the cards of two folders must differ.
    const id = sha256(folder).slice(0, 16);
    replaceFile(join(folder, RIG_FILE), [JSON.stringify({ id, ...rig } satisfies Rig)], { durable: false });
    // Loading extra certificates can take Node longer than all the rest.
    const wrapper = `#!/bin/sh\nunset NODE_EXTRA_CA_CERTS\nexec ${joinCommand(command)} "$@"\n`;
    replaceFile(join(folder, "nvidia-smi"), [wrapper], { mode: 0o755, durable: false });
    return command;
  } catch (error) {
    throw new UsageError(
      `Cannot keep a simulated GPU in ${dir}: ${describeError(error)}. Give a folder that you can write.`,
    );
  }
}

function describeRig({ curve: path, limit_w, ...rest }: GpuOptions): Omit<Rig, "id"> {
  const curve = path === null ? BUILT_IN_CURVE : readCurve(path);
  const [minimum, maximum] = [lowestPoint(curve).cap_w, highestPoint(curve).cap_w];
  if (limit_w !== null && (limit_w < minimum || limit_w > maximum)) {
    throw new UsageError(
      `gpu.limit_w is ${limit_w}, but the simulated card takes ${minimum} to ${maximum} W.`,
    );
  }
  const absent = rest.used?.find((index) => index >= rest.count);
  if (absent !== undefined) {
    throw new UsageError(
      `gpu.used names card ${absent}, but the cards are 0 to ${rest.count - 1}. Raise gpu.count.`,
    );
  }
  return { ...rest, curve, measured: path !== null, start_limit_w: limit_w ?? maximum };
}

const COLUMNS = ["cap_w", "narrative_tok_s", "draw_w", "sm_mhz"];
const MAX_BYTES = 2 ** 16;

/** Reads a CSV of numbers with a header row. Other columns than ours are ignored. */
function readCurve(path: string): Curve {
  const read = (): Curve => {
    const file = statSync(path);
    if (!file.isFile() || file.size > MAX_BYTES)
      throw new Error(`it is not a file of at most ${MAX_BYTES} bytes`);
    return parseCurve(readTextFile(path, "curve", MAX_BYTES / MIB));
  };
  return explained(
    read,
    (cause) =>
      `Cannot use ${path} as a GPU curve: ${cause.replace(/\.$/, "")}. Give a CSV with the columns ${COLUMNS.join(", ")}.`,
  );
}

function parseCurve(text: string): Curve {
  const [header = [], ...rows] = csv().parse(text.trimEnd(), { trim: true, relax_column_count: true });
  const missing = COLUMNS.find((name) => !header.includes(name));
  if (missing) throw new Error(`it has no column ${missing}`);
  if (rows.length === 0) throw new Error("it has no rows");
  const curve = rows.map((cells, row) => {
    const [cap_w, tok_s, draw_w, sm_mhz] = COLUMNS.map((name) => {
      const value = Number(cells[header.indexOf(name)]);
      if (Number.isFinite(value) && value > 0) return value;
      throw new Error(`${name} on line ${row + 2} is not a positive number`);
    }) as [number, number, number, number];
    return { cap_w, tok_s, draw_w, sm_mhz };
  });
  if (new Set(curve.map((point) => point.cap_w)).size < curve.length)
    throw new Error("two rows have one cap_w");
  return curve.sort((a, b) => a.cap_w - b.cap_w);
}
