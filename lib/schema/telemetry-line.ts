import { z } from "zod";
import { flag, float, integer, launchFields, text } from "./fields.js";

/** A line of `telemetry.jsonl`. Fields of another kind, and unreadable values, are null. */
export const telemetryLineSchema = z.object({
  ...launchFields,
  kind: z
    .enum(["gpu", "process", "meter", "server"])
    .meta({ description: "A GPU, a managed server's processes, the meter, or the server's metrics page" }),
  t: float(
    "Monotonic seconds, on the streams' clock: the middle of the query, or for a metrics page its end",
  ),
  gpu_uuid: text("The GPU").nullable(),
  idle: flag("Part of an idle baseline: the model is loaded and no stream is open"),
  power_w: float("The board's draw, or the meter's").nullable(),
  power_field: text(
    "The nvidia-smi field behind power_w; or counter, for a mean over interval_ms",
  ).nullable(),
  power_limit_w: float("The requested limit").nullable(),
  enforced_limit_w: float("The lowest of all limiters").nullable(),
  clock_sm_mhz: float("SM clock").nullable(),
  clock_mem_mhz: float("Memory clock").nullable(),
  temperature_c: float("Core temperature").nullable(),
  memory_used_mib: float("GPU memory in use").nullable(),
  utilization_pct: float("Share of time in which a kernel ran").nullable(),
  throttle_reasons: integer("NVML's bit mask: 0x4 power cap; 0x20 and 0x40 thermal").nullable(),
  server_start_id: text("The managed server's start").nullable(),
  cpu_s: float("CPU time of its live processes and their reaped children").nullable(),
  rss_mib: float("Their resident memory").nullable(),
  page_faults_minor: integer("Their minor page faults").nullable(),
  page_faults_major: integer("Their major page faults").nullable(),
  context_switches_voluntary: integer("Their threads' voluntary context switches").nullable(),
  context_switches_involuntary: integer("Their threads' involuntary context switches").nullable(),
  interval_ms: float("The planned time between samples"),
  late_ms: float("How long after its planned time the query started"),
  query_ms: float("How long the query took"),
  source: text("nvidia-smi, nvml or meter").nullish(),
  lag_ms: float("How far power_w trails the draw; subtract it from t").nullish(),
  blur_ms: float("How much time power_w mixes: the sensor's window and refresh period").nullish(),
  energy_j: float("NVML's energy counter").nullish(),
  scope: text("What the meter measures").nullish(),
  requests_running: float("Requests that the server is working on").nullish(),
  requests_waiting: float("Requests in its queue").nullish(),
  kv_usage: float("The share of its KV cache in use, 0 to 1").nullish(),
  generated_tokens: float("Its counter of output tokens").nullish(),
  preemptions: float("Its counter of preemptions").nullish(),
});
export type TelemetryLine = z.infer<typeof telemetryLineSchema>;
