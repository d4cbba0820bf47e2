// The sampler: node entry.js SETUP. It samples what the last line on stdin names, until stdin closes.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { floatFields } from "../../schema/fields.js";
import { type TelemetryLine, telemetryLineSchema } from "../../schema/telemetry-line.js";
import { formatLine } from "../../schema/write-line.js";
import { now } from "../../util/clock.js";
import { describeError } from "../../util/errors.js";
import { sleep } from "../../util/wait.js";
import { GpuQuery } from "../gpu/nvidia-smi.js";
import { giveWay } from "./give-way.js";
import { gpuSample, SAMPLED_FIELDS } from "./gpu-samples.js";
import { processSample } from "./process-samples.js";
import type { Notice, SamplerSetup, Watch } from "./protocol.js";
import { transportFor } from "./transport.js";

type Sample = Partial<TelemetryLine>;

/** Reading every thread of a server costs more than a GPU query, and its counters lose nothing in between. */
const MAX_PROCESS_HZ = 2;
const FLOATS = floatFields(telemetryLineSchema.shape);
const BLANK = Object.fromEntries(Object.keys(telemetryLineSchema.shape).map((name) => [name, null]));

const { path, ...ids }: SamplerSetup = JSON.parse(process.argv[2] ?? "");
const queries = new Map<string, GpuQuery>();
let watch: Watch = { hz: 0, gpus: null, server: null, idle: false };
let hasFailed = false;

const notify = (notice: Notice): void => void process.stdout.write(`${JSON.stringify(notice)}\n`);

async function sampleGpus({ smi, uuids }: NonNullable<Watch["gpus"]>): Promise<Sample[]> {
  const key = JSON.stringify(smi);
  const query = queries.get(key) ?? new GpuQuery(transportFor(smi));
  queries.set(key, query);
  return (await query.rows(SAMPLED_FIELDS, uuids)).map(gpuSample);
}

function sampleServer({ id, group }: NonNullable<Watch["server"]>): Sample[] {
  const sample = processSample(group);
  return sample ? [{ ...sample, server_start_id: id }] : [];
}

async function keepSampling(
  maxHz: number,
  take: (watch: Watch) => Promise<Sample[]> | Sample[] | null,
): Promise<never> {
  for (let due = now(); ; await sleep(due - now())) {
    const [asked, started] = [watch, now()];
    const interval = 1 / Math.min(asked.hz || maxHz, maxHz);
    try {
      const samples = (await take(asked)) ?? [];
      const timing = {
        t: (started + now()) / 2,
        interval_ms: 1000 * interval,
        late_ms: 1000 * Math.max(0, started - due),
        query_ms: 1000 * (now() - started),
      };
      const common = { schema: 1, ...ids, ...timing, idle: asked.idle && watch.idle };
      if (samples.length > 0)
        appendFileSync(
          path,
          samples.map((sample) => formatLine({ ...BLANK, ...common, ...sample }, FLOATS)).join(""),
        );
      if (common.idle && samples[0]?.kind === "gpu") notify({ idleSample: true });
    } catch (error) {
      if (!hasFailed) notify({ failure: describeError(error) });
      hasFailed = true;
    }
    // Missed turns are dropped, not made up in a burst.
    due += interval * Math.max(1, Math.floor((now() - due) / interval));
  }
}

giveWay();
createInterface({ input: process.stdin })
  .on("line", (line) => {
    watch = JSON.parse(line);
  })
  .on("close", () => process.exit());
void keepSampling(10, ({ gpus }) => gpus && sampleGpus(gpus));
void keepSampling(MAX_PROCESS_HZ, ({ server }) => server && sampleServer(server));
