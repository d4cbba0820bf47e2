import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { createSimulatedGpu } from "../../lib/simulator/gpu-state.js";
import { tempFolder } from "../helpers/cli.js";
import { simulatedGpu } from "./helpers.js";

test("a folder keeps its UUIDs and limits, and shares them with no other", async () => {
  const first = await simulatedGpu();
  await first.smi(["-pl", "200"]);
  const uuid = await first.read("uuid");
  const again = await simulatedGpu({ limit_w: 300 }, first.dir);
  expect(await again.read("uuid,power.limit")).toBe(`${uuid}, 200.00`);
  expect(uuid).toMatch(/^GPU-simulated-/);
  expect(await (await simulatedGpu()).read("uuid")).not.toBe(uuid);
});

test("the shim works from a folder with any name", async () => {
  const { dir } = await simulatedGpu({}, join(tempFolder(), `it's a "$HOME" \`folder\``));
  expect((await execa(join(dir, "nvidia-smi"), ["-L"])).stdout).toContain("Simulated");
});

test("processes that work at once lose no change", async () => {
  const dir = tempFolder();
  await Promise.all(
    [0, 1, 2, 3].map(async (card) =>
      (await simulatedGpu({ count: 4 }, dir)).smi(["-i", `${card}`, "-pl", `20${card}`]),
    ),
  );
  expect(await (await simulatedGpu({ count: 4 }, dir)).read("power.limit")).toBe(
    "200.00\n201.00\n202.00\n203.00",
  );
});

test.each([
  [{ limit_w: 50 }, "100 to 450 W"],
  [{ used: [1] }, "Raise gpu.count"],
])("%j is refused", async (options, cause) => {
  await expect(createSimulatedGpu(tempFolder(), options)).rejects.toThrow(cause);
});

test.each([
  ["cap_w,draw_w\n1,1", "no column narrative_tok_s"],
  ["cap_w,narrative_tok_s,draw_w,sm_mhz\n", "no rows"],
  ["cap_w,narrative_tok_s,draw_w,sm_mhz\n1,1,1,1\n2,,2,2", "narrative_tok_s on line 3"],
  ["cap_w,narrative_tok_s,draw_w,sm_mhz\n1,1,1,1\n1,2,2,2", "two rows"],
])("the curve %j is refused", async (csv, cause) => {
  const dir = tempFolder();
  writeFileSync(join(dir, "curve.csv"), csv);
  await expect(createSimulatedGpu(dir, { curve: join(dir, "curve.csv") })).rejects.toThrow(cause);
});
