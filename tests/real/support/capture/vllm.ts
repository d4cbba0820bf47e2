import { startVllm, VLLM_MODEL } from "../vllm.js";
import { ask, get, poster, withRunningUsage, withUsage } from "./requests.js";

const post = (path, fields) => poster(path, { model: VLLM_MODEL, ...fields, temperature: 0, max_tokens: 12 });
const chat = post("/v1/chat/completions", ask("Tell me about lighthouses."));
const completion = post("/v1/completions", { prompt: "A lighthouse is" });
const shortAnswer = { ...ask("What is the capital of France?"), max_tokens: 24 };
const tooLong = "word ".repeat(2100);

const REQUESTS = {
  "chat-stream": chat(withUsage),
  "chat-stream-continuous": chat(withRunningUsage),
  "chat-stream-no-usage": chat({ stream: true }),
  "chat-stream-stop": chat({ ...withRunningUsage, ...shortAnswer }),
  "chat-stream-ignore-eos": chat({ ...withRunningUsage, ...shortAnswer, ignore_eos: true }),
  "chat-stream-one-token": chat({ ...withRunningUsage, max_tokens: 1 }),
  "chat-whole": chat({ stream: false }),
  "completions-stream": completion(withUsage),
  "completions-stream-continuous": completion(withRunningUsage),
  "completions-stream-multibyte": completion({ ...withRunningUsage, prompt: "🌊 🌊 🌊 🌊 🌊 🌊" }),
  "completions-whole": completion({ stream: false }),
  "unknown-model": chat({ ...withUsage, model: "no-such-model" }),
  "chat-too-long": chat({ ...withUsage, ...ask(tooLong) }),
  "completions-too-long": completion({ ...withUsage, prompt: tooLong }),
  "max-tokens-too-large": chat({ ...withUsage, max_tokens: 2040 }),
  tokenize: {
    method: "POST",
    path: "/tokenize",
    body: { model: VLLM_MODEL, ...ask("Tell me about lighthouses.") },
  },
  models: get("/v1/models"),
  version: get("/version"),
};

export async function captureVllm({ serving }) {
  await serving(startVllm({ args: ["--dtype", "float32"] }), ({ recordAll }) => recordAll(REQUESTS));
}
