import { createHash } from "node:crypto";
import { createReadStream, readdirSync, statSync } from "node:fs";
import { arch, cpus, hostname, release, totalmem, type } from "node:os";
import { join, relative } from "node:path";
import { execa } from "execa";
import { FILES } from "../schema/files.js";
import type { LaunchRecord, MachineRecord, RunFile } from "../schema/run-file.js";
import { MIB } from "../util/text.js";
import { VERSION } from "../util/version.js";

export const thisMachine = (): MachineRecord => ({
  host: hostname(),
  os: `${type()} ${release()}`,
  arch: arch(),
  cpu: cpus()[0]?.model ?? null,
  cores: cpus().length,
  memory_mib: Math.round(totalmem() / MIB),
});

export async function describeLaunch(
  launchId: string,
  configSha256: string,
  folder: string,
): Promise<LaunchRecord> {
  return {
    launch_id: launchId,
    started_at: new Date().toISOString(),
    ended_at: null,
    client: { ...thisMachine(), node: process.versions.node, streambench: VERSION },
    git: await gitState(folder),
    config_sha256: configSha256,
  };
}

/** Of the working folder, which holds the arms file that a paper would cite. The run's own files do not make it dirty. */
async function gitState(folder: string): Promise<LaunchRecord["git"]> {
  const own = relative(".", folder);
  const paths = !own || own.startsWith("..") ? [] : ["--", ":/", `:(exclude,literal)${own}`];
  const args = ["--no-optional-locks", "status", "--porcelain=v2", "--branch", ...paths];
  const { stdout, failed } = await execa("git", args, { reject: false, stdin: "ignore", timeout: 20_000 });
  if (failed) return null;
  return { commit: /^# branch\.oid ([\da-f]+)$/m.exec(stdout)?.[1] ?? null, dirty: /^[^#]/m.test(stdout) };
}

/** The files that a run wrote, as paths below its folder. The report is made from them, and may be made again. */
export function recordedFiles(folder: string): string[] {
  const present = readdirSync(folder);
  const lines = Object.values(FILES).filter((name) => name.endsWith(".jsonl") && present.includes(name));
  const servers = present.includes(FILES.servers) ? readdirSync(join(folder, FILES.servers)) : [];
  const below = (name: string): string => `${FILES.servers}/${name}`;
  return [...lines, ...servers.map(below)].filter((name) => statSync(join(folder, name)).isFile());
}

export async function digestOf(path: string): Promise<RunFile["files"][string]> {
  const hash = createHash("sha256");
  let bytes = 0;
  for await (const block of createReadStream(path)) {
    hash.update(block);
    bytes += block.length;
  }
  return { bytes, sha256: hash.digest("hex") };
}
