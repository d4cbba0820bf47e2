// The outputs in the docs: what today's code prints for runs that were measured once, and are kept.
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync, gzipSync } from "node:zlib";
import { execa } from "execa";
import { split } from "shlex";
import { describeRecording } from "../lib/api/recording-summary.js";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const KEPT = join(ROOT, "tests/fixtures/manual");

export const PAGES = ["README.md", ...readdirSync(join(ROOT, "docs")).map((name) => `docs/${name}`)];

/** A block of a `$` command and its output, of which `lines=1-3,7` shows a part; or the text of a `file=PATH`. */
const BLOCK = /^```(?:console(?: lines=([\d,-]+))?\n\$ streambench (.*)|\w+ file=(.*))\n([\s\S]*?)^```/gm;

/** Makes `folder` a clone in which the docs' runs have been made. */
export function setUp(folder: string): void {
  for (const name of ["arms", "studies/smollm2/results"])
    cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  cpSync(KEPT, join(folder, "out"), { recursive: true, filter: (path) => !/\.(md|jsonl)$/.test(path) });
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

/** What `record` prints at its end, for the kept recording of a llama-server. */
async function recordingSummary(): Promise<string> {
  const out = join(KEPT, "mine.jsonl");
  const recorded = { out, backend: "llamacpp", target: "http://127.0.0.1:8080", model: "smollm2" };
  let text = "";
  for await (const line of describeRecording(recorded, console.error)) {
    // The server at that address is not ours.
    if (line.startsWith("Sending")) throw new Error(`${out} needs its server to explain its misses.`);
    text += `${line.replace(out, "mine.jsonl")}\n`;
  }
  return text;
}

/** A run prints the summary of its folder, so that stands for it. */
function outputOf(args: string[], cwd: string): Promise<string> {
  if (args[0] === "record") return recordingSummary();
  const out = outOf(args);
  return printedBy(out ? ["summarize", out] : args, cwd);
}

/** The lines in `ranges`, with a mark where some are left out between them. */
function excerpt(text: string, ranges: string | undefined): string {
  const lines = text.trimEnd().split("\n");
  const parts = ranges?.split(",").map((range) => {
    const [first = 1, last = first] = range.split("-").map(Number);
    return lines.slice(first - 1, last);
  });
  return (parts ?? [lines]).map((part) => `${part.join("\n")}\n`).join("…\n");
}

/** The page with its blocks made anew. */
export async function withOutputs(page: string, cwd: string): Promise<string> {
  let text = page;
  for (const [block, ranges, command = "", file, old = ""] of page.matchAll(BLOCK)) {
    const whole = file ? readFileSync(join(ROOT, file), "utf8") : await outputOf(split(command), cwd);
    text = text.replace(block, () => `${block.slice(0, -old.length - 3)}${excerpt(whole, ranges)}\`\`\``);
  }
  return text;
}
