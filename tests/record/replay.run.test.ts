import { split } from "shlex";
import { sum } from "simple-statistics";
import { expect, test } from "vitest";
import { groupBy } from "../../lib/util/collections.js";
import { streambench } from "../helpers/cli.js";
import { chatClient, prose, recorder, withTimeStamp } from "../helpers/recording.js";
import { firstCell } from "../helpers/results.js";
import { readRun, simulator } from "../helpers/runs.js";

const FAST = { prefill_tok_s: 1e6, decode_tok_s: 20_000, tokens_per_chunk: 8 };

/** Clients with one system prompt, which take turns. */
async function recorded(sim, { clients = 1, ...client } = {}) {
  const recording = await recorder((await simulator({ ...FAST, ...sim })).url);
  const all = Array.from({ length: clients }, () =>
    chatClient(recording.url, { system: prose(1000, 0), ...client }),
  );
  for (let turn = 0; turn < 6; turn++)
    for (const [at, ask] of all.entries()) await ask(prose(150 + 100 * at + 10 * turn, 1 + turn + 10 * at));
  return { ...recording, said: (await recording.stop()).stdout };
}

test.for([
  ["healthy traffic", {}, "reply_changed"],
  ["a time stamp", { edit: withTimeStamp }, "prompt_changed"],
])("the command that it prints replays %s", async ([, client, cause]) => {
  const { said, cwd, lines } = await recorded({}, { clients: 3, ...client });
  const [tokensIn, tokensOut] = ["prompt_tokens", "completion_tokens"].map((name) =>
    sum(lines().map((line) => line[name])),
  );
  expect(said).toContain(
    `3 sessions with 18 requests: ${tokensIn.toLocaleString("en")} tokens in and ${tokensOut.toLocaleString("en")} out.`,
  );
  // The simulator answers as Ollama too, but counts no cached tokens there.
  const command = split(/To replay it: streambench (.*)/.exec(said)[1].replace("ollama", "vllm"));
  const { exitCode } = await streambench([...command, "--repeats", "1", "--out", "run", "--no-report"], {
    cwd,
  });
  expect(exitCode).toBe(0);

  const sessions = groupBy(readRun(`${cwd}/run`).streams, (line) => line.session_id);
  expect(sessions.map(({ length }) => length)).toEqual([6, 6, 6]);
  const { delivery, cache_misses, findings } = await firstCell(`${cwd}/run`);
  expect(Math.abs(delivery.prompt_tokens.delivered / tokensIn - 1)).toBeLessThan(0.02);
  expect(delivery.output_tokens.delivered).toBe(tokensOut);
  expect(Math.abs(100 * delivery.cache_hit_ceiling - /ceiling is ([\d.]+)%/.exec(said)[1])).toBeLessThan(2);
  expect(cache_misses.by_cause[cause].tokens).toBe(cache_misses.tokens);
  expect(findings.map(({ code }) => code)).not.toContain("prefix_cache");
});

test("the ceiling is never under what the cache served, as where a change lies deep inside a block", async () => {
  let turn = 0;
  const edit = ([system, ...rest]) => [{ ...system, content: `${system.content} ${turn++}` }, ...rest];
  const { said } = await recorded({}, { system: "a ".repeat(250), edit });
  const [, ceiling, served] = /ceiling is ([\d.]+)%.* served ([\d.]+)%\./.exec(said);
  expect(Number(served)).toBeGreaterThan(10);
  expect(ceiling).toBe(served);
});

const rewritten = (messages) =>
  messages.map((each) => (each.role === "assistant" ? { ...each, content: `So: ${each.content}` } : each));
const withNote = (messages) => messages.toSpliced(1, 1, withTimeStamp(messages.slice(1))[0]);

test.for([
  ["nothing", "The cache served all that recurred", {}, { clients: 3 }],
  ["a time stamp", /in message 0, at about token 0\).*\(prompt_changed\)/, {}, { edit: withTimeStamp }],
  ["a later one", /in message 1, at about token 1,0\d\d\).*\(prompt_changed\)/, {}, { edit: withNote }],
  ["a window", "(prompt_changed)", {}, { edit: ([system, ...rest]) => [system, ...rest.slice(-4)] }],
  ["dropped reasoning", "(reply_changed)", { reasoning_tokens: 20 }, {}],
  ["rewritten replies", "(reply_changed)", {}, { edit: rewritten }],
  ["a small cache", "(evicted)", { cache_prompts: 1 }, { clients: 3, system: "Help." }],
  ["no cache", "(not_resumed)", { prefix_cache: false }, {}],
  ["no cache and company", "(not_resumed)", { prefix_cache: false }, { clients: 2 }],
])("of live traffic with %s, it says %s", async ([, words, sim, client]) => {
  const { said } = await recorded(sim, client);
  expect(said).toMatch(words);
  expect(said).not.toContain(" of its ");
});
