import { randomBytes } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { freePort } from "../../../lib/host/ports.js";
import { eventually } from "../../helpers/runs.js";

/**
 * Starts a one-node Slurm that lives in `folder` and listens on loopback. Resolves to its clients' environment.
 * Its two GPUs are links to /dev/null, which is enough for it to deal them out.
 */
export async function startSlurm(folder) {
  const [node] = hostname().split(".");
  const socket = join(folder, "munge.socket");
  const env = { SLURM_CONF: join(folder, "slurm.conf") };
  chmodSync(folder, 0o755);
  for (const name of ["state", "spool"]) mkdirSync(join(folder, name));
  writeFileSync(join(folder, "munge.key"), randomBytes(128), { mode: 0o600 });
  writeFileSync(join(folder, "cgroup.conf"), "CgroupPlugin=cgroup/v1\n");
  for (const name of ["gpu0", "gpu1"]) symlinkSync("/dev/null", join(folder, name));
  writeFileSync(join(folder, "gres.conf"), `Name=gpu File=${join(folder, "gpu[0-1]")}\n`);
  const settings = {
    ClusterName: "test",
    SlurmctldHost: `${node}(127.0.0.1)`,
    SlurmctldPort: await freePort(),
    SlurmdPort: await freePort(),
    CommunicationParameters: "NoCtldInAddrAny,NoInAddrAny",
    AuthInfo: `socket=${socket}`,
    SlurmUser: "root",
    StateSaveLocation: join(folder, "state"),
    SlurmdSpoolDir: join(folder, "spool"),
    SlurmctldPidFile: join(folder, "slurmctld.pid"),
    SlurmdPidFile: join(folder, "slurmd.pid"),
    ProctrackType: "proctrack/linuxproc",
    TaskPlugin: "task/none",
    MpiDefault: "none",
    MailProg: "/bin/true",
    SlurmdParameters: "config_overrides",
    SelectType: "select/cons_tres",
    GresTypes: "gpu",
    NodeName: `${node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000 Gres=gpu:2`,
    PartitionName: `all Nodes=${node} Default=YES State=UP`,
  };
  writeFileSync(
    env.SLURM_CONF,
    Object.entries(settings)
      .map(([name, value]) => `${name}=${value}\n`)
      .join(""),
  );

  const daemon = (program, ...args) => {
    const child = execa(program, args, { env, reject: false, stdio: "ignore" });
    onTestFinished(async () => {
      child.kill();
      await child;
    }, 30_000);
  };
  const files = ["key", "pid", "seed"].map((name) => `--${name}-file=${join(folder, `munge.${name}`)}`);
  daemon("munged", "--foreground", "--force", `--socket=${socket}`, ...files);
  await eventually(() => existsSync(socket) || Promise.reject(new Error("munged has not started")));
  daemon("slurmctld", "-D");
  daemon("slurmd", "-D", "-N", node);
  await eventually(async () => {
    const { stdout } = await execa({ env })`sinfo --noheader --format=%t`;
    if (stdout !== "idle") throw new Error(`The node is ${stdout}`);
  });
  return env;
}
