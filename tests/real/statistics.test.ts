import { expect, test } from "vitest";
import { compare } from "../../lib/api/compare.js";
import { summarize } from "../../lib/api/summarize.js";
import { seededRandom } from "../../lib/util/random.js";
import { bare, gaussian, streamLine } from "../helpers/results.js";

// Seeded experiments with a known truth. Most of the noise is shared by the streams of a round.
const EXPERIMENTS = 1000;
const CELLS_AT_ONCE = 100;
// Reading a full line would cost more than judging it.
const [TEMPLATE] = bare([streamLine({ concurrency: 4, text_sha256: null })]);

function arm(normal, { name = "a", cell = "c", gain = 1, noise = 0.02, at = 0 }) {
  return [0, 1, 2, 3, 4].flatMap((repeat) => {
    const [wait, pace] = [normal(), normal()].map((shared) => Math.exp(noise * shared) / gain);
    return [0, 1, 2, 3].map((stream_index) => {
      const [ttft_ms, decode_tok_s] = [100 * wait, 50 / pace].map(
        (value) => value * Math.exp(0.003 * normal()),
      );
      const t_send = at + 100 * repeat;
      const t_first_token = t_send + ttft_ms / 1000;
      const t_last_token = t_first_token + 100 / decode_tok_s;
      const stamps = { t_send, t_first_token, t_last_token, total_s: t_last_token - t_send };
      return { cell, ...TEMPLATE, ...stamps, arm: name, repeat, stream_index, ttft_ms, decode_tok_s };
    });
  });
}

const shareOf = (results, happened) => results.filter(happened).length / results.length;
const covers = ({ low, high }, truth) => low <= truth && truth <= high;

for (const [design, at] of Object.entries({ paired: 50, unpaired: 5000 })) {
  // A cell's verdicts rest on that cell alone, so one comparison holds many experiments.
  async function experiments(seed, { gain, noise }) {
    const normal = gaussian(seededRandom(`${seed} ${design}`));
    const pairOf = (_, index) => [
      ...arm(normal, { cell: `c${index}`, noise }),
      ...arm(normal, { cell: `c${index}`, name: "b", gain, noise, at }),
    ];
    const results = [];
    while (results.length < EXPERIMENTS) {
      const { cells } = await compare(Array.from({ length: CELLS_AT_ONCE }, pairOf).flat(), {
        baseline: "a",
      });
      results.push(...cells.map(({ metrics }) => metrics));
    }
    expect(shareOf(results, ({ ttft_ms }) => ttft_ms.paired)).toBe(design === "paired" ? 1 : 0);
    return results;
  }

  test.each([0.02, 0.1])(
    `${design}: identical arms with noise %d are seldom called different`,
    async (noise) => {
      const results = await experiments("same", { noise });
      const differs = (metrics) =>
        Object.values(metrics).some((each) => ["better", "worse"].includes(each?.verdict));
      expect(shareOf(results, differs)).toBeLessThanOrEqual(0.05);
      for (const name of ["ttft_ms", "decode_tok_s", "output_tok_s"]) {
        expect(shareOf(results, (metrics) => covers(metrics[name], 1))).toBeGreaterThanOrEqual(0.93);
      }
    },
  );

  test(`${design}: a 10% difference with 2% noise and 5 repeats is found`, async () => {
    const results = (await experiments("gain", { gain: 1.1 })).map((metrics) => metrics.decode_tok_s);
    expect(shareOf(results, ({ verdict }) => verdict === "better")).toBeGreaterThanOrEqual(0.9);
    expect(shareOf(results, (decode) => covers(decode, 1.1))).toBeGreaterThanOrEqual(0.93);
  });
}

test("a healthy run seldom raises a finding, and the summary's intervals cover the truth", async () => {
  const normal = gaussian(seededRandom("healthy"));
  const results = [];
  while (results.length < EXPERIMENTS) {
    const { cells, findings } = await summarize(
      ["a", "b", "c"].flatMap((name) => arm(normal, { name, noise: 0.05 })),
    );
    results.push({ findings, ...cells[0].intervals });
  }
  expect(shareOf(results, ({ findings }) => findings.length > 0)).toBeLessThanOrEqual(0.05);
  expect(shareOf(results, ({ ttft_ms }) => covers(ttft_ms, 100))).toBeGreaterThanOrEqual(0.93);
  expect(shareOf(results, ({ decode_tok_s }) => covers(decode_tok_s, 50))).toBeGreaterThanOrEqual(0.93);
});
