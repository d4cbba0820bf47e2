import type { Backend } from "./backend.js";
import { optional } from "./control.js";
import { count, record, text } from "./loose.js";
import { compatibleRequest, listModels, openai, selfHostedFields } from "./openai.js";

export const llamacpp: Backend = {
  ...openai,
  defaultUrl: () => "http://127.0.0.1:8080",
  healthPath: "/health",
  closesAfterStream: true,
  processName: /llama/i,
  request: (settings, prompt) => compatibleRequest(settings, prompt, selfHostedFields(settings)),
  inspect: async (control, settings) => {
    const props = record(await optional(control.get("/props")));
    return {
      ...(await listModels(control, settings)),
      version: text(props.build_info),
      slots: count(props.total_slots),
      contextLimit: count(record(props.default_generation_settings).n_ctx) || undefined,
    };
  },
};
