import { expect, test } from "vitest";
import { eventsOf, simulator } from "./helpers.js";

const OLLAMA_BODY = { model: "m", prompt: "Hi", options: { num_predict: 8 } };
const contentsOf = (events) => events.map((event) => event.choices?.[0]?.delta.content).filter(Boolean);

async function ollamaLines(sim) {
  const text = await (await sim.post("/api/generate", OLLAMA_BODY)).text();
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

test("http_error is a 500 in each protocol's words", async () => {
  const sim = await simulator({ fault: "http_error" });
  const response = await sim.chat();
  expect([response.status, (await response.json()).error.code]).toEqual([500, 500]);
  expect(await ollamaLines(sim)).toEqual([{ error: expect.stringContaining("simulated") }]);
});

test("in_band_error comes halfway, inside a 200", async () => {
  const sim = await simulator({ fault: "in_band_error" });
  const events = await eventsOf(sim.chat());
  expect(contentsOf(events)).toHaveLength(4);
  expect(events.slice(-2)).toMatchObject([{ error: { code: 500 } }, "[DONE]"]);
  expect((await ollamaLines(sim)).at(-1)).toHaveProperty("error");
  expect(await (await sim.chat({ stream: false })).json()).toHaveProperty("error");
});

test.each([true, false])("cut_off closes the socket early (stream: %s)", async (stream) => {
  const sim = await simulator({ fault: "cut_off" });
  await expect(sim.chat({ stream }).then((response) => response.text())).rejects.toThrow();
  expect(await sim.truth()).toMatchObject([{ outcome: "failed", completion_tokens: stream ? 4 : 0 }]);
});

test("hang goes silent halfway, and stays open", async () => {
  const sim = await simulator({ fault: "hang" });
  const reader = (await sim.chat()).body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  while ((text.match(/"content":" /g) ?? []).length < 4) text += (await reader.read()).value;
  await fetch(`${sim.url}/health`);
  expect(await sim.truth()).toMatchObject([{ outcome: "cut_short", fault: "hang", completion_tokens: 4 }]);
});

test("empty ends properly with no output", async () => {
  const sim = await simulator({ fault: "empty" });
  const events = await eventsOf(sim.chat());
  expect([contentsOf(events), events.at(-2).usage.completion_tokens, events.at(-1)]).toEqual([
    [],
    0,
    "[DONE]",
  ]);
  expect(await ollamaLines(sim)).toMatchObject([{ response: "", done: true }]);
});

test("garbage is no JSON", async () => {
  const sim = await simulator({ fault: "garbage" });
  await expect(eventsOf(sim.chat())).rejects.toThrow(SyntaxError);
  await expect(ollamaLines(sim)).rejects.toThrow(SyntaxError);
});

test("buffered sends every event in one write", async () => {
  const sim = await simulator({ fault: "buffered", decode_tok_s: 500 });
  expect(contentsOf(await eventsOf(sim.chat()))).toHaveLength(8);
  const [line] = await sim.truth();
  expect(line).toMatchObject({ chunks: 8, t_first_token: line.t_last_token });
});

test("no_usage leaves out the counts", async () => {
  const sim = await simulator({ fault: "no_usage" });
  expect(await (await sim.chat()).text()).not.toContain("usage");
  expect((await ollamaLines(sim)).at(-1)).not.toHaveProperty("eval_count");
});

test("the seed decides which requests fail, after those that are spared", async () => {
  const failures = async (seed) => {
    const sim = await simulator({ fault: "http_error", fault_rate: 0.5, fault_after: 10, seed });
    for (let index = 0; index < 70; index++) await (await sim.chat({ max_tokens: 1 })).text();
    return (await sim.truth()).flatMap((line, index) => (line.fault ? [index] : []));
  };
  const [first, again, other] = await Promise.all([1, 1, 2].map(failures));
  expect(again).toEqual(first);
  expect(other).not.toEqual(first);
  expect(first[0]).toBeGreaterThanOrEqual(10);
  expect(Math.abs(first.length - 30)).toBeLessThan(12);
});
