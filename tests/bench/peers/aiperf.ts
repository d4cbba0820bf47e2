import { join } from "node:path";
import { flags } from "../support/clients.js";
import { readJson, readJsonLines, sha256 } from "../support/files.js";
import { installFromPypi, installTokenizer } from "./install.js";
import { writePrompts } from "./prompts.js";
import { wallToMonotonic } from "./wall-clock.js";

const VERSION = "0.13.0";

export async function aiperf(peersFolder) {
  const program = join(await installFromPypi(peersFolder, "aiperf", `aiperf==${VERSION}`), "bin/aiperf");
  const tokenizer = await installTokenizer(peersFolder);
  const command = (job) => [
    program,
    "profile",
    ...flags({
      url: job.url,
      model: job.model,
      tokenizer,
      "endpoint-type": "chat",
      streaming: true,
      "input-file": writePrompts(job, (text) => ({ text, output_length: job.maxTokens })),
      "custom-dataset-type": "single_turn",
      "dataset-sampling-strategy": "sequential",
      "extra-inputs": "ignore_eos:true",
      concurrency: job.streams,
      "warmup-request-count": job.streams,
      "request-count": job.streams * job.waves,
      // These spare it all work but the measuring.
      "use-server-token-count": true,
      "no-gpu-telemetry": true,
      "no-server-metrics": true,
      ui: "none",
      "export-outputs-json": true,
      "artifact-dir": "aiperf",
    }),
  ];
  return { name: `AIPerf ${VERSION}`, role: "peer", command, read };
}

function read(job) {
  const monotonic = wallToMonotonic();
  const outputs = readJson(job.folder, "aiperf/outputs.json").data;
  const texts = new Map(outputs.map((output) => [output.x_request_id, output.response_text]));
  return readJsonLines(job.folder, "aiperf/profile_export.jsonl")
    .filter(({ metadata, error }) => metadata.benchmark_phase === "profiling" && !error)
    .map(({ metadata, metrics }) => ({
      text_sha256: sha256(texts.get(metadata.x_request_id) ?? ""),
      ttft_ms: metrics.time_to_first_token.value,
      decode_tok_s: metrics.output_token_throughput_per_user?.value ?? null,
      t_first_token: monotonic(metadata.request_start_ns / 1e9) + metrics.time_to_first_token.value / 1000,
      prompt_tokens: metrics.input_sequence_length.value,
      completion_tokens: metrics.output_sequence_length.value,
    }));
}
