import { chmodSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import { numberIn, parseRows } from "../../lib/host/gpu/nvidia-smi.js";
import { strangers } from "../../lib/host/gpu/tenants.js";
import { gpuSample } from "../../lib/host/telemetry/gpu-samples.js";
import { remoteCommandStart } from "../../lib/host/telemetry/transport.js";
import { telemetryLineSchema } from "../../lib/schema/telemetry-line.js";
import { needSharedData, SHARED_DATA, tempFolder } from "../helpers/cli.js";
import { cardsIn } from "../helpers/managed.js";
import { runBriefly, simulator } from "../helpers/runs.js";

test("every row of five real cards parses", (context) => {
  needSharedData(context);
  const folder = join(SHARED_DATA, "nvidia-smi");
  const files = readdirSync(folder).filter((name) => name.endsWith(".csv"));
  expect(files).toHaveLength(5);
  for (const name of files) {
    const [header, ...rest] = readFileSync(join(folder, name), "utf8").trim().split("\n");
    const rows = parseRows(
      rest.join("\n"),
      header
        .split(", ")
        .map((field) =>
          field
            .replace(/ \[.*/, "")
            .replace("clocks.current.memory", "clocks.mem")
            .replace("clocks.current.", "clocks."),
        ),
    );
    expect(rows).toHaveLength(rest.length);
    for (const sample of rows.map(gpuSample)) {
      expect(sample.gpu_uuid).toMatch(/^GPU-/);
      for (const field of ["power_w", "enforced_limit_w", "clock_sm_mhz", "clock_mem_mhz", "temperature_c"])
        expect(sample[field]).toBeGreaterThan(0);
      expect(Number.isInteger(sample.throttle_reasons)).toBe(true);
      expect(sample.utilization_pct === null).toBe(name.includes("mig"));
    }
  }
});

test("what is no number is null, never 0; events between rows are skipped", () => {
  for (const text of ["[N/A]", "N/A", "[Not Supported]", "[Unknown Error]", "", "Active", undefined])
    expect(numberIn(text)).toBeNull();
  expect(["39.12 W", "0", "0x0000000000000024"].map(numberIn)).toEqual([39.12, 0, 36]);
  expect(parseRows("Xid 79 on GPU\r\na, [N/A]\r\n", ["x", "y"])).toEqual([{ x: "a", y: null }]);
});

async function sampled(gpu, settings = {}) {
  const cards = await cardsIn(tempFolder(), gpu);
  const { url } = await simulator({ decode_tok_s: 40 }, { gpuDir: cards.folder });
  const config = {
    backend: "vllm",
    url,
    nvidia_smi: cards.nvidia_smi,
    telemetry_hz: 10,
    duration_s: 2,
    settle_s: 0,
  };
  const run = await runBriefly({
    ...config,
    ...(typeof settings === "function" ? settings(cards) : settings),
  });
  const summary = await summarize(run.out);
  return Object.assign(run, { summary, codes: summary.findings.map(({ code }) => code) });
}

test.each([
  [null, "power.draw.instant"],
  ["old_driver", "power.draw"],
])("an uncapped arm is sampled with the fault %s, through %s", async (fault, field) => {
  const { telemetry, rounds } = await sampled({ fault });
  const busy = telemetry.filter(({ t }) => t > rounds[0].t_start && t < rounds[0].t_end);
  for (const line of telemetry) telemetryLineSchema.parse(line);
  expect(Math.max(...busy.map((line) => line.power_w))).toBeGreaterThan(300);
  expect(busy[0]).toMatchObject({
    power_field: field,
    enforced_limit_w: 333,
    throttle_reasons: expect.any(Number),
    idle: false,
  });
  expect(new Set(telemetry.filter((line) => line.idle).map((line) => line.power_w))).toEqual(new Set([25]));
});

test("a missing nvidia-smi costs samples, never streams", async () => {
  const { result, summary, warnings } = await sampled(
    {},
    { nvidia_smi: "no-such-program", duration_s: null },
  );
  expect([result.status, result.failed, summary.cells[0].power]).toEqual(["complete", 0, null]);
  expect(warnings.join()).toContain("No GPU telemetry");
});

test("nor does one that hangs", async () => {
  const { result, codes } = await sampled(
    { fault: "hang_under_load" },
    { duration_s: null, max_tokens: 160 },
  );
  expect([result.status, result.failed]).toEqual(["complete", 0]);
  expect(codes).toContain("low_coverage");
});

test.each([
  [{ fault: "thermal" }, {}, "thermal_throttle"],
  [{ fault: "shared" }, {}, "gpu_shared"],
  [{ count: 2, used: [1] }, { gpu: 0, power_cap_w: 200 }, "gpu_idle"],
  [
    { fault: "driver_reset", reset_after_ms: 3000, limit_w: null },
    { power_cap_w: 200, duration_s: 5 },
    "cap_changed",
  ],
])("a run on the cards %j with %j raises %s", async (gpu, settings, code) => {
  expect((await sampled(gpu, settings)).codes).toContain(code);
});

test("over ssh the sampler keeps one connection, and the run says where the guard is", async () => {
  const cwd = tempFolder();
  const ssh = join(cwd, "ssh");
  writeFileSync(ssh, `#!/bin/sh\nshift 3\necho "$*" >> ${cwd}/calls\nexec sh -c "$*"\n`);
  chmodSync(ssh, 0o755);
  const { telemetry, warnings } = await sampled({}, (cards) => ({
    nvidia_smi: [ssh, "-p", 22, "box", cards.nvidia_smi],
    power_cap_w: 200,
  }));
  const calls = readFileSync(join(cwd, "calls"), "utf8").split("\n");
  expect(telemetry.length).toBeGreaterThan(3);
  expect(calls.filter((call) => call === "sh" || call.includes("power.draw"))).toEqual(["sh"]);
  expect(warnings.join()).toContain("guard runs on this client");
});

test("ssh's own options are told from the remote command", () => {
  expect(remoteCommandStart("ssh -T -o A=b -i key box sudo -n nvidia-smi".split(" "))).toBe(7);
});

test("another process on the card is told from the server by pid, by name, or by size", () => {
  const on = (...names) => names.map((name, at) => ({ pid: at + 1, name, memoryMib: 100 * (at + 1) }));
  const pids = (...args) => strangers(...args).map(({ pid }) => pid);
  expect(pids(on("ollama", "ollama"), new Set([1]), /ollama/)).toEqual([2]);
  expect(pids(on("/usr/bin/ollama", "python"), new Set(), /ollama/)).toEqual([2]);
  expect(pids(on("Xorg", "python3"), new Set(), /vllm/)).toEqual([1]);
  expect(pids(on("[Not Found]"), new Set(), /vllm/)).toEqual([]);
});

test("a sweep along a real RTX 3090's curve gives its joules a token and its best cap", {
  timeout: 300_000,
}, async (context) => {
  needSharedData(context);
  const curve = join(SHARED_DATA, "power-curves/rtx3090-decode-c1.csv");
  const rows = readFileSync(curve, "utf8")
    .trim()
    .split("\n")
    .slice(1)
    .map((row) => row.split(",").map(Number));
  const truth = new Map(rows.map(([cap, speed, , draw]) => [cap, draw / speed]));
  const power_cap_w = [250, 290, 330, 350, 370];
  const sim = { ttft_ms: 25, prefill_tok_s: 1e6, gpu: { curve } };
  const { out } = await runBriefly({ backend: "sim", sim, power_cap_w, max_tokens: 160, telemetry_hz: 5 });
  const { cells, sweeps } = await summarize(out);
  for (const { power, power_cap_w: cap } of cells) {
    expect(Math.abs(power.j_per_token / truth.get(cap) - 1)).toBeLessThan(0.02);
    expect(power.cap_binding).toBe(cap < 340);
  }
  expect(sweeps).toMatchObject([{ best_efficiency_cap_w: 290 }]);
});
