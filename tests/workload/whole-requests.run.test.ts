import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { compare, summarize } from "../../lib/index.js";
import { needSharedData, readLines, SHARED_DATA } from "../helpers/cli.js";
import { mockServer } from "../helpers/mock-server.js";
import { proxyTo } from "../helpers/proxy.js";
import { findingCodes, jsonl, writeFile } from "../helpers/results.js";
import { runBriefly, simulator } from "../helpers/runs.js";

const png = () =>
  Buffer.concat([Buffer.from("89504e470d0a1a0a", "hex"), randomBytes(300)]).toString("base64");
const IMAGE = png();
const URL = `data:image/png;base64,${IMAGE}`;
const parameters = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };
const TOOL = { name: "read", description: "Reads a file", parameters };
const JSON_ARGUMENTS = '{"path":"a.txt"}';

/** One request, in each API's words. */
const WORDED = {
  chat: {
    messages: [
      { role: "system", content: "Be brief" },
      {
        role: "user",
        content: [
          { type: "text", text: "Look" },
          { type: "image_url", image_url: { url: URL } },
        ],
      },
      {
        role: "assistant",
        content: "Well",
        reasoning_content: "Hm",
        tool_calls: [{ id: "c1", type: "function", function: { name: "read", arguments: JSON_ARGUMENTS } }],
      },
      { role: "tool", content: "Text", tool_call_id: "c1" },
    ],
    tools: [{ type: "function", function: TOOL }],
  },
  responses: {
    input: [
      { type: "message", role: "system", content: "Be brief" },
      {
        type: "message",
        role: "user",
        content: [
          { type: "input_text", text: "Look" },
          { type: "input_image", image_url: URL },
        ],
      },
      { type: "reasoning", summary: [], content: [{ type: "reasoning_text", text: "Hm" }] },
      { type: "message", role: "assistant", content: "Well" },
      { type: "function_call", call_id: "c1", name: "read", arguments: JSON_ARGUMENTS },
      { type: "function_call_output", call_id: "c1", output: "Text" },
    ],
    tools: [{ type: "function", ...TOOL }],
  },
  messages: {
    system: "Be brief",
    messages: [
      {
        role: "user",
        content: [
          { type: "text", text: "Look" },
          { type: "image", source: { type: "base64", media_type: "image/png", data: IMAGE } },
        ],
      },
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "Hm" },
          { type: "text", text: "Well" },
          { type: "tool_use", id: "c1", name: "read", input: { path: "a.txt" } },
        ],
      },
      { role: "user", content: [{ type: "tool_result", tool_use_id: "c1", content: "Text" }] },
    ],
    tools: [{ name: "read", description: "Reads a file", input_schema: parameters }],
  },
  ollama: {
    messages: [
      { role: "system", content: "Be brief" },
      { role: "user", content: "Look", images: [IMAGE] },
      {
        role: "assistant",
        content: "Well",
        thinking: "Hm",
        tool_calls: [{ id: "c1", function: { name: "read", arguments: { path: "a.txt" } } }],
      },
      { role: "tool", content: "Text", tool_name: "read" },
    ],
    tools: [{ type: "function", function: TOOL }],
  },
};
const ARMS = [
  ...["chat", "responses", "messages"].map((endpoint) => ({ arm: endpoint, backend: "vllm", endpoint })),
  { arm: "ollama", backend: "ollama" },
];
const PATHS = {
  chat: "/v1/chat/completions",
  responses: "/v1/responses",
  messages: "/v1/messages",
  ollama: "/api/chat",
};
const fileOf = (...records) => ({ prompt: null, prompts_file: writeFile(jsonl(records), "p.jsonl") });

async function send(config, sim) {
  const proxy = await proxyTo((await simulator(sim)).url);
  const run = await runBriefly({
    url: proxy.url,
    model: "sim",
    max_tokens: 64,
    prefix_cache: "reuse",
    ...config,
  });
  return Object.assign(run, {
    bodyOf: (api) => proxy.requests.findLast(({ path }) => path === PATHS[api]).body,
  });
}

test.each(Object.keys(WORDED))("a request in %s's words goes whole to every protocol", async (api) => {
  const { streams, bodyOf } = await send({ ...fileOf(WORDED[api]), arms: ARMS });
  for (const [other, worded] of Object.entries(WORDED)) {
    expect(bodyOf(other)).toMatchObject(worded);
    expect(bodyOf(other)).not.toHaveProperty("ignore_eos");
    expect(bodyOf(other)).not.toHaveProperty("min_tokens");
  }
  const { prompt_tokens, completion_tokens, prompt_sha256, text_sha256 } = streams[0];
  const alike = { prompt_tokens, completion_tokens, prompt_sha256, text_sha256 };
  expect(streams).toMatchObject(
    ARMS.map(() => ({ ...alike, ok: true, images: 1, tool_calls: 1, tool_calls_valid: 1 })),
  );
});

test.each([{ stream: true }, { stream: false }, { client: "sdk", endpoint: ["chat", "responses"] }])(
  "with %j, the APIs give the same counts of generated prompts",
  async (how) => {
    const config = {
      backend: "vllm",
      endpoint: ["chat", "responses", "messages"],
      prompt: null,
      prompt_length: 300,
      ...how,
    };
    const { streams } = await send(
      { ...config, prefix_cache: "shared", shared_prefix_length: 200, warmup: 1 },
      { stop_after: 5, reasoning_tokens: 3 },
    );
    for (const line of streams) {
      expect(line).toMatchObject({
        ok: true,
        prompt_tokens: 300,
        completion_tokens: 64,
        finish_reason: "length",
      });
      expect([line.cached_tokens >= 192, line.reasoning_chars > 0, "tool_calls" in line]).toEqual([
        true,
        true,
        false,
      ]);
    }
  },
);

describe("a line of a batch", () => {
  const schema = { type: "object" };
  const response_format = { type: "json_schema", json_schema: { name: "a", schema } };
  const messages = [{ role: "user", content: "Hi" }];
  const batch = (body) => fileOf({ custom_id: "r", body: { model: "other", messages, user: "u", ...body } });

  test("sends its whole body, in each protocol's words", async () => {
    const { bodyOf, streams, warnings, out } = await send(
      { ...batch({ top_p: 0.5, temperature: 0.7, response_format }), arms: ARMS },
      { stop_after: 5 },
    );
    const sampling = { top_p: 0.5, temperature: 0.7 };
    expect(bodyOf("chat")).toMatchObject({ model: "sim", user: "u", ...sampling, response_format });
    expect(bodyOf("responses")).toMatchObject({
      ...sampling,
      text: { format: { type: "json_schema", name: "a", schema } },
    });
    expect(bodyOf("messages")).toMatchObject({
      ...sampling,
      output_config: { format: { type: "json_schema", schema } },
    });
    expect(bodyOf("ollama")).toMatchObject({ options: sampling, format: schema });
    expect(streams).toMatchObject(
      ARMS.map(() => ({ temperature: 0.7, completion_tokens: 5, output_format: "json_schema" })),
    );
    expect(warnings).toEqual([]);
    expect(await findingCodes(out)).not.toContain("short_output");
  });

  test.each([
    {
      body: {
        input: "Hi",
        instructions: "Be brief",
        text: { format: { type: "json_schema", name: "a", schema } },
      },
    },
    {
      params: { messages, system: "Be brief", output_config: { format: { type: "json_schema", schema } } },
      custom_id: "r",
    },
    { model: "m", messages, system: "Be brief", format: schema },
  ])("and a record of another API keep their schema, case %#", async (record) => {
    const { bodyOf } = await send({ ...fileOf(record), backend: "vllm" });
    expect(bodyOf("chat")).toMatchObject({
      messages: [{ role: "system", content: "Be brief" }, ...messages],
      response_format: { type: "json_schema", json_schema: { schema } },
    });
  });

  test("yields to a temperature that the arm sets", async () => {
    const { bodyOf, streams } = await send({
      ...batch({ temperature: 0.7 }),
      backend: "vllm",
      temperature: 0,
    });
    expect([bodyOf("chat").temperature, streams[0].temperature]).toEqual([0, 0]);
  });

  test.each([
    [{ backend: "vllm", endpoint: "completions" }, WORDED.chat, "tools"],
    [{ backend: "vllm", endpoint: "responses" }, { stop: ["."] }, 'the field "stop"'],
    [{ backend: "llamacpp", endpoint: "messages" }, { response_format }, 'the field "response_format"'],
    [
      { backend: "vllm", endpoint: "messages" },
      { response_format: { type: "json_object" } },
      "a response_format without a schema",
    ],
    [
      { backend: "vllm", endpoint: "messages" },
      { messages: [...messages, { role: "system", content: "Now" }] },
      "a system message after",
    ],
    [{ backend: "ollama" }, { ...WORDED.chat, tool_choice: "required" }, 'the field "tool_choice"'],
    [
      { backend: "ollama" },
      { messages: [{ ...messages[0], images: ["https://example.com/a.png"] }] },
      "an image by its address",
    ],
    [{ backend: "mine" }, WORDED.chat, "tools"],
  ])("is refused before the run where %j cannot carry it, case %#", async (arm, body, part) => {
    const { url, requests } = await mockServer();
    const backends = { mine: { request: () => ({ path: "/", body: {} }), decode: () => ({}) } };
    await expect(runBriefly({ ...batch(body), ...arm, url, model: "m" }, { backends })).rejects.toThrow(
      `p.jsonl:1: this has ${part}`,
    );
    expect(requests).toEqual([]);
  });
});

test.each([
  [[png(), png(), png()], []],
  [[IMAGE, png(), IMAGE], ["prefix_cache"]],
])("under defeat, only an image that repeats raises prefix_cache, case %#", async (images, codes) => {
  const file = fileOf(...images.map((image, at) => ({ question: `What is ${at}?`, image })));
  const { out } = await send({ ...file, backend: "vllm", prefix_cache: "defeat", repeats: 3 });
  expect((await findingCodes(out)).filter((code) => code === "prefix_cache")).toEqual(codes);
});

test("BFCL runs as it is: held calls compare by reply time, and broken ones are a regression", async (context) => {
  needSharedData(context);
  const sim = { ttft_ms: 5, decode_tok_s: 200 };
  const { out, streams, warnings } = await runBriefly({
    ...{
      prompt: null,
      prompts_file: join(SHARED_DATA, "prompts/bfcl-simple-10.json"),
      backend: "sim",
      save_text: true,
    },
    ...{ max_tokens: 128, concurrency: 10, repeats: 3, slo: { ttft_ms: 5000, decode_tok_s: 1 } },
    arms: [
      { arm: "streamed", sim },
      { arm: "held", sim: { ...sim, held_calls: true } },
      { arm: "broken", sim: { ...sim, fault: "bad_call", fault_rate: 0.5 } },
    ],
  });
  expect([streams.length, warnings]).toEqual([90, []]);
  const [text] = readLines(join(out, "texts.jsonl"));
  expect(text).toMatchObject({
    prompt: expect.stringContaining('"type":"object"'),
    tool_calls: [{ name: expect.any(String) }],
  });

  const { cells, headlines, findings } = await summarize(out);
  const [streamed, held, broken] = cells;
  expect([streamed.valid_call_share, held.valid_call_share, streamed.ttft_ms.count]).toEqual([1, 1, 30]);
  expect(held).toMatchObject({
    ttft_ms: null,
    decode_tok_s: null,
    peak_overlap: null,
    goodput: { share: 1 },
  });
  expect(broken.valid_call_share).toBeLessThan(0.8);
  expect(headlines[0]).toMatchObject({ metric: "total_s", rivals: 3 });
  expect(
    findings.map(({ code }) => code).filter((code) => /output|answer|buffered|serial|token/.test(code)),
  ).toEqual([]);

  const pairs = (await compare(out, { baseline: "streamed" })).cells;
  expect(pairs[0]).toMatchObject({
    metrics: { ttft_ms: null, total_s: { ratio: expect.any(Number) } },
    shares: { invalid_calls: { verdict: null } },
  });
  expect(pairs[1]).toMatchObject({ regression: true, shares: { invalid_calls: { verdict: "worse" } } });
});

describe("on Ollama's /v1", () => {
  const long = { prompt: "word ".repeat(600) };
  const generated = { prompt: null, prompt_length: 600 };

  test.each([
    [{ backend: "ollama", endpoint: "responses" }, generated],
    [{ backend: "ollama", endpoint: "messages" }, long],
    [{ backend: "ollama", endpoint: "messages" }, { context_length: 1024 }],
    [{ backend: "openai" }, long],
  ])("%j refuses what the loaded context would cut, case %#", async (arm, config) => {
    const routes = {
      "/v1/models": { data: [{ id: "m:latest", owned_by: "library" }] },
      "/api/version": { version: "0.24.0" },
      "/api/ps": { models: [{ name: "m:latest", context_length: 512 }] },
    };
    const { url, requests } = await mockServer(undefined, { routes });
    await expect(runBriefly({ url, model: "m", ...arm, ...config })).rejects.toThrow("OLLAMA_CONTEXT_LENGTH");
    expect(requests.filter(({ body }) => JSON.stringify(body).length > 1000)).toEqual([]);
  });
});
