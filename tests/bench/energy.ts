import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { run, summarize } from "../../lib/index.js";
import { inTempFolder } from "./support/files.js";
import { figure, markdownTable } from "./support/table.js";

const CURVE =
  process.env.CURVE ??
  fileURLToPath(new URL("../../../shared/data/power-curves/rtx3090-decode-c1.csv", import.meta.url));
const CAPS = [270, 290, 330];
const DRIVERS = { "power.draw.instant": "595.71.05", "power.draw": "525.60.11" };

/** A sweep on the simulated 3090 and its lagging sensor. The truth is the curve's draw, for as long as a round lasted. */
const sweep = (field, seconds, busyLoops = 0) =>
  inTempFolder(async (folder) => {
    process.env.XDG_STATE_HOME = folder;
    const loops = Array.from({ length: busyLoops }, () =>
      execa({ reject: false, timeout: 600_000 })("sh", ["-c", "while :; do :; done"]),
    );
    const sim = { ttft_ms: 0, gpu: { curve: CURVE, sensor: "rtx3090", driver: DRIVERS[field], idle_w: 110 } };
    const workload = {
      prompt: "Hello",
      max_tokens: 33 * seconds,
      repeats: seconds > 5 ? 3 : 5,
      probe: false,
      warmup: 0,
    };
    await run({ backend: "sim", power_cap_w: CAPS, sim, ...workload }, { out: join(folder, "run") }).finally(
      () => loops.map((loop) => loop.kill()),
    );
    const { cells, sweeps, findings } = await summarize(join(folder, "run"));
    const drawAt = (cap) =>
      Number(new RegExp(`^${cap},.*?,.*?,(.*?),`, "m").exec(readFileSync(CURVE, "utf8"))[1]);
    return {
      ...{ field, seconds, busyLoops, best: sweeps[0].most_efficient_caps_w },
      errors: cells.map(({ power, power_cap_w }) => 100 * (power.mean_w / drawAt(power_cap_w) - 1)),
      coverage: Math.min(...cells.map(({ power }) => power.coverage)),
      isFlagged: findings.some(({ code }) => code === "slow_sensor"),
    };
  });

export async function benchEnergy() {
  if (!existsSync(CURVE)) return console.log("Skipped: name the RTX 3090's curve in CURVE.");
  const rows = [];
  for (const field of Object.keys(DRIVERS))
    for (const seconds of [1, 2, 15]) rows.push(await sweep(field, seconds));
  rows.push(await sweep("power.draw.instant", 2, 4));
  const columns = {
    Field: (row) => row.field,
    "Round, s": (row) => row.seconds,
    "Busy loops": (row) => row.busyLoops,
    [`Error at ${CAPS.join(", ")} W, %`]: (row) => row.errors.map((error) => error.toFixed(1)).join(", "),
    "Least coverage, %": (row) => figure(100 * row.coverage),
    slow_sensor: (row) => (row.isFlagged ? "yes" : "no"),
    "Most efficient, W": (row) => row.best.join(", ") || "none",
  };
  console.log(markdownTable(columns, rows));
}
