import { expect, test } from "vitest";
import { compare } from "../../../lib/api/compare.js";
import { summarize } from "../../../lib/api/summarize.js";
import { seededRandom } from "../../../lib/util/random.js";
import { gaussian, streamLine } from "../../helpers/results.js";

// Seeded experiments with a known truth. Most of the noise is shared by the streams of a round.
const EXPERIMENTS = 1000;
const TEMPLATE = streamLine({ concurrency: 4, text_sha256: null, prompt_sha256: null });

function arm(normal, { name = "a", gain = 1, noise = 0.02, at = 0 } = {}) {
  return [0, 1, 2, 3, 4].flatMap((repeat) => {
    const [wait, pace] = [normal(), normal()].map((shared) => Math.exp(noise * shared) / gain);
    return [0, 1, 2, 3].map((stream_index) => {
      const [ttft_ms, decode_tok_s] = [100 * wait, 50 / pace].map(
        (value) => value * Math.exp(0.003 * normal()),
      );
      const t_send = at + 100 * repeat;
      const t_first_token = t_send + ttft_ms / 1000;
      const stamps = { t_send, t_first_token, t_last_token: t_first_token + 100 / decode_tok_s };
      return {
        ...TEMPLATE,
        ...stamps,
        arm: name,
        repeat,
        round_id: `round-${name}-${repeat}`,
        stream_index,
        ttft_ms,
        decode_tok_s,
      };
    });
  });
}

/** The share of experiments in which each of the outcomes that `trial` names came about. */
async function shares(seed, trial) {
  const normal = gaussian(seededRandom(seed));
  const totals = {};
  for (let count = 0; count < EXPERIMENTS; count++) {
    for (const [name, happened] of Object.entries(await trial(normal)))
      totals[name] = (totals[name] ?? 0) + happened;
  }
  return Object.fromEntries(Object.entries(totals).map(([name, total]) => [name, total / EXPERIMENTS]));
}

const covers = ({ low, high }, truth) => low <= truth && truth <= high;

for (const [design, at] of Object.entries({ paired: 50, unpaired: 5000 })) {
  async function metricsOf(normal, { gain, noise }) {
    const lines = [...arm(normal, { noise }), ...arm(normal, { name: "b", gain, noise, at })];
    const { ttft_ms, decode_tok_s, output_tok_s } = (await compare(lines, { baseline: "a" })).cells[0]
      .metrics;
    expect(ttft_ms.paired).toBe(design === "paired");
    return [ttft_ms, decode_tok_s, output_tok_s];
  }

  test.each([0.02, 0.1])(
    `${design}: identical arms with noise %d are seldom called different`,
    async (noise) => {
      const { different, ...covered } = await shares(`same ${design}`, async (normal) => {
        const metrics = await metricsOf(normal, { noise });
        return {
          different: metrics.some(({ verdict }) => ["better", "worse"].includes(verdict)),
          ...metrics.map((metric) => covers(metric, 1)),
        };
      });
      expect(different).toBeLessThanOrEqual(0.05);
      expect(Math.min(...Object.values(covered))).toBeGreaterThanOrEqual(0.93);
    },
  );

  test(`${design}: a 10% difference with 2% noise and 5 repeats is found`, async () => {
    const { found, covered } = await shares(`gain ${design}`, async (normal) => {
      const [, decode] = await metricsOf(normal, { gain: 1.1 });
      return { found: decode.verdict === "better", covered: covers(decode, 1.1) };
    });
    expect(found).toBeGreaterThanOrEqual(0.9);
    expect(covered).toBeGreaterThanOrEqual(0.93);
  });
}

test("a healthy run seldom raises a finding, and the summary's intervals cover the truth", async () => {
  const { raised, ...covered } = await shares("healthy", async (normal) => {
    const lines = ["a", "b", "c"].flatMap((name) => arm(normal, { name, noise: 0.05 }));
    const { cells, findings } = await summarize(lines);
    const { ttft_ms, decode_tok_s } = cells[0].intervals;
    return { raised: findings.length > 0, ttft: covers(ttft_ms, 100), decode: covers(decode_tok_s, 50) };
  });
  expect(raised).toBeLessThanOrEqual(0.05);
  expect(Math.min(...Object.values(covered))).toBeGreaterThanOrEqual(0.93);
});
