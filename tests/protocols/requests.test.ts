import { expect, test } from "vitest";
import { mergeBody } from "../../lib/protocols/body.js";
import { ranked } from "../../lib/protocols/logprobs.js";
import { BACKENDS } from "../../lib/server/kinds/index.js";
import { settingsOf } from "../helpers/plans.js";

const messages = [{ role: "user", content: "Hi" }];
function requestOf(backend, more = {}) {
  const [settings] = settingsOf({ backend, model: "m", max_tokens: 9, ...more });
  return JSON.parse(JSON.stringify(BACKENDS[backend].protocol(settings).encode(settings, { messages })));
}
const COMMON = { model: "m", messages, max_tokens: 9, temperature: 0, stream: true };

test.each([
  ["openai", { stream_options: { include_usage: true } }],
  ["llamacpp", { stream_options: { include_usage: true }, ignore_eos: true, timings_per_token: true }],
  ["vllm", { stream_options: { include_usage: true, continuous_usage_stats: true }, ignore_eos: true }],
  ["sglang", { stream_options: { include_usage: true, continuous_usage_stats: true }, ignore_eos: true }],
])("%s is sent only what it understands", (backend, own) => {
  expect(requestOf(backend)).toEqual({ path: "/v1/chat/completions", body: { ...COMMON, ...own } });
});

test("Ollama is told its context, and not to truncate", () => {
  expect(requestOf("ollama", { context_length: 512, seed: 3, thinking: false, endpoint: null }).body).toEqual(
    {
      model: "m",
      messages,
      stream: true,
      think: false,
      truncate: false,
      shift: false,
      options: { num_predict: 9, num_ctx: 512, temperature: 0, seed: 3 },
    },
  );
});

test("completions skip the chat template; a whole reply has no stream options", () => {
  const more = { endpoint: "completions", stream: false };
  expect(requestOf("ollama", more)).toMatchObject({
    path: "/api/generate",
    body: { prompt: "Hi", raw: true },
  });
  expect(requestOf("openai", more)).toEqual({
    path: "/v1/completions",
    body: { ...COMMON, messages: undefined, prompt: "Hi", stream: false },
  });
});

test("setting thinking lets the model stop by itself", () => {
  const { body } = requestOf("vllm", { thinking: true });
  expect(body.chat_template_kwargs.enable_thinking).toBe(true);
  expect(body).not.toHaveProperty("ignore_eos");
});

test("extra_body merges mappings, and its null removes a key", () => {
  expect(mergeBody({ a: 1, options: { b: 2, c: 3 } }, { a: null, options: { c: 4 } })).toEqual({
    options: { b: 2, c: 4 },
  });
});

test.each([
  ["vllm", "/v1/completions", "completions"],
  ["openai", "/openai/deployments/d/completions?api-version=1", "completions"],
  ["ollama", "/api/generate", "completions"],
  ["vllm", "/v1/chat/completions/", "chat"],
])("on %s, a url that ends in %s measures %s", (backend, path, endpoint) => {
  const config = { backend, model: "m", url: `http://127.0.0.1:1${path}` };
  const other = endpoint === "chat" ? "completions" : "chat";
  expect([settingsOf(config), settingsOf({ ...config, endpoint })]).toMatchObject([
    [{ endpoint }],
    [{ endpoint }],
  ]);
  expect(() => settingsOf({ ...config, endpoint: other })).toThrow(`but endpoint is ${other}`);
  expect(() => settingsOf({ ...config, backend: "speech" })).toThrow("but backend is speech");
});

test.each([
  [{ response_format: { type: "json_schema", json_schema: {} } }, undefined],
  [{ grammar: "root ::= [a-z]" }, undefined],
  [{ structured_outputs: { choice: ["a"] } }, undefined],
  [{ response_format: { type: "text" } }, true],
])("with %j in extra_body, ignore_eos is %s", (extra_body, sent) => {
  for (const backend of ["llamacpp", "vllm", "sglang"]) {
    const [settings] = settingsOf({ backend, extra_body });
    expect(BACKENDS[backend].protocol(settings).encode(settings, { messages: [] }).body.ignore_eos).toBe(
      sent,
    );
    if (!sent)
      expect(() => settingsOf({ backend, extra_body, ignore_eos: true })).toThrow("Remove ignore_eos");
  }
});

test("SGLang's parts of characters match nothing, unless the reply's text shows a real letter", () => {
  const top = { é: -1, "ä½": -2, " über": -3, "\u0096": -4, été: -5, 你: -6 };
  const tokensOf = (backend, text) =>
    ranked(BACKENDS[backend].logprobs.read({ choices: [{ text, logprobs: { top_logprobs: [top] } }] }), text)
      .tokens;
  expect(tokensOf("sglang", "\uFFFD")).toEqual([null, null, " über", null, "été", "你"]);
  expect(tokensOf("sglang", "é")[0]).toBe("é");
  expect(tokensOf("vllm", "")).toEqual(Object.keys(top));
});
