import type { ServerFacts, ServerKind } from "../../send/server-kind.js";
import { promptText } from "../../workload/prompt.js";
import { llamacpp } from "./llamacpp.js";
import { ollama } from "./ollama.js";
import { openai } from "./openai.js";
import { sglang } from "./sglang.js";
import { speech } from "./speech.js";
import { vllm } from "./vllm.js";

/** The built-in server, which speaks as vLLM does. It has no usual port: the runner starts it on a free one. */
const sim: ServerKind = {
  ...vllm,
  defaultUrl: undefined,
  listsEveryModel: false,
  render: async (_control, _settings, prompt) => promptText(prompt),
  processName: /simulat|streambench/i,
};

export const BACKENDS: Record<string, ServerKind> = { ollama, vllm, llamacpp, sglang, openai, speech, sim };

/** Under `backend: openai`, a server that names itself is asked as that kind is. */
export const realKind = (backend: ServerKind, { owner = "" }: ServerFacts): ServerKind =>
  (backend === openai && Object.hasOwn(BACKENDS, owner) && BACKENDS[owner]) || backend;
