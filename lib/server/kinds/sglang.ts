import { chat, completions } from "../../protocols/chat.js";
import { latin1Logprobs } from "../../protocols/logprobs.js";
import { messages } from "../../protocols/messages.js";
import { departing } from "../../protocols/protocol.js";
import { responses } from "../../protocols/responses.js";
import type { ServerKind } from "../../send/server-kind.js";
import { record, text } from "../../util/loose.js";
import { optional } from "../../wire/control.js";
import { byEndpoint, listModels, templateSwitches } from "./openai.js";
import { vllm, withRunningCount } from "./vllm.js";

export const sglang: ServerKind = {
  ...vllm,
  // It can force a length on neither of the newer APIs.
  protocol: byEndpoint({
    chat: departing(chat, { adds: withRunningCount }),
    completions: departing(completions, { adds: withRunningCount }),
    responses: departing(responses, { adds: templateSwitches }),
    messages: departing(messages, { adds: templateSwitches }),
  }),
  defaultUrl: () => "http://127.0.0.1:30000",
  // Its /v1/models answers while it still warms up. Its /health generates a token, so that is the second choice.
  healthPath: "/ready",
  olderHealthPath: "/health",
  logprobs: latin1Logprobs,
  omitsZeroCached: true,
  processName: /sglang/i,
  inspect: async (control, settings) => {
    const info =
      (await optional(control.get("/server_info"))) ?? (await optional(control.get("/get_server_info")));
    return { ...(await listModels(control, settings)), version: text(record(info).version) };
  },
};
