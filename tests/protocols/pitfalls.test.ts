import { describe, expect, test } from "vitest";
import { ollama } from "../../lib/server/kinds/ollama.js";
import { openai } from "../../lib/server/kinds/openai.js";
import { MIB, sha256 } from "../../lib/util/text.js";
import { DONE, delta, finish, sse, usage } from "../helpers/mock-server.js";
import { chunk, HEAD, measureEvents, measureReads } from "../helpers/replies.js";

const measure = (...events) => measureEvents(openai, events);
const token = (content = "a", count) => delta({ content }, count && { usage: { completion_tokens: count } });
const ndjson = (payload) => `${JSON.stringify(payload)}\n`;
const END = finish() + DONE;

describe("the first token", () => {
  test.each([null, "", undefined])("is not a role with content %j", async (content) => {
    const line = await measure([0.005, delta({ role: "assistant", content })], [0.2, token(" ")], [0.3, END]);
    expect(line).toMatchObject({ ok: true, ttft_ms: 200, chunks: 1, text_chars: 1 });
  });

  test.each([":\n\n", ": keep-alive\n\n", "event: ping\ndata: x\n\n"])("is not %j", async (ping) => {
    expect((await measure([0.01, ping], [0.2, token()], [0.3, END])).ttft_ms).toBe(200);
  });

  test.each([
    { reasoning: "Okay" },
    { reasoning_content: "Okay" },
    { reasoning: "Okay", reasoning_content: "Okay" },
  ])("may be %j, and the first answer is timed apart", async (fields) => {
    const line = await measure([0.1, delta(fields)], [2, token()], [2.1, END]);
    expect(line).toMatchObject({
      ttft_ms: 100,
      ttfa_ms: 2000,
      reasoning_chunks: 1,
      reasoning_chars: 4,
      text_sha256: sha256("a"),
    });
  });

  test("may be Ollama's thinking, with no answer at all", async () => {
    const line = await measureEvents(ollama, [
      [0.1, ndjson({ message: { content: "", thinking: "Hm" } })],
      [0.2, ndjson({ done: true })],
    ]);
    expect(line).toMatchObject({ ok: true, ttft_ms: 100, ttfa_ms: null, text_sha256: null, text_chars: 0 });
  });

  test("may be a growing count, before the text", async () => {
    const climbing = Array.from({ length: 50 }, (_, at) => [1 + at / 50, token("", at + 1)]);
    expect(await measure(...climbing, [2, token("a", 51)], [2.5, END])).toMatchObject({
      ttft_ms: 1000,
      completion_tokens: 51,
      decode_tok_s: 50,
    });
  });
});

describe("token counts", () => {
  test("tokens and chunks are separate", async () => {
    const events = [1, 2, 3, 4, 5].map((t) => [t, token("a b c d")]);
    expect(await measure(...events, [6, finish() + usage(20) + DONE])).toMatchObject({
      completion_tokens: 20,
      chunks: 5,
      token_source: "usage",
    });
  });

  test("a running count gives the first read's tokens", async () => {
    expect(await measure([1, token("a", 20)], [2, token("b", 40)], [2, END])).toMatchObject({
      first_read_tokens: 20,
      decode_tok_s: 20,
    });
  });

  test("without one, every event of the first read is left out of the rate", async () => {
    expect(await measure([1, token().repeat(3)], [2, token()], [3, usage(4) + DONE])).toMatchObject({
      first_read_tokens: 3,
      decode_tok_s: 1,
    });
  });

  test("usage on an empty last event is read, and moves no stamp", async () => {
    const text = (words, more) => sse({ choices: [{ text: words }], ...more });
    const line = await measure(
      [1, text("a")],
      [2, text("b")],
      [3, text("c")],
      [9, text("", { usage: { completion_tokens: 3 } }) + DONE],
    );
    expect(line).toMatchObject({ completion_tokens: 3, t_last_token: 3, decode_tok_s: 1 });
  });

  test("a usage of zeros is no count", async () => {
    const zeros = delta({ content: "a" }, { usage: { prompt_tokens: 0, completion_tokens: 0 } });
    expect(await measure([1, zeros], [2, zeros], [3, END])).toMatchObject({
      prompt_tokens: null,
      completion_tokens: 2,
      token_source: "chunks",
    });
  });

  test("usage after the finish reason is read; one token has no rate", async () => {
    const line = await measure([1, token()], [2, finish("length")], [3, usage(1)]);
    expect(line).toMatchObject({
      ok: true,
      ttft_ms: 1000,
      completion_tokens: 1,
      t_last_token: 1,
      decode_tok_s: null,
      finish_reason: "length",
    });
  });

  test("reasoning that was counted but never streamed gives no rate", async () => {
    const hidden = usage(102, { completion_tokens_details: { reasoning_tokens: 100 } });
    expect(await measure([5, token()], [6, token()], [6, hidden + DONE])).toMatchObject({
      ok: true,
      decode_tok_s: null,
    });
  });

  test("cached tokens are null unless reported", async () => {
    const ending = (more) => [
      [1, ndjson({ response: "a" })],
      [2, ndjson({ done: true, ...more })],
    ];
    expect((await measureEvents(ollama, ending({}))).cached_tokens).toBeNull();
    expect((await measureEvents(ollama, ending({ prompt_eval_cached_count: 0 }))).cached_tokens).toBe(0);
  });
});

describe("arithmetic", () => {
  test("the rate runs from first to last token, not to the close", async () => {
    const events = Array.from({ length: 11 }, (_, at) => [2 + at / 10, token()]);
    const line = await measure(...events, [4, finish() + usage(11) + DONE]);
    expect(line).toMatchObject({ decode_tok_s: 10, total_s: 3 });
    expect(line.itl_p50_ms).toBeCloseTo(100, 9);
  });

  test("a stream that arrives in one read has no rate", async () => {
    expect(await measure([15, token().repeat(60) + END])).toMatchObject({
      ok: true,
      chunks: 60,
      reads: 1,
      decode_tok_s: null,
    });
  });

  test("a reply that was not streamed has only a total", async () => {
    const reply = JSON.stringify(
      { choices: [{ message: { content: "😀é" }, finish_reason: "stop" }], usage: { completion_tokens: 5 } },
      null,
      1,
    );
    const line = await measureEvents(
      openai,
      [
        [1, reply.slice(0, 9)],
        [2, reply.slice(9)],
      ],
      { stream: false },
    );
    expect(line).toMatchObject({
      ok: true,
      ttft_ms: null,
      decode_tok_s: null,
      total_s: 2,
      text_chars: 2,
      completion_tokens: 5,
    });
  });
});

describe("false success", () => {
  const FAILED = { ok: false, ttft_ms: null, decode_tok_s: null, total_s: null };

  test.each([
    [sse({ error: { message: "out of memory", code: 500 } }) + DONE, "server", /out of memory/],
    [sse({ object: "error", message: "flat" }) + DONE, "server", /flat/],
    ['error: {"message":"old form"}\n\n', "server", /old form/],
    [finish("abort") + DONE, "server", /abort/],
    [delta({}), "truncated", /without a finish reason/],
    ['data: {"choi', "truncated", /without a finish reason/],
    [sse("{oops") + END, "protocol", /expected a JSON event/],
    [sse({ choices: [{ index: 1, delta: { content: "b" } }] }), "server", /several choices/],
    [`data: ${"x".repeat(9 * MIB)}`, "client_limit", /limit of 8 MiB/],
  ])("a token and then a bad end (%#)", async (ending, kind, message) => {
    const line = await measure([1, token()], [2, ending]);
    expect(line).toMatchObject({
      ...FAILED,
      error_kind: kind,
      error: expect.stringMatching(message),
      t_first_token: 1,
      chunks: 1,
    });
  });

  test("Ollama's repeat guard ends cleanly, but without done", async () => {
    const events = Array.from({ length: 31 }, (_, at) => [
      at + 1,
      ndjson({ message: { content: "a" }, done: false }),
    ]);
    expect(await measureEvents(ollama, events)).toMatchObject({
      ...FAILED,
      error_kind: "truncated",
      chunks: 31,
    });
  });

  test.each([
    [HEAD + chunk(delta({ role: "assistant" }) + END) + chunk(""), "empty"],
    ["HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n", "empty"],
    ["HTTP/1.1 200 OK\r\n\r\n<html>Welcome</html>", "protocol"],
    ["HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\nxx", "protocol"],
    ["SSH-2.0-OpenSSH\r\n", "protocol"],
    ["HTTP/1.1 502 Bad Gateway\r\ncontent-length: 4\r\n\r\nsorry", "http"],
    [HEAD + chunk(token()), "truncated"],
    ["", "connect"],
  ])("the reply %j fails as %s", async (reply, kind) => {
    expect(await measureReads(openai, reply ? [[1, reply]] : [])).toMatchObject({
      ...FAILED,
      error_kind: kind,
    });
  });
});
