import type { Measured } from "../backends/meter.js";
import { sleep } from "../util/wait.js";

/** Ends the work on a cell, an arm or all arms of a server. The run goes on with the rest. */
export class GiveUp extends Error {
  constructor(
    readonly scope: "cell" | "arm" | "server",
    message: string,
    /** The settings are wrong, as opposed to a server that failed. */
    readonly isMisconfigured = true,
  ) {
    super(message);
  }
}

/** The server stopped answering. */
export class ServerLost extends Error {}

/** Statuses that blame the moment, not the request or the server. */
const BUSY = [408, 409, 425, 429, 503];
const BUSY_WAITS_S = [0.25, 0.5, 1, 2, 4];

export const isBusy = ({ http_status: status }: Measured): boolean => BUSY.includes(status ?? 0);

export const isRefusal = (measured: Measured): boolean =>
  (measured.http_status ?? 0) >= 300 && (measured.http_status ?? 0) < 500 && !isBusy(measured);

/** The failure is the server's doing, and not a refusal of this request or of so many. */
export function blamesServer(measured: Measured): boolean {
  const { error_kind: kind, http_status: status } = measured;
  if (kind === "http") return (status ?? 0) >= 500 && !isBusy(measured);
  return kind === "server" || kind === "timeout" || kind === "connect" || kind === "truncated";
}

/** Tries again, for about 8 s, while the server says that it is busy, as one does while it loads. Never for a measured stream. */
export async function whileBusy(attempt: () => Promise<Measured>, signal: AbortSignal): Promise<Measured> {
  for (const waitS of BUSY_WAITS_S) {
    const measured = await attempt();
    if (!isBusy(measured)) return measured;
    await sleep(waitS, signal);
  }
  return attempt();
}
