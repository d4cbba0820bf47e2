import OpenAI from "openai";
import { expect, test } from "vitest";
import { chatBody, collect, eventsOf, simulator } from "../helpers.js";

async function clientOf(options) {
  const { url } = await simulator(options);
  return new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", maxRetries: 0 });
}

test("the SDK reads a chat stream: role, tokens, finish, usage", async () => {
  const client = await clientOf();
  const chunks = await collect(client.chat.completions.create(chatBody({ max_tokens: 2 })));
  expect(chunks).toMatchObject([
    { choices: [{ delta: { role: "assistant", content: "" } }] },
    { choices: [{ delta: { content: expect.stringMatching(/^ \w+$/) }, finish_reason: null }] },
    { choices: [{ finish_reason: "length" }] },
    { choices: [], usage: { prompt_tokens: 10, completion_tokens: 2, total_tokens: 12 } },
  ]);
  const whole = await client.chat.completions.create(chatBody({ max_tokens: 2, stream: false }));
  expect(whole.choices[0].message.content).toBe(
    chunks.map((chunk) => chunk.choices[0]?.delta.content).join(""),
  );
});

test.each([["a b c"], [["a b c"]], [[5, 60, 700]], [[[5, 60, 700]]]])(
  "completions take %j",
  async (prompt) => {
    const client = await clientOf();
    const { usage } = await client.completions.create({ model: "sim", prompt });
    expect(usage).toMatchObject({ prompt_tokens: 3, completion_tokens: 16 });
    const chunks = await collect(
      client.completions.create({ model: "sim", prompt, max_tokens: 2, stream: true }),
    );
    expect(chunks.map((chunk) => [chunk.choices[0].text.length > 1, chunk.usage])).toEqual(
      Array(2).fill([true, undefined]),
    );
  },
);

test.each([
  [{}, { max_completion_tokens: 3 }, 3, "length"],
  [{}, { max_tokens: undefined }, 128, "stop"],
  [{ context_length: 30 }, { max_tokens: undefined }, 20, "length"],
  [{ stop_after: 2 }, {}, 2, "stop"],
  [{ stop_after: 2 }, { min_tokens: 5 }, 5, "stop"],
  [{ stop_after: 2 }, { ignore_eos: true }, 8, "length"],
  [{ stop_after: 2, reasoning_tokens: 3 }, {}, 5, "stop"],
  [{ stop_after: 2, reasoning_tokens: 3 }, { chat_template_kwargs: { enable_thinking: false } }, 2, "stop"],
  [{ stop_after: 2, reasoning_tokens: 3 }, { reasoning_effort: "none" }, 2, "stop"],
])("with %j, %j gives %i tokens and %s", async (options, body, tokens, reason) => {
  const events = await eventsOf((await simulator(options)).chat(body));
  expect([events.at(-2).usage.completion_tokens, events.at(-3).choices[0].finish_reason]).toEqual([
    tokens,
    reason,
  ]);
});

test.each([
  [{ model: "other" }, 404, "other"],
  [{ max_tokens: 100 }, 400, "maximum context length is 64"],
  [{ max_tokens: 0 }, 400, "max_tokens"],
  [{ messages: [] }, 400, "messages"],
])("%j is refused", async (body, status, cause) => {
  const response = await (await simulator({ models: ["sim"], context_length: 64 })).chat(body);
  expect([response.status, (await response.json()).error.message]).toEqual([
    status,
    expect.stringContaining(cause),
  ]);
});

test("it lists its models, counts tokens, and says that it is simulated", async () => {
  const { url, post } = await simulator({ models: ["a", "b"] });
  const get = async (path) => (await fetch(url + path)).json();
  expect((await get("/v1/models")).data.map((model) => model.id)).toEqual(["a", "b"]);
  expect((await get("/version")).version).toContain("simulated");
  expect(await (await post("/tokenize", { prompt: "a b" })).json()).toMatchObject({ count: 2 });
});
