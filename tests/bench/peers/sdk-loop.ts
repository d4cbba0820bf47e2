// sdk-loop.ts JOB: the script that anyone would write with the openai SDK. It leaves its records in sdk.jsonl.
import { join } from "node:path";
import OpenAI from "openai";
import { now } from "#built/lib/util/clock.js";
import { sha256, writeJsonLines } from "../support/files.js";
import { prompts } from "./prompts.js";

const job = JSON.parse(process.argv[2]);
const openai = new OpenAI({ baseURL: `${job.url}/v1`, apiKey: "none", maxRetries: 0 });

async function timeStream(content) {
  const start = now();
  const chunks = await openai.chat.completions.create({
    model: job.model,
    messages: [{ role: "user", content }],
    max_tokens: job.maxTokens,
    stream: true,
    stream_options: { include_usage: true },
  });
  const times = [];
  let text = "";
  let usage;
  for await (const chunk of chunks) {
    const piece = chunk.choices[0]?.delta.content ?? "";
    if (piece) times.push(now());
    text += piece;
    usage = chunk.usage ?? usage;
  }
  return {
    text_sha256: sha256(text),
    ttft_ms: 1000 * (times[0] - start),
    decode_tok_s: (usage.completion_tokens - 1) / (times.at(-1) - times[0]),
    t_first_token: times[0],
    prompt_tokens: usage.prompt_tokens,
    completion_tokens: usage.completion_tokens,
  };
}

const waiting = prompts(job);
const outcomes = [];
while (waiting.length > 0)
  outcomes.push(...(await Promise.allSettled(waiting.splice(0, job.streams).map(timeStream))));
const records = outcomes.slice(job.streams).flatMap(({ value }) => value ?? []);
writeJsonLines(join(job.folder, "sdk.jsonl"), records);
