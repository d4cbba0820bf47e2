import { marksSystem } from "../plan/cell.js";
import type { Measured } from "../protocols/meter.js";
import type { Client } from "../send/client.js";
import { blamesServer, GiveUp } from "../send/failures.js";
import { waitUntil } from "../util/wait.js";
import { marker } from "../workload/prompt.js";

const NOT_IMPLEMENTED = 501;
const TRIES = 4;
const PATIENCE_S = 120;
const GREETING_S = 0.3;

/** Asks in a way that generates nothing, where the server has one. A 404 or a 401 is an answer too. */
export async function isHealthy({ control, backend }: Client): Promise<boolean> {
  const { healthPath = "/", olderHealthPath } = backend;
  const ask = (path: string): Promise<number | null> => control.status(path).catch(() => null);
  let status = await ask(healthPath);
  if (status === 404 && olderHealthPath) status = await ask(olderHealthPath);
  return status !== null && (status < 500 || status === NOT_IMPLEMENTED);
}

/** Without TLS, a server of HTTP/2 shows itself only by what it says unasked. */
export async function requireHttp1(client: Client): Promise<void> {
  const link = await client.connect();
  if ("kind" in link) return;
  await waitUntil(() => !link.usable, GREETING_S);
  client.links.closeAll();
  if (link.fault) throw new GiveUp("arm", `${link.fault.message}.`);
}

/** A server's engine can die or hang behind a health check that still passes. This asks for one token, a few times. */
export async function cannotGenerate(client: Client): Promise<boolean> {
  const { max_tokens, timeout_s } = client.settings;
  for (let tries = 0; tries < TRIES; tries++) {
    const measured = await client.ask(
      { messages: [{ role: "user", content: `${marker()}Hello.` }], maxTokens: max_tokens && 1 },
      { timeout_s: Math.min(timeout_s, PATIENCE_S) },
    );
    if (!blamesServer(measured)) return false;
    // Waiting is dear, so a timeout counts double.
    if (measured.error_kind === "timeout") tries++;
  }
  return true;
}

/** The failure was that of the system message which the marker opens: the server answers without one, and then fails so with one. */
export async function refusesSystem(
  client: Client,
  { http_status: status, error }: Measured,
): Promise<boolean> {
  const { system_prompt, takesNoSystem, max_tokens: maxTokens } = client.settings;
  const mayAddOne = marksSystem(client.settings) && !system_prompt && !takesNoSystem;
  // A template that throws gives a 500, but so does much else.
  const mayBeRefusal =
    status === 400 || status === 422 || (status === 500 && /system|role/i.test(error ?? ""));
  if (!mayAddOne || !mayBeRefusal) return false;
  const statusOf = async (...roles: string[]) =>
    (await client.ask({ messages: roles.map((role) => ({ role, content: `${marker()}Hello.` })), maxTokens }))
      .http_status;
  return (await statusOf("user")) === 200 && (await statusOf("system", "user")) === status;
}
