import { join, resolve } from "node:path";
import type { ArgumentsCamelCase, Argv } from "yargs";
import { z } from "zod";
import { gpuOptionsSchema, simOptionsSchema } from "../../simulator/options.js";
import { UsageError } from "../../util/errors.js";

interface JsonSchema {
  type?: string;
  enum?: string[];
  anyOf?: JsonSchema[];
  items?: JsonSchema;
  default?: unknown;
  description?: string;
}

interface Flag {
  name: string;
  key: string;
  schema: z.ZodType;
  /** The option's JSON Schema, less the choice of `null`. */
  shape: JsonSchema;
}

function flagsOf(schemas: Record<string, z.ZodType>, prefix: string): Flag[] {
  return Object.entries(schemas).map(([key, schema]) => {
    const shape = z.toJSONSchema(schema) as JsonSchema;
    return { name: prefix + key.replaceAll("_", "-"), key, schema, shape: { ...shape, ...shape.anyOf?.[0] } };
  });
}

const SERVER_FLAGS = flagsOf(simOptionsSchema.omit({ gpu: true }).shape, "");
const GPU_FLAGS = flagsOf(gpuOptionsSchema.shape, "gpu-");
const PLACE_FLAGS = flagsOf(
  {
    port: z.int().min(0).max(65_535).default(0).describe("Port on 127.0.0.1; 0 takes a free one"),
    gpu_dir: z
      .string()
      .min(1)
      .optional()
      .describe("Run on a simulated GPU, kept in this folder with its nvidia-smi"),
  },
  "",
);

export function builder(yargs: Argv): Argv {
  const groups = { "Address:": PLACE_FLAGS, "Server:": SERVER_FLAGS, "GPU (with --gpu-dir):": GPU_FLAGS };
  for (const [group, flags] of Object.entries(groups)) {
    for (const { name, shape } of flags) {
      const isSwitch = shape.type === "boolean";
      yargs.option(name, {
        group,
        type: isSwitch ? "boolean" : "string",
        requiresArg: !isSwitch,
        choices: shape.enum,
        describe: shape.items ? `${shape.description} (comma-separated)` : shape.description,
        defaultDescription: shape.default?.toString(),
      });
    }
  }
  return yargs
    .example("$0 simulate --port 8000", "Serve OpenAI's and Ollama's routes until Ctrl-C")
    .example("$0 simulate --decode-tok-s 50 --log truth.jsonl", "Log when each token really left")
    .example("$0 simulate --fault cut_off --fault-rate 0.1", "Cut off a tenth of the streams")
    .example("$0 simulate --gpu-dir gpu", "Follow the cap set with gpu/nvidia-smi -pl");
}

function typed(given: unknown, { type, items }: JsonSchema): unknown {
  if (given === undefined) return undefined;
  if (items)
    return String(given)
      .split(",")
      .map((item) => typed(item, items));
  // A repeated flag comes as a list, of which the last wins.
  const value = Array.isArray(given) ? given.at(-1) : given;
  const isNumber =
    (type === "number" || type === "integer") && value.trim() !== "" && !Number.isNaN(Number(value));
  return isNumber ? Number(value) : value;
}

function valuesOf(flags: Flag[], args: ArgumentsCamelCase): Record<string, unknown> {
  const entries = flags.map(({ name, key, schema, shape }) => {
    const result = schema.safeParse(typed(args[name], shape));
    if (result.success) return [key, result.data];
    throw new UsageError(
      `--${name} cannot be ${JSON.stringify(args[name])}. ${result.error.issues[0]?.message}.`,
    );
  });
  return Object.fromEntries(entries);
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const { port, gpu_dir: gpuDir } = valuesOf(PLACE_FLAGS, args) as { port: number; gpu_dir?: string };
  const options = { ...valuesOf(SERVER_FLAGS, args), gpu: valuesOf(GPU_FLAGS, args) };
  const orphan = GPU_FLAGS.find(({ name }) => args[name] !== undefined);
  if (orphan && gpuDir === undefined)
    throw new UsageError(`--${orphan.name} needs a simulated GPU. Add --gpu-dir DIR.`);
  const { startSimulator } = await import("../../simulator/server.js");
  const { serveUntilStopped } = await import("../../simulator/serve.js");
  return serveUntilStopped(await startSimulator(options, { port, gpuDir }), (url) => {
    process.stdout.write(`${url}\n`);
    if (gpuDir) process.stderr.write(`The simulated GPU answers to ${join(resolve(gpuDir), "nvidia-smi")}\n`);
    process.stderr.write("Serving simulated replies. Ctrl-C stops.\n");
  });
}
