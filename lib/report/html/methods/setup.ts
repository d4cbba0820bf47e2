import type { CellSummary } from "../../../analysis/cell-summary.js";
import { groupBy, unique } from "../../../analysis/collections.js";
import { keyOfArm } from "../../../analysis/labels.js";
import { listed } from "../../../analysis/words.js";
import type { MachineRecord, RunFile } from "../../../schema/run-file.js";
import { plural } from "../../../util/text.js";
import { joined } from "../../text/layout.js";
import type { Sentence } from "./phrases.js";
import { settingValues, told, valuesOf } from "./phrases.js";

const BACKENDS = new Map([
  ["ollama", "Ollama"],
  ["vllm", "vLLM"],
  ["llamacpp", "llama.cpp"],
  ["sglang", "SGLang"],
  ["openai", "an OpenAI-compatible server"],
  ["speech", "a speech server"],
  ["sim", "streambench's simulated server"],
]);

const machineText = ({ cpu, cores, memory_mib, os }: MachineRecord): string =>
  joined([cpu ?? false, plural(cores, "logical core"), `${Math.round(memory_mib / 1024)} GiB`, os], ", ");

/** What was measured, when, and on which machines. */
export function setup(cells: CellSummary[], runs: RunFile[]): Sentence[] {
  const launches = runs.flatMap((run) => run.launches);
  const records = new Map(
    runs.flatMap(({ run_id, arms }) =>
      arms.map((arm) => [keyOfArm({ run_id, arm: arm.arm }), arm.server] as const),
    ),
  );
  const servers = cells.flatMap((cell) => records.get(keyOfArm(cell)) ?? []);
  const systems = groupBy(cells, ({ backend }) => backend).flatMap((own) => {
    const [{ backend }] = own;
    if (!backend) return [];
    return joined([
      BACKENDS.get(backend) ?? backend,
      told(valuesOf(own, (cell) => records.get(keyOfArm(cell))?.version)),
      told(settingValues(own, "model"), (models) => `serving ${models}`),
      told(settingValues(own, "quantization"), (kinds) => `(${kinds})`),
    ]);
  });
  const cards = valuesOf(servers, ({ gpus }) =>
    listed(
      groupBy(gpus, ({ name }) => name).map(
        ({ length, 0: { name, driver_version } }) =>
          `${length} × ${name ?? "GPU"}${driver_version ? ` (driver ${driver_version})` : ""}`,
      ),
    ),
  );
  const times = launches.flatMap((launch) => [launch.started_at, launch.ended_at]);
  const days = valuesOf(times, (time) => time?.slice(0, 10)).sort();
  const versions = valuesOf(launches, ({ client }) => client.streambench);
  const machines = valuesOf(launches, ({ client }) => `(${machineText(client)})`);
  const opening = joined([
    `We measured ${plural(unique(cells.map(({ arm }) => arm)).length, "configuration")}`,
    told(versions, (list) => `with streambench ${list}`),
    days.length > 0 && (days.length > 1 ? `from ${days[0]} to ${days.at(-1)}` : `on ${days[0]}`),
  ]);
  const remote = servers.some(({ machine }) => machine === null);
  const where =
    servers.length === 0 || remote ? "The client ran on a machine" : "Client and server shared a machine";
  return [
    `${opening}${systems.length > 0 ? `: ${systems.join("; ")}` : ""}.`,
    told(machines, (list) => `${where} ${list}.`),
    told(cards, (list) => `The server used ${list}.`),
    gpuSetting(cells, "power_cap_w", (caps) => `power was capped at ${caps} W`),
    gpuSetting(cells, "clock_mhz", (clocks) => `clocks were locked at ${clocks} MHz`),
  ];
}

function gpuSetting(
  cells: CellSummary[],
  name: keyof CellSummary,
  phrase: (list: string) => string,
): Sentence {
  const subject = cells.some((cell) => cell[name] === null) ? "In some configurations, GPU" : "GPU";
  return told(settingValues(cells, name), (list) => `${subject} ${phrase(list)}.`);
}
