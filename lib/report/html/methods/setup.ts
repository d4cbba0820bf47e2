import type { CellSummary } from "../../../analysis/cell-summary.js";
import { groupBy, unique } from "../../../analysis/collections.js";
import { keyOfArm } from "../../../analysis/labels.js";
import { listed } from "../../../analysis/words.js";
import type { MachineRecord, RunFile } from "../../../schema/run-file.js";
import { plural } from "../../../util/text.js";
import type { Sentence } from "./phrases.js";
import { joined, told, valuesOf } from "./phrases.js";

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
  const systems = groupBy(
    cells.filter(({ backend }) => backend),
    ({ backend }) => backend,
  ).map((own) =>
    joined([
      BACKENDS.get(own[0].backend as string) ?? (own[0].backend as string),
      told(
        valuesOf(own, (cell) => records.get(keyOfArm(cell))?.version),
        (versions) => versions,
      ),
      told(
        valuesOf(own, ({ model }) => model),
        (models) => `serving ${models}`,
      ),
      told(
        valuesOf(own, ({ quantization }) => quantization),
        (kinds) => `(${kinds})`,
      ),
    ]),
  );
  const gpus = valuesOf(
    servers.filter((server) => server.gpus.length > 0),
    (server) =>
      listed(
        groupBy(server.gpus, ({ name }) => name).map(
          ({ length, 0: { name, driver_version } }) =>
            `${length} × ${name ?? "GPU"}${driver_version ? ` (driver ${driver_version})` : ""}`,
        ),
      ),
  );
  const days = valuesOf(
    launches.flatMap((launch) => [launch.started_at, launch.ended_at]),
    (time) => time?.slice(0, 10),
  ).sort();
  const opening = joined([
    `We measured ${plural(unique(cells.map(({ arm }) => arm)).length, "configuration")}`,
    told(
      valuesOf(launches, ({ client }) => client.streambench),
      (versions) => `with streambench ${versions}`,
    ),
    days.length > 0 && (days.length > 1 ? `from ${days[0]} to ${days.at(-1)}` : `on ${days[0]}`),
  ]);
  const remote = servers.some(({ machine }) => machine === null);
  const where =
    servers.length === 0 || remote ? "The client ran on a machine" : "Client and server shared a machine";
  return [
    `${opening}${systems.length > 0 ? `: ${systems.join("; ")}` : ""}.`,
    told(
      valuesOf(launches, ({ client }) => `(${machineText(client)})`),
      (machines) => `${where} ${machines}.`,
    ),
    told(gpus, (list) => `The server used ${list}.`),
    told(
      valuesOf(cells, ({ power_cap_w }) => power_cap_w),
      (caps) => `${someOrAll(cells, "power_cap_w")} power was capped at ${caps} W.`,
    ),
    told(
      valuesOf(cells, ({ clock_mhz }) => clock_mhz),
      (clocks) => `${someOrAll(cells, "clock_mhz")} clocks were locked at ${clocks} MHz.`,
    ),
  ];
}

const someOrAll = (cells: CellSummary[], name: keyof CellSummary): string =>
  cells.some((cell) => cell[name] === null) ? "In some configurations, GPU" : "GPU";
