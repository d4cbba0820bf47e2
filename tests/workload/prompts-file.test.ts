import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { run } from "../../lib/index.js";
import { readPromptsFile } from "../../lib/workload/prompts-file.js";
import { needSharedData, SHARED_DATA, tempFolder } from "../helpers/cli.js";
import { jsonl, writeFile } from "../helpers/results.js";
import { BRIEF, readRun, runBriefly, simulator } from "../helpers/runs.js";

const WANTED = { field: null, turns: [null], recordedReplies: false, ownLimits: false };

async function read(name, content, wanted) {
  const chats = await readPromptsFile(writeFile(content, name), { ...WANTED, ...wanted });
  return Array.from(chats, ({ messages }) =>
    messages.map(({ role, content: text }) => `${role}: ${text}`).join(" | "),
  );
}

const turns = ["Q1", "A1", "Q2"].map((value) => ({ from: value[0] === "Q" ? "human" : "gpt", value }));

const CHAT = ["system:S", "user:Q1", "assistant:A1", "user:Q2"].map((text) => {
  const [role, content] = text.split(":");
  return { role, content };
});
const WHOLE_CHAT = "system: S | user: Q1 | assistant: A1 | user: Q2";

test.each([
  ["p.txt", "\ufeffOne {x}\r\n\r\n[Two]\r\n", ["user: One {x}", "user: [Two]"]],
  ["p.txt", Buffer.from("\ufeff中\n", "utf16le"), ["user: 中"]],
  ["p.jsonl", '{"prompt":"a\\nb"}\n\n"c"', ["user: a\nb", "user: c"]],
  [
    "p",
    '{"messages":[{"role":"system","content":"S"},{"role":"user","content":[{"text":"U"}]},{"role":"assistant","content":"A"}]}',
    ["system: S | user: U"],
  ],
  ["p.json", JSON.stringify([{ id: 1, conversations: turns }, { conversations: [] }], null, 2), ["user: Q1"]],
  ["p.json.gz", gzipSync(JSON.stringify([{ id: 1, conversations: turns }], null, 2)), ["user: Q1"]],
  ["p.jsonl", jsonl([{ question_id: 81, turns: ["Q1", "Q2"], reference: ["A"] }]), ["user: Q1"]],
  [
    "alpaca.json",
    JSON.stringify([
      { instruction: "Add", input: "1, 2", output: "3" },
      { instruction: "Sing", input: "", output: "La", text: "Sing La" },
    ]),
    ["user: Add\n\n1, 2", "user: Sing"],
  ],
  [
    "p.jsonl",
    jsonl([
      { custom_id: "r", url: "/v1/completions", body: { prompt: "Q" } },
      { text: "T", output_length: 5 },
    ]),
    ["user: Q", "user: T"],
  ],
  ["p.csv", '\ufeffid,Prompt,answer\r\n1,"a, ""b""\r\nc",x\r\n,,\r\n2,d,y', ['user: a, "b"\nc', "user: d"]],
  ["p.csv", "id;question\n1;a, b\n", ["user: a, b"]],
  ["p.tsv", 'instruction\tinput\nSay "hi", twice\tBob\n', ['user: Say "hi", twice\n\nBob']],
  ["p.csv", "sep=;\nid;prompt\n1;a\n  \n", ["user: a"]],
  ["p.csv", 'Prompts of our lab\nExported,2026\n\nid, prompt\n1, "a, b"\n', ["user: a, b"]],
  ["p.csv.gz", gzipSync("id,prompt\r1,a\r"), ["user: a"]],
  ["p.tsv", "id\tnote\tprompt\n\t\ta\n", ["user: a"]],
  ["p.csv", 'messages\n"[{""role"":""user"",""content"":""a""}]"', ["user: a"]],
  ["p.csv", "prompt\nHello, you\n", ["user: Hello, you"]],
  ["p.json", '["a, \\"]\\"", "b"]', ['user: a, "]"', "user: b"]],
  ["p.json", JSON.stringify([CHAT, CHAT.slice(0, 2)]), [WHOLE_CHAT, "system: S | user: Q1"]],
  ["p.jsonl", '```json\n// ours\n{"prompt": "a",\n "id": 1}\n```\n', ["user: a"]],
  ["p.jsonl", jsonl([{ prompt: CHAT }, { input: CHAT }]), [WHOLE_CHAT, WHOLE_CHAT]],
  ["p.csv", `prompt\n"${JSON.stringify(CHAT).replaceAll('"', '""')}"`, [WHOLE_CHAT]],
  ["p.jsonl", jsonl([{ messages: [CHAT[1], CHAT[0]], tools: [] }]), ["user: Q1 | system: S"]],
  [
    "p.jsonl",
    jsonl([
      { question: "Q", context: "C" },
      { input: "Q", passages: ["C", "D"] },
      { instruction: "Q", input: "I", context: "C" },
      { system_prompt: "S", question: "Q", context: "" },
    ]),
    ["user: C\n\nQ", "user: C\n\nD\n\nQ", "user: Q\n\nI\n\nC", "system: S | user: Q"],
  ],
  ["p.jsonl", jsonl([{ question: "Q", choices: ["A", "B"], answer: 1 }]), ["user: Q\n\nA\n\nB"]],
  ["p.jsonl", jsonl([{ prompt: "Given C, Q", context: "C" }]), ["user: Given C, Q"]],
])("reads %s, case %#", async (name, content, expected) =>
  expect(await read(name, content)).toEqual(expected),
);

test.each([
  ["p.jsonl", '{"prompt":"a"}\n{"prompt":', {}, /p.jsonl:2: not valid JSON/],
  [
    "p.jsonl",
    '{"prompt":"a"}\n\n{"ask":"b","n":1}',
    {},
    /p.jsonl:3: this record has no prompt. Its keys are "ask", "n": name one in prompt_field/,
  ],
  ["p.csv", "ask,n\nb,1", {}, /p.csv:1: .*"ask", "n".*prompt_field/],
  ["p.csv", "No,Text for the model,Answer\n1,Why,So", {}, /"Text for the model"/],
  ["p.csv", 'id,prompt\n1,"a\nb"\n2,', {}, /p.csv:4: "prompt" is empty/],
  ["p.tsv", 'id\tprompt\n1\t"a\n2\tb "c"\n', {}, /p.tsv:2: .*a quote is not closed/],
  ["p.csv", 'id,prompt\n1,"a\n2,b\n', {}, /p.csv:2: not a valid table/],
  ["p.csv", "id,prompt\n1,a, b", {}, /Put quotes around/],
  ["p.jsonl", '{"prompt":"a"}', { field: "ask" }, /no text under "ask"/],
  ["p.jsonl", '{"prompt":"a"}', { ownLimits: true }, /p.jsonl.*max_tokens is file/],
  ["p.jsonl", '{"turns":["a","b"]}', { recordedReplies: true }, /Use history: live/],
  ["p.csv", "Why is it so, then?\nHello\n", {}, /the header is missing/],
  ["p.jsonl", '{"question":"Q","context":{"title":"T"}}', {}, /"context" is part of the prompt/],
  ["p.txt", Buffer.from("café", "latin1"), {}, /not UTF-8/],
  ["p.jsonl", '["Q1","Q2"]\n["Q3"]\n', {}, /several lists/],
  ["p.json", '[{"prompt":"a"},{"prompt":"b"},', {}, /cut off/],
  ["p.txt", "\n \n", {}, /holds no prompt/],
  ["p.txt", Buffer.from([0x63, 0xe9, 0x0a]), {}, /not UTF-8/],
])("refuses %s, case %#", (name, content, wanted, message) =>
  expect(read(name, content, wanted)).rejects.toThrow(message),
);

const [, ASKED] = CHAT;

test.each([
  [{ messages: [ASKED, { role: "tool", content: "a.txt" }] }, "result follows no call"],
  [{ messages: [{ ...ASKED, images: ["aGk="] }] }, "an image that is neither base64"],
  [{ question: "What is this?", image: "cat.png" }, "as a data: URL"],
  [{ messages: [{ role: "user", content: [{ type: "input_audio" }] }] }, 'the type "input_audio"'],
  [{ input: [ASKED, { type: "web_search_call" }] }, 'the type "web_search_call"'],
  [{ conversations: [...turns, { from: "observation", value: "a" }] }, 'the role "observation"'],
  [{ body: { messages: [ASKED], tools: [{ type: "web_search" }] } }, 'a tool of the type "web_search"'],
  [{ body: { messages: [ASKED], n: 2 } }, '"n" asks for several replies'],
  [{ question: "What is this?", video: "cat.mp4" }, '"video"'],
])("a part that cannot be sent is refused by its name, case %#", (record, part) =>
  expect(read("p.jsonl", jsonl([{ prompt: "a" }, record]))).rejects.toThrow(
    new RegExp(`p.jsonl:2: .*${part}`),
  ),
);

test("a long file gives every prompt, from a list that holds only the first in memory", async () => {
  const count = 100_000;
  const lines = Array.from({ length: count }, (_, at) => `Prompt é ${at}`);
  const chats = await readPromptsFile(writeFile(lines.join("\n"), "p.txt"), WANTED);
  expect([chats.length, chats.kept.length < 0.9 * count]).toEqual([count, true]);
  expect(Array.from(chats, ({ messages }) => messages[0].content)).toEqual(lines);
  const places = [
    0,
    95_000,
    95_001,
    94_000,
    -1,
    -2000,
    ...Array.from({ length: 400 }, (_, at) => chats.kept.length - 1 + at),
  ];
  expect(places.map((at) => chats.at(at).messages[0].content)).toEqual(places.map((at) => lines.at(at)));
});

test("prompt_field picks a key, a column or a path", async () => {
  expect(await read("p.csv", "Ask,prompt\na,b", { field: "Ask" })).toEqual(["user: a"]);
  expect(await read("p.jsonl", '{"data":{"asks":["a","b"]}}', { field: "data.asks.1" })).toEqual(["user: b"]);
  expect(await read("p.jsonl", jsonl([{ chat: CHAT }]), { field: "chat" })).toEqual([WHOLE_CHAT]);
  expect(await read("p.jsonl", jsonl([{ context: "C", question: "Q" }]), { field: "question" })).toEqual([
    "user: Q",
  ]);
});

test.each([{ field: "text" }, { isSpoken: true }])(
  "with %j, a record's audio is not in the way",
  async (wanted) =>
    expect(await read("p.jsonl", jsonl([{ text: "Hi", audio: "1.wav" }]), wanted)).toEqual(["user: Hi"]),
);

test("the published files open", async (context) => {
  needSharedData(context);
  const open = (name) => readPromptsFile(join(SHARED_DATA, "chats", name), { ...WANTED, turns: ["all"] });
  const [bench, batch, share] = await Promise.all(
    ["mt-bench.jsonl", "openai-batch.jsonl", "sharegpt-format.json"].map(async (name) => [
      ...(await open(name)),
    ]),
  );
  expect([bench.length, bench[0].id, bench[0].messages.length, share.length]).toEqual([40, "81", 2, 200]);
  expect(batch).toMatchObject([
    { id: "request-1", maxTokens: 1000, messages: [{ role: "system" }, { content: "Hello world!" }] },
  ]);
});

test.for([
  ["mgsm_zh-20.tsv", "the header is missing"],
  ["mgsm_en-20.tsv", "the header is missing"],
])("the published %s is refused: %s", async ([name, cause], context) => {
  needSharedData(context);
  await expect(readPromptsFile(join(SHARED_DATA, "prompts", name), WANTED)).rejects.toThrow(cause);
});

test("max_tokens: file takes each record's limit; without it, the key is told once", async () => {
  const { url } = await simulator();
  const prompts_file = writeFile(
    jsonl([3, 5].map((max_tokens) => ({ prompt: "Hi", max_tokens }))),
    "p.jsonl",
  );
  const config = { backend: "vllm", url, prompt: null, prompts_file, repeats: 2 };
  const own = await runBriefly({ ...config, max_tokens: "file" });
  expect(own.streams.map((line) => [line.prompt_id, line.max_tokens, line.completion_tokens])).toEqual([
    ["1", 3, 3],
    ["2", 5, 5],
  ]);
  expect(own.warnings).toEqual([]);
  const { warnings } = await runBriefly({ ...config, concurrency: [1, 2] });
  expect(warnings).toEqual([expect.stringContaining('ignored: "max_tokens". max_tokens: file would')]);
});

test("a run that read a table as text resumes so", async () => {
  const [{ url }, folder] = [await simulator(), tempFolder()];
  const config = { backend: "vllm", url, prompt: null, prefix_cache: "reuse" };
  const [text, table] = ["p.txt", "p.csv"].map((name) => join(folder, name));
  for (const path of [text, table]) writeFileSync(path, "id,prompt\n1,Hello\n");
  // Only the prompts are in a fingerprint, so this is the folder that commit 45b77f9 would have made of the table.
  const { out } = await runBriefly({ ...config, prompts_file: text }, { folder });
  await run({ ...BRIEF, ...config, prompts_file: table, repeats: 2 }, { out });
  expect(readRun(out).streams.map(({ prompt_chars }) => prompt_chars)).toEqual(
    readFileSync(table, "utf8")
      .trim()
      .split("\n")
      .map(({ length }) => length),
  );
});
