import { basename } from "node:path";
import { groupMembers } from "../processes.js";
import type { Gpu } from "./gpus.js";
import type { GpuProcess } from "./nvidia-smi.js";

/** Names that tell nothing: an interpreter, or a process in another container. */
const ANONYMOUS = /^(python[\d.]*|node|\[?(not found|N\/A|insufficient permissions)\]?|)$/i;

/** No CUDA context is as small as the first. A desktop's own programs hold more, and do next to nothing. */
const [LEAST_MIB, DESKTOP_MIB] = [64, 512];
const DESKTOP =
  /^(Xorg|Xwayland|gnome-shell|kwin|mutter|sway|Hyprland|cosmic-comp|picom|gnome-remote-desktop)/;

const isTrifling = ({ name, memoryMib }: GpuProcess): boolean =>
  DESKTOP.test(basename(name)) ? memoryMib < DESKTOP_MIB : memoryMib > 0 && memoryMib < LEAST_MIB;

/** Processes on the GPUs that are not the server's, in words; null where none is known. */
export async function otherProcesses(
  gpus: Gpu[],
  group: number | undefined,
  serverName?: RegExp,
): Promise<string | null> {
  const own = new Set(group ? groupMembers(group) : []);
  const lists = await Promise.all(gpus.map(({ smi, uuid }) => smi.processes(uuid)));
  const others = lists
    .flatMap((list) => exceptServer(list, own, serverName))
    .filter((process) => !isTrifling(process))
    .map(({ name, pid }) => `${basename(name)} (${pid})`);
  return [...new Set(others)].join(", ") || null;
}

export function exceptServer(processes: GpuProcess[], own: Set<number>, serverName?: RegExp): GpuProcess[] {
  const isOwn = ({ pid }: GpuProcess): boolean => own.has(pid);
  if (processes.some(isOwn)) return processes.filter((process) => !isOwn(process));
  const others = processes.filter(({ name }) => !serverName?.test(name));
  if (others.length < processes.length) return others;
  // Neither pid nor name shows the server, so it is taken to be the largest process that could be it.
  const [server] = others
    .filter(({ name }) => !serverName || ANONYMOUS.test(basename(name)))
    .sort((a, b) => b.memoryMib - a.memoryMib);
  return others.filter((process) => process !== server);
}
