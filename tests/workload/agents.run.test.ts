import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { sum } from "simple-statistics";
import { describe, expect, test } from "vitest";
import { formatSummary, summarize, verify } from "../../lib/index.js";
import { groupBy } from "../../lib/util/collections.js";
import { SESSION_FORMATS } from "../../lib/workload/session-formats.js";
import { readSessionsFile } from "../../lib/workload/sessions-file.js";
import { needSharedData, SHARED_DATA, tempFolder } from "../helpers/cli.js";
import { wholeLines } from "../helpers/kills.js";
import { proxyTo } from "../helpers/proxy.js";
import { firstCell, jsonl, writeFile } from "../helpers/results.js";
import { eventually, readRun, runBriefly, simulator, startRun } from "../helpers/runs.js";

const shared = (name) => join(SHARED_DATA, "agents", name);
const FAST = { prefill_tok_s: 1e7, decode_tok_s: 50_000, tokens_per_chunk: 16 };
const read = async (path) => [...(await readSessionsFile(path, SESSION_FORMATS, () => {})).sessions];

async function replay(config, sim) {
  const proxy = await proxyTo((await simulator({ ...FAST, ...sim })).url);
  const run = await runBriefly({
    backend: "vllm",
    url: proxy.url,
    prompt: null,
    max_tokens: null,
    ...config,
  });
  return Object.assign(run, {
    proxy,
    sessions: groupBy(
      run.streams.toSorted((a, b) => a.t_send - b.t_send),
      (line) => line.session_id,
    ),
  });
}

const ids = (from, count) => Array.from({ length: count }, (_, at) => from + at);
const request = (t, hash_ids, more) => ({
  t,
  type: "n",
  in: 64 * hash_ids.length + 10,
  out: 8,
  hash_ids,
  api_time: 0.5,
  ...more,
});
/** Each of its turns adds two blocks. */
const agent = (id, turns, think_time = 0.05) => ({
  id,
  block_size: 64,
  requests: ids(0, turns).map((at) => request(at, ids(0, 4 + 2 * at), { think_time })),
});
const fileOf = (...sessions) => writeFile(jsonl(sessions), "sessions.jsonl");

describe("the shared files", () => {
  test.for([
    ["weka-session.json", 29, 1_952_325, 18_822, 0.8834],
    ["tracelab-rounds.jsonl", 10, 418_193, 9423, 0.8845],
  ])("%s delivers its known values", async ([name, requests, input, output, share], context) => {
    needSharedData(context);
    const { out } = await replay({ sessions_file: shared(name), max_pause_s: 0, repeats: 2 });
    const { cells, findings } = await summarize(out);
    const [{ ok, delivery, cache_hit_share, sessions }] = cells;
    expect([ok, delivery.prompt_tokens.delivered, delivery.output_tokens.delivered]).toEqual(
      [requests, input, output].map((each) => 2 * each),
    );
    expect(delivery.cache_hit_ceiling).toBeCloseTo(share, 3);
    expect(Math.abs(cache_hit_share - share)).toBeLessThan(0.002);
    expect(sessions.count).toBe(2);
    expect(findings.map(({ code }) => code)).not.toContain("prefix_cache");
  });

  test("MLPerf's is sent with its tools, reasoning and calls", async (context) => {
    needSharedData(context);
    const { out, streams, proxy } = await replay({
      sessions_file: shared("mlperf-agentic.jsonl"),
      speedup: 10,
    });
    const { body } = proxy.requests.findLast(({ generates }) => generates);
    const rows = readFileSync(shared("mlperf-agentic.jsonl"), "utf8")
      .trim()
      .split("\n")
      .map(JSON.parse)
      .slice(0, -1);
    const [calls, results] = [
      rows.flatMap((row) => row.tool_calls ?? []),
      rows.flatMap((row) => row.tool_results ?? []),
    ];
    expect(body).toMatchObject({ tools: rows[0].tools, max_tokens: 1024 });
    expect(body.messages.flatMap((each) => each.tool_calls ?? [])).toEqual(calls);
    expect(body.messages.filter(({ role }) => role === "tool")).toMatchObject(results);
    expect(body.messages.flatMap((each) => each.reasoning_content ?? [])).toEqual(
      rows.flatMap((row) => row.reasoning_content || []),
    );
    expect(streams).toHaveLength(27);
    expect(sum(streams.map((line) => line.think_time_s))).toBeCloseTo(0.6661, 4);
    expect(Math.abs((await firstCell(out)).cache_hit_share - 0.943)).toBeLessThan(0.01);
  });

  test("Weka's two dialects give the same session", async (context) => {
    needSharedData(context);
    const original = JSON.parse(readFileSync(shared("weka-session.json"), "utf8"));
    const requests = original.requests.map((entry) => {
      const t = entry.t - entry.duration_ms / 1000;
      return entry.requests
        ? { ...entry, t, requests: entry.requests.map((each) => ({ ...each, t: t + each.t })) }
        : entry;
    });
    const [[own], [other]] = await Promise.all(
      [original, { ...original, requests }].map((each) => read(fileOf(each))),
    );
    expect(other).toEqual(own);
    // Both sub-agents follow the 16th request. The last waits for them, and then for what is left of its 108 s.
    expect([16, 21, 28].map((at) => [own.turns[at].after, Math.round(own.turns[at].pauseS)])).toEqual([
      [[15], 1],
      [[15], 1],
      [[15, 20, 27], 32],
    ]);
  });

  test("TraceLab's pauses run from a reply's last event to the next input", async (context) => {
    needSharedData(context);
    const [{ turns }] = await read(shared("tracelab-rounds.jsonl"));
    expect(turns.slice(0, 6).map(({ pauseS }) => pauseS.toFixed(2))).toEqual([
      "0.00",
      "19.29",
      "12.69",
      "21.47",
      "0.14",
      "19.91",
    ]);
  });
});

test("sub-agents run side by side in their parent's place, and it waits for all but those in the background", async () => {
  const sub = (from, status, out) => ({
    ...{ t: 5, type: "subagent", status, duration_ms: status === "completed" ? 4000 : null },
    requests: [request(0, ids(from, 3), { out }), request(1, ids(from, 5), { out, think_time: 0 })],
  });
  const requests = [
    request(0, ids(0, 4)),
    sub(100, "completed", 40),
    sub(200, "completed", 80),
    sub(300, "async_launched", 400),
    request(6, ids(0, 6)),
  ];
  const session = { id: "a", block_size: 64, requests };
  const { sessions } = await replay(
    { sessions_file: fileOf(session, session), max_pause_s: 0 },
    { decode_tok_s: 1000 },
  );
  const [first, second] = sessions.map((lines) => lines.toSorted((a, b) => a.turn - b.turn));
  expect(first[3].t_send).toBeLessThan(first[2].t_end);
  expect(first[7].t_send).toBeGreaterThan(Math.max(first[2].t_end, first[4].t_end));
  expect(first[7].t_end).toBeLessThan(first[6].t_end);
  expect(second[0].t_send).toBeGreaterThan(first[6].t_end);
});

test("compaction and edits are replayed, alike in every arm and new in every replay", async () => {
  const requests = [
    ids(0, 20),
    [...ids(0, 10), ...ids(50, 12)],
    [...ids(0, 2), ...ids(80, 3)],
    ids(0, 22),
  ].map((own, at) => request(at, own));
  const sessions_file = fileOf({ id: "a", block_size: 64, requests });
  const { sessions, proxy } = await replay({
    sessions_file,
    max_pause_s: 0,
    endpoint: "chat",
    temperature: [0, 1],
  });
  for (const lines of sessions) {
    expect(lines.map((line) => line.cacheable_tokens)).toEqual([0, 640, 128, expect.closeTo(1280, -1.5)]);
    for (const line of lines) expect(Math.abs(line.cached_tokens - line.cacheable_tokens)).toBeLessThan(48);
  }
  const sent = proxy.requests.filter(({ body }) => body?.max_tokens === 8).map(({ body }) => body.messages);
  const texts = sent.map((messages) => messages.at(-1).content.replace(/^\(.*\)/, ""));
  expect(texts).toHaveLength(8);
  expect(texts.slice(0, 4)).toEqual(texts.slice(4));
});

test("the whole file goes through the live sessions, with its pauses kept or cut", async () => {
  const folder = join(tempFolder(), "traces");
  mkdirSync(folder);
  for (const at of ids(0, 5))
    writeFileSync(
      join(folder, `${at}.json`),
      JSON.stringify(agent(`s${at}`, 3, at === 0 ? 9 : 0.1), null, 2),
    );
  const { out, sessions } = await replay({ sessions_file: folder, concurrency: 2, max_pause_s: 0.2 });
  expect(sessions.map((lines) => [lines[0].prompt_id, lines.length])).toEqual(
    ids(0, 5).map((at) => [`s${at}`, 3]),
  );
  for (const lines of sessions) {
    const { t_send } = lines[0];
    expect(
      sessions.filter((own) => own[0].t_send <= t_send && t_send < own[2].t_end).length,
    ).toBeLessThanOrEqual(2);
    expect(lines[1].t_send - lines[0].t_end).toBeGreaterThanOrEqual(lines[0].prompt_id === "s0" ? 0.2 : 0.1);
  }
  const summary = await summarize(out);
  const [{ sessions: figures, delivery }] = summary.cells;
  const all = sessions.flat();
  expect(figures).toMatchObject({ count: 5, task_s: { count: 5 } });
  expect(figures.task_s.max).toBeCloseTo(
    Math.max(...sessions.map((own) => own[2].t_last_token - own[0].t_send)),
  );
  expect(figures.user_tok_s).toBeCloseTo(120 / sum(all.map((line) => line.total_s)));
  expect(delivery.sessions).toMatchObject({ started: 5, pauses_cut: 2, pause_cut_s: 17.6 });
  expect(formatSummary(summary).replace(/\s+/g, " ")).toContain("2 pauses cut to 0.2 s, by 17.6 s in all");
});

test("under duration_s, sessions are joined at the same depths in every arm, filled, and cut off", async () => {
  const config = { sessions_file: fileOf(agent("a", 200), agent("b", 200)), concurrency: 4, duration_s: 0.5 };
  const { out, streams, sessions, rounds } = await replay({ ...config, temperature: [0, 1], plan_seed: 1 });
  const depths = groupBy(sessions, ([first]) => first.arm).map((own) =>
    own.map(([first]) => first.turn).sort(),
  );
  expect(depths[0]).toEqual(depths[1]);
  expect(new Set(depths[0]).size).toBe(4);
  for (const [first] of sessions) expect(first.prompt_tokens - first.cached_tokens).toBeLessThan(200);
  for (const line of streams)
    expect(line.t_send - rounds.find(({ arm }) => arm === line.arm).t_start).toBeLessThan(0.6);
  const { cells, findings } = await summarize(out);
  expect(cells[0]).toMatchObject({
    rounds: 1,
    sessions: { count: 0, task_s: null, user_tok_s: expect.any(Number) },
  });
  expect(findings.map(({ code }) => code)).not.toContain("prefix_cache");
  expect((await firstCell(join(out, "streams.jsonl"))).streams).toBe(cells[0].streams);
});

test("a round whose agents all pause past the deadline still lasts until then", async () => {
  const { out, streams } = await replay({ sessions_file: fileOf(agent("a", 50, 600)), duration_s: 0.5 });
  expect(streams).toHaveLength(1);
  expect((await firstCell(out)).output_tok_s).toBeCloseTo(8 / 0.5);
});

test("a pause that Weka counts over requests without a time is that since the last", async () => {
  const requests = [0, 100, 110].map((t) =>
    request(t, [1], { api_time: t === 0 ? 2 : undefined, think_time: Math.max(0, t - 2) }),
  );
  const [{ turns }] = await read(fileOf({ id: "a", block_size: 64, requests }));
  expect(turns.map(({ pauseS }) => pauseS)).toEqual([0, 98, 10]);
});

test("a concurrency that the file's sessions did not hold shows no capacity", async () => {
  const sessions_file = fileOf(agent("a", 20, 0), agent("b", 2, 0), agent("c", 2, 0));
  const { out } = await replay({ sessions_file, concurrency: [1, 3], slo: { ttft_ms: 10_000 } });
  const { cells, goodput } = await summarize(out);
  expect(cells.map(({ findings }) => findings.some(({ code }) => code === "sessions_drained"))).toEqual([
    false,
    true,
  ]);
  expect(goodput.capacity).toMatchObject([
    { highest_concurrency: 1, loads: [{ outcome: "met" }, { outcome: "void" }] },
  ]);
});

test("a session goes on past a failure, and then no table has the time of a task", async () => {
  const sessions_file = fileOf(...ids(0, 6).map((at) => agent(`s${at}`, 4, 0)));
  const { out, sessions } = await replay(
    { sessions_file, concurrency: 2 },
    { fault: "http_error", fault_rate: 0.15, fault_after: 2 },
  );
  const whole = sessions.filter((lines) => lines.every(({ ok }) => ok)).length;
  expect([sessions.map(({ length }) => length), whole > 0 && whole < 6]).toEqual([Array(6).fill(4), true]);
  const summary = await summarize(out);
  expect(summary.cells[0]).toMatchObject({
    sessions: { count: whole, task_s: { count: whole } },
    intervals: { task_s: null },
  });
  expect(formatSummary(summary)).not.toContain("task");
});

test("a session that does not fit is counted and misses the SLO, until length_scale fits it", async () => {
  const config = {
    sessions_file: fileOf(agent("short", 2, 0), agent("long", 8, 0)),
    slo: { ttft_ms: 10_000 },
  };
  const { out, warnings } = await replay(config, { context_length: 600 });
  expect(warnings.join()).toContain("1 of the file's 2 sessions cannot fit the context of 600 tokens");
  expect(await firstCell(out)).toMatchObject({
    ...{
      goodput: { share: 0.2 },
      sessions: { count: 1 },
      delivery: { requests_skipped: 8, sessions: { skipped: 1 } },
    },
    findings: expect.arrayContaining([expect.objectContaining({ code: "requests_skipped" })]),
  });
  const part = await replay({ ...config, requests: 1 }, { context_length: 600 });
  expect((await firstCell(part.out)).goodput.share).toBe(0.2);
  const scaled = await replay({ ...config, length_scale: 0.5 }, { context_length: 600 });
  expect(scaled.streams.find(({ turn }) => turn === 7)).toMatchObject({
    prompt_tokens: 581,
    completion_tokens: 4,
  });
  await expect(replay(config, { context_length: 300 })).rejects.toThrow("2 of the file's 2 sessions");
});

test("a killed run of sessions resumes, unless the file has changed", async () => {
  const cwd = tempFolder();
  const config = {
    backend: "vllm",
    url: (await simulator(FAST)).url,
    prompt: null,
    concurrency: 2,
    repeats: 3,
  };
  const sessions_file = fileOf(agent("a", 6), agent("b", 6));
  const runner = startRun(cwd, { ...config, sessions_file, repeats: 500 });
  await eventually(() => expect(wholeLines(join(cwd, "run/streams.jsonl")).length).toBeGreaterThan(14));
  runner.kill("SIGKILL");
  await runner;
  const repeats = readRun(join(cwd, "run")).rounds.length + 1;
  expect((await startRun(cwd, { ...config, sessions_file: fileOf(agent("a", 5)) })).stderr).toContain(
    "sessions_file",
  );
  expect((await startRun(cwd, { ...config, sessions_file, repeats })).exitCode).toBe(0);
  expect((await firstCell(join(cwd, "run"))).sessions.count).toBe(2 * repeats);
  expect(await verify(join(cwd, "run"))).toMatchObject([{ problems: [] }]);
});

test.each([
  [[{ prompt: "Hi" }], 's.jsonl:1: this is no row of a session, as its keys are "prompt"'],
  [
    [{ ...agent("a", 1), requests: [{ t: 0, in: "many", out: 1 }] }],
    's.jsonl:1: "in" must be a count of tokens',
  ],
  [
    ["a", "b", "a"].map((conversation_id, turn) => ({ conversation_id, turn, role: "user", content: "Hi" })),
    "s.jsonl:3: this session's rows have others",
  ],
  [
    [{ conversation_id: "a", turn: 1, role: "user", content: "Hi", delay_seconds: "n/a" }],
    's.jsonl:1: "delay_seconds" must be a number',
  ],
  [[], "it holds no session"],
])("a faulty file is refused by its line, case %#", (rows, message) =>
  expect(read(writeFile(jsonl(rows), "s.jsonl"))).rejects.toThrow(message),
);

describe("without a file", () => {
  test("a long shared prefix and a little more each turn needs three settings", async () => {
    const config = {
      shared_prefix_length: 2000,
      shared_prefixes: 3,
      turn_length: 100,
      turns: 3,
      think_time_s: "0.01..0.05",
    };
    const { out, sessions, streams } = await replay({
      ...config,
      max_tokens: 10,
      concurrency: 2,
      repeats: 3,
      warmup: 1,
    });
    for (const lines of sessions) {
      expect(lines.map((line) => line.prompt_tokens)).toEqual([2100, 2210, 2320]);
      expect(lines[0].cached_tokens).toBeGreaterThan(1980);
      expect(lines[2].t_send - lines[1].t_end).toBeGreaterThanOrEqual(lines[2].think_time_s);
    }
    const pauses = streams.filter(({ turn }) => turn > 0).map((line) => line.think_time_s);
    expect([new Set(pauses).size, Math.min(...pauses) >= 0.01, Math.max(...pauses) <= 0.05]).toEqual([
      12,
      true,
      true,
    ]);
    expect(await firstCell(out)).toMatchObject({
      think_time_s: null,
      think_time_s_range: "0.01..0.05",
      turn_length: 100,
      sessions: { count: 6 },
    });
  });

  test("shared prefixes are taken in turn", async () => {
    const { streams } = await replay({
      shared_prefix_length: 500,
      shared_prefixes: 3,
      max_tokens: 2,
      repeats: 5,
    });
    expect(streams.map((line) => line.cached_tokens > 480).slice(1)).toEqual([false, false, true, true]);
  });

  test.each([
    { load: "closed", concurrency: 3 },
    { load: "wave", concurrency: 4 },
    { load: "poisson", rate: 100 },
    { load: "closed", concurrency: 2, turns: 3 },
  ])("requests ends a round of %j", async (load) => {
    const { out, streams } = await replay({
      ...load,
      requests: 10,
      prompt_length: 64,
      max_tokens: 4,
      repeats: 2,
    });
    expect(await firstCell(join(out, "streams.jsonl"))).toMatchObject({ requests: 10, rounds: 2, ok: 20 });
    if (!load.turns)
      expect(streams.map((line) => Number(line.prompt_id)).sort((a, b) => a - b)).toEqual(ids(0, 20));
  });
});
