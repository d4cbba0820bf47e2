import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { compare, formatSummary, report, summarize } from "../../lib/index.js";
import { seededRandom } from "../../lib/util/random.js";
import { batchedCell } from "../helpers/batching.js";
import { needSharedData, SHARED_DATA } from "../helpers/cli.js";
import {
  armRecord,
  failure,
  findingCodes,
  gaussian,
  runFile,
  waves,
  writePoweredRun,
  writeRun,
} from "../helpers/results.js";

const textOf = (summary) => formatSummary(summary, "table", { color: false }).replace(/\s+/g, " ");

/** Each tile's title, its value, and the arms that it names. */
async function tilesOf(input) {
  const { html } = await report(input);
  return [...html.matchAll(/<div class="tile">(.*?)<div class="remark">(.*?)<\/div>/gs)].map(
    ([, tile, remark]) => ({
      what: /"what">(.*?)</.exec(tile)[1],
      who: [...tile.matchAll(/<\/svg>(.*?)</g)].map(([, name]) => name),
      remark,
    }),
  );
}

describe("a server that sustains 5.3 requests/s", () => {
  const server = {
    prompt: 1024,
    tokens: 256,
    decode_tok_s: 80,
    batch_slowdown: 0.02,
    slots: 128,
    batch_tokens: 2048,
  };
  const random = seededRandom("capacity");
  const at = (rate, more) => batchedCell(random, { server, load: "poisson", rate, duration_s: 30, ...more });

  test("is overloaded at 6 and 7, though rounds of 30 s keep its median TTFT low", async () => {
    const summary = await summarize(
      [2, 4, 6, 7].flatMap((rate) => at(rate)),
      { slo: { ttft_ms: 20_000 } },
    );
    expect(summary.cells[2].ttft_ms.p50).toBeLessThan(500);
    expect(summary.cells.map(({ goodput }) => [goodput.share, goodput.meets_slo])).toEqual([
      [1, true],
      [1, true],
      [1, false],
      [1, false],
    ]);
    const { cells } = summary.findings.find(({ code }) => code === "overloaded");
    expect(cells.map(({ cell }) => cell)).toEqual(["poisson 6", "poisson 7"]);
    expect(summary.goodput.capacity).toMatchObject([{ highest_rate: 4, at_least: false }]);
    expect(textOf(summary)).toContain("Overloaded at 6 requests/s.");
  });

  test.each([16, 40])("is overloaded at %d too, where even the quickest quarter waits", async (rate) => {
    for (const slots of [8, 128, null]) {
      const lines = at(rate, {
        server: { ...server, tokens: 128, batch_slowdown: 0.08, slots },
        duration_s: 10,
        repeats: 2,
      });
      expect(await findingCodes(lines)).toContain("overloaded");
    }
  });

  test("leads nothing there", async () => {
    const roomy = {
      ...server,
      decode_tok_s: 40,
      batch_slowdown: 0,
      prefill_tok_s: 1e5,
      ttft_ms: 5000,
      slots: 256,
    };
    const lines = [...at(6), ...at(6, { arm: "roomy", server: roomy })];
    for (const { who } of await tilesOf(lines)) expect(who).toEqual(["roomy"]);
    const { metrics } = (await compare(lines, { baseline: "roomy" })).cells[0];
    expect(metrics.ttft_ms).toMatchObject({ verdict: "unclear", unclear_because: "overloaded" });
  });
});

test("under a rate, a sweep is judged by what each user gets, and not by the offered load", async () => {
  const random = seededRandom("rate sweep");
  const lines = Object.entries({ 150: 0.45, 250: 0.88, 350: 0.995, 450: 1 }).flatMap(([cap, pace]) =>
    batchedCell(random, {
      ...{ arm: `${cap}W`, power_cap_w: Number(cap), load: "poisson", rate: 2, duration_s: 30 },
      server: { pace, batch_slowdown: 0 },
      schedule: seededRandom,
    }),
  );
  const summary = await summarize(lines);
  expect(summary.cells[0].output_tok_s).toBeGreaterThan(0.95 * summary.cells[3].output_tok_s);
  expect(summary.sweeps).toMatchObject([{ lowest_cap_within_5pct_w: 350, lowest_caps_within_5pct_w: [350] }]);
  expect(textOf(summary)).toContain("350 W is the lowest cap within 5% of the best decode speed and TTFT");
  const { metrics } = (await compare(lines, { baseline: "450W" })).cells[0];
  expect([metrics.output_tok_s.unclear_because, metrics.decode_tok_s.verdict]).toEqual([
    "offered_load",
    "worse",
  ]);
  expect((await tilesOf(lines)).map(({ what }) => what).join()).not.toContain("throughput");
});

describe("unequal work", () => {
  const card = (arm, name) =>
    armRecord(arm, {
      gpus: [
        {
          uuid: arm,
          index: 0,
          name,
          driver_version: null,
          memory_total_mib: null,
          default_limit_w: null,
          simulated: false,
        },
      ],
    });
  const b = (fields) => waves({ arm: "b", speed: 60, ttft: 50, ...fields });
  const CASES = {
    "210 tokens against 256": () => [
      ...waves({ tokens: 256, max_tokens: 256 }),
      ...b({ tokens: 210, max_tokens: 256 }),
    ],
    "a cached arm": () => [...waves({ cached_tokens: 0 }), ...b({ cached_tokens: 1000 })],
    "a shorter prompt": () => [
      ...waves({ prompt_length: null }),
      ...b({ prompt_length: null, prompt_tokens: 500 }),
    ],
    "an H100 against an A100": () =>
      writeRun({
        streams: [...waves(), ...b()],
        run: runFile({ arms: [card("a", "A100"), card("b", "H100")] }),
      }),
  };

  test.each(Object.entries(CASES))("%s is found, and the arm is not called better", async (name, input) => {
    expect(await findingCodes(input())).toContain("unequal_work");
    const [cell] = (await compare(input(), { baseline: "a" })).cells;
    expect(cell.metrics.ttft_ms).toMatchObject({ verdict: "unclear", unclear_because: "unequal_work" });
    expect(cell).toMatchObject({ inconclusive: true, notes: [{ code: "unequal_work" }] });
    const tiles = (await tilesOf(input())).filter(
      ({ what }) => name !== "a shorter prompt" || !what.includes("decode"),
    );
    expect(tiles.flatMap(({ who }) => who)).not.toContain("b");
  });

  test("smaller tokens win nothing: 315 characters a second do not beat 369", async () => {
    const model = (name, size) => ({ model: name, served_model: name, text_chars: Math.round(101 * size) });
    const lines = [
      ...waves({ speed: 82, ...model("wide", 4.5) }),
      ...waves({ arm: "b", speed: 90, ...model("narrow", 3.5) }),
    ];
    const { cells, findings } = await summarize(lines);
    expect(cells.map(({ decode_chars_s }) => Math.round(decode_chars_s.p50))).toEqual([369, 315]);
    expect(cells[0].chars_per_s).toBeCloseTo((4 * 455) / (0.1 + 100 / 82), 6);
    expect(findings.map(({ code }) => code)).toEqual(["unequal_work"]);
    expect((await compare(lines, { baseline: "a" })).cells[0].metrics).toMatchObject({
      decode_tok_s: { verdict: "unclear" },
      output_tok_s: { verdict: "unclear" },
      chars_per_s: { verdict: "worse" },
      ttft_ms: { ratio: 1 },
    });
    const speeds = (await tilesOf(lines)).filter(({ what }) => !what.includes("first token"));
    expect(speeds).toMatchObject(
      [1, 2].map(() => ({ what: expect.stringContaining("characters"), who: ["a"] })),
    );
  });

  test("a loss that a few more tokens cannot explain is still a regression", async () => {
    const { regressions } = await compare(waves({ tokens: 94 }), waves({ speed: 33 }));
    expect(regressions).toBe(1);
  });

  test("the arm with the longest answers does not lead by default", async () => {
    const slow = waves({ arm: "slow", tokens: 108, max_tokens: 108, speed: 5, ttft: 1000 });
    expect(
      (await tilesOf([...waves({ max_tokens: 108 }), ...b({ max_tokens: 108 }), ...slow])).flatMap(
        ({ who }) => who,
      ),
    ).toEqual([]);
  });

  test("one broken arm does not keep the others from leading", async () => {
    const lines = [...waves(), ...b(), ...waves({ arm: "c", tokens: 2, ttft: 5, finish_reason: "stop" })];
    for (const { who } of await tilesOf(lines)) expect(who).toEqual(["b"]);
  });

  test.each([
    ["an end token more", { tokens: 102 }],
    ["a cached chat template", { cached_tokens: 30 }],
    ["wordier text from the same model", { text_chars: 440 }],
  ])("%s is equal work", async (_, fields) => {
    expect(
      await findingCodes([...waves({ cached_tokens: 0 }), ...b({ cached_tokens: 0, ...fields })]),
    ).toEqual([]);
  });
});

test("one failure in 320 does not give the tile to an arm ten times slower", async () => {
  const size = { concurrency: 64, repeats: 5 };
  const fast = waves({
    ...size,
    arm: "fast",
    speed: 500,
    ttft: 10,
    each: (index, repeat) => (index + repeat ? {} : failure()),
  });
  const tiles = await tilesOf([...waves(size), ...fast]);
  expect(tiles).toMatchObject(
    [1, 2, 3].map(() => ({
      who: ["fast"],
      remark: expect.stringContaining("It failed in 1 of 320 streams."),
    })),
  );
});

test("nor does one in 12, which may be chance", async () => {
  const fast = waves({
    arm: "fast",
    speed: 500,
    ttft: 10,
    each: (index, repeat) => (index + repeat ? {} : failure()),
  });
  expect((await tilesOf([...waves(), ...fast])).flatMap(({ who }) => who)).toEqual(["fast", "fast", "fast"]);
});

describe("sweeps", () => {
  /** `curve` holds [cap, tok/s, draw]. The caps take turns, and `noise` is that of a round's speed. */
  function sweep(curve, { noise = 0.01, seed = 0, repeats = 5, fields } = {}) {
    const normal = gaussian(seededRandom("sweep", seed));
    const streams = curve.flatMap(([cap, speed]) =>
      waves({
        ...{
          arm: `${cap}W`,
          power_cap_w: cap,
          concurrency: 1,
          repeats,
          ttft: 400,
          tokens: 21,
          max_tokens: 21,
          ...fields,
        },
        each: (_, repeat) => ({
          speed: speed * Math.exp(noise * normal()),
          at: 1e4 * (repeat + 1) + 10 * cap,
        }),
      }),
    );
    return writePoweredRun(streams, (seconds, { arm }) => {
      const [cap, , draw] = curve.find(([each]) => `${each}W` === arm);
      return {
        power_limit_w: cap,
        enforced_limit_w: cap,
        ...(typeof draw === "function" ? draw(seconds) : { power_w: draw }),
      };
    });
  }

  test("caps that do not bind cannot be told apart", async () => {
    const caps = [250, 300, 350, 400, 450];
    const summary = await summarize(sweep(caps.map((cap) => [cap, 20, 200])));
    expect(summary.sweeps).toMatchObject([{ best_efficiency_cap_w: null, most_efficient_caps_w: caps }]);
    expect(textOf(summary)).toContain("The caps cannot be told apart in energy");
  });

  test("sessions that pause go by one user's speed", async () => {
    const fields = { turns: 1, turn: 0, history: "live", think_time_s: 10, session_id: "s" };
    const summary = await summarize(
      sweep(
        [
          [250, 10, 250],
          [450, 20, 450],
        ],
        { fields },
      ),
    );
    expect(summary.sweeps).toMatchObject([{ judged_by: ["user_tok_s"], lowest_cap_within_5pct_w: 450 }]);
    expect(textOf(summary)).toContain("within 5% of the best speed for one user");
  });

  test("with energy for 2 caps of 6, none is called the most efficient", async () => {
    const curve = [200, 250, 300, 350, 400, 450].map((cap) => [cap, 20, cap > 350 ? cap : null]);
    const summary = await summarize(sweep(curve));
    expect(summary.sweeps).toMatchObject([{ best_efficiency_cap_w: null, most_efficient_caps_w: [400] }]);
    expect(textOf(summary)).toContain("There is no sound energy figure for 200 to 350 W");
    expect(textOf(summary)).not.toContain("is the most efficient");
  });

  test("one round a cap claims nothing", async () => {
    const text = textOf(
      await summarize(
        sweep(
          [
            [200, 15, 200],
            [300, 30, 300],
          ],
          { repeats: 1 },
        ),
      ),
    );
    expect(text).toContain("One round gives no interval");
    expect(text).not.toContain("is the most efficient");
  });

  test("with 1% noise on an RTX 3090's curve, the sets hold the true caps", async (context) => {
    needSharedData(context);
    const rows = readFileSync(join(SHARED_DATA, "power-curves/rtx3090-decode-c1.csv"), "utf8")
      .trim()
      .split("\n");
    const curve = rows
      .slice(1)
      .map((row) => row.split(",").map(Number))
      .map(([cap, speed, , draw]) => [cap, speed, draw]);
    const estimates = new Set();
    for (let seed = 0; seed < 10; seed++) {
      const [answer] = (await summarize(sweep(curve, { seed, fields: { ttft: 1 } }))).sweeps;
      expect(answer.lowest_caps_within_5pct_w).toContain(330);
      expect(answer.most_efficient_caps_w).toContain(290);
      expect(answer.most_efficient_caps_w.length).toBeLessThan(8);
      estimates.add(answer.lowest_cap_within_5pct_w);
    }
    expect(estimates.size).toBeGreaterThan(1);
  });

  test.each([
    ["only in prefill", (seconds) => ({ power_w: seconds < 0.4 ? 299 : 200 }), true],
    [
      "never, though the throttle bit is set",
      () => ({ power_w: 200, throttle_reasons: 4, clock_sm_mhz: 1900 }),
      false,
    ],
    [
      "perhaps, as the clock dips under that bit",
      (seconds) => ({ power_w: 250, clock_sm_mhz: seconds < 0.4 ? 1300 : 1900 }),
      null,
    ],
  ])("a cap that binds %s", async (_, draw, binding) => {
    const { cells, findings } = await summarize(sweep([[300, 4, draw]], { noise: 0 }));
    expect(cells[0].power.cap_binding).toBe(binding);
    expect(findings.map(({ code }) => code)).toEqual(binding === false ? ["cap_not_binding"] : []);
  });

  test("a cap that binds whenever the card works under a light rate", async () => {
    const fields = { load: "constant", rate: 0.1, wave: null, power_cap_w: 300 };
    const streams = waves({
      ...fields,
      each: (index, repeat) => ({ concurrency: null, at: 1000 + 100 * repeat + 10 * index }),
    });
    const { power } = (
      await summarize(writePoweredRun(streams, (seconds) => ({ power_w: seconds % 10 < 2.1 ? 299 : 60 })))
    ).cells[0];
    expect([power.gpus[0].median_w, power.cap_binding]).toEqual([60, true]);
  });
});

describe("an SLO", () => {
  const slo = { ttft_ms: 200 };
  const curve = (ttfts, repeats = 30) =>
    Object.entries(ttfts).flatMap(([load, ttft]) => waves({ concurrency: Number(load), ttft, repeats }));

  test.each([
    [{ 1: 100, 2: 300, 4: 300, 8: 100 }, 1, "Missed at concurrency 2, though not at concurrency 8"],
    [{ 2: 300, 4: 300, 8: 100 }, null, "Missed at concurrency 2, though not at concurrency 8"],
    [{ 2: 100, 4: 100, 8: 300 }, 4, "Met up to concurrency 4, with 95% confidence"],
    [{ 2: 100, 4: 100 }, 4, "Met up to at least concurrency 4, the highest measured"],
  ])("is met up to the highest unbroken load: %o", async (ttfts, highest, sentence) => {
    const summary = await summarize(curve(ttfts), { slo });
    expect(summary.goodput.capacity[0].highest_concurrency).toBe(highest);
    expect(textOf(summary)).toContain(sentence);
  });

  test("is not proven by five streams", async () => {
    const summary = await summarize(curve({ 1: 100 }, 5), { slo });
    expect(summary.cells[0].goodput).toMatchObject({
      share_low: expect.closeTo(0.05 ** (1 / 5), 6),
      shown: false,
    });
    expect(textOf(summary)).toContain(
      "but not proven: a. 5 streams there show only that 54% or more would be good",
    );
  });

  test("is not proven by rounds that all just meet it", async () => {
    const ttfts = [190, 198, 185];
    const { cells } = await summarize(
      waves({ concurrency: 64, each: (_, repeat) => ({ ttft: ttfts[repeat] }) }),
      { slo },
    );
    expect(cells[0].goodput).toMatchObject({ share: 1, meets_slo: true, shown: false });
  });

  test("puts the quantiles that it judges in the table", async () => {
    const lines = waves({
      concurrency: 21,
      repeats: 1,
      each: (index) => ({ ttft: 100 + 10 * index, speed: 40 + index }),
    });
    const summary = await summarize(lines, { slo: { ...slo, decode_tok_s: 20 } });
    expect(summary.cells[0].goodput).toMatchObject({ ttft_p95_ms: 290, decode_p5_tok_s: expect.closeTo(41) });
    expect(textOf(summary)).toMatch(/p95 p5 share .* 290 41\.0 52%/);
  });
});

describe("serial_serving", () => {
  const random = seededRandom("slots");
  const raised = async (server, load = { concurrency: 16 }) =>
    (await findingCodes(batchedCell(random, { server, ...load }))).includes("serial_serving");

  test.each([
    [{ slots: 12 }, undefined],
    [{ slots: 12, spread: 0.5 }, undefined],
    [
      { slots: 12, spread: 0.5 },
      { concurrency: 16, load: "closed", duration_s: 20 },
    ],
    [{ slots: 4, prompt: 2048 }, undefined],
    [{ slots: 1, prompt: 2048, tokens: 16 }, undefined],
  ])("finds %o", async (server, load) => expect(await raised(server, load)).toBe(true));

  test.each([16, 24, 40].flatMap((tokens) => [2048, 5000, 16_000].map((prompt) => ({ prompt, tokens }))))(
    "spares chunked prefill with 1,024 slots: %o",
    async (work) => {
      const server = { slots: 1024, batch_tokens: 512, ...work };
      expect(await raised(server, { concurrency: 32 })).toBe(false);
      expect(await raised(server, { concurrency: 32, load: "closed", duration_s: 120, repeats: 2 })).toBe(
        false,
      );
    },
  );

  test.each([0.3, 0.8])(
    "spares a fast hosted API with no queue, whose waits spread by %d",
    async (spread) => {
      const normal = gaussian(seededRandom("hosted", spread));
      for (const speed of [200, 500, 1000, 2000]) {
        for (const concurrency of [2, 4, 16, 64]) {
          const each = () => ({ ttft: 600 * Math.exp(spread * normal()) });
          expect(await findingCodes(waves({ concurrency, repeats: 5, speed, each }))).toEqual([]);
        }
      }
    },
  );
});

describe("a trace, on a server that sustains about 18 requests/s", () => {
  const evenly = (rate, from, to) => Array.from({ length: rate * (to - from) }, (_, at) => from + at / rate);
  test.each([
    ["a burst at its end", [...evenly(2, 0, 27), ...evenly(50, 27, 30)], {}, false],
    ["ever longer prompts", evenly(1, 0, 30), { promptAt: (t) => 100 + Math.round(250 * t) }, false],
    [
      "a peak that it recovers from",
      [...evenly(2, 0, 15), ...evenly(40, 15, 20), ...evenly(2, 20, 30)],
      {},
      false,
    ],
    ["30 requests/s", evenly(30, 0, 30), {}, true],
    ["bursts of 90 every 3 s", evenly(30, 0, 30).map((t) => t - (t % 3)), {}, true],
  ])("with %s", async (_, times, server, isOverloaded) => {
    const lines = batchedCell(seededRandom(1), { load: "trace", server, schedule: () => times, repeats: 2 });
    const [{ backlog, steady_output_tok_s }] = (await summarize(lines)).cells;
    expect([backlog.trend === "growing", steady_output_tok_s]).toEqual([isOverloaded, null]);
  });
});
