// The sampler: node entry.js SETUP. It samples what the last line on stdin names, until stdin closes.
import { appendFileSync, writeFileSync } from "node:fs";
import { availableParallelism, setPriority } from "node:os";
import { createInterface } from "node:readline";
import { execaSync } from "execa";
import { floatFields, formatLine } from "../../schema/fields.js";
import { telemetryLineSchema } from "../../schema/telemetry-line.js";
import { now } from "../../util/clock.js";
import { recordOf } from "../../util/collections.js";
import { describeError, unlessThrown } from "../../util/errors.js";
import { sleep } from "../../util/wait.js";
import { type Notice, type SamplerSetup, SOURCES, type Source, type Watch } from "./sources.js";

const NICENESS = 10;

/** Puts this process and its queries behind the streams' clock when cores are short. */
function lowerPriority(): void {
  setPriority(NICENESS);
  // On the runner's only core, even a nice process keeps it waiting for the rest of a time slice.
  if (availableParallelism() === 1)
    execaSync({ reject: false })`chrt --all-tasks --idle --pid 0 ${process.pid}`;
  // Where Linux shares cores out by session, a process's own niceness counts only within its own.
  writeFileSync("/proc/self/autogroup", String(NICENESS));
}

/** How often a source with nothing to watch looks for something. */
const RESTING_HZ = 10;
const FLOATS = floatFields(telemetryLineSchema.shape);
const BLANK = recordOf(Object.keys(telemetryLineSchema.shape), () => null);

const { path, ...ids }: SamplerSetup = JSON.parse(process.argv[2] ?? "");
let watch: Watch = { hz: 0, idle: false };
let hasFailed = false;

const notify = (notice: Notice): void => void process.stdout.write(`${JSON.stringify(notice)}\n`);

async function keepSampling(name: keyof typeof SOURCES): Promise<never> {
  // Kept, as a source may hold a connection, or have learned what its driver lacks.
  const sources = new Map<string, Source>();
  for (let due = now(); ; await sleep(due - now())) {
    const [asked, started] = [watch, now()];
    const key = JSON.stringify(asked[name]);
    if (asked[name] && !sources.has(key)) sources.set(key, SOURCES[name](asked[name] as never));
    const source = sources.get(key);
    const interval = 1 / (source ? Math.min(asked.hz, source.maxHz) : RESTING_HZ);
    try {
      const samples = (await source?.sample()) ?? [];
      const timing = {
        t: (started + now()) / 2,
        interval_ms: 1000 * interval,
        late_ms: 1000 * Math.max(0, started - due),
        query_ms: 1000 * (now() - started),
      };
      const common = { schema: 1, ...ids, ...timing, idle: asked.idle && watch.idle };
      const lines = samples.map((sample) => formatLine({ ...BLANK, ...common, ...sample }, FLOATS));
      if (lines.length > 0) appendFileSync(path, lines.join(""));
      if (common.idle && samples[0]?.kind === "gpu") notify({ idleSample: true });
    } catch (error) {
      if (!hasFailed || watch.idle) notify({ failure: describeError(error) });
      hasFailed = true;
    }
    // Missed turns are dropped, not made up in a burst.
    due += interval * Math.max(1, Math.floor((now() - due) / interval));
  }
}

// Each step is a help, and none is needed.
unlessThrown(lowerPriority);
createInterface({ input: process.stdin })
  .on("line", (line) => {
    watch = JSON.parse(line);
  })
  .on("close", () => process.exit());
for (const name of Object.keys(SOURCES)) void keepSampling(name as keyof typeof SOURCES);
