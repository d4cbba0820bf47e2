import type { Routes } from "./route.js";

/** The engine's figures, under vLLM's names. */
export const METRICS_ROUTES: Routes = {
  "GET /metrics"({ engine, reply }) {
    const { running, waiting, kvUsage, tokens, preemptions, queueS, requests } = engine.metrics();
    const lines = Object.entries({
      num_requests_running: running,
      num_requests_waiting: waiting,
      kv_cache_usage_perc: kvUsage,
      generation_tokens_total: tokens,
      num_preemptions_total: preemptions,
      request_queue_time_seconds_sum: queueS,
      request_queue_time_seconds_count: requests,
    }).map(([name, value]) => (value === null ? "" : `vllm:${name}{engine="0",model_name="sim"} ${value}\n`));
    reply.send(`# These figures are simulated.\n${lines.join("")}`, "text/plain; version=0.0.4");
  },
};
