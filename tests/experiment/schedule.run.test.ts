import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { check, compare, dryRun, formatSummary, report, summarize, verify } from "../../lib/index.js";
import { tempFolder } from "../helpers/cli.js";
import { cardsIn, managedServer } from "../helpers/managed.js";
import { mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";
import { waves, writeFile } from "../helpers/results.js";
import { BRIEF, runBriefly, simulator, useStateIn } from "../helpers/runs.js";

// A stream that has to wait for a slot waits 0.4 s. Margins are ratios, so a TTFT near 0 would swing with every hiccup.
const SLOTS = { slots: 3, ttft_ms: 80, decode_tok_s: 25 };
const SEARCH = {
  backend: "sim",
  search: "concurrency",
  slo: { ttft_ms: 300 },
  max_tokens: 9,
  // Of three rounds, one that a busy machine delays by 50 ms would leave its load undecided.
  max_repeats: 10,
};
const idsOf = (rounds) => rounds.map(({ arm, cell, repeat }) => `${arm} ${cell} ${repeat}`);

function stoppingAfter(count) {
  const stopper = new AbortController();
  let rounds = 0;
  return {
    signal: stopper.signal,
    onProgress: ({ step }) => step === "measuring" && ++rounds > count && stopper.abort(),
  };
}

test("a search that is stopped again and again ends in its answer, with each decision written down", async () => {
  const [folder, { url }] = [tempFolder(), await simulator(SLOTS)];
  const first = await runBriefly({ ...SEARCH, url }, { folder, ...stoppingAfter(3) });
  expect(first.result.not_run).toHaveLength(1);
  const midway = await summarize(first.out);
  expect(midway.searches).toMatchObject([{ status: "unfinished", best: null }]);
  expect(midway.findings.map(({ code }) => code)).toContain("incomplete");
  await expect(runBriefly({ ...SEARCH, url, slo: { ttft_ms: 900 } }, { folder })).rejects.toThrow(
    /search was .*"ttft_ms":300/,
  );
  await runBriefly({ ...SEARCH, url }, { folder, ...stoppingAfter(7) });

  const { out, result, rounds, run } = await runBriefly({ ...SEARCH, url }, { folder });
  expect(result).toMatchObject({ status: "complete", not_run: [] });
  expect(new Set(idsOf(rounds)).size).toBe(rounds.length);
  expect(rounds.every(({ reason }) => /^(bracket|narrow|confirm): \w/.test(reason))).toBe(true);
  expect(run.searches[0].decisions.flatMap((decision) => decision.rounds)).toHaveLength(rounds.length);
  expect(await verify(out)).toMatchObject([{ problems: [] }]);
  const summary = await summarize(out);
  expect(summary.searches).toMatchObject([
    { arm: "sim", over: "concurrency", best: 3, lowest_failed: 4, status: "borderline" },
  ]);
  // Its few rounds hold too few streams for the table to show the SLO.
  expect(summary.cells.find(({ concurrency }) => concurrency === 3).goodput.shown).toBe(false);
  expect(summary.goodput).toBeNull();
  expect(summary.findings.map(({ code }) => code)).not.toContain("incomplete");
  const { figures, html } = await report(out);
  expect(figures[0].id).toBe("search-1-ttft_p95_ms");
  expect(html).toContain("concurrency 3 meets it");

  // Nothing is left to do, and a round that is deleted is all that is redone.
  expect((await runBriefly({ ...SEARCH, url }, { folder })).rounds).toEqual(rounds);
  const path = join(out, "rounds.jsonl");
  writeFileSync(path, readFileSync(path, "utf8").replace(/.*\n$/, ""));
  expect(idsOf((await runBriefly({ ...SEARCH, url }, { folder })).rounds)).toEqual(idsOf(rounds));
  expect(await verify(out)).toMatchObject([{ problems: [] }]);
});

test("a search that is stopped among its short rounds resumes, and keeps them out of its answers", async () => {
  const [folder, { url }] = [tempFolder(), await simulator(SLOTS)];
  const config = { ...SEARCH, url, load: "closed", duration_s: 0.4 };
  await runBriefly(config, { folder, ...stoppingAfter(2) });
  const { out, result, rounds } = await runBriefly(config, { folder });
  expect(result).toMatchObject({ status: "complete", not_run: [] });
  expect(new Set(idsOf(rounds)).size).toBe(rounds.length);
  expect(await verify(out)).toMatchObject([{ problems: [] }]);
  const summary = await summarize(out, { slo: SEARCH.slo });
  // Whether its rounds confirm 3 hangs on this machine's noise.
  expect(summary.searches).toMatchObject([{ lowest_failed: 4 }]);
  expect(summary.searches[0].probes.findLast(({ meets_slo }) => meets_slo).level).toBe(3);
  expect(summary.searches[0].probes.filter(({ short }) => short).length).toBeGreaterThan(1);
  expect(new Set(summary.cells.map(({ duration_s }) => duration_s))).toEqual(new Set([0.4]));
  expect(summary.findings.map(({ code }) => code)).not.toContain("incomplete");
  expect(summary.goodput.capacity).toMatchObject([{ highest_concurrency: 3 }]);
  expect((await report(out)).methods).toMatch(/for 0\.4 s a round.*Shorter rounds/);
  const { methods } = await report([out, writeFile(waves({ arm: "other" }))], { only: "other" });
  expect(methods).toContain(`covers only 1 of the ${summary.cells.length + 1} cells`);
});

test("a cap search that none can win sets no cap, and bounds outside the card's are refused first", async () => {
  const folder = tempFolder();
  const cards = await cardsIn(folder, { limit_w: 150 });
  const config = {
    ...(await managedServer({ decode_tok_s: 100 }, cards.folder)),
    ...{ backend: "vllm", nvidia_smi: cards.nvidia_smi, telemetry_hz: 10, settle_s: 0, max_tokens: 80 },
  };
  await expect(
    runBriefly({ ...config, search: { over: "power_cap_w", from: 50 } }, { folder }),
  ).rejects.toThrow(/Use 100 to 450 W/);
  const { out, rounds } = await runBriefly(
    { ...config, search: { over: "power_cap_w", from: "50%" } },
    { folder },
  );
  expect(rounds.map(({ power_cap_w }) => power_cap_w)).toEqual([null, null]);
  expect((await summarize(out)).searches).toMatchObject([
    { from: 225, status: expect.stringMatching(/cannot_bind|no_energy/) },
  ]);
  expect(await cards.limits()).toEqual([150]);
});

test("max_repeats ends a precision that cannot be had, says so, and can be raised", async () => {
  const [folder, { url }] = [tempFolder(), await simulator()];
  const config = { backend: "sim", url, precision: "0.001%", max_repeats: 6 };
  await runBriefly(config, { folder, ...stoppingAfter(4) });
  const { out, rounds, streams } = await runBriefly(config, { folder });
  expect(rounds.map(({ repeat, reason }) => [repeat, reason !== null])).toEqual(
    [0, 1, 2, 3, 4, 5].map((at) => [at, at > 2]),
  );
  expect(streams.at(-1)).toMatchObject({ precision: 0.00001, first_stage: 3, start_turn: null });
  expect(formatSummary(await summarize(out)).replace(/\s+/g, " ")).toMatch(
    /max_repeats ended sim at 6 rounds: .* is (±|within a factor of)/,
  );
  expect((await runBriefly({ ...config, max_repeats: 8 }, { folder })).rounds).toHaveLength(8);
  expect(await verify(out)).toMatchObject([{ problems: [] }]);
});

test("server_starts starts each server anew for each of its turns", async () => {
  const arms = ["a", "b"].map((arm, seed) => ({ arm, sim: { seed, ttft_ms: 1 } }));
  const { rounds, streams, out } = await runBriefly({ backend: "sim", server_starts: 3, repeats: 4, arms });
  expect(rounds.map(({ arm }) => arm).join("")).toBe("aabbbaab");
  expect(streams.map(({ start_turn }) => start_turn).join("")).toBe("00001122");
  expect(new Set(rounds.map(({ server_start_id }) => server_start_id)).size).toBe(6);
  expect((await report(out)).methods).toMatch(/3 server starts.*one value a server start/);
});

test("the dry run and check give a search's bounds and its most rounds", async () => {
  useStateIn(tempFolder());
  const caps = { ...BRIEF, backend: "sim", telemetry_hz: 10, repeats: 5, search: "power_cap_w" };
  expect((await dryRun(caps)).join("\n")).toContain(
    "from the card's least limit to what the card reaches when left alone, in at most 56 rounds",
  );
  const { questions, problems, estimate } = await check(caps, { out: tempFolder() });
  expect([problems, questions]).toEqual([[], [expect.stringContaining("5% slowdown, from 100 W to")]]);
  expect(estimate.most_s).toBeGreaterThan(estimate.least_s);
  const loads = await dryRun({ ...BRIEF, ...SEARCH, search: { over: "concurrency", to: 64 } });
  expect(loads).toContain(
    "Search of sim: the highest concurrency with TTFT ≤ 300 ms, from concurrency 1 to concurrency 64, in at most 60 rounds.",
  );
  expect(await dryRun({ ...BRIEF, backend: "sim", precision: 0.02 })).toContain(
    "Precision ±2% may add rounds to 1 cell, up to 30 a cell.",
  );
});

test("a server that stops serving altogether leaves a search unfinished, and spoils none of its rounds", async () => {
  let quota = 12;
  const { url } = await mockServer((reply) =>
    quota-- > 0 ? reply.end(WHOLE_STREAM) : reply.writeHead(402).end("quota exceeded"),
  );
  const [folder, search] = [tempFolder(), { over: "concurrency", to: 8 }];
  const config = { ...SEARCH, backend: "openai", url, model: "m", search, slo: { ttft_ms: 1e6 } };
  const { result, out, streams } = await runBriefly(config, { folder });
  expect(result.not_run).toMatchObject([
    { reason: expect.stringMatching(/no longer serves.*quota exceeded/) },
  ]);
  expect(streams.map(({ ok }) => ok)).toEqual(new Array(7).fill(true));
  expect((await summarize(out)).searches).toMatchObject([{ status: "unfinished" }]);
  quota = Number.POSITIVE_INFINITY;
  await runBriefly(config, { folder });
  expect((await summarize(out)).searches).toMatchObject([{ status: "nothing_failed", best: 8 }]);
});

test("a search that has begun cannot be resumed from another first load", async () => {
  const [folder, { url }] = [tempFolder(), await simulator()];
  await runBriefly({ ...SEARCH, url }, { folder, ...stoppingAfter(3) });
  for (const concurrency of [2, 3])
    await expect(runBriefly({ ...SEARCH, url, concurrency }, { folder })).rejects.toThrow(
      `the search's first concurrency was 1, and is now ${concurrency}`,
    );
});

test("compare says when the sides' starts did not take turns", async () => {
  const arms = ["a", "b"].map((arm, seed) => ({ arm, sim: { seed, ttft_ms: 1 } }));
  const config = { backend: "sim", server_starts: 2, repeats: 2, arms };
  const notesOf = async ({ out }) => JSON.stringify((await compare(out, { baseline: "a" })).cells[0].notes);
  expect(await notesOf(await runBriefly(config))).not.toContain("not_in_turns");
  const folder = tempFolder();
  await runBriefly(config, { folder, only: "a" });
  expect(await notesOf(await runBriefly(config, { folder, only: "b" }))).toContain("not_in_turns");
});
