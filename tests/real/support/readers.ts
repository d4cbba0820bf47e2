import { join } from "node:path";
import { execa } from "execa";
import { CACHE, createCondaEnvironment, installOnce, onPath } from "./programs.js";

// The programs that people open results with.

const PYTHON_PACKAGES = [
  "pandas~=3.1.0",
  "polars~=2.2.0",
  "duckdb~=2.0.0",
  "matplotlib~=3.11",
  "nbclient~=0.11",
  "ipykernel~=7.4",
];

/** The bin folder of a Python environment with the notebook's packages. */
export async function findPythonBin() {
  const folder = await installOnce(join(CACHE, "notebooks"), PYTHON_PACKAGES.join(" "), async (folder) => {
    await execa`python3 -m venv ${folder}`;
    await execa`${join(folder, "bin/pip")} install --no-compile ${PYTHON_PACKAGES}`;
  });
  return join(folder, "bin");
}

export async function findJqBin() {
  const found = onPath("jq");
  if (found) return join(found, "..");
  return join(
    await installOnce(join(CACHE, "jq"), "jq", (folder) => createCondaEnvironment(folder, ["jq"])),
    "bin",
  );
}

export async function findChromium() {
  const find = () =>
    process.env.CHROMIUM || ["chromium", "chromium-browser", "google-chrome"].map(onPath).find(Boolean);
  if (find()) return find();
  if (process.getuid?.() !== 0 || !onPath("apt-get")) {
    throw new Error("Put chromium on PATH, or its path in CHROMIUM.");
  }
  console.error("Installing chromium with apt-get");
  const apt = execa({ env: { DEBIAN_FRONTEND: "noninteractive" } });
  await apt`apt-get update`;
  await apt`apt-get install --yes --no-install-recommends chromium fonts-liberation`;
  return find();
}
