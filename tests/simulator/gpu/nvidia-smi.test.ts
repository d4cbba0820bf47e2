import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { gpuFields } from "../../../lib/simulator/gpu/fields.js";
import { needSharedData, SHARED_DATA } from "../../helpers/cli.js";
import { hangs, simulatedGpu } from "../helpers.js";

test("a limit is set on the cards that -i names, by index, UUID or bus id", async () => {
  const { smi, read } = await simulatedGpu({ count: 4, limit_w: 400 });
  const uuids = (await read("uuid")).split("\n");
  expect((await smi(["-i", `0,${uuids[2]}`, "-pl", "262.5"])).exitCode).toBe(0);
  expect((await smi(["--id=00000000:04:00.0", "--power-limit=100"])).stdout).toBe(
    "Power limit for GPU 00000000:04:00.0 was set to 100.00 W from 400.00 W.\nAll done.",
  );
  expect((await read("power.limit")).split("\n")).toEqual(["262.50", "400.00", "262.50", "100.00"]);
  expect((await smi(["-L", "-i", "1"])).stdout).toBe(`GPU 1: Simulated GPU 24GB (UUID: ${uuids[1]})`);
});

test("a query has a header, units and non-values", async () => {
  const { smi } = await simulatedGpu();
  const fields = "power.draw,clocks.sm,clocks_throttle_reasons.active,mig.mode.current";
  expect((await smi([`--query-gpu=${fields}`, "--format=csv"])).stdout).toBe(
    "power.draw [W], clocks.current.sm [MHz], clocks_event_reasons.active, mig.mode.current\n" +
      "25.00 W, 210 MHz, 0x0000000000000001, [N/A]",
  );
});

test("every field is headed as on a real card", (context) => {
  needSharedData(context);
  const capture = readFileSync(join(SHARED_DATA, "nvidia-smi/geforce-rtx-4080-super__595.71.05.csv"), "utf8");
  const ours = gpuFields({ fault: null })
    .filter(({ names }) => names[0] !== "external.power")
    .map(({ names: [name], unit }) => (unit ? `${name} [${unit}]` : name));
  expect(capture.split("\n")[0].split(", ")).toEqual(expect.arrayContaining(ours));
});

test.each([
  [null, "-pl 10", 2, "10.00 W is not a valid power limit which should be between 100.00 W and 450.00 W"],
  [null, "-pl", 2, "Missing value"],
  [null, "-lgc 900,800", 2, "Invalid combination"],
  [null, "--explode", 2, "Invalid combination"],
  [null, "-i 7 -L", 6, "No devices were found"],
  [null, "--query-gpu=name,energy --format=csv", 2, 'Field "energy" is not a valid field to query.'],
  ["no_rights", "-pl 200", 4, "Insufficient Permissions"],
  ["no_rights", "-rgc", 4, "does not have permission to change clocks"],
  ["no_driver", "-L", 9, "couldn't communicate"],
  ["no_power_reading", "--query-gpu=power.draw --format=csv", 0, "\n[N/A]"],
  ["old_driver", "--query-gpu=power.draw.instant --format=csv", 2, "not a valid field"],
  [
    "old_driver",
    "--query-gpu=clocks_throttle_reasons.active --format=csv",
    0,
    "clocks_throttle_reasons.active\n0x",
  ],
  [
    "shared",
    "--query-compute-apps=process_name,used_memory --format=csv",
    0,
    "simulated-other-tenant, 2048 MiB",
  ],
])("with fault %s, %s exits %i", async (fault, args, exitCode, said) => {
  const { smi } = await simulatedGpu({ fault });
  expect(await smi(args.split(" "))).toMatchObject({
    exitCode,
    stdout: expect.stringContaining(said),
    stderr: "",
  });
});

test("unsupported exits 0 and changes nothing", async () => {
  const { smi, read } = await simulatedGpu({ fault: "unsupported" });
  expect(await smi(["-pl", "200"])).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining("All done."),
  });
  expect(await read("power.limit,enforced.power.limit")).toBe("[N/A], 450.00");
});

test("a driver reset brings back the factory's limit", async () => {
  const { smi, read } = await simulatedGpu({ fault: "driver_reset", reset_after_ms: 50, limit_w: 300 });
  expect(await read("power.limit")).toBe("300.00");
  await smi(["-pl", "200"]);
  await vi.waitUntil(async () => (await read("power.limit")) === "450.00", 60_000);
});

test("hang never answers", async () => {
  const { smi } = await simulatedGpu({ fault: "hang" });
  expect(await hangs(smi(["-L"]))).toBe(true);
});

test("-lms repeats the rows under one header", async () => {
  const { smi } = await simulatedGpu();
  const child = smi(["--query-gpu=index", "--format=csv", "-lms", "5"]);
  const lines = [];
  for await (const line of child) if (lines.push(line) === 3) child.kill();
  expect(lines.slice(0, 3)).toEqual(["index", "0", "0"]);
});
