import { readdirSync, readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { EventParser } from "../../lib/protocols/text/event-parser.js";
import { parseJson } from "../../lib/util/text.js";

function expectAsJsonParse(texts) {
  const { parse } = new EventParser();
  for (const text of texts) expect(parse(text), text).toEqual(parseJson(text));
}

const VALUES = [
  ...["0", "-0", "7", "1.50", "1e999", "-2E-3", "true", "false", "null", "{}", "[]", "[1]", '{"a":2}'],
  ...['""', '"a"', '"7"', '"null"', '"é😀"', '"\u2028"', '"$&(.*"', '"more than twelve characters"'],
  ...[String.raw`"\n\"\\"`, String.raw`"\ud83d"`, String.raw`"\u0000"`, String.raw`"\":1,\"b"`, '":"'],
  ...["", "01", "1.", "+1", "0x1", "NaN", '"', '"\n"', String.raw`"\x"`, String.raw`"\u12"`, '"a","b":"c"'],
];
const OUTLINES = [
  '{"id":@,"choices":[{"delta":{"content":@}}],"usage":{"n":@}}',
  '{ "a" : @, "b": [ @ , @ ] }\r',
  '{"2":@,"1":@,"a.(b":@}',
  '{"a":@,"a":{"b":@},"a":@}',
  '{"__proto__":@,"":@,"c":{"__proto__":{"d":@}}}',
  "[@,[@],@]",
];

test("gives what JSON.parse gives, whatever came before", () => {
  const edit = fc.tuple(fc.nat(2), fc.constantFrom(...VALUES));
  const streams = fc.array(fc.tuple(fc.constantFrom(...OUTLINES), fc.array(edit, { size: "medium" })));
  const textsOf = ([outline, edits]) => {
    const values = ["1", '"x"', "null"];
    return edits.map(([at, value]) => {
      values[at] = value;
      const left = [...values];
      return outline.replaceAll("@", () => left.shift());
    });
  };
  fc.assert(
    fc.property(streams, (all) => expectAsJsonParse(all.flatMap(textsOf))),
    { seed: 1, numRuns: 100 },
  );
});

test.each(["llamacpp", "ollama", "vllm"])("and so for every event that %s has sent", (server) => {
  const folder = new URL(`../fixtures/${server}/`, import.meta.url);
  const replies = readdirSync(folder).filter((name) => name.endsWith(".http"));
  const events = replies.map((name) => readFileSync(new URL(name, folder), "utf8").match(/\{.*\}/g) ?? []);
  expect(events.flat().length).toBeGreaterThan(50);
  for (const texts of [...events, events.flat()]) expectAsJsonParse([...texts, ...texts]);
});

test("a stream's events are not parsed again once their shape is known", () => {
  const event = (at) => JSON.stringify({ id: "one", delta: { content: `w${at}` }, usage: { tokens: at } });
  const { parse } = new EventParser();
  for (const at of [1, 2]) parse(event(at));
  const slow = vi.spyOn(JSON, "parse");
  const payload = parse(event(3));
  const calls = slow.mock.calls.length;
  slow.mockRestore();
  expect([calls, payload]).toEqual([0, { id: "one", delta: { content: "w3" }, usage: { tokens: 3 } }]);
});
