import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { onTestFinished } from "vitest";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const BIN = join(ROOT, "dist/bin/streambench.js");

/** Real data that is kept beside the checkout. Tests that need it skip where it is absent. */
export const SHARED_DATA = join(ROOT, "../shared/data");
export function needSharedData(context) {
  if (process.env.CI && !existsSync(SHARED_DATA)) throw new Error("../shared/data is absent");
  context.skip(!existsSync(SHARED_DATA), "../shared/data is absent");
}

/** A folder that is removed when the current test ends. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), "streambench-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/** A folder for the PATH, with `streambench` and `node` in it. */
export function binIn(cwd) {
  mkdirSync(join(cwd, "bin"));
  symlinkSync(BIN, join(cwd, "bin/streambench"));
  symlinkSync(process.execPath, join(cwd, "bin/node"));
  return join(cwd, "bin");
}

/** A launcher that ends in the worker's own command. */
export const launcher = (...words) => [...words, process.execPath, BIN, "worker"];

/** Runs the built CLI in `cwd`, which also holds its state, so that no test sees another's. */
export function streambench(args, { cwd = tempFolder(), env = {}, ...options } = {}) {
  return execa(process.execPath, [BIN, ...args], {
    cwd,
    reject: false,
    env: { XDG_STATE_HOME: join(cwd, "state"), NO_COLOR: "1", ...env },
    ...options,
  });
}

export function readLines(path) {
  if (!existsSync(path)) return [];
  return readFileSync(path, "utf8")
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}
