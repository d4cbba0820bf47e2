import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { HostLoad } from "../../lib/host/host-load.js";
import { cpuSecondsOf, statOf } from "../../lib/host/processes.js";
import { now } from "../../lib/util/clock.js";

const SPINNING_SERVER = `const server = net.createServer().listen(0, "127.0.0.1", () => {
  fs.writeSync(1, String(server.address().port));
  for (const end = Date.now() + 20000; Date.now() < end; );
})`;

test.runIf(process.platform === "linux")(
  "a server's CPU is its own, and any other program's is not",
  async () => {
    const [server, other] = [0, 1].map(() => spawn(process.execPath, ["-e", SPINNING_SERVER]));
    onTestFinished(() => void [server.kill(), other.kill()]);
    const [[port]] = await Promise.all([server, other].map((child) => once(child.stdout, "data")));
    const used = () => [server, other].map(({ pid }) => cpuSecondsOf(statOf(pid)));
    const end = new HostLoad().from(`http://127.0.0.1:${port}`);
    const [t, before] = [now(), used()];
    await sleep(1500);
    const [ofServer, ofOther] = used().map((seconds, at) => (seconds - before[at]) / (now() - t));
    const { host_busy_cores, host_other_cores, host_run_queue } = end();
    expect(host_other_cores).toBeGreaterThan(ofOther / 2);
    expect(host_busy_cores - host_other_cores).toBeGreaterThan(ofServer / 2);
    expect(host_run_queue).toBeGreaterThanOrEqual(2);
  },
);

test("another machine's load is unknown", () => {
  expect(new Set(Object.values(new HostLoad().from(null)()))).toEqual(new Set([null]));
});
