import { describe, expect, test } from "vitest";
import { openai } from "../../lib/server/kinds/openai.js";
import { DONE, delta, finish, sse, usage } from "../helpers/mock-server.js";
import { measureEvents } from "../helpers/replies.js";

const parameters = { type: "object", properties: { days: { type: "integer" } }, required: ["days"] };
const tools = [{ name: "forecast", parameters }, { name: "now" }];
const piece = (json, name, more = {}, rest = {}) =>
  delta({ tool_calls: [{ index: 0, function: { name, arguments: json }, ...more }] }, rest);
const ending = (tokens) => finish("tool_calls") + usage(tokens) + DONE;
const measure = (events, options) => measureEvents(openai, events, { tools, ...options });
const PIECES = ["{", '"', "days", '":', " ", "3", "}"];
const streamed = (rest = () => ({})) =>
  PIECES.map((json, at) => [1 + at / 10, piece(json, at === 0 ? "forecast" : undefined, {}, rest(at))]);

describe("a call's times", () => {
  test("one that was held has no TTFT and no speed", async () => {
    expect(
      await measure([
        [2, piece('{"days":3}', "forecast")],
        [2.2, ending(30)],
      ]),
    ).toMatchObject({
      ...{ ok: true, token_check: "held_call", t_tool_call: 2, total_s: 2.2 },
      ...{ ttft_ms: null, ttfa_ms: null, t_first_token: null, decode_tok_s: null },
    });
  });

  test("a token a piece gives both", async () => {
    const line = await measure([...streamed(), [1.9, ending(7)]]);
    expect(line).toMatchObject({ ttft_ms: 1000, t_tool_call: 1.6, itl_max_ms: null });
    expect(line.decode_tok_s).toBeCloseTo(10);
  });

  // llama.cpp's pieces did so in one stream of seven, on a busy machine.
  test("pieces that share a read were not held", async () => {
    const opening = delta({}, { usage: { completion_tokens: 1 } });
    const together = streamed().map(([, event]) => event);
    expect(await measure([[1, opening + together.join("") + ending(7)]])).toMatchObject({
      ...{ token_check: "unclear", ttft_ms: 1000, t_tool_call: 1, decode_tok_s: null, chunks: 7, reads: 1 },
    });
  });

  test("a long one that a proxy kept to its end is buffered, as text would be", async () => {
    const together = streamed().map(([, event]) => event);
    expect(await measure([[1, together.join("") + ending(30)]])).toMatchObject({
      ...{ token_check: "buffered", ttft_ms: 1000, decode_tok_s: null },
    });
  });

  // As llama.cpp sends it: the marks around the call and its name take 23 of the 30 tokens.
  test("pieces that hide tokens give no speed, unless the server counts as it goes", async () => {
    expect(await measure([...streamed(), [2.6, ending(30)]])).toMatchObject({
      ttft_ms: 1000,
      decode_tok_s: null,
      total_s: 2.6,
    });
    const count = (completion_tokens) => ({ usage: { completion_tokens } });
    const pieces = [[0.1, delta({}, count(1))], ...streamed((at) => count(14 + at))];
    // vLLM counts with the finish, and llama.cpp only after it.
    const counting = sse({ choices: [{ delta: {}, finish_reason: "tool_calls" }], ...count(30) }) + DONE;
    for (const last of [counting, ending(30)]) {
      const counted = await measure([...pieces, [2.6, last]]);
      expect(counted).toMatchObject({ ttft_ms: 1000, first_read_tokens: 14, total_s: 2.6 });
      expect(counted.decode_tok_s).toBeCloseTo(10);
    }
  });

  test("text before a held call keeps its TTFT, and the speed runs to the finish", async () => {
    const words = [1, 1.1, 1.2].map((t) => [t, delta({ content: " a" })]);
    const line = await measure([...words, [3.9, piece('{"days":3}', "forecast")], [4, ending(31)]]);
    expect(line).toMatchObject({ ttft_ms: 1000, t_tool_call: 3.9, decode_tok_s: 10, token_check: "agrees" });
  });
});

test.each([
  ["forecast", '{"days": 3}', 1],
  ["now", "", 1],
  ["forecast", '{"days": "3"}', 0],
  ["forecast", "{}", 0],
  ["forecast", '{"days": 3', 0],
  ["now", "[]", 0],
  ["other", "{}", 0],
])("%s(%s) is %i valid calls", async (name, json, tool_calls_valid) => {
  expect(await measure([[1, piece(json, name) + ending(9)]])).toMatchObject({
    tool_calls: 1,
    tool_calls_valid,
  });
});

test("calls are told apart by index, by id, or by name", async () => {
  const whole = (more) => piece('{"days":3}', "forecast", more);
  const ways = [
    [{ index: 0 }, { index: 1 }],
    [{ id: "a" }, { id: "b" }],
    [{ index: undefined }, { index: undefined }],
  ];
  for (const two of ways)
    expect(await measure([[1, two.map(whole).join("") + ending(9)]])).toMatchObject({
      tool_calls: 2,
      tool_calls_valid: 2,
    });
});

test("a reply without a call has none, and one without tools has no count", async () => {
  const events = [[1, delta({ content: "No" }) + ending(1)]];
  expect(await measure(events)).toMatchObject({ tool_calls: 0, tool_calls_valid: 0, t_tool_call: null });
  expect(await measure(events, { tools: undefined })).toMatchObject({ tool_calls: null });
});

describe("the newer APIs", () => {
  const text = {
    responses: { type: "response.output_text.delta", delta: "a" },
    messages: { type: "content_block_delta", delta: { text: "a" } },
  };
  const after = (endpoint, ...events) =>
    measure(
      [
        [1, sse(text[endpoint])],
        [2, events.map(sse).join("") || ":\n\n"],
      ],
      { endpoint },
    );

  test.each([
    [
      "responses",
      { type: "response.failed", response: { status: "failed", error: { message: "oom" } } },
      "oom",
    ],
    ["responses", { error: { message: "oom" } }, "oom"],
    ["responses", { type: "error", message: "oom" }, "oom"],
    [
      "responses",
      {
        type: "response.incomplete",
        response: { status: "incomplete", incomplete_details: { reason: "content_filter" } },
      },
      "content_filter",
    ],
    ["messages", { type: "error", error: { message: "oom" } }, "oom"],
  ])("%s fails with %j", async (endpoint, event, words) => {
    expect(await after(endpoint, event)).toMatchObject({
      ok: false,
      error_kind: "server",
      error: expect.stringContaining(words),
    });
  });

  test.each(["responses", "messages"])("%s without its last event is cut off", async (endpoint) => {
    expect(await after(endpoint)).toMatchObject({ ok: false, error_kind: "truncated" });
  });

  test.each([
    ["at the start", { input_tokens: 4, cache_read_input_tokens: 90, cache_creation_input_tokens: 6 }, {}],
    ["at the end, after a guess", { input_tokens: 3 }, { input_tokens: 10, cache_read_input_tokens: 90 }],
  ])("messages adds the cached tokens to a count %s", async (_, first, last) => {
    const start = { type: "message_start", message: { usage: { ...first, output_tokens: 1 } } };
    const end = {
      type: "message_delta",
      delta: { stop_reason: "end_turn" },
      usage: { ...last, output_tokens: 1 },
    };
    expect(await after("messages", start, end, { type: "message_stop" })).toMatchObject({
      ...{ ok: true, finish_reason: "stop", prompt_tokens: 100, cached_tokens: 90 },
    });
  });
});
