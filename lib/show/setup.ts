import type { JudgedCell } from "../judge/cell.js";
import { keyOfArm } from "../read/run.js";
import type { CellSettings } from "../read/settings.js";
import { groupBy, keyOf, tally, unique } from "../util/collections.js";
import { sharedSettings } from "./arm-labels.js";

/** What was measured, and on what, as far as the files tell. */
export interface Setup {
  servers: { backend: string | null; version: string | null; models: string[] }[];
  /** The settings that all arms have, and that their labels therefore leave out. */
  shared: Record<string, unknown>;
  /** Of the servers, and never of a client that ran elsewhere. `has_gpu` is null where that was not looked for, and `hardware` is the user's word. */
  machines: {
    gpus: string[];
    cpu: string | null;
    cores: number | null;
    has_gpu: boolean | null;
    hardware: string | null;
  }[];
}

export function setupOf(cells: JudgedCell[]): Setup {
  const arms = groupBy(cells, keyOfArm).map(([cell]) => cell);
  const summaries = arms.map(({ summary }) => summary);
  const servers = groupBy(arms, ({ settings, server }) => keyOf(settings.backend, server?.version ?? null));
  const shared = sharedSettings(summaries).filter(
    (name) =>
      !["backend", "model"].includes(name) &&
      (name === "quantization" || summaries.some((arm) => arm.name_parts?.[name])),
  );
  const machines = arms.map(({ server, record }) => ({
    gpus: tally((server?.gpus ?? []).map(({ name }) => name ?? "GPU")).map(([name, count]) =>
      count > 1 ? `${count} × ${name}` : name,
    ),
    cpu: server?.machine?.cpu ?? null,
    cores: server?.machine?.cores ?? null,
    has_gpu: server?.gpus.length ? true : (server?.machine?.has_gpu ?? null),
    hardware: (record?.settings.hardware as string | undefined) ?? null,
  }));
  function modelOf({ arm, settings, server }: JudgedCell): string | null {
    const { model, quantization } = settings;
    const holdsIt = (text: string | null) =>
      !quantization || !!text?.toLowerCase().includes(quantization.toLowerCase());
    const name = model ?? server?.model ?? null;
    const isTold = shared.includes("quantization") || holdsIt(arm) || holdsIt(name);
    return isTold ? name : `${name ?? "a model"} (${quantization})`;
  }
  return {
    servers: servers.map((own) => ({
      backend: own[0].settings.backend,
      version: own[0].server?.version ?? null,
      models: unique(own.flatMap((cell) => modelOf(cell) ?? [])),
    })),
    shared: Object.fromEntries(shared.map((name) => [name, summaries[0]?.[name as keyof CellSettings]])),
    machines: groupBy(machines, keyOf).map(([machine]) => machine),
  };
}
