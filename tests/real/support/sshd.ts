import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { freePort, isListening } from "../../../lib/host/ports.js";
import { binIn, tempFolder } from "../../helpers/cli.js";
import { eventually } from "../../helpers/runs.js";
import { needDebianPrograms, onPath } from "./programs.js";

export const installSshd = () => needDebianPrograms(["sshd"], { sshd: "openssh-server" });

/**
 * Starts an sshd on loopback, with keys of its own, whose sessions keep their state in `home`. It is reached through a
 * relay, whose open connections can be cut, or frozen as by a pulled cable.
 */
export async function startSshd() {
  const home = tempFolder();
  const [port, path] = [await freePort(), (name) => join(home, name)];
  for (const name of ["host", "user"]) await execa`ssh-keygen -q -t ed25519 -N ${""} -f ${path(name)}`;
  // Debian's service would have made it.
  if (process.getuid() === 0) mkdirSync("/run/sshd", { recursive: true });
  const settings = [
    `ListenAddress 127.0.0.1:${port}`,
    `HostKey ${path("host")}`,
    `AuthorizedKeysFile ${path("user.pub")}`,
    `SetEnv PATH=${binIn(home)}:/usr/bin:/bin XDG_STATE_HOME=${path("state")}`,
    ...["PidFile none", "StrictModes no", "PasswordAuthentication no", "UsePAM yes"],
  ];
  writeFileSync(path("sshd_config"), settings.join("\n"));
  const sshd = execa(onPath("sshd"), ["-D", "-e", "-f", path("sshd_config")], {
    reject: false,
    stdio: "ignore",
  });
  await eventually(
    async () => (await isListening(`http://127.0.0.1:${port}`)) || Promise.reject(new Error("no sshd")),
  );

  const sockets = [];
  const relay = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: "127.0.0.1", port, noDelay: true });
    sockets.push(near, far);
    for (const socket of [near, far]) socket.on("error", () => {});
    near.pipe(far).pipe(near);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const cut = () => void sockets.splice(0).map((socket) => socket.destroy());
  onTestFinished(async () => {
    cut();
    relay.close();
    sshd.kill();
    await sshd;
  });
  const client = [
    ...["Host box", "HostName 127.0.0.1", `Port ${relay.address().port}`, `IdentityFile ${path("user")}`],
    ...["IdentitiesOnly yes", "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null"],
  ];
  writeFileSync(path("config"), client.join("\n"));
  const freeze = () => void sockets.map((socket) => socket.unpipe().pause());
  return { home, ssh: `ssh -F ${path("config")} box`, cut, freeze };
}
