import { join } from "node:path";
import { expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import { freePort } from "../../lib/host/ports.js";
import { readLines, tempFolder } from "../helpers/cli.js";
import { runBriefly } from "../helpers/runs.js";
import { llamaServer, loopbackUrl, ollamaServer } from "./support/servers.js";
import { findSmolLm2, perplexityKl } from "./support/smollm2.js";
import { VLLM_WANTED, vllmServer } from "./support/vllm.js";

async function scored(models, quantization, other) {
  const folder = tempFolder();
  const server = await ollamaServer({ folder, port: await freePort() });
  const ollama = {
    ...{ arm: "{quantization}", backend: "ollama", quantization, model: "smollm2:{quantization}" },
    extra_body: { options: { num_thread: 1 } },
    server: { ...server, env: { ...server.env, OLLAMA_MODELS: join(models, "ollama") } },
  };
  const fidelity = { reference: "f16", positions: 80 };
  const { out } = await runBriefly({ arms: [ollama, other], fidelity, save_text: true }, { folder });
  const summary = await summarize(out);
  const byArm = Object.fromEntries(summary.fidelity.map((each) => [each.arm, each]));
  return { ...byArm, summary, folder, lines: readLines(join(out, "fidelity.jsonl")) };
}

test("SmolLM2 as f16 is the same on Ollama and llama-server, and its quantizations lose what llama-perplexity says", async () => {
  const [models, port] = [await findSmolLm2(), await freePort()];
  const server = await llamaServer({ model: join(models, "f16.gguf"), port, slots: 1 });
  const other = { arm: "llamacpp", backend: "llamacpp", url: loopbackUrl(port), server };
  const { llamacpp, q8_0, q4_K_M, lines, folder, summary } = await scored(
    models,
    ["f16", "q8_0", "q4_K_M"],
    other,
  );
  // One near tie in 80 positions may fall the other way.
  expect(llamacpp.top1_agreement).toBeGreaterThan(0.98);
  expect(llamacpp.kl_lower_bound).toBeLessThan(0.001);
  expect(llamacpp.kl_lower_bound).toBeLessThan(q8_0.kl_lower_bound);
  expect(q8_0.kl_lower_bound).toBeLessThan(q4_K_M.kl_lower_bound);
  expect(q8_0.top1_agreement).toBeGreaterThan(q4_K_M.top1_agreement);
  const theirs = await perplexityKl(lines, models, ["q8_0", "q4_K_M"], folder);
  for (const { arm, kl_lower_bound } of [q8_0, q4_K_M])
    expect(Math.abs(Math.log(kl_lower_bound / theirs[arm])), arm).toBeLessThan(Math.log(3));
  expect(summary.cells.map(({ memory }) => Math.round(memory.model_mib / 20))).toEqual([13, 7, 5, 13]);
}, 900_000);

test.runIf(VLLM_WANTED)(
  "vLLM with the original weights is nearer to f16 than q4_K_M is (STREAMBENCH_TEST_VLLM=1)",
  { timeout: 1_800_000 },
  async () => {
    const [models, port] = [await findSmolLm2(), await freePort()];
    const server = await vllmServer({ port, args: ["--dtype", "float32"] });
    const other = { arm: "vllm", backend: "vllm", url: loopbackUrl(port), server };
    const { vllm, q4_K_M } = await scored(models, ["f16", "q4_K_M"], other);
    expect(vllm.top1_agreement).toBeGreaterThan(0.97);
    expect(vllm.kl_lower_bound).toBeLessThan(Math.min(0.002, q4_K_M.kl_lower_bound / 10));
  },
);
