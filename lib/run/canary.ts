import type { Measured } from "../backends/meter.js";
import type { Target } from "../send/client.js";
import { uniquePrefix } from "../workload/unique-prefix.js";

const TRIES = 4;
const PATIENCE_S = 120;
const OVERLOADED = 503;

/** The failure is the server's doing, and not a refusal of this request or of so many. */
export function blamesServer({ error_kind: kind, http_status: status }: Measured): boolean {
  if (kind === "http") return (status ?? 0) >= 500 && status !== OVERLOADED;
  return kind === "server" || kind === "timeout" || kind === "connect" || kind === "truncated";
}

/** A server's engine can die or hang behind a health check that still passes. This asks for one token, a few times. */
export async function cannotGenerate(target: Target): Promise<boolean> {
  const { max_tokens, timeout_s } = target.settings;
  const canary = target.with({
    max_tokens: max_tokens && 1,
    connection: "fresh",
    timeout_s: Math.min(timeout_s, PATIENCE_S),
  });
  for (let tries = 0; tries < TRIES; tries++) {
    const measured = await canary.ask([{ role: "user", content: `${uniquePrefix()}Hello.` }]);
    if (!blamesServer(measured)) return false;
    // Waiting is dear, so a timeout counts double.
    if (measured.error_kind === "timeout") tries++;
  }
  return true;
}
