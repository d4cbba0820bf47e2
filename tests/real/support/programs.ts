import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { execa } from "execa";

/** Third-party programs are kept here between test runs, outside the checkout. */
export const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "streambench-tests");

// Two environments: in a shared one, Ollama loads llama.cpp's libggml and crashes.
export const findOllama = () => findProgram("ollama", "ollama", "ollama=0.24.0=cpu*");
export const findLlamaServer = () => findProgram("llama-server", "llama", "llama.cpp=9222=cpu*");

export function onPath(name) {
  const folders = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  return folders.map((folder) => join(folder, name)).find((path) => existsSync(path));
}

/** Runs `install` on a clean `folder`, unless the same `recipe` already ran there to its end. */
export async function installOnce(folder, recipe, install) {
  const marker = join(folder, `.installed-${recipe.replaceAll(/[^\w.]+/g, "-")}`);
  if (existsSync(marker)) return folder;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(join(folder, ".."), { recursive: true });
  console.error(`Installing ${recipe} into ${folder}`);
  await install(folder);
  writeFileSync(marker, "");
  return folder;
}

export function createCondaEnvironment(folder, packages) {
  if (!onPath("micromamba")) throw new Error(`Put micromamba on PATH: it installs ${packages.join(", ")}.`);
  return execa("micromamba", ["create", "--yes", "--quiet", "-p", folder, "-c", "conda-forge", ...packages]);
}

async function findProgram(name, environment, spec) {
  const found = onPath(name);
  if (found) return found;
  const folder = join(CACHE, environment);
  await installOnce(folder, spec, () => createCondaEnvironment(folder, [spec]));
  return join(folder, "bin", name);
}

/** Installs the Debian packages for the programs that are missing. `packages` has those of other names. */
export async function needDebianPrograms(names, packages = {}) {
  const missing = names.filter((name) => !onPath(name)).map((name) => packages[name] ?? name);
  if (missing.length === 0) return;
  if (!onPath("apt-get") || process.getuid?.() !== 0) throw new Error(`Install ${missing.join(" and ")}.`);
  console.error(`Installing ${missing.join(" and ")} with apt-get`);
  await execa("apt-get", ["update"]);
  await execa("apt-get", ["install", "--yes", "--no-install-recommends", ...missing]);
}
