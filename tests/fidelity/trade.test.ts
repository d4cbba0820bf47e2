import { expect, test } from "vitest";
import { formatSummary, summarize } from "../../lib/index.js";
import { armRecord, failure, gpuSamples, roundLines, runFile, waves, writeRun } from "../helpers/results.js";

const POSITIONS = 400;

/** Each arm has a speed, the positions in 20 at which it picks another token, and its memory. The first is the reference. */
async function summaryOf(arms, roundFields = () => ({})) {
  const streams = Object.entries(arms).flatMap(([arm, { speed, each = () => ({}) }], at) =>
    waves({
      arm,
      at: 1000 * (at + 1),
      repeats: 5,
      each: (index, repeat) => ({ speed: speed * (1 + repeat / 500), ...each(index) }),
    }),
  );
  const rounds = roundLines(streams, (line) => ({ gpu_uuids: "GPU-0", ...roundFields(line) }));
  const names = Object.keys(arms);
  const { run_id, launch_id } = streams[0];
  const linesOf = (arm, again) =>
    Array.from({ length: POSITIONS }, (_, at) => {
      const tokens = at % 20 < arms[arm].misses ? [" b", " a"] : [" a", " b"];
      const place = {
        prompt_index: Math.floor(at / 20),
        position: at % 20,
        prompt: null,
        continuation: null,
      };
      const answer = { prompt_tokens: 9, text: tokens[0], tokens, logprobs: [-0.5, -1] };
      return { schema: 1, run_id, launch_id, pass_id: arm, arm, again, ...place, ...answer };
    });
  const passes = names.map((arm, at) => ({
    pass_id: arm,
    arm,
    arms: [arm],
    lines: POSITIONS * (at ? 1 : 2),
    failure: null,
  }));
  return summarize(
    writeRun({
      streams,
      rounds,
      telemetry: gpuSamples(rounds, (_, { arm }) => ({ memory_used_mib: arms[arm].mib ?? 10_000 })),
      fidelity: [...names.flatMap((arm) => linesOf(arm, false)), ...linesOf(names[0], true)],
      run: runFile({
        arms: names.map((arm, at) => armRecord(arm, { model_mib: at ? 250 : 1000 })),
        fidelity: { reference: names[0], positions: POSITIONS, prompts_sha256: "", arms: names, passes },
      }),
    }),
  );
}
const textOf = (summary) => formatSummary(summary).replace(/\s+/g, " ");
const F16 = { speed: 50, misses: 0 };

test("the trade is one sentence", async () => {
  const summary = await summaryOf({ f16: F16, q4: { speed: 80, misses: 2, mib: 3800 } });
  expect(textOf(summary)).toMatch(
    /q4 decodes 1\.60 times as fast as f16 \(1\.\d\d to 1\.\d\d\) in 38% of the GPU memory and on 6\d% of the energy a token \(.*\), and picks the same token 90% of the time \(86\.\d% to 92\.\d%\)/,
  );
});

test("an arm is beaten only by one that is shown to be better in both", async () => {
  const { fidelity } = await summaryOf({
    f16: F16,
    q8: { speed: 70, misses: 1 },
    poor: { speed: 60, misses: 8 },
    asFast: { speed: 70, misses: 8 },
    q4: { speed: 90, misses: 12 },
  });
  expect(fidelity.filter(({ unbeaten }) => !unbeaten.decode_tok_s).map(({ arm }) => arm)).toEqual(["poor"]);
});

test("arms that were shown to have one tokenizer compare, whatever words they chose", async () => {
  const [f16, q4] = [400, 500].map((text_chars) => () => ({ text_chars }));
  const { fidelity } = await summaryOf({
    f16: { ...F16, each: f16 },
    q4: { speed: 80, misses: 2, each: q4 },
  });
  expect(fidelity[1].trade.decode_tok_s).toMatchObject({ estimate: expect.closeTo(1.6), obstacle: null });
});

test("no gain is claimed within the noise, or for an arm whose streams failed", async () => {
  expect(textOf(await summaryOf({ f16: F16, q8: { speed: 50.1, misses: 1 } }))).toMatch(
    /q8 cannot be told from f16/,
  );
  const each = (index) => (index < 2 ? failure() : {});
  const text = textOf(await summaryOf({ f16: F16, q4: { speed: 80, misses: 2, each } }));
  expect(text).toMatch(/Their speeds do not compare, as q4/);
  expect(text).not.toMatch(/as fast as|of the energy a token/);
});

test("on a card that others use too, the weights' size stands in for its memory", async () => {
  const arms = { f16: F16, q4: { speed: 80, misses: 2, mib: 9000 } };
  const { fidelity } = await summaryOf(arms, () => ({ gpu_other_processes: "python" }));
  expect(fidelity[1].trade.memory).toEqual({ of: "model_mib", ratio: 0.25 });
});

test("no arm is called faster than one whose server had other work", async () => {
  const arms = { f16: F16, q4: { speed: 80, misses: 2 } };
  const summary = await summaryOf(arms, ({ arm }) => ({ page_tokens: arm === "f16" ? 2000 : 404 }));
  expect(textOf(summary)).toMatch(
    /speeds do not compare, as q4 is held against an arm that has foreign_traffic/,
  );
});
