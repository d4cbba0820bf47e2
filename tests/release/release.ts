import { createHash } from "node:crypto";
import { cpSync, mkdirSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { hostname } from "node:os";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, vi } from "vitest";
import { ROOT, tempFolder } from "../helpers/cli.js";

export const FIXTURES = join(ROOT, "tests/fixtures/release");

/** A built checkout of the release, whose answers are to be recorded. */
const RELEASE = process.env.RECORD_RELEASE;
const PACKAGE = RELEASE ?? ROOT;

/** By the package's name, so that its `exports` are tested too. */
export const required = createRequire(join(PACKAGE, "package.json"));
export const library = () => required("streambench");

export const read = (...path) => readFileSync(join(...path), "utf8");
export const readJson = (...path) => JSON.parse(read(...path));
export const sha256 = (text) => createHash("sha256").update(text).digest("hex");

const BIN = join(PACKAGE, "dist/bin/streambench.js");
const node = (cwd, args) =>
  execa(process.execPath, args, {
    cwd,
    reject: false,
    // Loading extra certificates slows every start of Node.
    env: { XDG_STATE_HOME: join(cwd, "state"), NO_COLOR: "1", NODE_EXTRA_CA_CERTS: undefined },
  });

export const cli = (cwd, ...args) => node(cwd, [BIN, ...args]);

/** Several command lines in one process, as starting Node costs more than most of them do. */
export async function cliEach(cwd, commands) {
  const driver = join(ROOT, "tests/release/each-command.mjs");
  const { stdout, stderr } = await node(cwd, [driver, BIN, JSON.stringify(commands)]);
  const results = [...stdout.matchAll(/([^\0]*)\0(\d+)\0/g)];
  expect(results, stderr).toHaveLength(commands.length);
  return results.map(([, text, code]) => ({ stdout: text, stderr, exitCode: Number(code) }));
}

export async function succeeds(command) {
  const { exitCode, stdout, stderr } = await command;
  expect(exitCode, `${stdout}\n${stderr}`).toBe(0);
  return stdout;
}

/** A temporary folder with the released arms files, which also holds the state of runs in this process. */
export function workFolder() {
  const cwd = realpathSync(tempFolder());
  cpSync(join(FIXTURES, "arms"), cwd, { recursive: true });
  vi.stubEnv("XDG_STATE_HOME", join(cwd, "state"));
  vi.stubEnv("NODE_EXTRA_CA_CERTS", undefined);
  onTestFinished(() => vi.unstubAllEnvs());
  return cwd;
}

function bootId() {
  try {
    return read("/proc/sys/kernel/random/boot_id").trim();
  } catch {
    return null;
  }
}

/** Makes a released file look as if it had been written in `cwd`, on this machine, since its last boot. */
export const fillIn = (text, cwd) =>
  text
    .replaceAll("@FOLDER@", () => cwd)
    .replaceAll("@HOST@", hostname())
    .replaceAll('"@BOOT@"', JSON.stringify(bootId()));

export function copyRun(name, cwd) {
  const out = join(cwd, "runs", name);
  cpSync(join(FIXTURES, "runs", name), out, { recursive: true });
  for (const file of readdirSync(out, { recursive: true })) {
    if (/(\.lock|run\.json)$/.test(file)) writeFileSync(join(out, file), fillIn(read(out, file), cwd));
  }
  return out;
}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** What `now` has lost of `released`. It may have more keys, but those that it shares keep their order. */
export function losses(released, now, path = "") {
  if (Array.isArray(released) && Array.isArray(now) && released.length === now.length)
    return released.flatMap((item, at) => losses(item, now[at], `${path}[${at}]`));
  if (isObject(released) && isObject(now)) {
    const kept = Object.keys(released).filter((key) => key in now);
    const order = Object.keys(now).filter((key) => key in released);
    const moved = kept.find((key, at) => key !== order[at]);
    return [
      ...(moved ? [`${path}.${moved} has moved among its neighbours`] : []),
      ...Object.entries(released).flatMap(([key, value]) =>
        key in now ? losses(value, now[key], `${path}.${key}`) : [`${path}.${key} is gone`],
      ),
    ];
  }
  const isClose =
    typeof released === "number" &&
    typeof now === "number" &&
    Math.abs(now - released) <= 1e-9 * Math.abs(released);
  // Holm's correction has gained tails and shares, which take a little from each figure.
  const isCorrected = /\.p_(cell|all)$/.test(path) && now >= released && now <= 1.25 * released;
  if (isClose || isCorrected || released === now) return [];
  return [`${path} was ${JSON.stringify(released)}, and is ${JSON.stringify(now)}`];
}

/** Asserts that `value` has all that it had under the release. */
export function expectAsReleased(name, value) {
  const path = join(FIXTURES, "pinned", `${name}.json`);
  const text = JSON.stringify(value, null, 1);
  if (RELEASE) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, `${text}\n`);
  }
  expect(losses(readJson(path), JSON.parse(text), name)).toEqual([]);
}

/** For a map whose order means nothing. */
export const sorted = (map) => Object.fromEntries(Object.entries(map).sort(([a], [b]) => (a < b ? -1 : 1)));

/** A list that may gain items anywhere, but keeps the order of those that it had. */
export const growing = (items) => Object.fromEntries(items.map((item) => [item, true]));

/** The keys alone, at every depth. A list stands for the keys of its first item. */
export function keysOf(value) {
  if (Array.isArray(value)) return isObject(value[0]) ? { "[]": keysOf(value[0]) } : {};
  if (!isObject(value)) return {};
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, keysOf(inner)]));
}
