import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { summarize } from "../../lib/index.js";
import { chat } from "../../lib/protocols/chat.js";
import { TextMeter } from "../../lib/protocols/text/text-meter.js";
import { seededRandom } from "../../lib/util/random.js";
import { sha256 } from "../../lib/util/text.js";
import { DONE, delta, finish, sse, usage } from "../helpers/mock-server.js";
import { waves } from "../helpers/results.js";

// Unless a test says otherwise: the first token at 50 ms, 100 tok/s, 80 tokens.
const msOf = (token) => 50 + 10 * token;
const WORDS =
  "the old road runs past a field and down to river where small boats wait for morning light over harbour".split(
    " ",
  );
/** One token a word, as a mock's text is. */
const words = (count, random = seededRandom("words")) =>
  Array.from({ length: count }, () => ` ${WORDS[Math.floor(random() * WORDS.length)]}`);
/** As a real tokenizer cuts English: with marks, digits and parts of words. */
function prose(count, random) {
  const odd = [",", ".", "ing", "ed", "'s", "ation", "1", "9", "\n\n", " ("];
  return words(count, random).map((word) =>
    random() < 0.25 ? odd[Math.floor(random() * odd.length)] : word,
  );
}

/** Each token in an event of its own, from the `from`th token's time on. */
const paced = (tokens, from = 0, field = "content") =>
  tokens.map((token, at) => [msOf(from + at), delta({ [field]: token })]);
const ending = (ms, tokens = 80, more = {}) => [ms, finish("length") + usage(tokens, more) + DONE];

/** A token is a word, a digit or a mark, as the mocks here make them. */
const COUNTER = { encode: async (text) => text.match(/ ?[a-z]+|\n\n|\S/gi) ?? [] };

function measure(events, maxTokens) {
  const meter = new TextMeter(chat, { stream: true }, { maxTokens });
  meter.head(200, new Map());
  for (const [ms, text] of events) meter.body(Buffer.from(text), ms / 1000);
  const measured = meter.result({ tSend: 0, tEnd: events.at(-1)[0] / 1000, failure: null });
  const line = Object.fromEntries(Object.entries(measured).map(([name, value]) => [name, value ?? null]));
  return { line, recounting: meter.recounting() };
}

const lineOf = (events, maxTokens = 80) => measure(events, maxTokens).line;

async function countedLineOf(events, maxTokens = 80, counter = COUNTER) {
  const { line, recounting } = measure(events, maxTokens);
  return { ...line, ...(await recounting?.by(counter)) };
}

async function judged(events, { max_tokens = 80, ...settings } = {}) {
  const line = lineOf(events, max_tokens);
  const { cells, findings } = await summarize(
    waves({ repeats: 1, concurrency: 1, ...line, prompt_length: null, max_tokens, ...settings }),
  );
  return { line, cell: cells[0], codes: findings.map(({ code }) => code), findings };
}
const near = (value) => expect.closeTo(value, 0);

describe("count and window differ", () => {
  test("two chunks of 256 tokens", async () => {
    const all = words(512);
    const events = [0, 1].map((half) => [
      50 + 400 * half,
      delta({ content: all.slice(256 * half, 256 * half + 256).join("") }),
    ]);
    expect(await judged([...events, ending(450, 512)], { max_tokens: 512 })).toMatchObject({
      line: { decode_tok_s: near(640), first_read_tokens: 256 },
      codes: [],
    });
  });

  test.each([
    ["one event", [[msOf(59), delta({ reasoning: words(60).join("") })]]],
    ["a burst of packets", words(60).map((reasoning, at) => [msOf(59) + at / 1000, delta({ reasoning })])],
  ])("thinking that is held back and sent as %s", async (_, block) => {
    expect(await judged([...block, ...paced(words(20), 60), ending(840)])).toMatchObject({
      line: { decode_tok_s: near(100) },
      cell: { prefill_tok_s: null },
      codes: ["buffered"],
    });
  });

  test.each([
    ["no running count", paced(words(20))],
    [
      "SGLang's running count",
      words(20).map((content, at) => [
        msOf(at),
        delta({ content }, { usage: { completion_tokens: at + 1 } }),
      ]),
    ],
  ])("a silent tail, with %s", async (_, events) => {
    expect(await judged([...events, ending(840)])).toMatchObject({
      line: { decode_tok_s: near(100), token_check: "silent_tail", t_last_token: 0.84 },
      cell: { output_tok_s: near(95) },
      codes: [],
    });
  });

  test("tokens without text in mid-answer are inside the window", async () => {
    expect(lineOf([...paced(words(30)), ...paced(words(30), 50), ending(840)])).toMatchObject({
      decode_tok_s: near(100),
      token_check: "agrees",
    });
  });

  test("a slow finish is no tail", async () => {
    expect(lineOf([...paced(words(80)), ending(1500)])).toMatchObject({
      decode_tok_s: near(100),
      t_last_token: 0.84,
    });
  });

  test.each([
    ["declared", 80, { completion_tokens_details: { reasoning_tokens: 60 } }],
    ["undeclared", 80, {}],
    ["only in the total", 20, { total_tokens: 89 }],
  ])("thinking that is never sent, %s", async (_, count, more) => {
    expect(await judged([...paced(words(20), 60), ending(840, count, more)])).toMatchObject({
      line: { decode_tok_s: null, completion_tokens: 80 },
      cell: { prefill_tok_s: null, output_tok_s: near(95) },
      codes: ["hidden_tokens"],
    });
  });
});

describe("what only looks like a pace", () => {
  const inPairs = (tokens) =>
    tokens.flatMap((_, at) => (at % 2 ? [[msOf(at), delta({ content: tokens[at - 1] + tokens[at] })]] : []));
  const counting = Array.from({ length: 28 }, (_, at) => [...String(at + 1), ",", " "])
    .flat()
    .slice(0, 80);
  const running = (tokens, from) =>
    tokens.map((content, at) => [
      msOf(from + at),
      delta({ content }, { usage: { completion_tokens: from + at + 1 } }),
    ]);
  const summary = [
    ...paced(words(30), 30, "reasoning"),
    ...paced(words(20), 60),
    ending(840, 80, { completion_tokens_details: { reasoning_tokens: 60 } }),
  ];

  test.each([
    ["digits, whose spaces are tokens", [...inPairs(counting), ending(840)], "agrees", 99],
    [
      "a held block that is played back",
      [
        ...words(60).map((reasoning, at) => [580 + 1.2 * at, delta({ reasoning })]),
        ...paced(words(20), 61),
        ending(850),
      ],
      "buffered",
      null,
    ],
    ["a summary of the reasoning", summary, "hidden_tokens", null],
    ["a running count that starts high", [...running(words(20), 60), ending(840)], "hidden_tokens", 100],
    [
      "cached tokens in the total",
      [
        ...paced(words(40)),
        ending(440, 40, { total_tokens: 1049, prompt_tokens_details: { cached_tokens: 1000 } }),
      ],
      "agrees",
      100,
    ],
    [
      "a late finish after text that hides its tokens",
      [
        ...inPairs(
          Array(20)
            .fill([..."春眠不觉"])
            .flat(),
        ),
        ending(1040),
      ],
      "unclear",
      null,
    ],
    [
      "an early tag among the reasoning",
      [[2, delta({ reasoning: "<think>" })], ...paced(words(80), 15, "reasoning"), ending(990)],
      "agrees",
      100,
    ],
  ])("%s", (_, events, token_check, rate) => {
    expect(lineOf(events)).toMatchObject({ token_check, decode_tok_s: rate && near(rate) });
  });
});

describe("the count is wrong", () => {
  test.each([
    [60, 20],
    [20, 60],
  ])("%i reasoning tokens stand beside %i completion tokens", async (reasoning_tokens, answer) => {
    const events = [
      ...paced(words(reasoning_tokens), 0, "reasoning_content"),
      ...paced(words(answer), reasoning_tokens),
    ];
    expect(
      await judged([...events, ending(840, answer, { completion_tokens_details: { reasoning_tokens } })]),
    ).toMatchObject({
      line: { decode_tok_s: near(100), completion_tokens: 80, reasoning_tokens },
      codes: [],
    });
  });

  test.each([20, 160])("40 chunks are counted as %i", async (count) => {
    expect(await judged([...paced(words(40)), ending(440, count)], { max_tokens: 40 })).toMatchObject({
      line: { decode_tok_s: null },
      cell: { output_tok_s: null },
      codes: ["token_miscount"],
    });
  });
});

describe("with a Counter", () => {
  const joined = (tokens, size = 4) =>
    tokens.flatMap((_, at) =>
      at % size === size - 1
        ? [[msOf(at), delta({ content: tokens.slice(at + 1 - size, at + 1).join("") })]]
        : [],
    );
  const stop = (ms, tokens, more) => [ms, finish("stop") + usage(tokens, more) + DONE];
  const TEXT = joined(words(80));

  test.each([
    [76, "miscount"],
    [77, "agrees"],
    [80, "agrees"],
    [84, "agrees"],
    [85, "miscount"],
    [100, "miscount"],
  ])("80 tokens and an end mark, in chunks of four, counted as %i: %s", async (count, token_check) => {
    expect(await countedLineOf([...TEXT, stop(840, count)], 256)).toMatchObject({
      token_check,
      completion_tokens: count,
    });
  });

  test("it gives the count where the server gives none, and without it there is a speed only in characters", async () => {
    const events = [...TEXT, [840, finish("length") + DONE]];
    expect(await countedLineOf(events)).toMatchObject({
      completion_tokens: 80,
      token_source: "tokenizer",
      first_read_tokens: 4,
      decode_tok_s: near(100),
    });
    const { line, cell, codes } = await judged(events);
    expect([line.decode_tok_s, cell.decode_tok_s, codes]).toEqual([null, null, ["tokens_estimated"]]);
    expect(cell.decode_chars_s.p50).toBeCloseTo((100 * line.text_chars) / 80, 6);
  });

  test.each([
    ["a limit that the text does not reach", [...TEXT, [840, finish("length") + DONE]], 100],
    [
      "one mark over and over, which a tokenizer joins",
      [...paced(Array(80).fill("a")), [840, finish() + DONE]],
      100,
    ],
  ])("with no usage, %s gives no rate", async (_, events, limit) => {
    expect((await countedLineOf(events, limit)).decode_tok_s).toBeNull();
  });

  test.each([
    ["at the end", [...paced(words(19)), ending(msOf(23), 24)], "silent_tail"],
    ["in mid-answer", [...paced(words(10)), ...paced(words(9), 15), ending(msOf(23), 24)], "agrees"],
  ])(
    "19 tokens of text for 24 are honest under ignore_eos, with the rest %s",
    async (_, events, token_check) => {
      expect(await countedLineOf(events, 24)).toMatchObject({ token_check, decode_tok_s: near(100) });
    },
  );

  test("a Counter that finds more tokens than the limit allows is not the model's", async () => {
    const letters = { encode: async (text) => [...text] };
    expect(await countedLineOf([...TEXT, [840, finish() + DONE]], 100, letters)).toMatchObject({
      token_check: "miscount",
      decode_tok_s: null,
    });
  });

  test("the marks around reasoning, and bytes that were no text, are no miscount", async () => {
    const thinking = [...paced(words(20), 0, "reasoning"), ...paced(words(20), 26), stop(msOf(46), 47)];
    const broken = { encode: async (text) => [...text.replaceAll("\ufffd", "xxx").replace(/ \w+/g, "w")] };
    const cut = [...joined([...words(38), "\ufffd", "\ufffd"].reverse()), ending(msOf(39), 40)];
    expect((await countedLineOf(thinking)).token_check).toBe("agrees");
    expect((await countedLineOf(cut, 40, broken)).token_check).toBe("agrees");
  });

  test("a stream that vouches for its own count does not wait for it", () => {
    const timed = (tokens) => [
      840,
      sse({
        choices: [{ delta: {}, finish_reason: "length" }],
        timings: { predicted_n: tokens, predicted_ms: 790 },
      }),
    ];
    const running = words(80).map((content, at) => [
      msOf(at),
      delta({ content }, { timings: { predicted_n: at + 1 } }),
    ]);
    const waits = (events) => measure(events, 80).recounting !== null;
    expect([waits([...running, timed(80)]), waits([...paced(words(80)), timed(80)])]).toEqual([false, false]);
    expect([
      waits([...TEXT, timed(80)]),
      waits([...paced(words(80)), timed(88)]),
      waits([...paced(words(80)), ending(840)]),
    ]).toEqual([true, true, true]);
  });
});

describe("thinking in other shapes", () => {
  const [thought, answer] = [words(56), words(20)];
  const asThought = (line) =>
    expect(line).toMatchObject({
      ttft_ms: near(50),
      ttfa_ms: near(650),
      decode_tok_s: near(100),
      token_check: "agrees",
    });

  test("tags inside the content, cut across chunks", () => {
    const line = lineOf([...paced(["<th", "ink>", ...thought, "</", "think>", ...answer]), ending(840)]);
    asThought(line);
    expect(line).toMatchObject({
      reasoning_chunks: 60,
      reasoning_chars: thought.join("").trim().length,
      text_sha256: sha256(answer.join("").trim()),
    });
  });

  test("any cut of the tags sorts the text alike, and other text keeps its marks", () => {
    const cases = [
      ["<think>a < b</think>\n\nc <think> </think>", "a < b", "c <think> </think>"],
      [" [THINK]x[1][/THINK]y", "x[1]", "y"],
      ["opened by the template</think>z", "opened by the template", "z"],
      ["<thin> x </th", "", "<thin> x </th"],
      ["<think>never closed </thi", "never closed </thi", ""],
    ];
    const property = fc.property(
      fc.constantFrom(...cases),
      fc.infiniteStream(fc.boolean()),
      ([text, reasoning, own], cuts) => {
        const pieces = [""];
        for (const char of text) cuts.next().value ? pieces.push(char) : pieces.push(pieces.pop() + char);
        expect(lineOf([...paced(pieces), [999, finish() + DONE]])).toMatchObject({
          reasoning_chars: reasoning.length,
          text_sha256: own ? sha256(own) : null,
        });
      },
    );
    fc.assert(property, { seed: 13, numRuns: 300 });
  });

  test.each([
    ["Mistral's", (text) => ({ content: [{ type: "thinking", thinking: [{ type: "text", text }] }] })],
    [
      "Databricks'",
      (text) => ({ content: [{ type: "reasoning", summary: [{ type: "summary_text", text }] }] }),
    ],
    ["OpenRouter's", (text) => ({ reasoning_details: [{ type: "reasoning.text", text }] })],
  ])("%s typed parts", (_, part) => {
    const parts = [...words(60).map(part), ...answer.map((text) => ({ content: [{ type: "text", text }] }))];
    asThought(lineOf([...parts.map((fields, at) => [msOf(at), delta(fields)]), ending(840)]));
  });

  test.each([80, 81])(
    "a tag that comes before the prompt is read starts no clock, under a count of %i",
    async (count) => {
      const events = [
        [7, delta({ content: "<think>\n" })],
        ...paced([...words(59), "</think>", ...answer], 35),
        ending(1190, count),
      ];
      const { line, codes } = await judged(events);
      expect([line.ttft_ms, line.decode_tok_s / 100, codes]).toEqual([near(400), expect.closeTo(1, 1), []]);
    },
  );
});

describe("the text", () => {
  const sentence = "The town has a long and varied history of trade.".split(/(?= )/);
  test.each([
    ["one word", Array(256).fill(" the"), ["degenerate_output"]],
    ["one mark, after a sound start", [...words(6), ...Array(250).fill("!")], ["degenerate_output"]],
    ["two words in turn", Array(128).fill([" yes", " no"]).flat(), ["degenerate_output"]],
    ["a small model's sentence over and over", Array(26).fill(sentence).flat().slice(0, 256), []],
    ["ordinary words", words(256), []],
  ])("%s", async (_, tokens, codes) => {
    expect((await judged([...paced(tokens), ending(msOf(255), 256)], { max_tokens: 256 })).codes).toEqual(
      codes,
    );
  });

  test("characters that take several tokens each are no hidden tokens", () => {
    const events = [..."春眠不觉晓处处闻啼鸟夜来风雨声花落知多少"].map((content, at) => [
      msOf(3 * at + 2),
      delta({ content }),
    ]);
    expect(lineOf([...events, ending(msOf(59), 60)])).toMatchObject({
      decode_tok_s: near(100),
      token_check: "agrees",
    });
  });
});

describe("bursts", () => {
  const inBursts = (size, lead) =>
    words(80).map((content, at) => [
      msOf(at < lead ? at : Math.min(79, lead + size * Math.ceil((at - lead + 1) / size) - 1)) + at / 1e4,
      delta({ content }),
    ]);
  const timings = (predicted_ms) => [
    841,
    sse({ choices: [{ delta: {}, finish_reason: "length" }], timings: { predicted_n: 80, predicted_ms } }),
  ];

  test.each([
    ["drafts that the server's time bears out", [...inBursts(8, 0), timings(730)], [], 100],
    ["drafts after a lone first token", [...inBursts(8, 1), ending(841)], [], 100],
    ["a proxy's blocks", [...inBursts(20, 0), ending(841)], ["buffered"], 100],
    ["a proxy's blocks against the server's time", [...inBursts(20, 0), timings(790)], ["buffered"], 100],
    ["a whole reply in packets microseconds apart", [...inBursts(80, 0), ending(841)], ["buffered"], null],
    [
      "a reply that is played back faster than it was made",
      [...words(80).map((content, at) => [600 + 3 * at, delta({ content })]), timings(790)],
      ["buffered"],
      null,
    ],
  ])("%s", async (_, events, codes, rate) => {
    expect(await judged(events)).toMatchObject({ line: { decode_tok_s: rate && near(rate) }, codes });
  });
});

describe("over many streams", () => {
  const streams = fc.record({
    seed: fc.nat(),
    count: fc.integer({ min: 40, max: 400 }),
    size: fc.constantFrom(1, 1, 1, 2, 3, 4, 8, 16),
    gapMs: fc.constantFrom(2, 10, 50),
    isCounted: fc.boolean(),
    jitter: fc.constantFrom(0, 0.2),
  });

  /** The first `held` tokens come at once, the last `silent` never, and the count is `factor` times the truth. */
  async function streamOf(
    { seed, count, size, gapMs, isCounted, jitter },
    { text = words, varies = false, held = 0, silent = 0, factor = 1, hasCounter },
  ) {
    const random = seededRandom(seed);
    const tokens = text(count, random);
    const timeOf = (token) => 50 + gapMs * (token + jitter * (random() - 0.5));
    const told = (made) => Math.round(factor * made);
    const events = [];
    for (let [from, end] = [0, count - silent]; from < end; ) {
      const to = Math.min(
        end,
        from === 0 && held ? held : from + (varies ? Math.ceil(random() * size) : size),
      );
      events.push([
        timeOf(to - 1),
        delta(
          { content: tokens.slice(from, to).join("") },
          isCounted && { usage: { completion_tokens: told(to) } },
        ),
      ]);
      from = to;
    }
    events.push(ending(Math.max(timeOf(count - 1), events.at(-1)[0]), told(count)));
    // It knows the tokens that any start of the text was made of.
    const encode = async (part) =>
      tokens.slice(0, tokens.findIndex((_, at) => tokens.slice(0, at + 1).join("") === part) + 1);
    const line = hasCounter ? await countedLineOf(events, count, { encode }) : lineOf(events, count);
    const isFound = ["buffered", "hidden_tokens", "miscount"].includes(line.token_check);
    return {
      error: line.decode_tok_s === null ? null : Math.abs((line.decode_tok_s * gapMs) / 1000 - 1),
      isFound,
      line,
    };
  }

  test("an honest stream has its rate and no finding", async () => {
    const shapes = fc.record({
      text: fc.constantFrom(words, prose),
      varies: fc.boolean(),
      hasCounter: fc.boolean(),
    });
    const property = fc.asyncProperty(streams, shapes, async (stream, shape) => {
      const { error, line } = await streamOf(stream, shape);
      expect(line.token_check).toBe("agrees");
      expect(error).toBeLessThan(0.1);
    });
    await fc.assert(property, { seed: 13, numRuns: Number(process.env.N ?? 300) });
  });

  test("a held block, a silent tail or a miscount never puts the rate a tenth off without a finding", async () => {
    const share = fc.integer({ min: 0, max: 75 }).map((percent) => percent / 100);
    const faults = fc.oneof(
      fc.record({ held: share, text: fc.constantFrom(words, prose), varies: fc.boolean() }),
      fc.record({ silent: share, text: fc.constantFrom(words, prose), varies: fc.boolean() }),
      fc.record({ held: share.map((own) => own / 2), silent: share.map((own) => own / 2) }),
      fc.record({ factor: fc.integer({ min: 25, max: 400 }).map((percent) => percent / 100) }),
    );
    const property = fc.asyncProperty(streams, faults, fc.boolean(), async (stream, fault, hasCounter) => {
      // Only a Counter can tell a count that some tokenizer could give, and a running count is taken at its word.
      fc.pre(!fault.factor || (hasCounter && !stream.isCounted));
      const [held, silent] = [fault.held, fault.silent].map((own = 0) => Math.floor(own * stream.count));
      const { error, isFound } = await streamOf(stream, { ...fault, held, silent, hasCounter });
      if (!isFound) expect(error ?? 0).toBeLessThan(0.1);
    });
    await fc.assert(property, { seed: 13, numRuns: Number(process.env.N ?? 600) });
  });
});
