import { writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readStreams } from "../../lib/index.js";
import { TextMeter } from "../../lib/protocols/text/text-meter.js";
import { ollama } from "../../lib/server/kinds/ollama.js";
import { openai } from "../../lib/server/kinds/openai.js";
import { UsageError } from "../../lib/util/errors.js";
import { MIB } from "../../lib/util/text.js";
import { DONE, delta, finish, usage, WHOLE_STREAM } from "../helpers/mock-server.js";
import { chunk, HEAD, LAST_CHUNK, measureReads } from "../helpers/replies.js";
import { bare, jsonl, waves, writeFile } from "../helpers/results.js";
import { AUDIO_DONE, audioEvent, measureSpeech, pcm, STREAM_HEADER, tone, wav } from "../helpers/speech.js";

const RUNS = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 300) };
const SPLINTERS = [
  "-5",
  "0",
  "f",
  "\r",
  "\n",
  "\r\n",
  ":",
  ";",
  '"',
  "\\",
  "{",
  "}",
  "[",
  ",",
  "\0",
  "é",
  "data: ",
  "RIFF",
  "=",
];

/** One of the samples, with up to three places overwritten, cut out or added to. */
function damaged(...samples) {
  const insert = fc.oneof(fc.constantFrom("", ...SPLINTERS), fc.uint8Array({ maxLength: 4 }));
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(4), insert), { maxLength: 3 });
  return fc.tuple(fc.constantFrom(...samples), edits).map(([sample, changes]) =>
    changes.reduce((bytes, [place, removed, added]) => {
      const at = place % bytes.length;
      return Buffer.concat([bytes.subarray(0, at), Buffer.from(added), bytes.subarray(at + removed)]);
    }, Buffer.from(sample)),
  );
}

/** `measure` gets reads that all have one time, so that nothing in a line may depend on them. */
function holdsHoweverCut(bodies, measure) {
  const sizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });
  const property = fc.asyncProperty(bodies, sizes, async (bytes, steps) => {
    const reads = [];
    for (let at = 0; at < bytes.length; at += reads.at(-1)[1].length)
      reads.push([1, bytes.subarray(at, at + steps[reads.length % steps.length])]);
    expect({ ...(await measure(reads)), t_end: 0 }).toEqual({ ...(await measure([[1, bytes]])), t_end: 0 });
  });
  return fc.assert(property, RUNS);
}

const measureText = (backend) => (reads) => {
  const meter = new TextMeter(backend.protocol({}), { stream: true });
  meter.head(200, new Map());
  for (const [t, bytes] of reads) meter.body(bytes, t);
  return meter.result({ tSend: 0, tEnd: 1, failure: null });
};

const EVENTS = [": ping\n\n", delta({ content: "é😀" }), delta({ content: "b" }), finish(), usage(2), DONE];
const SAMPLES = pcm(tone(0.004));

test("HTTP framing", () => {
  const sized = `HTTP/1.1 200 OK\r\ncontent-length: ${WHOLE_STREAM.length}\r\n\r\n${WHOLE_STREAM}`;
  const chunked = HEAD + EVENTS.map(chunk).join("") + LAST_CHUNK;
  const replies = damaged(
    sized,
    chunked,
    `HTTP/1.1 100 Continue\r\n\r\n${chunked}`,
    `HTTP/1.0 200 OK\n\n${WHOLE_STREAM}`,
  );
  return holdsHoweverCut(replies, (reads) => measureReads(openai, reads));
});

test("server-sent events", () =>
  holdsHoweverCut(damaged(EVENTS.join(""), EVENTS.join("").replaceAll("\n", "\r\n")), measureText(openai)));

test("NDJSON", () => {
  const lines = [
    { message: { content: "é😀" } },
    { message: { thinking: "b" } },
    { done: true, eval_count: 2 },
  ];
  return holdsHoweverCut(damaged(jsonl(lines)), measureText(ollama));
});

test("speech events", () => {
  const events = audioEvent(SAMPLES, { sample_rate: 8000 }).repeat(2) + AUDIO_DONE;
  const bodies = damaged(events, events.replaceAll("/", "\\/"));
  return holdsHoweverCut(bodies, (reads) => measureSpeech(reads, { response_format: "pcm" }));
});

test("WAV", () => {
  const open = Buffer.concat([STREAM_HEADER, SAMPLES]);
  const files = damaged(
    wav(SAMPLES),
    open,
    Buffer.concat([open, open]),
    Buffer.concat([wav(SAMPLES), wav(SAMPLES)]),
  );
  return holdsHoweverCut(files, (reads) => measureSpeech(reads));
});

test("a results file, wherever a read of it ends", async () => {
  const lines = bare(waves({ repeats: 1, concurrency: 2 }));
  const path = writeFile("");
  const read = async (bytes) => {
    writeFileSync(path, bytes);
    const found = [];
    try {
      for await (const line of readStreams(path)) found.push(line);
      return found;
    } catch (error) {
      if (error instanceof UsageError) return "refused";
      throw error;
    }
  };
  const files = damaged(jsonl(lines), JSON.stringify(lines), JSON.stringify(lines, null, 1));
  // The first object settles the layout, and the blanks after it move the rest to the end of the first read.
  const property = fc.asyncProperty(files, fc.nat(), async (bytes, place) => {
    const at = bytes.indexOf("}") + 1;
    const blanks = Buffer.alloc(MIB - at - (place % (bytes.length - at + 1)), " ");
    const spaced = (gap) => Buffer.concat([bytes.subarray(0, at), gap, bytes.subarray(at)]);
    expect(await read(spaced(blanks))).toEqual(await read(spaced(blanks.subarray(1000))));
  });
  await fc.assert(property, { ...RUNS, numRuns: RUNS.numRuns / 30 });
  await fc.assert(
    fc.asyncProperty(files, async (bytes) => void (await read(bytes))),
    { ...RUNS, numRuns: RUNS.numRuns / 3 },
  );
});
