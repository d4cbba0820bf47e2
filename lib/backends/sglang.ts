import type { Backend } from "./backend.js";
import { optional } from "./control.js";
import { record, text } from "./loose.js";
import { listModels } from "./openai.js";
import { vllm } from "./vllm.js";

export const sglang: Backend = {
  ...vllm,
  defaultUrl: () => "http://127.0.0.1:30000",
  // Its /health generates a token, which would warm a cold server.
  healthPath: "/v1/models",
  processName: /sglang/i,
  inspect: async (control, settings) => {
    const info =
      (await optional(control.get("/server_info"))) ?? (await optional(control.get("/get_server_info")));
    return { ...(await listModels(control, settings)), version: text(record(info).version) };
  },
};
