import { expect, test } from "vitest";
import { chat } from "../../lib/protocols/chat.js";
import { SpeechMeter } from "../../lib/protocols/speech/speech-meter.js";
import { TextMeter } from "../../lib/protocols/text/text-meter.js";
import { openai } from "../../lib/server/kinds/openai.js";
import { MIB, sha256 } from "../../lib/util/text.js";
import { Exchange } from "../../lib/wire/exchange.js";
import { DONE, delta, finish } from "../helpers/mock-server.js";
import { chunk, HEAD, LAST_CHUNK, measureEvents } from "../helpers/replies.js";
import { STREAM_HEADER } from "../helpers/speech.js";

const NO_LIMITS = { timeout_s: Number.POSITIVE_INFINITY, idle_timeout_s: Number.POSITIVE_INFINITY };

/** An open reply. Nothing of it is parsed before the test yields, unless memory is short. */
function openReply(meter = new TextMeter(chat, { stream: true }), head = HEAD) {
  let exchange;
  const line = new Promise((resolve) => {
    exchange = new Exchange(meter, NO_LIMITS, (ending) => resolve(meter.result(ending)));
  });
  const send = (bytes) => exchange.onRead(bytes, bytes.length, 1);
  send(Buffer.from(head));
  return { send, line, close: () => exchange.onClose(false) };
}

const END = Buffer.from(chunk(delta({ content: "a" }) + finish() + DONE) + LAST_CHUNK);
const kindsOf = (replies) => Promise.all(replies.map(async ({ line }) => (await line).error_kind));

test("1,024 long streams pass, though more than the limit waits to be parsed", async () => {
  const read = Buffer.from(chunk(delta({ content: "a" }, { padding: "x".repeat(70_000) })));
  const replies = Array.from({ length: 1024 }, () => openReply());
  for (const bytes of [read, read, read, read, END]) for (const { send } of replies) send(bytes);
  expect(new Set(await kindsOf(replies))).toEqual(new Set([null]));
});

test("over the limit the largest replies fail, and only as many as must", async () => {
  const healthy = openReply();
  const hoarders = Array.from({ length: 40 }, () => openReply());
  const unfinished = Buffer.from(chunk(`data: ${"x".repeat(7 * MIB)}`));
  for (const { send } of hoarders) send(unfinished);
  healthy.send(END);
  for (const { close } of hoarders) close();
  expect(await kindsOf([healthy])).toEqual([null]);
  expect((await kindsOf(hoarders)).filter((kind) => kind === "client_limit")).toHaveLength(4);
});

test("audio that is to be saved counts, and so does a text, which may have to be counted", () => {
  const speech = new SpeechMeter({ stream: true, response_format: "wav", save_audio: true }, 1);
  speech.body(Buffer.concat([STREAM_HEADER, Buffer.alloc(MIB)]), 1);
  const text = new TextMeter(chat, { stream: true });
  text.body(Buffer.from(delta({ content: "x".repeat(MIB) })), 1);
  expect([speech.heldBytes, text.heldBytes]).toEqual([MIB + 8, MIB + 32]);
});

test("a long text's hash and length are those of the whole, also where events split a character", async () => {
  const text = `a${"😀".repeat(1500)}`;
  const events = text.split("").map((content) => delta({ content }));
  const line = await measureEvents(openai, [[1, events.join("") + finish() + DONE]]);
  expect(line).toMatchObject({ text_sha256: sha256(text), text_chars: 1501 });
});
