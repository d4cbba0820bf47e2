import { join } from "node:path";
import { execa } from "execa";
import { flags } from "../support/clients.js";
import { readJson, sha256 } from "../support/files.js";
import { installFromPypi, installTokenizer } from "./install.js";
import { writePrompts } from "./prompts.js";

const VERSION = "0.35.0";
const ENV = { VLLM_TARGET_DEVICE: "cpu", VLLM_NO_USAGE_STATS: "1", HF_HUB_OFFLINE: "1" };

const install = (peersFolder) => installFromPypi(peersFolder, "vllm", `vllm[bench]==${VERSION}`);

export async function vllmBenchPython(peersFolder) {
  const program = join(await install(peersFolder), "bin/vllm");
  return client("Python", program, await installTokenizer(peersFolder), (start, ttft) => start + ttft);
}

/** The program in the same wheel to which VLLM_USE_RUST_BENCH=1 hands over, without Python's slow start. */
export async function vllmBenchRust(peersFolder) {
  const python = join(await install(peersFolder), "bin/python");
  const { stdout: packages } = await execa`${python} -c ${"import site; print(site.getsitepackages()[0])"}`;
  // Its start times count from a moment that it does not report.
  return client("Rust", join(packages, "vllm/vllm-rs"), await installTokenizer(peersFolder), () => null);
}

function client(language, program, tokenizer, firstTokenTime) {
  const command = (job) => [
    ...[program, "bench", "serve"],
    ...flags({
      backend: "openai-chat",
      "base-url": job.url,
      endpoint: "/v1/chat/completions",
      model: job.model,
      tokenizer,
      "dataset-name": "custom",
      "dataset-path": writePrompts(job, (prompt) => ({ prompt })),
      "custom-output-len": job.maxTokens,
      "skip-chat-template": true,
      "ignore-eos": true,
      "max-concurrency": job.streams,
      "num-warmups": job.streams,
      "num-prompts": job.streams * job.waves,
      insecure: job.url.startsWith("https") || undefined,
      "disable-tqdm": true,
      "save-result": true,
      "save-detailed": true,
      "result-filename": "vllm.json",
    }),
  ];
  const read = (job) => records(readJson(job.folder, "vllm.json"), firstTokenTime);
  return { name: `vllm bench ${VERSION}, ${language}`, role: "peer", hasTls: true, command, env: ENV, read };
}

function records(result, firstTokenTime) {
  return result.ttfts
    .map((ttft, at) => ({
      text_sha256: sha256(result.generated_texts[at]),
      ttft_ms: 1000 * ttft,
      // One over its TPOT, which it saves only as a summary.
      decode_tok_s: (result.output_lens[at] - 1) / (result.latencies[at] - ttft),
      gaps_ms: result.itls[at].map((gap) => 1000 * gap),
      t_first_token: firstTokenTime(result.start_times[at], ttft),
      prompt_tokens: result.input_lens[at],
      completion_tokens: result.output_lens[at],
    }))
    .filter((_, at) => !result.errors[at]);
}
