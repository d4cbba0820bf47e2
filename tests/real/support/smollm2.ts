import { writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { CACHE, findLlamaServer, findOllama, installOnce } from "./programs.js";

/** The folder that the study's script fills: SmolLM2-135M-Instruct as GGUF files, and as Ollama's models. */
export function findSmolLm2() {
  return installOnce(join(CACHE, "smollm2"), "SmolLM2 as f16, q8_0 and q4_K_M", async (folder) => {
    const bins = [await findOllama(), await findLlamaServer()].map(dirname);
    const env = { PATH: [process.env.PATH, ...bins].join(delimiter) };
    await execa(fileURLToPath(new URL("../../../studies/smollm2/prepare.sh", import.meta.url)), [folder], {
      env,
    });
  });
}

/** llama-perplexity's mean KL from f16, by quantization, on the texts of a fidelity.jsonl that was written under save_text. */
export async function perplexityKl(lines, models, quantizations, folder) {
  const texts = new Map(lines.filter(({ prompt }) => prompt).map((line) => [line.prompt_index, line]));
  const file = join(folder, "texts.txt");
  writeFileSync(
    file,
    [...texts.values()].map(({ prompt, continuation }) => prompt + continuation).join("\n\n"),
  );
  const program = join(dirname(await findLlamaServer()), "llama-perplexity");
  const common = [
    "-f",
    file,
    "-c",
    "32",
    "-b",
    "32",
    "-t",
    "1",
    "--kl-divergence-base",
    join(folder, "f16.logits"),
  ];
  const runOn = (name, ...args) => execa(program, ["-m", join(models, `${name}.gguf`), ...common, ...args]);
  await runOn("f16");
  const means = {};
  for (const name of quantizations) {
    // It does not flush its log at exit, so its closing summary can be lost. Each chunk's row has the mean so far.
    const { stdout, stderr } = await runOn(name, "--kl-divergence");
    const rows = [...stdout.matchAll(/^ *\d+(?: +\S+ ± +\S+){2} +(\S+) ±/gm)];
    if (rows.length === 0) throw new Error(`llama-perplexity gave no KL divergence:\n${stderr}`);
    means[name] = Number(rows.at(-1)[1]);
  }
  return means;
}
