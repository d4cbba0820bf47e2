import { isListening } from "../host/ports.js";
import { namesApiBase, normalizeUrl } from "../plan/url.js";
import { addressOf } from "../send/address.js";
import { BACKENDS } from "../server/kinds/index.js";
import { listedModels, nameToSend } from "../server/kinds/openai.js";
import { unique } from "../util/collections.js";
import { isOnThisMachine, showUrl } from "../util/url.js";
import { Control } from "../wire/control.js";

export interface FoundServer {
  backend: string;
  url: string;
  models: string[];
}

export const BACKEND_NAMES = Object.keys(BACKENDS);

/** LM Studio's, which speaks OpenAI's protocol. */
const OTHER_USUAL_URL = "http://127.0.0.1:1234";

/** It sends no key. */
export const anonymousControl = (url: string, timeout_s = 2): Control =>
  Control.for(
    addressOf({ headers: {}, api_key_env: null, api_path: namesApiBase(url) ? "/" : null }, url),
    { timeout_s, idle_timeout_s: timeout_s },
    new AbortController().signal,
    timeout_s,
  );

function usualUrls(): string[] {
  const urls = Object.values(BACKENDS).flatMap((backend) =>
    [backend.defaultUrl?.() ?? [], backend.otherUrl ?? []].flat(),
  );
  return unique([...urls, OTHER_USUAL_URL]).filter(isOnThisMachine);
}

/** Asks each address what it is. The port is no proof: anything may listen on 8000. */
export async function discover(given?: string[]): Promise<{ urls: string[]; found: FoundServer[] }> {
  const urls = given?.map((url) => showUrl(normalizeUrl(url))) ?? usualUrls();
  return { urls, found: (await Promise.all(urls.map(identify))).filter((server) => server !== null) };
}

async function identify(url: string): Promise<FoundServer | null> {
  if (!(await isListening(url))) return null;
  const control = anonymousControl(url);
  const found = (backend: string, models: string[]): FoundServer => ({
    backend,
    url,
    models: models.filter((name) => !/embed|minilm|bge-/i.test(name)),
  });
  const listed = await listedModels(control);
  const ids = listed.map(nameToSend).map(String);
  // First, as a server that names itself may also answer on another's routes.
  const owner = String(listed[0]?.owned_by);
  if (Object.hasOwn(BACKENDS, owner)) return found(owner, ids);
  for (const [name, backend] of Object.entries(BACKENDS)) {
    const models = await backend.recognize?.(control);
    if (models) return found(name, models);
  }
  return ids.length > 0 ? found("openai", ids) : null;
}
