import { startLlamaServer } from "../servers.js";
import { writeModel } from "./models.js";
import { ask, inNewerApis, poster, withRunningUsage, withTool, withUsage } from "./requests.js";

const COMMON = { model: "tiny", temperature: 0, max_tokens: 4 };
const chat = poster("/v1/chat/completions", { ...COMMON, ...ask("Tell me about lighthouses.") });
const completion = poster("/v1/completions", { ...COMMON, prompt: "A lighthouse is" });
const long = { ...withUsage, ...ask("water ".repeat(300)) };
const toItsEnd = { ...withUsage, max_tokens: 20 };

const REQUESTS_BY_MODEL = {
  tiny: {
    "chat-stream": chat(withRunningUsage),
    "chat-no-usage": chat({ stream: true }),
    "chat-whole": chat({ stream: false }),
    "chat-one-token": chat({ ...withUsage, max_tokens: 1 }),
    "chat-progress": chat({ ...withUsage, ...ask("boats ".repeat(300)), return_progress: true }),
    "completions-stream": completion(withUsage),
    "completions-whole": completion({ stream: false }),
    "cache-miss": chat({ ...long, cache_prompt: false }),
    "cache-hit": chat(long),
    "too-long": chat({ ...withUsage, ...ask("water ".repeat(600)) }),
    "unknown-model": chat({ ...withUsage, model: "no-such-model" }),
    ...inNewerApis("tiny"),
  },
  stop: { "chat-stop": chat(toItsEnd) },
  think: { thinking: chat(toItsEnd), ...inNewerApis("think", "tiny") },
  tool: { "tool-call": chat({ ...toItsEnd, ...withTool }), ...inNewerApis("tool", "tiny") },
};

export async function captureLlamacpp({ folder, serving }) {
  const start = (name, options) =>
    startLlamaServer({ model: writeModel(folder, name), slots: 1, slotContext: 512, ...options });
  for (const [name, requests] of Object.entries(REQUESTS_BY_MODEL)) {
    await serving(start(name), ({ recordAll }) => recordAll(requests));
  }
  await serving(start("tiny", { args: ["--api-key", "not-sent"] }), ({ recordAll }) =>
    recordAll({ "no-key": chat(withUsage) }),
  );
  await serving(start("tiny", { slotContext: 4096 }), async ({ pid, send, save }) => {
    const kill = () => process.kill(pid, "SIGKILL");
    save("server-killed", await send(chat({ ...withUsage, max_tokens: 3000 }), kill));
  });
}
