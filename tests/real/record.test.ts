import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { tempFolder } from "../helpers/cli.js";
import { chatClient, prose, recorder, withTimeStamp } from "../helpers/recording.js";
import { firstCell } from "../helpers/results.js";
import { runBriefly } from "../helpers/runs.js";
import { writeModel } from "./support/capture/models.js";
import { startLlamaServer } from "./support/servers.js";

async function oneSlot() {
  const model = writeModel(tempFolder(), "stop");
  const { url, stop } = await startLlamaServer({
    model,
    slots: 1,
    slotContext: 4096,
    args: ["--cache-ram", "0"],
  });
  onTestFinished(stop);
  return url;
}

test("OpenAI's SDK gets llama-server's replies through the recorder, byte for byte", async () => {
  const server = await oneSlot();
  const { url, lines, stop } = await recorder(server, ["--keep-text"]);
  const received = [];
  async function keeping(...args) {
    const reply = await fetch(...args);
    received.push(reply.clone().text());
    return reply;
  }
  const texts = [];
  for (const base of [url, server]) {
    const client = new OpenAI({ baseURL: `${base}/v1`, apiKey: "none", maxRetries: 0, fetch: keeping });
    const [model, messages] = ["tiny", [{ role: "user", content: "Who lights the lamp?" }]];
    texts.push([
      await client.chat.completions.stream({ model, messages }).finalContent(),
      (await client.chat.completions.create({ model, messages })).choices[0].message.content,
      (await client.responses.create({ model, input: messages })).output_text,
    ]);
  }
  await stop();
  expect(texts.flat()).toEqual(Array(6).fill(expect.stringContaining("every morning€ the keeper")));
  expect(texts[0]).toEqual(texts[1]);
  expect(lines().map((line) => line.reply_body)).toEqual(await Promise.all(received.slice(0, 3)));
});

test("a time stamp and an eviction are each named, live and in a replay, and healthy traffic has no miss", async () => {
  const server = await oneSlot();
  for (const [cause, clients, edit] of [
    [null, 1],
    ["prompt_changed", 1, withTimeStamp],
    ["evicted", 2],
  ]) {
    const { url, out, stop } = await recorder(server);
    const all = [1, 2].slice(0, clients).map((at) => chatClient(url, { system: prose(60, at), edit }));
    for (let turn = 0; turn < 3; turn++)
      for (const [at, ask] of all.entries()) await ask(prose(20, 5 + turn + 5 * at));
    expect((await stop()).stdout).toContain(cause ? `(${cause})` : "The cache served all");

    const load = cause
      ? { sessions_file: out, max_tokens: null }
      : { prompt_length: 300, turns: 3, history: "live", ignore_eos: false, max_tokens: 20 };
    const run = await runBriefly({
      backend: "llamacpp",
      url: server,
      prompt: null,
      concurrency: clients,
      ...load,
    });
    const { tokens, by_cause } = (await firstCell(run.out)).cache_misses;
    expect(cause ? by_cause[cause].tokens / tokens >= 0.9 : tokens === 0).toBe(true);
  }
});
