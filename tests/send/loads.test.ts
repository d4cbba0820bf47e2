import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";
import { runBriefly } from "../helpers/runs.js";

/** Holds each request for `ms`, and counts how many it has at once. */
async function holdingServer(ms) {
  const seen = { open: 0, most: 0 };
  const server = await mockServer(async (reply) => {
    seen.most = Math.max(seen.most, ++seen.open);
    await sleep(ms);
    seen.open--;
    reply.end(WHOLE_STREAM);
  });
  return { ...server, seen };
}

const bySend = (lines) => lines.toSorted((a, b) => a.stream_index - b.stream_index);

test("waves repeat until the duration is over, each after the last has ended", async () => {
  const { url } = await holdingServer(20);
  const { streams, rounds } = await runBriefly({ backend: "openai", url, concurrency: 3, duration_s: 1 });
  const lines = bySend(streams);
  expect(rounds).toMatchObject([{ streams: lines.length }]);
  expect(lines.length).toBeGreaterThan(3);
  for (const [at, line] of lines.entries()) {
    expect(line).toMatchObject({ stream_index: at, wave: Math.floor(at / 3), round_size: 3 });
    for (const earlier of lines.filter(({ wave }) => wave < line.wave))
      expect(earlier.t_end).toBeLessThan(line.t_send);
  }
});

test("closed keeps N in flight, stops sending on time, and drains", async () => {
  const { url, seen } = await holdingServer(50);
  const { streams } = await runBriefly({
    backend: "openai",
    url,
    load: "closed",
    concurrency: 4,
    duration_s: 1,
  });
  const lines = bySend(streams);
  expect(seen.most).toBe(4);
  expect(lines.length).toBeGreaterThan(4);
  expect(lines.every((line) => line.ok && line.wave === null)).toBe(true);
  expect(lines.at(-1).t_send - lines[0].t_send).toBeLessThan(1.1);
});

test("a rate is kept whatever the server does, and no send is early", async () => {
  const held = [];
  const { url } = await mockServer((reply) => {
    if (held.push(reply) === 8) for (const one of held) one.end(WHOLE_STREAM);
  });
  const lines = bySend(
    (await runBriefly({ backend: "openai", url, load: "constant", rate: 10, duration_s: 0.8 })).streams,
  );
  expect(lines).toHaveLength(8);
  for (const [at, line] of lines.entries()) {
    expect(line).toMatchObject({ ok: true, concurrency: null, rate: 10 });
    expect(line.t_scheduled - lines[0].t_scheduled).toBeCloseTo(at / 10, 6);
    expect(line.t_send).toBeGreaterThanOrEqual(line.t_scheduled);
  }
});

test("every arm gets the same Poisson arrivals, which the seed decides", async () => {
  const { url } = await mockServer();
  const offsets = async (plan_seed) => {
    const { streams } = await runBriefly({
      backend: "openai",
      url,
      model: ["a", "b"],
      load: "poisson",
      rate: 60,
      duration_s: 0.3,
      plan_seed,
    });
    return ["a", "b"].map((model) => {
      const times = streams.filter((line) => line.model === model).map((line) => line.t_scheduled);
      return times.map((time) => (time - Math.min(...times)).toFixed(5)).sort();
    });
  };
  const [[a, b], [other]] = [await offsets(1), await offsets(2)];
  expect(a).toEqual(b);
  expect(a).not.toEqual(other);
});

test("a long round stops early when its server dies", async () => {
  const server = await mockServer((reply, _request, index) =>
    index < 6 ? reply.end(WHOLE_STREAM) : server.close(),
  );
  const config = {
    backend: "openai",
    url: server.url,
    load: "closed",
    concurrency: [2],
    duration_s: 3600,
    repeats: 3,
  };
  const { rounds, result } = await runBriefly(config);
  expect(rounds).toMatchObject([{ server_lost: true }]);
  expect(result).toMatchObject({ status: "incomplete", not_run: [{ rounds: 3 }] });
});
