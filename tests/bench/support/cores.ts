import { readFileSync } from "node:fs";

function allowedCores() {
  const [, list] = readFileSync("/proc/self/status", "utf8").match(/Cpus_allowed_list:\s*(\S+)/);
  return list.split(",").flatMap((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

/** The server gets one core, and the client all the others. `taskset` on the benchmark itself narrows both. */
export function splitCores() {
  const [server, ...client] = process.platform === "linux" ? allowedCores() : [];
  if (client.length === 0) throw new Error("This benchmark needs Linux and at least two cores.");
  return { server: String(server), client: client.join(",") };
}

/** Arguments for `execa` that run `command` on the cores of `side`: "server" or "client". */
export const pinned = (side, command) => ["taskset", ["-c", splitCores()[side], ...command]];
