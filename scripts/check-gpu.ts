import { release, type } from "node:os";
import { quantile } from "simple-statistics";
import { JournalKeeper } from "../lib/host/cleanup/journal-keeper.js";
import { type Gpu, listGpus } from "../lib/host/gpu/gpus.js";
import { Smi, smiCommands } from "../lib/host/gpu/nvidia-smi.js";
import { allProcesses, cpuSecondsOf, GROUP, statOf } from "../lib/host/processes.js";
import { gpuSample, isAmong, SAMPLED_FIELDS, SLACKS } from "../lib/host/telemetry/gpu-samples.js";
import { NvmlProcess } from "../lib/host/telemetry/nvml-process.js";
import { Sampler } from "../lib/host/telemetry/sampler.js";
import type { Sample } from "../lib/host/telemetry/source.js";
import { sensorOf } from "../lib/schema/sensors.js";
import { now } from "../lib/util/clock.js";
import { recordOf, sumOf } from "../lib/util/collections.js";
import { describeError } from "../lib/util/errors.js";
import { VERSION } from "../lib/util/version.js";
import { sleep } from "../lib/util/wait.js";

/** A quarter each for the fields, the refresh period and the two samplers. */
const PART_S = Number(process.argv[2] ?? 56) / 4;
const HZ = 10;
/** With fewer changes than this, a period says little. */
const LEAST_CHANGES = 5;

type Field = keyof typeof FIELD_SLACKS;
/** How far nvidia-smi may lie outside NVML's readings before and after it. */
const FIELD_SLACKS = {
  ...SLACKS,
  enforced_limit_w: SLACKS.power_limit_w,
  // nvidia-smi prints whole MiB.
  memory_used_mib: (): number => 1,
  ...recordOf(
    ["clock_sm_mhz", "clock_mem_mhz", "utilization_pct", "throttle_reasons"],
    () => (): number => 0,
  ),
};

const row = (...cells: unknown[]): void => console.log(`|${cells.join("|")}|`);
const shown = (value: number | null | undefined): string =>
  value == null ? "none" : String(Number(value.toFixed(2)));

function table(...titles: string[]): void {
  console.log();
  row(...titles);
  row(...titles.map(() => "---"));
}

/** Resolves to whether all fields agree. Values move between two readings, so one agrees if it does in most trials. */
async function compareFields({ smi, uuid }: Gpu, nvml: NvmlProcess): Promise<boolean> {
  const trials: { own: Sample[]; theirs: Sample }[] = [];
  for (const end = now() + PART_S; now() < end; await sleep(1 / HZ)) {
    const [before, rows, after] = [
      await nvml.read(),
      await smi.rows(SAMPLED_FIELDS, [uuid]),
      await nvml.read(),
    ];
    trials.push({ own: [...before, ...after], theirs: gpuSample(rows[0] ?? {}) });
  }
  const { own: [own = {}] = [], theirs = {} } = trials.at(-1) ?? {};
  table("Field", "NVML", "nvidia-smi", "Alike in", "");
  const isSameField = own.power_field === theirs.power_field;
  row(
    "power_field",
    own.power_field ?? "none",
    theirs.power_field ?? "none",
    "",
    isSameField ? "ok" : "DIFFERS",
  );
  const verdicts = (Object.keys(FIELD_SLACKS) as Field[]).map((name) => {
    const alike = trials.filter((trial) => {
      const [value, values] = [trial.theirs[name], trial.own.map((each) => each[name])];
      return value == null
        ? values.every((each) => each == null)
        : isAmong(value, values, FIELD_SLACKS[name]);
    });
    const agrees = 2 * alike.length > trials.length;
    row(
      name,
      shown(own[name]),
      shown(theirs[name]),
      `${alike.length} of ${trials.length}`,
      agrees ? "ok" : "DIFFERS",
    );
    return agrees;
  });
  return isSameField && verdicts.every(Boolean);
}

async function timeRefresh({ record, powerField }: Gpu, nvml: NvmlProcess): Promise<void> {
  const changes = { power_w: [] as number[], energy_j: [] as number[] };
  let [last, reads] = [undefined as Sample | undefined, 0];
  for (const end = now() + PART_S; now() < end; reads++) {
    const [sample] = await nvml.read();
    for (const name of ["power_w", "energy_j"] as const)
      if (last && sample?.[name] !== last[name]) changes[name].push(now());
    last = sample;
    await sleep(0.001);
  }
  table("Reading", "Changes", "Refresh period, ms");
  for (const [name, times] of Object.entries(changes)) {
    const gaps = times.slice(1).map((t, at) => 1000 * (t - (times[at] as number)));
    // A refresh may bring the same value again, so the short gaps are the true ones.
    row(
      name,
      times.length,
      gaps.length < LEAST_CHANGES ? "too steady to tell; try under load" : shown(quantile(gaps, 0.25)),
    );
  }
  const assumed = powerField && sensorOf(record, powerField).blur_ms;
  console.log(`\nNVML was read every ${shown((1000 * PART_S) / reads)} ms.`);
  if (assumed)
    console.log(
      `For this card, streambench takes the refresh period and the window to add up to ${assumed} ms.`,
    );
}

/** Runs the real sampler, as a run does. */
async function timeSampler({ smi, record }: Gpu, tryNvml: boolean): Promise<void> {
  const all: Sample[] = [];
  const journal = new JournalKeeper();
  const sampler = new Sampler((samples) => all.push(...samples), journal, { info() {}, warn() {} });
  sampler.watch({ hz: HZ, gpus: { smi: smi.commands, cards: [record], tryNvml } });
  const cpuS = (): number =>
    sumOf(allProcesses().map(statOf), (stat) =>
      Number(stat?.[GROUP]) === sampler.group ? cpuSecondsOf(stat) : 0,
    );
  try {
    // Its start is no part of a round.
    await sleep(PART_S / 3);
    const [start, before] = [now(), cpuS()];
    await sleep((2 * PART_S) / 3);
    const [seconds, used] = [now() - start, cpuS() - before];
    const samples = all.filter(({ t }) => Number(t) > start);
    const queries = samples.map(({ query_ms }) => Number(query_ms));
    const times = [0.5, 1].map((share) => shown(queries.length > 0 ? quantile(queries, share) : null));
    row(
      samples.at(-1)?.source ?? "no sample",
      shown(samples.length / seconds),
      ...times,
      shown((100 * used) / seconds),
    );
  } finally {
    await sampler.stop();
    await journal.close();
  }
}

async function main(): Promise<number> {
  const gpus = await listGpus(new Smi(smiCommands(null))).catch(describeError);
  if (typeof gpus === "string") {
    console.log(`There is no NVIDIA card to check here: ${gpus}`);
    return 0;
  }
  const gpu = gpus[0] as Gpu;
  const { name, driver_version, mig } = gpu.record;
  console.log(`streambench ${VERSION} on ${type()} ${release()}, Node ${process.versions.node}`);
  console.log(`Card 0 of ${gpus.length}: ${name}${mig ? " (MIG)" : ""}, driver ${driver_version}`);
  const nvml = new NvmlProcess([gpu.uuid]);
  let agrees = false;
  try {
    const areAlike = await compareFields(gpu, nvml);
    await timeRefresh(gpu, nvml);
    agrees = areAlike;
  } catch (error) {
    console.log(
      `\nNVML cannot be held against nvidia-smi: ${describeError(error).replaceAll(gpu.uuid, "the card")}`,
    );
  } finally {
    nvml.end();
  }
  table(`Sampler at ${HZ} Hz`, "Samples a second", "Median query, ms", "Longest, ms", "CPU, % of a core");
  for (const tryNvml of [true, false]) await timeSampler(gpu, tryNvml);
  console.log(`\n${agrees ? "NVML and nvidia-smi agree." : "The check FAILED."} No setting was changed.`);
  return agrees ? 0 : 1;
}

process.exitCode = await main();
