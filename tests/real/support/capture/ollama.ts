import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { ollamaCreate, startOllama } from "../servers.js";
import { GO_TEMPLATE, hasMarkup, SCRIPTS, writeModel } from "./models.js";
import { ask, get, inNewerApis, poster, withRunningUsage, withTool, withUsage } from "./requests.js";

const limit = (num_predict, more) => ({ options: { temperature: 0, num_predict, ...more } });
const question = { model: "tiny", ...ask("Tell me about lighthouses.") };
const prompt = { model: "tiny", prompt: "A lighthouse is" };
const chat = poster("/api/chat", { ...question, ...limit(4) });
const generate = poster("/api/generate", { ...prompt, ...limit(4) });
const v1Chat = poster("/v1/chat/completions", { ...question, temperature: 0, max_tokens: 4 });
const v1Completion = poster("/v1/completions", { ...prompt, temperature: 0, max_tokens: 4 });
const long = ask("water ".repeat(300));

const REQUESTS = {
  "chat-stream": chat(),
  "chat-whole": chat({ stream: false }),
  "chat-one-token": chat(limit(1)),
  "generate-stream": generate(),
  "generate-raw": generate({ raw: true }),
  "cache-miss": chat(long),
  "cache-hit": chat(long),
  "v1-chat-no-usage": v1Chat({ stream: true }),
  "v1-chat-stream": v1Chat(withRunningUsage),
  "v1-completions-stream": v1Completion(withUsage),
  ps: get("/api/ps"),
  tags: get("/api/tags"),
  version: get("/api/version"),
  "too-long-cut": chat({ ...long, ...limit(4, { num_ctx: 256 }) }),
  "too-long": chat({ ...long, ...limit(4, { num_ctx: 256 }), truncate: false }),
  "chat-stop": chat({ model: "stop", ...limit(20) }),
  "repeat-guard": chat({ model: "repeat", ...limit(100) }),
  thinking: chat({ model: "think", ...limit(20) }),
  "v1-thinking": v1Chat({ model: "think", max_tokens: 20, ...withUsage }),
  "tool-call": chat({ model: "tool", ...limit(20), ...withTool }),
  "v1-tool-call": v1Chat({ model: "tool", max_tokens: 20, ...withUsage, ...withTool }),
  ...Object.assign({}, ...["tiny", "think", "tool"].map((name) => inNewerApis(name))),
  "unknown-model": chat({ model: "no-such-model" }),
  "v1-unknown-model": v1Chat({ model: "no-such-model", stream: true }),
};

const runnersOf = async ({ pid }) => (await execa`pgrep -P ${pid}`).stdout.split("\n").map(Number);
const kill = (pids) => () => {
  for (const pid of pids) process.kill(pid, "SIGKILL");
};

export async function captureOllama({ folder, serving }) {
  await serving(startOllama({ folder }), async ({ url, recordAll }) => {
    for (const name of Object.keys(SCRIPTS)) {
      const template = hasMarkup(name) ? `TEMPLATE """${GO_TEMPLATE}"""\n` : "";
      const modelfile = `FROM ${writeModel(folder, name)}\nPARAMETER num_thread 1\n${template}`;
      writeFileSync(join(folder, "Modelfile"), modelfile);
      await ollamaCreate({ folder, url }, name);
    }
    await recordAll(REQUESTS);
  });

  // The queue fills only while a model loads.
  await serving(startOllama({ folder, maxQueue: 1 }), async ({ send, save }) => {
    const replies = await Promise.all(Array.from({ length: 8 }, () => send(chat())));
    const refusal = replies.find(({ bytes }) => bytes.includes("HTTP/1.1 503"));
    if (!refusal) throw new Error("Ollama refused none of the requests");
    save("queue-full", refusal);
  });

  for (const [name, request, victims] of [
    ["runner-killed", chat(limit(3000)), () => []],
    ["v1-runner-killed", v1Chat({ stream: true, max_tokens: 3000 }), () => []],
    ["server-killed", chat(limit(3000)), ({ pid }) => [pid]],
  ]) {
    await serving(startOllama({ folder }), async (server) => {
      await server.send(chat());
      server.save(name, await server.send(request, kill([...victims(server), ...(await runnersOf(server))])));
    });
  }
}
