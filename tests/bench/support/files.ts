import { createHash } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** The command that runs a file of the build. */
export const built = (path) => [process.execPath, fileURLToPath(import.meta.resolve(`#built/${path}`))];

/** The command that runs the TypeScript file at `url`, from any folder. */
export const script = (url) => [process.execPath, "--import", import.meta.resolve("tsx"), fileURLToPath(url)];

export const sha256 = (text) => createHash("sha256").update(text).digest("hex");

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

export function readJsonLines(...path) {
  const lines = readFileSync(join(...path), "utf8").split("\n");
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

export function writeJsonLines(path, rows) {
  writeFileSync(path, rows.map((row) => `${JSON.stringify(row)}\n`).join(""));
  return path;
}

export async function inTempFolder(work) {
  const folder = mkdtempSync(join(tmpdir(), "streambench-bench-"));
  try {
    return await work(folder);
  } finally {
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
