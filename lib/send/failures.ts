import type { Measured } from "../protocols/meter.js";
import { sleep } from "../util/wait.js";
import type { Client } from "./client.js";
import { retryAfterS } from "./retry-after.js";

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

/** The server refused a field, and the cell's requests now go without it. The step can be tried again. */
export class RequestChanged extends Error {}

/** Statuses that blame the moment, not the request or the server. */
const BUSY = [408, 409, 425, 429, 503];
const BUSY_WAITS_S = [0.25, 0.5, 1, 2, 4];
/** A server that asks for a longer wait has a quota that is used up. */
const MOST_RETRY_AFTER_S = 120;

export const isBusy = ({ http_status: status }: Measured): boolean => BUSY.includes(status ?? 0);

export const isRefusal = (measured: Measured): boolean =>
  (measured.http_status ?? 0) >= 300 && (measured.http_status ?? 0) < 500 && !isBusy(measured);

/** The failure is the server's doing, and not a refusal of this request or of so many. */
export function blamesServer(measured: Measured): boolean {
  const { error_kind: kind, http_status: status } = measured;
  if (kind === "http") return (status ?? 0) >= 500 && !isBusy(measured);
  return kind === "server" || kind === "timeout" || kind === "connect" || kind === "truncated";
}

/** Waits as long as the server has asked for, and `leastS` at least. */
export async function awaitRetryAfter(client: Client, leastS = 0): Promise<void> {
  const askedS = retryAfterS(client);
  if (askedS > MOST_RETRY_AFTER_S)
    throw new GiveUp(
      "arm",
      `the server asks for a wait of ${Math.ceil(askedS)} s (Retry-After). Resume after that.`,
      false,
    );
  if (askedS + leastS > 0) await sleep(Math.max(askedS, leastS), client.signal);
}

/**
 * Tries again while the server says that it is busy, as one does while it loads: for about 8 s, or as its Retry-After
 * asks. Never for a measured stream.
 */
export async function whileBusy(
  attempt: () => Promise<Measured>,
  client: Client,
  mayPass = isBusy,
): Promise<Measured> {
  await awaitRetryAfter(client);
  for (const waitS of BUSY_WAITS_S) {
    const measured = await attempt();
    if (!mayPass(measured)) return measured;
    await awaitRetryAfter(client, waitS);
  }
  return attempt();
}
