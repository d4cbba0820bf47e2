import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createSecureServer, createServer } from "node:http2";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../../lib/host/ports.js";
import { check } from "../../lib/index.js";
import { llamacpp } from "../../lib/server/kinds/llamacpp.js";
import { now } from "../../lib/util/clock.js";
import { tempFolder } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer, usage, WHOLE_STREAM } from "../helpers/mock-server.js";
import { jsonl, writeFile } from "../helpers/results.js";
import { BRIEF, runBriefly, useStateIn } from "../helpers/runs.js";

const refuse = (reply, message, status = 400, headers = {}) =>
  reply.writeHead(status, headers).end(JSON.stringify({ error: { message } }));
const counted = ({ messages }) =>
  delta({ content: "a" }) +
  finish() +
  usage(1, { prompt_tokens: Math.ceil(messages.map(({ content }) => content).join("").length / 4) }) +
  DONE;

const hostedReasoner = () =>
  mockServer((reply, { body }) => {
    if ("max_tokens" in body)
      refuse(
        reply,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
      );
    else if ("temperature" in body)
      refuse(reply, `Unsupported value: 'temperature' does not support ${body.temperature} with this model.`);
    else reply.end(counted(body));
  });

test.each([
  ["sizing", { prompt: null, prompt_length: 64 }],
  ["a probe", { probe: true }],
  ["a warm-up", { warmup: 1 }],
])("%s learns the fields that a hosted reasoning model takes", async (_, first) => {
  const { url, requests } = await hostedReasoner();
  const { streams, warnings } = await runBriefly({ backend: "openai", url, ...first });
  expect(streams).toMatchObject([{ ok: true, temperature: null, max_tokens: 8 }]);
  expect([requests.at(-1).body.max_completion_tokens, warnings.length]).toEqual([8, 2]);
});

test("each record's own limit goes under the other name too", async () => {
  const { url, requests } = await hostedReasoner();
  const prompts_file = writeFile(jsonl([{ prompt: "Hi", max_tokens: 900 }]), "p.jsonl");
  await runBriefly({ backend: "openai", url, prompt: null, prompts_file, max_tokens: "file", warmup: 1 });
  expect(requests.at(-1).body.max_completion_tokens).toBe(900);
});

test("a budget within extra_body is not raised to a record's limit", async () => {
  const { url, requests } = await mockServer();
  const prompts_file = writeFile(jsonl([{ prompt: "Hi", max_tokens: 900 }]), "p.jsonl");
  const extra_body = { reasoning: { max_tokens: 100 } };
  await runBriefly({ backend: "openai", url, prompt: null, prompts_file, max_tokens: "file", extra_body });
  expect(requests.at(-1).body).toMatchObject({ max_tokens: 900, ...extra_body });
});

test("one model's quota does not hold up another", async () => {
  const { url } = await mockServer((reply, { body }) =>
    body.model === "big" ? refuse(reply, "quota", 429, { "retry-after": "600" }) : reply.end(WHOLE_STREAM),
  );
  const { streams } = await runBriefly({ backend: "openai", url, model: ["big", "small"], warmup: 1 });
  expect(streams).toMatchObject([{ model: "small", ok: true }]);
});

test("a temperature that the user chose is not dropped, and null sends none", async () => {
  const config = { ...BRIEF, backend: "openai", url: (await hostedReasoner()).url };
  useStateIn(tempFolder());
  for (const temperature of [0, 0.7])
    expect((await check({ ...config, temperature })).problems).toEqual([
      expect.stringContaining("set temperature: null"),
    ]);
  const { url, requests } = await mockServer();
  const { streams } = await runBriefly({ backend: "openai", url, temperature: null });
  expect(["temperature" in requests[0].body, streams[0].temperature]).toEqual([false, null]);
});

test("a Mistral tokenizer gets thinking without chat_template_kwargs", async () => {
  const { url, requests } = await mockServer((reply, { body }) =>
    body.chat_template_kwargs
      ? refuse(reply, "chat_template is not supported for Mistral tokenizers.")
      : reply.end(WHOLE_STREAM),
  );
  const { streams } = await runBriefly({ backend: "vllm", url, thinking: "high", warmup: 1 });
  expect([streams[0].ok, requests.at(-1).body.reasoning_effort]).toEqual([true, "high"]);
});

test.each([
  ["sizing", { prompt: null, prompt_length: 64 }, 0],
  ["the round after a refused one", { repeats: 2 }, 1],
])("%s waits as long as Retry-After asks", async (_, config, failed) => {
  const times = [];
  const { url } = await mockServer((reply, { body }, count) => {
    times.push(now());
    return count === 0 ? refuse(reply, "slow down", 429, { "retry-after": "1" }) : reply.end(counted(body));
  });
  const { result, warnings } = await runBriefly({ backend: "openai", url, ...config });
  expect([times[1] - times[0] > 0.99, result.failed, warnings]).toEqual([true, failed, []]);
});

test("a wait of an hour gives the arm up, for that cause", async () => {
  const until = new Date(Date.now() + 3_600_000).toUTCString();
  const { url, requests } = await mockServer((reply) =>
    refuse(reply, "quota", 429, { "retry-after": until }),
  );
  const { result } = await runBriefly({ backend: "openai", url, warmup: 1 });
  expect([requests.length, result.not_run[0].reason]).toEqual([
    1,
    expect.stringMatching(/a wait of 3\d{3} s/),
  ]);
});

test.each([
  [
    "hidden reasoning took 8 tokens",
    finish("length") + usage(8, { completion_tokens_details: { reasoning_tokens: 8 } }) + DONE,
    200,
  ],
  [
    "the server ended the stream: content_filter",
    delta({ content: "a" }) + finish("content_filter") + DONE,
    200,
  ],
  ["HTTP 400: Bad name", '[{"error":{"code":400,"message":"Bad name"}}]', 400],
])("a stream fails with: %s", async (cause, body, status) => {
  const { url } = await mockServer((reply) => reply.writeHead(status).end(body));
  expect((await runBriefly({ backend: "openai", url })).streams).toMatchObject([
    { ok: false, error: expect.stringContaining(cause) },
  ]);
});

test.each([
  [["low", "high"], "medium", false],
  [[false, true], "high", false],
  [[true], false, false],
  [["low", "high"], "high", true],
  [["low", "high"], true, true],
])(
  "an Ollama model with the thinking values %j and thinking: %s runs: %s",
  async (values, thinking, runs) => {
    const routes = { "/api/show": { details: {}, thinking: { values } } };
    const { url } = await mockServer((reply) => reply.end('{"message":{"content":"a"},"done":true}\n'), {
      routes,
    });
    const running = runBriefly({ backend: "ollama", model: "m", url, thinking });
    if (runs) expect((await running).result.status).toBe("complete");
    else await expect(running).rejects.toThrow(`Give one of: ${values.join(", ")}`);
  },
);

test("llama-server is found at its other port, unless url is given", async () => {
  const usual = await mockServer();
  const other = await mockServer(undefined, {
    routes: { "/v1/models": { data: [{ id: "m", owned_by: "llamacpp" }] } },
  });
  const { encode, decoder } = llamacpp.protocol({});
  const wording = { request: (settings, _, whole) => encode(settings, whole), decode: decoder() };
  const backends = {
    llamacpp: { ...llamacpp, ...wording, defaultUrl: () => usual.url, otherUrl: other.url },
  };
  await runBriefly({ backend: "llamacpp" }, { backends });
  const streamsOf = ({ requests }) => requests.filter(({ body }) => body.stream).length;
  expect([usual.requests.length, streamsOf(other)]).toEqual([0, 1]);
  await runBriefly({ backend: "llamacpp", url: usual.url }, { backends });
  expect([streamsOf(usual), streamsOf(other)]).toEqual([1, 1]);
});

test("a managed llama-server is told its port", async () => {
  const serve =
    'require("http").createServer((_, reply) => reply.end(process.argv[1])).listen(process.env.LLAMA_ARG_PORT, "127.0.0.1")';
  const server = { command: [process.execPath, "-e", serve, WHOLE_STREAM], ready_timeout_s: 20 };
  const { streams } = await runBriefly({
    backend: "llamacpp",
    url: `http://127.0.0.1:${await freePort()}`,
    server,
  });
  expect(streams).toMatchObject([{ ok: true }]);
});

async function listening(server, scheme) {
  server.on("sessionError", () => {});
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `${scheme}://127.0.0.1:${server.address().port}`;
}

test("a server that speaks only HTTP/2 is named as that, with TLS or without", async (context) => {
  const config = { backend: "openai", prompt: null, prompt_length: 64 };
  const cleartext = await listening(createServer(), "http");
  await expect(runBriefly({ ...config, url: cleartext })).rejects.toThrow("speaks only HTTP/2");

  const cwd = tempFolder();
  const { failed } = await execa({
    cwd,
    reject: false,
  })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=a`;
  context.skip(failed, "needs openssl");
  const secure = createSecureServer({
    key: readFileSync(join(cwd, "key")),
    cert: readFileSync(join(cwd, "cert")),
  });
  await expect(runBriefly({ ...config, url: await listening(secure, "https") })).rejects.toThrow(
    "speaks only HTTP/2",
  );
});

test("https to a server without TLS gives the cause in words", async () => {
  const url = (await mockServer()).url.replace("http", "https");
  await expect(runBriefly({ backend: "openai", url })).rejects.toThrow(
    /TLS handshake with \S+ failed: [a-z ]+\. If the server has no TLS/,
  );
});
