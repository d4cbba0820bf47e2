import { join } from "node:path";
import OpenAI from "openai";
import { onTestFinished } from "vitest";
import { seededRandom } from "../../lib/util/random.js";
import { readLines, streambench, tempFolder } from "./cli.js";

/** Starts `streambench record` before a server. `stop` gives what it printed. */
export async function recorder(target, args = []) {
  const cwd = tempFolder();
  const child = streambench(["record", "--url", target, "--out", "mine.jsonl", ...args], { cwd });
  onTestFinished(() => void child.kill("SIGKILL"));
  const url = await new Promise((resolve, reject) => {
    child.stdout.once("data", (text) => resolve(/http:\S+\d/.exec(text)[0]));
    child.then(({ stderr }) => reject(new Error(stderr)));
  });
  const out = join(cwd, "mine.jsonl");
  const warnings = [];
  child.stderr.on("data", (text) => warnings.push(text));
  function stop(signal = "SIGINT") {
    child.kill(signal);
    return child;
  }
  return { url, cwd, out, stop, lines: () => readLines(out), warned: () => warnings.join("") };
}

const WORDS = "harbour lantern keeper granite seagull compass anchor thunder voyage signal".split(" ");

export function prose(count, seed) {
  const random = seededRandom(seed);
  return Array.from({ length: count }, () => WORDS[Math.floor(random() * WORDS.length)]).join(" ");
}

/** A client that keeps its history, through OpenAI's own SDK. `edit` changes what it sends. */
export function chatClient(url, { system, edit = (messages) => messages, ...body }) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "sk-lighthouse-key", maxRetries: 0 });
  const messages = [{ role: "system", content: system }];
  return async (content) => {
    messages.push({ role: "user", content });
    const stream = await client.chat.completions.create({
      ...{
        model: "sim",
        max_tokens: 80,
        temperature: 0,
        stream: true,
        stream_options: { include_usage: true },
      },
      ...{ messages: edit(structuredClone(messages)), ...body },
    });
    let reply = "";
    for await (const { choices } of stream) reply += choices[0]?.delta.content ?? "";
    messages.push({ role: "assistant", content: reply });
    return reply;
  };
}

let seconds = 0;
export const withTimeStamp = ([system, ...rest]) => [
  { ...system, content: `It is second ${++seconds}.\n${system.content}` },
  ...rest,
];
