import { Ollama } from "ollama";
import { expect, test } from "vitest";
import { collect, simulator } from "../helpers.js";

const CHAT = { model: "m", messages: [{ role: "user", content: "Hi" }], options: { num_predict: 3 } };

async function clientOf(options) {
  return new Ollama({ host: (await simulator(options)).url });
}

test("the SDK reads a chat stream: thinking, answer, counts", async () => {
  const client = await clientOf({ reasoning_tokens: 2 });
  const word = expect.stringMatching(/^ \w+$/);
  const thought = { message: { content: "", thinking: word }, done: false };
  expect(await collect(client.chat({ ...CHAT, stream: true }))).toMatchObject([
    thought,
    thought,
    { message: { content: word }, done: false },
    { message: { content: "" }, done: true, done_reason: "length", prompt_eval_count: 6, eval_count: 3 },
  ]);
  expect((await client.chat({ ...CHAT, think: false })).message).toEqual({
    role: "assistant",
    content: expect.any(String),
  });
});

test("raw skips the template, and one token has no eval_duration", async () => {
  const client = await clientOf();
  const body = { model: "m", prompt: "a b c", options: { num_predict: 1 } };
  const [templated, raw] = [await client.generate(body), await client.generate({ ...body, raw: true })];
  expect([templated.prompt_eval_count, raw.prompt_eval_count, raw.eval_duration]).toEqual([8, 3, undefined]);
});

test("a long prompt is cut silently, unless truncate is false", async () => {
  const client = await clientOf();
  const body = { model: "m", prompt: "word ".repeat(100), options: { num_ctx: 32, num_predict: 1 } };
  expect((await client.generate(body)).prompt_eval_count).toBe(32);
  await expect(client.generate({ ...body, truncate: false })).rejects.toThrow("exceeds the context length");
});

test("the model loads at first, after an unload and when num_ctx changes", async () => {
  const client = await clientOf({ load_ms: 5 });
  const loadMs = async (num_ctx) =>
    (await client.chat({ ...CHAT, options: { num_ctx, num_predict: 1 } })).load_duration / 1e6;
  expect([await loadMs(64), await loadMs(64), await loadMs(128)]).toEqual([5, 0, 5]);
  expect((await client.ps()).models).toMatchObject([{ name: "m", context_length: 128 }]);
  expect((await client.generate({ model: "m", keep_alive: 0 })).done_reason).toBe("unload");
  expect((await client.ps()).models).toEqual([]);
  expect(await loadMs(128)).toBe(5);
  expect((await client.generate({ model: "m" })).done_reason).toBe("load");
  expect(await loadMs(undefined)).toBe(0);
  await client.chat({ ...CHAT, keep_alive: "0s" });
  expect((await client.ps()).models).toEqual([]);
});

test("it describes its models, and refuses what they lack", async () => {
  const client = await clientOf({ models: ["m:latest", "m:7b-q4_K_M"], context_length: 99 });
  expect((await client.list()).models.map((model) => model.name)).toEqual(["m:latest", "m:7b-q4_K_M"]);
  expect(await client.show({ model: "m:7b-q4_K_M" })).toMatchObject({
    details: { quantization_level: "Q4_K_M" },
    model_info: { "simulated.context_length": 99 },
    capabilities: ["completion"],
  });
  await expect(client.chat({ ...CHAT, think: true })).rejects.toThrow("does not support thinking");
  await expect(client.chat({ ...CHAT, model: "other" })).rejects.toMatchObject({ status_code: 404 });
});
