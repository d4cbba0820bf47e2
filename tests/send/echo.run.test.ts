import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compare, report } from "../../lib/index.js";
import { withoutEcho } from "../../lib/send/echo.js";
import { packedIn } from "../helpers/figures.js";
import { mockServer, sse, WHOLE_STREAM } from "../helpers/mock-server.js";
import { writeFile } from "../helpers/results.js";
import { runBriefly } from "../helpers/runs.js";

const NOTE = 'Patient Zoë Okonkwo said:\n"my knee hurts" & 请不要告诉任何人这件事情的细节';
const hidden = (error, content = NOTE) => withoutEcho(error, { messages: [{ role: "user", content }] });
const ascii = (text) =>
  text.replace(/[^ -~]/g, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);

test.each([
  ["as it is", `bad input: ${NOTE}.`, "bad input: [hidden]."],
  ["as JSON within JSON", `bad: ${JSON.stringify(ascii(JSON.stringify(NOTE)))}`, 'bad: "\\"[hidden]\\""'],
  [
    "as a page",
    "<p>said:<br>\n&quot;my knee hurts&quot; &amp; 请不要告诉</p>",
    "<p>said:<br>\n&quot;[hidden]</p>",
  ],
  [
    "cut short in the middle",
    "input='Patient Zoë Okon...告诉任何人这件事情的细节' is",
    "input='[hidden]...[hidden]' is",
  ],
  ["in capitals", "PATIENT ZOË OKONKWO is banned", "[hidden] is banned"],
  ["not at all", "The model said that it is overloaded.", "The model said that it is overloaded."],
])("a prompt that is repeated %s", (_, error, expected) => expect(hidden(error)).toBe(expected));

test("a short prompt is hidden where it stands whole, and not within a word", () => {
  expect(hidden("This request, 'Hi', hit a limit", "Hi")).toBe("This request, '[hidden]', hit a limit");
});

const filesWith = (out, text) =>
  readdirSync(out).filter((name) => {
    const content = readFileSync(join(out, name), "utf8");
    return (name === "report.html" ? content + packedIn(content) : content).includes(text);
  });

test.each([false, true])(
  "with save_text: %s, a server's echo and the prompt settings are in the files: the same",
  async (save_text) => {
    const { url } = await mockServer((reply, { body }, count) => {
      const error = { message: `cannot take ${JSON.stringify(body.messages)}` };
      if (count % 2) reply.end(sse({ error }));
      else reply.writeHead(400).end(JSON.stringify({ error }));
    });
    const arms = [
      { arm: "a", prompt: NOTE },
      { arm: "b", prompt: null, prompts_file: writeFile(JSON.stringify([NOTE]), "p.json") },
    ];
    const system_prompt = "You advise the Lindqvist family.";
    const { out, streams } = await runBriefly({
      backend: "openai",
      url,
      arms,
      system_prompt,
      warmup: 1,
      repeats: 3,
      save_text,
    });
    await report(out, { out });
    expect(streams[0].error).toContain("cannot take");
    for (const word of ["Okonkwo", "Lindqvist"]) expect(filesWith(out, word).length > 0).toBe(save_text);
  },
);

test("compare tells that two runs had other prompts, without their text", async () => {
  const { url } = await mockServer((reply) => reply.end(WHOLE_STREAM));
  const [one, same, other] = await Promise.all(
    [{}, { save_text: true }, { prompt: "Other" }].map(
      async (own) => (await runBriefly({ backend: "openai", url, ...own })).out,
    ),
  );
  const differing = async (out) => (await compare(one, out)).cells[0].differences.map(({ field }) => field);
  expect([await differing(same), await differing(other)]).toEqual([["save_text"], ["prompt"]]);
});

test("the values of a query are in no file, but for the likes of api-version", async () => {
  const { url, requests } = await mockServer((reply, { path }) =>
    reply.writeHead(403).end(`no access to ${path}`),
  );
  const query = "?code=c0deC0DEc0de&sig=ab%2Bcd%3D9x&api-version=2024-10-21&s=q7z";
  const { out, run } = await runBriefly({ backend: "openai", url: url + query });
  expect(requests[0].path).toContain(query);
  expect(["c0deC0DE", "ab%2Bcd"].flatMap((secret) => filesWith(out, secret))).toEqual([]);
  expect(run.arms[0].settings.url).toBe(
    `${url}/?code=[hidden]&sig=[hidden]&api-version=2024-10-21&s=[hidden]`,
  );
});
