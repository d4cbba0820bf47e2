import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { groupBy } from "../../lib/util/collections.js";
import { tempFolder } from "../helpers/cli.js";
import { jsonl, writeFile } from "../helpers/results.js";
import { runBriefly } from "../helpers/runs.js";
import { GO_TEMPLATE, writeModel } from "./support/capture/models.js";
import { withTool } from "./support/capture/requests.js";
import { ollamaCreate, startLlamaServer, startOllama } from "./support/servers.js";

const ENDPOINTS = ["chat", "responses", "messages"];
const call = (id) => ({ id, type: "function", function: { name: "light", arguments: '{"colour":"red"}' } });
const ROWS = [
  { role: "user", content: "Light the lamp.", system: "You keep a lighthouse.", ...withTool },
  { role: "assistant", tool_calls: [call("a")] },
  { role: "tool", tool_results: [{ tool_call_id: "a", content: "The lamp is out of oil." }] },
  { role: "assistant", content: "I will try again.", tool_calls: [call("b")] },
  { role: "tool", tool_results: [{ tool_call_id: "b", content: "The lamp is lit." }] },
].map((row, turn) => ({ conversation_id: "lamp", turn, ...row }));

// The model calls its tool whatever it is asked.
const SERVERS = {
  async ollama(folder) {
    const server = await startOllama({ folder });
    writeFileSync(
      join(folder, "Modelfile"),
      `FROM ${writeModel(folder, "tool")}\nTEMPLATE """${GO_TEMPLATE}"""\nPARAMETER num_thread 1\n`,
    );
    await ollamaCreate({ folder, url: server.url }, "tiny");
    return server;
  },
  llamacpp: (folder) => startLlamaServer({ model: writeModel(folder, "tool"), slots: 1, slotContext: 4096 }),
};

describe.each(Object.keys(SERVERS))("on %s", (backend) => {
  test("the three APIs count the same prompts alike, and replay a log with tools", async () => {
    const { url, stop } = await SERVERS[backend](tempFolder());
    onTestFinished(stop);
    const run = (config) =>
      runBriefly({ backend, url, model: "tiny", prompt: null, endpoint: ENDPOINTS, ...config });

    const prompts_file = writeFile(jsonl([{ messages: ROWS.slice(0, 1), ...withTool }]), "p.jsonl");
    const single = await run({ prompts_file, prefix_cache: "reuse", max_tokens: 20 });
    const { prompt_tokens, text_sha256 } = single.streams[0];
    expect(single.streams).toMatchObject(
      ENDPOINTS.map(() => ({ prompt_tokens, text_sha256, completion_tokens: 6 })),
    );

    const { streams } = await run({ sessions_file: writeFile(jsonl(ROWS), "s.jsonl"), max_tokens: 20 });
    expect(streams).toMatchObject(Array(9).fill({ ok: true, tool_calls: 1, tool_calls_valid: 1 }));
    expect(streams.filter(({ ttft_ms }) => ttft_ms === null)).toHaveLength(backend === "ollama" ? 9 : 0);
    const counts = groupBy(streams, ({ arm }) => arm).map((lines) => lines.map((line) => line.prompt_tokens));
    expect(counts).toEqual(ENDPOINTS.map(() => counts[0]));

    if (backend !== "ollama") return;
    await expect(run({ endpoint: "messages", prompt: "water ".repeat(5000) })).rejects.toThrow(
      "OLLAMA_CONTEXT_LENGTH",
    );
  });
});
