import { describe, expect, test } from "vitest";
import { compare, summarize } from "../../lib/index.js";
import { SETTINGS, settingsWhere } from "../../lib/schema/settings.js";
import { armRecord, failure, roundLines, runFile, streamLine, waves, writeRun } from "../helpers/results.js";

const cellOf = async (...sides) => (await compare(...sides)).cells[0];
const verdictsOf = ({ metrics }) => new Set(Object.values(metrics).flatMap((each) => each?.verdict ?? []));
/** Five rounds that differ a little. */
const side = (each = () => ({}), fields = {}) =>
  waves({
    repeats: 5,
    concurrency: 20,
    ...fields,
    each: (index, repeat) => ({ ttft: 100 + repeat, ...each(index, repeat) }),
  });

test.each([
  ["half", 10],
  ["a tenth", 18],
])("the survivors of a server that shed its slowest %s are not compared with everyone", async (_, served) => {
  const slow = (index) => (index >= served ? { ttft: 5000 } : {});
  const cell = await cellOf(
    side((index) => (index >= served ? failure("http", "503") : {})),
    side(slow),
  );
  expect([cell.regression, cell.shares.failed.verdict]).toEqual([false, "better"]);
  expect(cell.metrics.ttft_p90_ms).toMatchObject({ verdict: "unclear", unclear_because: "more_failures" });
});

test("a few shed requests, or a few hidden tokens, do not excuse a gross loss", async () => {
  const shedding = side((index) => (index < 2 ? failure("http", "503") : {}));
  expect(
    (
      await cellOf(
        shedding,
        side((_, repeat) => ({ ttft: 2000 + repeat })),
      )
    ).regression,
  ).toBe(true);
  expect(
    (
      await cellOf(
        side(),
        side(() => ({ reasoning_tokens: 5, speed: 5 })),
      )
    ).regression,
  ).toBe(true);
});

test("an arm that names one wrong model, and then another, cannot be judged", async () => {
  const serving = (served_model) => side(() => ({ served_model }));
  expect((await cellOf(serving("llama"), serving("qwen"))).judged).toBe(false);
  expect((await cellOf(serving("llama"), serving("llama"))).judged).toBe(true);
});

describe("other programs on the server's machine", () => {
  const BUSY = { host_cores: 2, host_run_queue: 25 };
  const runOf = (fieldsOf, lineOf = () => ({})) => {
    const arms = Object.entries({ slow: 20, fast: 80 });
    const streams = arms.flatMap(([arm, speed]) =>
      side((_, repeat) => ({ speed, ...lineOf(repeat) }), { arm }),
    );
    return writeRun({ run: runFile(), streams, rounds: roundLines(streams, fieldsOf) });
  };

  test.each([
    ["both arms, one after the other", () => BUSY, false],
    ["the slower arm", ({ arm }) => (arm === "slow" ? BUSY : {}), false],
    ["arms that took turns", () => ({ ...BUSY, interleave_id: "turns" }), true],
    ["starts that took turns", () => BUSY, true, (repeat) => ({ start_turn: repeat })],
    ["the simulator", () => BUSY, true, () => ({ simulated: true })],
    ["neither arm", () => ({}), true],
  ])("beside %s", async (_, fieldsOf, isShown, lineOf) => {
    const run = runOf(fieldsOf, lineOf);
    const { metrics } = (await compare(run, { baseline: "slow" })).cells[0];
    expect(metrics.decode_tok_s.verdict).toBe(isShown ? "better" : "unclear");
    expect((await summarize(run)).headlines[0].rivals === 2).toBe(isShown);
  });

  test("do not keep an arm from a lead that it won in spite of them", async () => {
    const run = runOf(({ arm }) => (arm === "fast" ? BUSY : {}));
    expect((await compare(run, { baseline: "slow" })).cells[0].metrics.decode_tok_s.verdict).toBe("better");
  });
});

describe("a server that is 1.6 times faster and hides 60 tokens of reasoning", () => {
  const hidden = { reasoning_tokens: 60, chunks: 41, text_chars: 164, token_check: "hidden_tokens" };
  const thinking = (pace) =>
    side((_, repeat) => ({ ...hidden, ttft: (100 + repeat + 1200) / pace, speed: 50 * pace }));

  test("gets no verdict against one that hides none", async () => {
    const cell = await cellOf(side(), thinking(1.6));
    expect([cell.regression, verdictsOf(cell)]).toEqual([false, new Set(["unclear"])]);
  });

  test("is better than one that hides as many", async () =>
    expect((await cellOf(thinking(1), thinking(1.6))).metrics.ttft_ms.verdict).toBe("better"));
});

describe("one cell of several, in few and uneven rounds", () => {
  const run = (slowdowns) =>
    [1, 2, 4, 8].flatMap((concurrency) =>
      waves({
        ...{ concurrency, repeats: slowdowns.length },
        each: (_, repeat) => ({ speed: (50 + repeat) / (concurrency === 4 ? slowdowns[repeat] : 1) }),
      }),
    );

  test.each([[[4, 36]], [[2, 12, 72]]])("is a regression at 12 times slower: %j", async (slowdowns) => {
    const { regressions, cells } = await compare(run(slowdowns.map(() => 1)), run(slowdowns));
    expect([regressions, cells[2].notes.some(({ code }) => code === "worse_by_far")]).toEqual([1, true]);
  });

  test("is none for one slow round", async () =>
    expect((await compare(run([1, 1, 1]), run([1, 100, 1]))).regressions).toBe(0));
});

describe("tokenizers", () => {
  /** An arm whose tokens hold so many characters in its answers, and in its prompts. The second is a tenth faster. */
  function arm(name, model, inAnswers, inPrompts, tokens) {
    const template = name === "a" ? 10 : 40;
    const sized = (chars) => ({
      prompt_chars: chars,
      prompt_tokens: Math.round(chars / inPrompts) + template,
    });
    const fields = { arm: name, model, served_model: model, tokens, max_tokens: tokens, prompt_length: null };
    const speed = name === "a" ? 50 : 55;
    return {
      streams: side(
        (_, repeat) => ({
          speed: speed + repeat / 10,
          text_chars: Math.round(inAnswers * tokens),
          ...sized(8000),
        }),
        fields,
      ),
      warmup: [streamLine({ ...fields, purpose: "probe", ...sized(100) })],
    };
  }
  async function leadOf(a, b, hasProbes = true) {
    const warmup = hasProbes ? [...a.warmup, ...b.warmup] : [];
    const { headlines } = await summarize(writeRun({ streams: [...a.streams, ...b.streams], warmup }));
    const { metric, leaders } = headlines.find((each) => each.metric.startsWith("decode"));
    return [metric, ...leaders.map((leader) => leader.arm)];
  }

  test("are the same for one model, whatever its answers hold", async () =>
    expect(await leadOf(arm("a", "m", 4.75, 4, 16), arm("b", "org/M", 3.69, 4, 16), false)).toEqual([
      "decode_tok_s",
      "b",
    ]));

  test("are the same for two names that count the same prompts alike, whatever their templates", async () =>
    expect(await leadOf(arm("a", "m:7b", 4.75, 4, 16), arm("b", "m-7b.gguf", 3.69, 4, 16))).toEqual([
      "decode_tok_s",
      "b",
    ]));

  test("are the same by the prompts also without a probe", async () =>
    expect(await leadOf(arm("a", "m:7b", 4.75, 4, 16), arm("b", "m-7b.gguf", 3.69, 4, 16), false)).toEqual([
      "decode_tok_s",
      "b",
    ]));

  test("are the same for SmolLM2 under two names, of which Ollama and llama-server count 256 tokens", async () => {
    const arms = Object.entries({ ollama: 1070, llamacpp: 1001 }).map(([name, prompt_chars]) => {
      const names = { arm: name, model: name, served_model: name };
      return {
        streams: waves({ ...names, prompt_chars, prompt_tokens: 256, prompt_length: 256 }),
        warmup: [streamLine({ ...names, purpose: "probe", prompt_chars: 65, prompt_tokens: 44 })],
      };
    });
    expect((await leadOf(...arms))[0]).toBe("decode_tok_s");
  });

  test("differ for two models that count the same prompts otherwise", async () =>
    expect(await leadOf(arm("a", "m", 4.75, 4.5, 16), arm("b", "n", 3.69, 3.6, 16))).toEqual([
      "decode_chars_s",
      "a",
    ]));

  test("differ by the answers only where nothing else tells, and not by a short one", async () => {
    const codesOf = async (tokens) => {
      const lines = [4.8, 6].flatMap((size, at) => {
        const names = { arm: `m${at}`, model: `m${at}`, served_model: `m${at}` };
        return waves({
          ...names,
          tokens,
          max_tokens: tokens,
          text_sha256: `same ${at}`,
          text_chars: Math.round(size * tokens),
        });
      });
      return (await summarize(lines)).findings.map(({ code }) => code);
    };
    expect([await codesOf(16), await codesOf(512)]).toEqual([[], ["unequal_work"]]);
  });
});

describe("differences", () => {
  const folder = (settings, fingerprints = {}, arm = "a") =>
    writeRun({
      streams: waves({ arm }),
      run: runFile({ arms: [{ ...armRecord(arm, {}, settings), fingerprints }] }),
    });
  const fieldsOf = async (...sides) => (await cellOf(...sides)).differences.map(({ field }) => field);

  test.each(
    settingsWhere(({ runWide, field }) => !runWide && !field).filter(
      (name) => !["arm", "vars", "server", "concurrency"].includes(name),
    ),
  )("name %s", async (name) => {
    expect(await fieldsOf(folder({}), folder({ [name]: "other" }))).toEqual([name]);
    expect(await fieldsOf(folder({}), folder({ [name]: SETTINGS[name].default ?? null }))).toEqual([]);
  });

  test("name a file that has other content, also between two arms", async () => {
    const [a, b] = ["a", "b"].map((arm) =>
      folder({ trace_file: "t.csv", seed: arm }, { trace_file: arm }, arm),
    );
    expect(await fieldsOf([a, b], { baseline: "a" })).toEqual(["trace_file"]);
  });
});
