import { join, resolve } from "node:path";
import type { ArgumentsCamelCase, Argv } from "yargs";
import { z } from "zod";
import { decimal, truth, whole, words } from "../../schema/values.js";
import { gpuOptionsSchema, simOptionsSchema } from "../../simulator/options.js";
import { UsageError } from "../../util/errors.js";
import { declareFlags, type Flag, flagName, readFlags } from "../flags.js";

function flagOf(option: z.ZodDefault): Flag {
  const inner = option.unwrap();
  const type = inner instanceof z.ZodNullable ? inner.unwrap() : inner;
  const isList = type instanceof z.ZodArray;
  const schema = (isList ? type.element : type) as z.ZodType;
  const isSwitch = schema instanceof z.ZodBoolean;
  return {
    ...(schema instanceof z.ZodNumber ? decimal(0, 0) : isSwitch ? truth : words),
    schema,
    expects: "",
    help: `${option.description}${isList ? " (comma-separated)" : ""}`,
    isList,
    default: option.parse(undefined),
    options: isSwitch ? { type: "boolean" } : {},
  };
}

const flagsOf = (options: Record<string, z.ZodDefault>, prefix: string): Record<string, Flag> =>
  Object.fromEntries(Object.entries(options).map(([key, option]) => [prefix + key, flagOf(option)]));

const GPU = "gpu_";
const SERVER_FLAGS = flagsOf(simOptionsSchema.omit({ gpu: true }).shape, "");
const GPU_FLAGS = flagsOf(gpuOptionsSchema.shape, GPU);
const PLACE_FLAGS = {
  port: { ...whole(0, 65_535), default: 0, help: "Port on 127.0.0.1; 0 takes a free one" },
  gpu_dir: { ...words, help: "Run on a simulated GPU, kept in this folder with its nvidia-smi" },
};

export function builder(yargs: Argv): Argv {
  declareFlags(yargs, PLACE_FLAGS, "Address:");
  declareFlags(yargs, SERVER_FLAGS, "Server:");
  declareFlags(yargs, GPU_FLAGS, "GPU (with --gpu-dir):");
  return yargs
    .example("$0 simulate --port 8000", "Serve OpenAI's and Ollama's routes until Ctrl-C")
    .example("$0 simulate --decode-tok-s 50 --log truth.jsonl", "Log when each token really left")
    .example("$0 simulate --fault cut_off --fault-rate 0.1", "Cut off a tenth of the streams")
    .example("$0 simulate --gpu-dir gpu", "Follow the cap set with gpu/nvidia-smi -pl");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const { port, gpu_dir: gpuDir } = readFlags(PLACE_FLAGS, args) as { port: number; gpu_dir?: string };
  const gpu = Object.entries(readFlags(GPU_FLAGS, args)).map(([key, value]) => [
    key.slice(GPU.length),
    value,
  ]);
  const options = { ...readFlags(SERVER_FLAGS, args), gpu: Object.fromEntries(gpu) };
  const orphan = Object.keys(GPU_FLAGS).find((key) => args[flagName(key)] !== undefined);
  if (orphan && gpuDir === undefined)
    throw new UsageError(`--${flagName(orphan)} needs a simulated GPU. Add --gpu-dir DIR.`);
  const { serveUntilStopped, startSimulator } = await import("../../simulator/server.js");
  return serveUntilStopped(await startSimulator(options, { port, gpuDir }), (url) => {
    process.stdout.write(`${url}\n`);
    if (gpuDir) process.stderr.write(`The simulated GPU answers to ${join(resolve(gpuDir), "nvidia-smi")}\n`);
    process.stderr.write("Serving simulated replies. Ctrl-C stops.\n");
  });
}
