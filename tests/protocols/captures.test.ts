import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { BACKENDS } from "../../lib/server/kinds/index.js";
import { ollama } from "../../lib/server/kinds/ollama.js";
import { openai } from "../../lib/server/kinds/openai.js";
import { sha256 } from "../../lib/util/text.js";
import { ROOT } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer, usage } from "../helpers/mock-server.js";
import { chunk, HEAD, LAST_CHUNK, measureReads } from "../helpers/replies.js";
import { runBriefly } from "../helpers/runs.js";

const FIXTURES = join(ROOT, "tests/fixtures");

function readCapture(server, name) {
  const bytes = readFileSync(join(FIXTURES, server, `${name}.http`));
  const facts = JSON.parse(readFileSync(join(FIXTURES, server, `${name}.json`), "utf8"));
  let end = 0;
  const reads = (facts.reads_ms_bytes ?? [[1, bytes.length]]).map(([ms, length]) => {
    end += length;
    return [ms / 1000, bytes.subarray(end - length, end)];
  });
  return { ...facts, reads, raw: bytes.toString() };
}

const replay = ({ path, raw, reads }) =>
  measureReads(path.startsWith("/api/") ? ollama : openai, reads, {
    stream: /text\/event-stream|x-ndjson/.test(raw),
  });

// The server's own statements are found by plain search, so that none of them passes through our decoder.
const ANSWER = "content|response|text";
const REASONING = "thinking|reasoning|reasoning_content";
const piecesIn = (raw, keys) =>
  [...raw.matchAll(new RegExp(`"(?:${keys})":("(?:[^"\\\\]|\\\\.)+")`, "g"))].map(([, text]) =>
    JSON.parse(text),
  );

function lastNumberIn(raw, keys) {
  const last = [...raw.matchAll(new RegExp(`"(?:${keys})":([\\d.]+)`, "g"))].at(-1);
  return last ? Number(last[1]) : null;
}

function statedIn({ raw }) {
  const text = piecesIn(raw, ANSWER).join("");
  const counted = lastNumberIn(raw, "eval_count|completion_tokens|predicted_n");
  const [fresh, cached] = [lastNumberIn(raw, "prompt_n"), lastNumberIn(raw, "cached_tokens|cache_n")];
  return {
    text_sha256: text ? sha256(text) : null,
    text_chars: [...text].length,
    reasoning_chars: piecesIn(raw, REASONING).join("").length,
    finish_reason: piecesIn(raw, "done_reason|finish_reason").at(-1),
    served_model: piecesIn(raw, "model").at(-1),
    prompt_tokens: lastNumberIn(raw, "prompt_eval_count|prompt_tokens") ?? (fresh && fresh + cached),
    cached_tokens: cached,
    completion_tokens: counted ?? piecesIn(raw, ANSWER).length,
    token_source: counted === null ? "chunks" : "usage",
  };
}

/** The tiny models say fixed words, so their text is known without reading the capture at all. */
const says = (text, chunks, completion_tokens = chunks) => ({
  text_sha256: sha256(text),
  chunks,
  completion_tokens,
});
const FOUR_WORDS = { ...says(" every morning the old", 4), finish_reason: "length" };
const WHOLE = { ...FOUR_WORDS, chunks: expect.anything(), ttft_ms: null, decode_tok_s: null };
const ONE_WORD = { ...says(" every", 1), decode_tok_s: null };
// Three tokens make the euro sign, and the one that ends the reply is counted but not sent.
const STOPS = { ...says(" every morning€ the keeper", 5, 8), finish_reason: "stop" };
const THINKS = {
  ...says("keep waiting", 5, 8),
  reasoning_chunks: 3,
  reasoning_chars: "fish never come".length,
};
const CALL_TEXT = '\nlight({"colour":"red"})';
const CALLS = { text_sha256: sha256(CALL_TEXT), text_chars: CALL_TEXT.length, completion_tokens: 6 };

const SUCCESSES = {
  ollama: {
    "chat-stream": FOUR_WORDS,
    "chat-whole": WHOLE,
    "chat-one-token": { ...ONE_WORD, server_decode_ms: null },
    "chat-stop": STOPS,
    "generate-stream": { ...FOUR_WORDS, prompt_tokens: 22 },
    "generate-raw": { ...FOUR_WORDS, prompt_tokens: 8 },
    "cache-miss": { ...FOUR_WORDS, prompt_tokens: 318 },
    "cache-hit": { ...FOUR_WORDS, prompt_tokens: 318, cached_tokens: null },
    "too-long-cut": { ...FOUR_WORDS, prompt_tokens: 256 },
    thinking: THINKS,
    "tool-call": CALLS,
    "v1-chat-stream": FOUR_WORDS,
    "v1-chat-no-usage": { ...FOUR_WORDS, token_source: "chunks", prompt_tokens: null },
    "v1-completions-stream": { ...FOUR_WORDS, prompt_tokens: 22 },
    "v1-thinking": THINKS,
    "v1-tool-call": CALLS,
  },
  llamacpp: {
    "chat-stream": FOUR_WORDS,
    "chat-no-usage": FOUR_WORDS,
    "chat-whole": WHOLE,
    "chat-one-token": ONE_WORD,
    "chat-progress": FOUR_WORDS,
    "chat-stop": STOPS,
    "completions-stream": FOUR_WORDS,
    "completions-whole": WHOLE,
    "cache-miss": { ...FOUR_WORDS, prompt_tokens: 318, cached_tokens: 0 },
    "cache-hit": { ...FOUR_WORDS, prompt_tokens: 318, cached_tokens: 317 },
    thinking: THINKS,
    "tool-call": CALLS,
    "unknown-model": { ...FOUR_WORDS, served_model: "tiny" },
  },
  vllm: {
    "chat-stream": { completion_tokens: 12 },
    "chat-stream-continuous": { chunks: 12, completion_tokens: 12 },
    "chat-stream-stop": { finish_reason: "stop" },
    "chat-stream-ignore-eos": { finish_reason: "length", completion_tokens: 24 },
    "chat-stream-one-token": { completion_tokens: 1, decode_tok_s: null },
    "chat-stream-no-usage": { token_source: "chunks" },
    "chat-whole": { ttft_ms: null },
    "completions-stream": { completion_tokens: 12 },
    "completions-stream-continuous": { completion_tokens: 12 },
    "completions-stream-multibyte": { completion_tokens: 12 },
    "completions-whole": { ttft_ms: null },
  },
};

const FAILURES = {
  ollama: {
    "repeat-guard": [200, "truncated", "repeated"],
    "runner-killed": [200, "server", "unexpected EOF"],
    "v1-runner-killed": [200, "truncated", "without a finish reason"],
    "server-killed": [200, "truncated", "closed"],
    "too-long": [400, "http", "exceeds the context length"],
    "queue-full": [503, "http", "503: server busy"],
    "unknown-model": [404, "http", "not found"],
    "v1-unknown-model": [404, "http", "not found"],
  },
  llamacpp: {
    "server-killed": [200, "truncated", "closed"],
    "too-long": [400, "http", "exceeds the available context size"],
    "no-key": [401, "http", "Invalid API Key"],
  },
  vllm: {
    "chat-too-long": [400, "http", "context length"],
    "completions-too-long": [400, "http", "context length"],
    "max-tokens-too-large": [400, "http", "context length"],
    "unknown-model": [404, "http", "does not exist"],
  },
};

describe.each(
  ["ollama", "llamacpp"].flatMap((server) => ["responses", "messages"].map((api) => [server, api])),
)("%s's captures of %s", (server, endpoint) => {
  const tools = [{ name: "light", parameters: { type: "object", required: ["colour"] } }];
  const lineOf = (script, options) =>
    measureReads(BACKENDS[server], readCapture(server, `${endpoint}-${script}`).reads, {
      endpoint,
      ...options,
    });

  test.each([
    ["tiny", "chat-stream", { ...FOUR_WORDS }, 4],
    ["think", "thinking", { ...THINKS, finish_reason: "stop" }, 20],
  ])("%s gives what chat does", async (script, inChat, known, max_tokens) => {
    const { prompt_tokens } = await replay(readCapture(server, inChat));
    expect(await lineOf(script, { max_tokens })).toMatchObject({ ok: true, prompt_tokens, ...known });
  });

  test("a call has chat's hash, and a TTFT only if it was streamed", async () => {
    const line = await lineOf("tool", { tools });
    expect(line).toMatchObject({ ...CALLS, finish_reason: "tool_calls", tool_calls: 1, tool_calls_valid: 1 });
    expect(line.ttft_ms === null).toBe(server === "ollama");
  });

  test("only a server that counts cached tokens has any", async () => {
    expect((await lineOf("tiny")).cached_tokens === null).toBe(server === "ollama");
  });
});

describe.each(Object.keys(SUCCESSES))("%s's captures", (server) => {
  test.each(Object.entries(SUCCESSES[server]))("%s has the server's text and counts", async (name, known) => {
    const capture = readCapture(server, name);
    const line = await replay(capture);
    expect(line).toMatchObject({ ok: true, ...statedIn(capture), ...(known === CALLS && CALLS) });
    expect(line).toMatchObject(known);
  });

  test.each(Object.entries(FAILURES[server]))("%s fails", async (name, [http_status, error_kind, words]) => {
    const capture = readCapture(server, name);
    expect(await replay(capture)).toMatchObject({
      ...{ ok: false, ttft_ms: null, decode_tok_s: null, http_status, error_kind },
      error: expect.stringContaining(words),
      chunks: piecesIn(capture.raw, ANSWER).length,
    });
  });

  test("every reply to a prompt is tested", () => {
    const names = readdirSync(join(FIXTURES, server)).flatMap((file) => file.match(/.*(?=\.http$)/) ?? []);
    const replies = names.filter((name) => /chat|generate|completions/.test(readCapture(server, name).path));
    expect(replies.sort()).toEqual(Object.keys({ ...SUCCESSES[server], ...FAILURES[server] }).sort());
  });
});

test.each([
  ["ollama", "chat-stop"],
  ["ollama", "thinking"],
  ["ollama", "v1-thinking"],
  ["llamacpp", "chat-stop"],
  ["llamacpp", "chat-progress"],
  ["llamacpp", "thinking"],
])("%s's %s is stamped with the reads that brought its words", async (server, name) => {
  const capture = readCapture(server, name);
  const timesOf = (keys) => capture.reads.flatMap(([t, bytes]) => piecesIn(String(bytes), keys).map(() => t));
  const [tokens, answers] = [timesOf(`${ANSWER}|${REASONING}`), timesOf(ANSWER)];
  expect(await replay(capture)).toMatchObject({
    t_first_token: tokens[0],
    t_first_answer: answers[0],
    t_last_token: tokens.at(-1),
    ttft_ms: expect.closeTo(1000 * tokens[0], 6),
  });
});

test.each([
  ["ollama", 1e6, { load: "load_duration", prefill: "prompt_eval_duration", decode: "eval_duration" }],
  ["llamacpp", 1, { prefill: "prompt_ms", decode: "predicted_ms" }],
])("%s's own timings are kept, in ms", async (server, unitsPerMs, keys) => {
  const capture = readCapture(server, "cache-miss");
  const line = await replay(capture);
  for (const [part, key] of Object.entries(keys)) {
    expect(line[`server_${part}_ms`]).toBeCloseTo(lastNumberIn(capture.raw, key) / unitsPerMs, 6);
  }
});

test("a run takes Ollama's version and the model's digest from its own pages", async () => {
  const bodyOf = (name) => readCapture("ollama", name).raw.match(/\{.*\}/s)[0];
  const routes = Object.fromEntries(
    ["version", "tags", "ps"].map((name) => [`/api/${name}`, JSON.parse(bodyOf(name))]),
  );
  const { url } = await mockServer((reply) => reply.end(`${bodyOf("chat-whole")}\n`), { routes });
  const { run, streams } = await runBriefly({ backend: "ollama", url, model: "tiny", warmup: 1 });
  const [loaded] = routes["/api/ps"].models;
  expect(run.arms[0].server).toMatchObject({ version: "0.24.0", model_digest: loaded.digest });
  expect(streams).toMatchObject([{ ok: true, served_model: "tiny" }]);
});

const ndjson = (payload) => `${JSON.stringify(payload)}\n`;
const BODIES = {
  "server-sent events": [
    openai,
    (pieces) =>
      `: hi\n\n${pieces.map((content) => delta({ content })).join("")}${finish()}${usage(77)}${DONE}`,
  ],
  "events with CRLF": [
    openai,
    (pieces) =>
      (pieces.map((content) => delta({ content })).join("") + usage(77) + DONE).replaceAll("\n", "\r\n"),
  ],
  "JSON lines": [
    ollama,
    (pieces) =>
      pieces.map((response) => ndjson({ response })).join("") + ndjson({ done: true, eval_count: 77 }),
  ],
};

function cutUp(bytes, cuts) {
  const ends = [...new Set([...cuts.map((cut) => 1 + (cut % bytes.length)), bytes.length])].sort(
    (a, b) => a - b,
  );
  return ends.map((end, at) => bytes.subarray(ends[at - 1] ?? 0, end));
}

test.each(Object.entries(BODIES))(
  "the way %s are cut into chunks and reads changes no text, hash or count",
  async (_name, [backend, bodyOf]) => {
    const cuts = fc.array(fc.nat(), { maxLength: 200, size: "max" });
    const texts = fc.array(fc.string({ unit: "binary", minLength: 1 }), { minLength: 1 });
    const property = fc.asyncProperty(texts, cuts, cuts, async (pieces, chunkCuts, readCuts) => {
      const chunks = cutUp(Buffer.from(bodyOf(pieces)), chunkCuts).flatMap((bytes) => [
        `${bytes.length.toString(16)}\r\n`,
        bytes,
        "\r\n",
      ]);
      const reply = Buffer.concat([HEAD, ...chunks, LAST_CHUNK].map((part) => Buffer.from(part)));
      const line = await measureReads(
        backend,
        cutUp(reply, readCuts).map((bytes, at) => [at + 1, bytes]),
      );
      const text = pieces.join("");
      expect(line).toMatchObject({
        ok: true,
        text_sha256: sha256(text),
        text_chars: [...text].length,
        chunks: pieces.length,
        completion_tokens: 77,
      });
    });
    await fc.assert(property, { seed: 2, numRuns: 150 });
  },
);

test("a character that is split between two events counts once", async () => {
  const body = delta({ content: "\ud83d" }) + delta({ content: "\ude00" }) + DONE;
  expect(await measureReads(openai, [[1, HEAD + chunk(body)]])).toMatchObject({
    text_chars: 1,
    text_sha256: sha256("😀"),
  });
});
