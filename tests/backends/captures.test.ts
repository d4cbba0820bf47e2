import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { ollama } from "../../lib/backends/ollama.js";
import { openai } from "../../lib/backends/openai.js";
import { sha256 } from "../../lib/util/text.js";
import { needSharedData, ROOT, SHARED_DATA } from "../helpers/cli.js";
import { DONE, delta, finish, usage } from "../helpers/mock-server.js";
import { chunk, HEAD, LAST_CHUNK, measureReads } from "../helpers/replies.js";

/** Replays a capture in the reads in which it arrived. */
function replay(path) {
  const bytes = readFileSync(`${path}.http`);
  const facts = existsSync(`${path}.json`)
    ? JSON.parse(readFileSync(`${path}.json`, "utf8"))
    : { path: "/api/chat" };
  let start = 0;
  const reads = (facts.reads_ms_bytes ?? [[1, bytes.length]]).map(([ms, length]) => {
    start += length;
    return [ms / 1000, bytes.subarray(start - length, start)];
  });
  const stream = /text\/event-stream|x-ndjson/.test(bytes.toString());
  return measureReads(facts.path.startsWith("/api/") ? ollama : openai, reads, { stream });
}

const failed = (error_kind, words) => ({ ok: false, error_kind, error: expect.stringContaining(words) });
const OK = { ok: true, token_source: "usage" };

test.for([
  ["ollama-chat-stream", OK],
  ["ollama-chat-nostream", { ...OK, ttft_ms: null }],
  ["ollama-generate-stream", { ...OK, prompt_tokens: 22 }],
  ["ollama-generate-raw", { ...OK, prompt_tokens: 3 }],
  [
    "ollama-eos",
    { ...OK, chunks: 5, completion_tokens: 8, finish_reason: "stop", ttft_ms: expect.closeTo(340.99, 6) },
  ],
  ["ollama-cache-hit", { ...OK, prompt_tokens: 1019, cached_tokens: null }],
  ["ollama-think", { ...OK, reasoning_chunks: expect.toSatisfy((count) => count > 0) }],
  ["ollama-v1-think", { ok: true, reasoning_chunks: expect.toSatisfy((count) => count > 0) }],
  ["ollama-v1chat-stream", { ok: true, token_source: "chunks", prompt_tokens: null }],
  ["ollama-v1chat-usage", OK],
  ["ollama-repeat", { ...failed("truncated", "repeated"), chunks: 31 }],
  ["ollama-runner-killed-native", { ok: false, error_kind: "server" }],
  ["ollama-server-killed", failed("truncated", "closed")],
  ["ollama-overflow-notruncate", failed("http", "exceeds the context length")],
  ["ollama-queue-full-cold", failed("http", "503: server busy")],
  ["ollama-unknown-model", failed("http", "not found")],
  ["ollama-v1-unknown-model", failed("http", "not found")],
  ["llama-chat-stream", OK],
  ["llama-chat-usage", OK],
  ["llama-chat-nostream", { ...OK, ttft_ms: null }],
  ["llama-comp-usage", OK],
  ["llama-progress", OK],
  ["llama-eos", { ...OK, chunks: 5, completion_tokens: 8 }],
  ["llama-cache-hit", { ...OK, prompt_tokens: 619, cached_tokens: 618 }],
  ["llama-server-killed", failed("truncated", "closed")],
  ["llama-overflow", failed("http", "exceeds")],
  ["llama-401", failed("http", "401")],
])("decodes %s", async ([name, expected], context) => {
  needSharedData(context);
  expect(await replay(join(SHARED_DATA, "wire", name))).toMatchObject(expected);
});

test.each([
  ["chat-stream", OK],
  ["chat-stream-continuous", { ...OK, chunks: 12, completion_tokens: 12 }],
  ["chat-stream-stop", { ...OK, finish_reason: "stop" }],
  ["chat-stream-one-token", { ...OK, completion_tokens: 1, decode_tok_s: null }],
  ["chat-stream-no-usage", { ok: true, token_source: "chunks" }],
  ["chat-whole", { ...OK, ttft_ms: null }],
  ["completions-stream-continuous", OK],
  ["completions-stream-multibyte", OK],
  ["completions-whole", OK],
  ["chat-too-long", failed("http", "context length")],
  ["unknown-model", failed("http", "does not exist")],
])("decodes vLLM's %s", async (name, expected) => {
  expect(await replay(join(ROOT, "tests/fixtures/vllm", name))).toMatchObject(expected);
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
