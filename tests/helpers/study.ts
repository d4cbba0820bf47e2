import { seededRandom } from "../../lib/util/random.js";
import { gpuSamples, roundLines, waves, writeRun } from "./results.js";

const SYSTEMS = [
  ["ollama", "q4_K_M", 125],
  ["ollama", "q8_0", 88],
  ["ollama", "fp16", 54],
  ["vllm", "awq", 140],
  ["vllm", "fp8", 98],
  ["vllm", "bf16", 58],
];
// A cap, and the share of full speed that it leaves. No system draws over 380 W.
const CAPS = [
  [200, 0.64],
  [250, 0.87],
  [300, 0.96],
  [350, 0.99],
  [400, 1],
  [450, 1],
];

/** A made-up study, marked as simulated: 2 backends × 3 quantizations × 6 caps, each at 7 concurrencies. */
export function studyLines({ repeats = 3, concurrencies = [1, 2, 4, 8, 16, 32, 64], tokens = 65 } = {}) {
  const random = seededRandom("study");
  const noise = (size) => 1 + size * (random() - 0.5);
  let clock = 1000;
  const arms = SYSTEMS.flatMap((system) => CAPS.map((cap) => [...system, ...cap]));
  return arms.flatMap(([backend, quantization, fullSpeed, power_cap_w, share]) =>
    concurrencies.flatMap((concurrency) => {
      const slots = backend === "ollama" ? Math.min(8, concurrency) : concurrency;
      const speed = (fullSpeed * share) / (1 + (slots - 1) * (backend === "ollama" ? 0.09 : 0.015));
      const drift = Array.from({ length: repeats }, () => noise(0.03));
      const each = (index, repeat) => ({
        speed: speed * drift[repeat] * noise(0.03),
        ttft:
          ((60 + 14 * (index % slots)) / share) * noise(0.1) +
          (1000 * Math.floor(index / slots) * (tokens + 5)) / speed,
      });
      const arm = `${backend}-${quantization}-mistral-${power_cap_w}W`;
      clock += 100 * repeats;
      const fields = { arm, backend, quantization, power_cap_w, tokens, max_tokens: tokens, simulated: true };
      return waves({ ...fields, repeats, concurrency, at: clock, each });
    }),
  );
}

/** Writes the study as a run's folder, with telemetry. */
export function writeStudy(options, folder) {
  const streams = studyLines(options);
  const rounds = roundLines(streams, ({ power_cap_w }) => ({ gpu_uuids: "GPU-0", cap: power_cap_w }));
  const telemetry = gpuSamples(rounds, (seconds, { cap }) => ({
    power_w: Math.min(cap, 380) - 2 + 2 * Math.sin(9 * seconds),
    power_limit_w: cap,
    enforced_limit_w: cap,
  }));
  return writeRun({ streams, rounds, telemetry }, folder);
}
