import { z } from "zod";
import { fidelityRecordSchema } from "./fidelity.js";
import { searchRecordSchema, sloSchema } from "./search.js";

const maybeText = z.string().nullable();
const count = z.int();

const machineSchema = z.object({
  host: z.string(),
  os: z.string(),
  arch: z.string(),
  cpu: maybeText,
  cores: count,
  memory_mib: count,
  has_gpu: z.boolean().optional().describe("It has a device that a server could compute on"),
});

const gpuSchema = z.object({
  uuid: z.string(),
  index: count,
  name: maybeText,
  driver_version: maybeText,
  memory_total_mib: z.number().nullable(),
  default_limit_w: z.number().nullable(),
  simulated: z.boolean(),
  mig: z.boolean().optional().describe("It is split into MIG slices"),
});

const serverSchema = z.object({
  url: maybeText,
  machine: machineSchema
    .nullable()
    .describe("Known only when the server is on the client's machine, or on server_host"),
  version: maybeText,
  model: maybeText,
  model_digest: maybeText,
  model_mib: z.number().nullish().describe("The size of the weights, where the server tells"),
  quantization: maybeText,
  context_length: count.nullable().describe("The context that the server really holds"),
  slots: count.nullable(),
  gpus: z.array(gpuSchema),
});

const armSchema = z.object({
  arm: z.string(),
  name_parts: z
    .record(z.string(), z.string())
    .nullish()
    .describe("By setting, the parts of a default name; null for a name of the user's own"),
  settings: z.record(z.string(), z.unknown()).describe("Resolved, with secrets hidden"),
  fingerprints: z.record(z.string(), z.string()).describe("A hash a setting, by which resume sees a change"),
  cells: z.array(z.object({ cell: z.string(), repeats: count })),
  server: serverSchema.nullable().describe("What the server said of itself; null until it was reached"),
});

const launchSchema = z.object({
  launch_id: z.string(),
  started_at: z.string(),
  ended_at: maybeText,
  client: machineSchema.extend({ node: z.string(), streambench: z.string() }),
  git: z.object({ commit: maybeText, dirty: z.boolean() }).nullable(),
  config_sha256: z.string(),
});

const eventSchema = z.object({
  kind: z.enum(["server_started", "server_crashed", "arm_given_up"]),
  at: z.string(),
  launch_id: z.string(),
  arm: z.string(),
  cell: maybeText,
  round_id: maybeText,
  start_ms: z.number().nullable().describe("Of server_started: from spawn to ready"),
  message: maybeText,
});

const countsSchema = z.object({
  arms: count,
  cells: count,
  rounds: count,
  streams: count.nullable().describe("null in a plan whose rounds last for a time, or have turns"),
});

/** `run.json`: what was planned, on what, and how far it got. Defaults stand in for what an older one lacks. */
export const runFileSchema = z.object({
  schema: z.literal(1),
  run_id: z.string(),
  name: z.string(),
  status: z.enum(["running", "complete", "incomplete", "interrupted", "failed"]),
  plan_seed: count,
  order: z.enum(["shuffled", "listed"]),
  shard: z.object({ index: count, count }).nullable(),
  slo: sloSchema.nullable(),
  config_sha256: z.string().describe("Of the resolved arms and their cells"),
  arms: z.array(armSchema),
  launches: z.array(launchSchema),
  events: z.array(eventSchema),
  planned: countsSchema,
  actual: countsSchema.extend({ ok: count, failed: count }),
  not_run: z.array(z.object({ arm: z.string(), cell: z.string(), rounds: count, reason: z.string() })),
  files: z.record(z.string(), z.object({ bytes: count, sha256: z.string() })),
  altered: z.array(z.string()).default([]).describe("Files that a launch found changed since the one before"),
  searches: z.array(searchRecordSchema).default([]),
  fidelity: fidelityRecordSchema.nullable().default(null),
});

export type RunFile = z.infer<typeof runFileSchema>;
export type ArmRecord = z.infer<typeof armSchema>;
export type ServerRecord = z.infer<typeof serverSchema>;
export type MachineRecord = z.infer<typeof machineSchema>;
export type LaunchRecord = z.infer<typeof launchSchema>;
export type RunEvent = z.infer<typeof eventSchema>;
