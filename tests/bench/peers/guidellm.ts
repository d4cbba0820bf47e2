import { join } from "node:path";
import { flags } from "../support/clients.js";
import { splitCores } from "../support/cores.js";
import { readJson, sha256 } from "../support/files.js";
import { installFromPypi, installTokenizer } from "./install.js";
import { requestCount, writePrompts } from "./prompts.js";
import { wallToMonotonic } from "./wall-clock.js";

const VERSION = "0.8.1";

export async function guidellm(peersFolder) {
  // The extra brings uvloop and the faster serializers.
  const environment = await installFromPypi(peersFolder, "guidellm", `guidellm[recommended]==${VERSION}`);
  const tokenizer = await installTokenizer(peersFolder);
  const command = (job) => [
    join(environment, "bin/guidellm"),
    "run",
    ...flags({
      backend: `kind=openai_http,target=${job.url},model=${job.model},request_format=/v1/chat/completions`,
      tokenizer: `kind=huggingface_auto,model=${tokenizer}`,
      data: `kind=json_file,path=${writePrompts(job, (prompt) => ({ prompt, output_tokens_count: job.maxTokens }))}`,
      profile: `kind=concurrent,streams=${job.streams}`,
      constraint: `kind=max_requests,count=${requestCount(job)}`,
      output: "kind=json,path=guidellm.json",
      "disable-console": true,
    }),
  ];
  const env = {
    HF_HUB_OFFLINE: "1",
    HF_DATASETS_CACHE: "datasets",
    // A worker a core. Its default of 10 on one core takes more CPU, and times 256 streams worse.
    GUIDELLM__MAX_WORKER_PROCESSES: String(splitCores().client.split(",").length),
  };
  return { name: `GuideLLM ${VERSION}`, role: "peer", command, env, read };
}

// Its warm-up is no phase of its own, only the start of a run left out of the figures.
function read(job) {
  const monotonic = wallToMonotonic();
  const { successful, errored, incomplete } = readJson(job.folder, "guidellm.json").benchmarks[0].requests;
  return [...successful, ...errored, ...incomplete]
    .sort((one, other) => one.request_start_time - other.request_start_time)
    .slice(job.streams)
    .filter(({ info }) => info.status === "completed")
    .map((request) => ({
      text_sha256: sha256(request.output),
      ttft_ms: request.time_to_first_token_ms,
      decode_tok_s: 1000 / request.inter_token_latency_ms,
      t_first_token: monotonic(request.info.timings.first_token_iteration),
      prompt_tokens: request.prompt_tokens,
      completion_tokens: request.output_tokens,
    }));
}
