import { addressOf, Control, optional } from "../backends/control.js";
import { BACKENDS } from "../backends/index.js";
import { records } from "../backends/loose.js";
import { isListening } from "../host/ports.js";
import { isOnThisMachine } from "../util/url.js";

export interface FoundServer {
  backend: string;
  url: string;
  models: string[];
}

/** LM Studio's, which speaks OpenAI's protocol. */
const OTHER_USUAL_URL = "http://127.0.0.1:1234";
const ANONYMOUS = { headers: {}, api_key_env: null, timeout_s: 2, idle_timeout_s: 2 };

export function usualUrls(): string[] {
  const urls = Object.values(BACKENDS).flatMap((backend) => backend.defaultUrl?.() ?? []);
  return [...new Set([...urls, OTHER_USUAL_URL])].filter(isOnThisMachine);
}

/** Asks each address what it is. The port is no proof: anything may listen on 8000. */
export async function discover(urls: string[]): Promise<FoundServer[]> {
  return (await Promise.all(urls.map(identify))).filter((server) => server !== null);
}

async function identify(url: string): Promise<FoundServer | null> {
  if (!(await isListening(url))) return null;
  const control = Control.for(addressOf(ANONYMOUS, url), ANONYMOUS, new AbortController().signal);
  const tags = (await optional(control.ollama.list()))?.models;
  const listed = records((await optional(control.openai.models.list()))?.data);
  const owner = String(listed[0]?.owned_by);
  const isOllama = Array.isArray(tags) && owner !== "llamacpp";
  const models = isOllama
    ? records(tags)
        .toSorted((a, b) => Number(a.size) - Number(b.size))
        .map(({ name }) => String(name))
    : listed.map(({ id }) => String(id));
  if (!isOllama && models.length === 0) return null;
  const backend = isOllama ? "ollama" : ["vllm", "sglang", "llamacpp"].includes(owner) ? owner : "openai";
  return { backend, url, models: models.filter((name) => !/embed|minilm|bge-/i.test(name)) };
}
