import type { Ollama } from "ollama";
import type OpenAI from "openai";
import { onDemand } from "../util/on-demand.js";
import { LONGEST_TIMER_MS } from "../util/wait.js";
import { type Address, urlOf } from "../wire/request.js";

const openaiSdk = onDemand<{ OpenAI: typeof OpenAI }>("openai");
const ollamaSdk = onDemand<{ Ollama: typeof Ollama }>("ollama");

/** The official SDKs, set up for one server with retries off. */
export class Sdks {
  constructor(
    readonly address: Address,
    readonly fetch: typeof globalThis.fetch,
  ) {}

  get openai(): OpenAI {
    return new (openaiSdk().OpenAI)({
      baseURL: urlOf(this.address, "/v1").href.replace(/\?.*/, ""),
      defaultQuery: Object.fromEntries(this.address.url.searchParams),
      // Spelled out, or the SDK would send this server the user's OpenAI credentials.
      apiKey: "unused",
      organization: null,
      project: null,
      defaultHeaders: { authorization: null, ...this.address.headers },
      maxRetries: 0,
      timeout: LONGEST_TIMER_MS,
      logLevel: "off",
      fetch: this.fetch,
    });
  }

  get ollama(): Ollama {
    const host = urlOf(this.address, "").href.replace(/\?.*/, "");
    return new (ollamaSdk().Ollama)({ host, headers: this.address.headers, fetch: this.fetch });
  }
}
