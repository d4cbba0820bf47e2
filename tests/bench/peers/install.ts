import { mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { installOnce } from "../../real/support/programs.js";
import { VLLM_MODEL } from "../../real/support/vllm.js";
import { inTempFolder } from "../support/files.js";

/** Runs `work` with a folder for the peers: STREAMBENCH_PEERS, which is kept for next time, or a throwaway. */
export function withPeersFolder(work) {
  const kept = process.env.STREAMBENCH_PEERS;
  return kept ? work(resolve(kept)) : inTempFolder(work);
}

/** Gives `requirement` a Python environment of its own, since the peers' dependencies clash, and returns it. */
export async function installFromPypi(peersFolder, name, requirement) {
  const uv = await installOnce(join(peersFolder, "uv"), "uv", async (folder) => {
    await execa`python3 -m venv ${folder}`;
    await execa`${join(folder, "bin/pip")} install uv`;
  });
  return installOnce(join(peersFolder, name), requirement, async (folder) => {
    await execa`python3 -m venv --without-pip ${folder}`;
    await execa`${join(uv, "bin/uv")} pip install --python ${folder} --compile-bytecode ${requirement}`;
  });
}

/** The peers insist on a tokenizer. It counts no output: all of them are set to take the server's counts. */
export function installTokenizer(peersFolder) {
  const hub = process.env.HF_ENDPOINT ?? "https://huggingface.co";
  return installOnce(join(peersFolder, "tokenizer"), VLLM_MODEL, async (folder) => {
    mkdirSync(folder);
    for (const file of ["config.json", "tokenizer.json", "tokenizer_config.json"]) {
      const response = await fetch(`${hub}/${VLLM_MODEL}/resolve/main/${file}`);
      if (!response.ok) throw new Error(`${response.url} answered ${response.status}.`);
      writeFileSync(join(folder, file), await response.text());
    }
  });
}
