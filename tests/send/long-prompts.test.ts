import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { Client } from "../../lib/send/client.js";
import { openai } from "../../lib/server/kinds/openai.js";
import { PIECE_CHARS, sha256 } from "../../lib/util/text.js";
import { ownTurn } from "../../lib/wire/later.js";
import { mockServer } from "../helpers/mock-server.js";
import { settingsOf } from "../helpers/plans.js";

function clientOf(url = "http://127.0.0.1:1", extra_body = {}) {
  const [settings] = settingsOf(`backend: openai\nmodel: m\nurl: ${url}`);
  return new Client({ ...settings, extra_body }, openai, new AbortController().signal);
}
const asking = (...texts) => ({
  maxTokens: 8,
  messages: texts.map((content) => ({ role: "user", content })),
});
const LONG = "a word ".repeat(500_000);

test.each([-2, -1, 0, 1])("a long prompt is the same wherever its pieces are cut: %i", async (shift) => {
  const texts = ["😀", '"\n', " ", "\ud83d"].map((mark) =>
    `${"x".repeat(PIECE_CHARS + shift)}${mark}y é`.repeat(3),
  );
  const extra = { list: [null, undefined, texts[0], {}], 7: [], inner: { gone: undefined, text: texts[1] } };
  const { outgoing, promptFields } = await clientOf(undefined, extra).prepare(asking(...texts));
  const json = Buffer.from(JSON.stringify(outgoing.body));
  const [head, body] = outgoing.bytes.toString().split("\r\n\r\n");
  expect([head.match(/content-length: (\d+)/)[1], body]).toEqual([String(json.length), json.toString()]);
  const prompt = texts.join("\n");
  expect(promptFields).toEqual({
    prompt_sha256: sha256(prompt),
    prompt_chars: [...prompt].length,
    prompt_words: prompt.split(/\s/).length,
  });
});

test("sends go before the making of a request, and one that is due before one that is made ahead", async () => {
  const [client, order] = [clientOf(), []];
  await Promise.all([
    client.prepare(asking(LONG), false, "ahead").then(() => order.push("ahead")),
    client.prepare(asking(LONG)).then(() => order.push("due")),
    nextTurn()
      .then(ownTurn)
      .then(() => order.push("send")),
  ]);
  expect(order).toEqual(["send", "due", "ahead"]);
});

test("a stream lets go of its request's bytes once they are written", async () => {
  const { url, requests } = await mockServer();
  const client = clientOf(url);
  const stream = await client.prepare(asking(LONG));
  const sending = client.send(stream, await client.connect());
  expect(stream.outgoing.bytes.length).toBe(0);
  expect([(await sending).ok, requests[0].body.messages[0].content === LONG]).toEqual([true, true]);
});
