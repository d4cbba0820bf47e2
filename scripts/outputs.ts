// The outputs in the docs: what today's code prints for runs that were measured once, and are kept.
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync, gzipSync } from "node:zlib";
import { execa } from "execa";
import { split } from "shlex";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const KEPT = join(ROOT, "tests/fixtures/manual");

export const PAGES = ["README.md", ...readdirSync(join(ROOT, "docs")).map((name) => `docs/${name}`)];

/** A block of a `$` command and its output, of which `lines=N` shows the start; or the text of a `file=PATH`. */
const BLOCK = /^```(?:console(?: lines=(\d+))?\n\$ streambench (.*)|\w+ file=(.*))\n([\s\S]*?)^```/gm;

/** Makes `folder` a clone in which the docs' runs have been made. */
export function setUp(folder: string): void {
  for (const name of ["arms", "studies/smollm2/results"])
    cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  cpSync(KEPT, join(folder, "out"), { recursive: true, filter: (path) => !path.endsWith(".md") });
  for (const name of readdirSync(join(folder, "out"), { recursive: true, encoding: "utf8" })) {
    const path = join(folder, "out", name);
    if (!path.endsWith(".gz")) continue;
    writeFileSync(path.slice(0, -".gz".length), gunzipSync(readFileSync(path)));
    rmSync(path);
  }
}

async function printedBy(args: string[], cwd: string): Promise<string> {
  const bin = join(ROOT, "dist/bin/streambench.js");
  const { all, exitCode } = await execa(process.execPath, [bin, ...args], { cwd, all: true, reject: false });
  // A gate that fails exits with 1.
  if (exitCode !== 0 && exitCode !== 1) throw new Error(`streambench ${args.join(" ")}: ${all}`);
  return all;
}

const outOf = (args: string[]): string | undefined =>
  args[0] === "run" && args.includes("--out") ? args[args.indexOf("--out") + 1] : undefined;

/** Makes and keeps each run of a page's outputs that is not kept yet. */
export async function measureMissing(page: string, cwd: string): Promise<void> {
  for (const [, , command = ""] of page.matchAll(BLOCK)) {
    const out = outOf(split(command));
    if (!out || existsSync(join(cwd, out))) continue;
    await printedBy(split(command), cwd);
    const kept = join(KEPT, out.replace("out/", ""));
    mkdirSync(kept);
    cpSync(join(cwd, out, "run.json"), join(kept, "run.json"));
    for (const name of readdirSync(join(cwd, out)).filter((each) => /(?<!^log)\.jsonl$/.test(each)))
      writeFileSync(join(kept, `${name}.gz`), gzipSync(readFileSync(join(cwd, out, name))));
  }
}

/** The page with its blocks made anew. A run prints the summary of its folder, so that stands for it. */
export async function withOutputs(page: string, cwd: string): Promise<string> {
  let text = page;
  for (const [block, most, command = "", file, old = ""] of page.matchAll(BLOCK)) {
    const out = outOf(split(command));
    const whole = file
      ? readFileSync(join(ROOT, file), "utf8")
      : await printedBy(out ? ["summarize", out] : split(command), cwd);
    const lines = whole
      .trimEnd()
      .split("\n")
      .slice(0, most ? Number(most) : undefined);
    text = text.replace(
      block,
      () => `${block.slice(0, -old.length - 3)}${lines.map((line) => `${line}\n`).join("")}\`\`\``,
    );
  }
  return text;
}
