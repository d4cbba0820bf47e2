import { createHash } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import { wavHeader } from "../../lib/util/wav-header.js";
import { cutOff, REPLY_TOO_LARGE } from "../../lib/wire/failures.js";
import { sse } from "../helpers/mock-server.js";
import {
  AUDIO_DONE,
  audioEvent,
  MONO,
  measureSpeech,
  pcm,
  STREAM_HEADER,
  tone,
  wav,
} from "../helpers/speech.js";

const SECOND = pcm(tone(1));
const HALF = pcm(tone(0.5));
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
const join = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const RAW = { response_format: "pcm", sample_rate: 8000 };

const size = (value) => Buffer.from(Uint32Array.of(value).buffer);
const chunk = (id, body, declared = body.length) => join(id, size(declared), body);
const FMT = STREAM_HEADER.subarray(12, 36);
const riff = (...chunks) => chunk("RIFF", join("WAVE", ...chunks));
const LIST = join(chunk("LIST", Buffer.from("INFOdata!")), [0]);

// Half a second each. The player runs dry at 1.25 until 1.5, and at 2.5 until 3.25; the piece at 3.75 is just in time.
const ARRIVALS = [0.25, 0.5, 1.5, 1.75, 3.25, 3.75];

test.each([
  ["WAV", [[0.01, STREAM_HEADER], ...ARRIVALS.map((t) => [t, HALF])], {}],
  ["raw samples", ARRIVALS.map((t) => [t, HALF]), RAW],
  [
    "events",
    [[0.01, audioEvent(STREAM_HEADER)], ...ARRIVALS.map((t) => [t, audioEvent(HALF)]), [9, AUDIO_DONE]],
    {},
  ],
])("known gaps in %s give exactly the expected underruns and prebuffer", async (_, reads, settings) => {
  expect(await measureSpeech(reads, settings)).toMatchObject({
    ok: true,
    t_first_token: 0.25,
    ttft_ms: 250,
    total_s: 3.75,
    chunks: 6,
    audio_bytes: 48_000,
    audio_seconds: 3,
    rtf: 1.25,
    speed_x: 0.8,
    underruns: 2,
    stall_ms: 1000,
    min_prebuffer_ms: 1000,
  });
});

test("min_prebuffer_ms is the least wait that plays without a gap", async () => {
  const pieces = fc.array(
    fc.record({ gap: fc.integer({ min: 1, max: 90 }), ms: fc.integer({ min: 1, max: 90 }) }),
    { minLength: 1 },
  );
  const property = fc.asyncProperty(pieces, async (script) => {
    let clock = 0;
    const timed = script.map(({ gap, ms }) => {
      clock += gap;
      return { at: clock, ms };
    });
    function gapsAfter(wait) {
      let [playedUntil, gaps] = [timed[0].at + wait, 0];
      for (const { at, ms } of timed) {
        if (at > playedUntil) gaps++;
        playedUntil = Math.max(playedUntil, at) + ms;
      }
      return gaps;
    }
    const line = await measureSpeech(
      timed.map(({ at, ms }) => [at / 1000, SECOND.subarray(0, 16 * ms)]),
      RAW,
    );
    const wait = Math.round(line.min_prebuffer_ms);
    expect(line.underruns).toBe(gapsAfter(0));
    expect(gapsAfter(wait)).toBe(0);
    if (wait > 0) expect(gapsAfter(wait - 1)).toBeGreaterThan(0);
  });
  await fc.assert(property, { seed: 8, numRuns: 60 });
});

test("a reply that was not streamed has a speed, but no first audio and no player", async () => {
  const line = await measureSpeech([[0.5, wav(SECOND)]], { stream: false });
  expect(line).toMatchObject({ ok: true, total_s: 0.5, rtf: 0.5, speed_x: 2 });
  expect([line.ttft_ms, line.underruns, line.stall_ms, line.min_prebuffer_ms]).toEqual(
    Array(4).fill(undefined),
  );
});

const escaped = (event) =>
  event.replaceAll("/", "\\/").replaceAll("+", "\\u002B").replace('"audio":', '"audio" : ');
const extensible = join([0xfe, 0xff], FMT.subarray(10), Buffer.alloc(8), [1, 0], Buffer.alloc(14));
const SPELLINGS = {
  "a plain file": wav(SECOND),
  "unknown sizes": join(STREAM_HEADER, SECOND),
  "sizes of 0": join(wavHeader(MONO, 0), SECOND),
  "eSpeak's sizes": join(wavHeader(MONO, 0x7fff_f000), SECOND),
  "chunks before and after the samples": riff(LIST, FMT, LIST, chunk("data", SECOND), LIST),
  "extra chunks and unknown sizes": join(
    STREAM_HEADER.subarray(0, 36),
    LIST,
    chunk("data", SECOND, 0xffff_ffff),
  ),
  "an extensible format": riff(chunk("fmt ", extensible), chunk("data", SECOND)),
  "a file a sentence": join(wav(HALF), wav(HALF)),
  events: join(
    ": hello\r\n\r\n",
    audioEvent(STREAM_HEADER),
    audioEvent(SECOND.subarray(0, 7)),
    audioEvent(SECOND.subarray(7)),
    AUDIO_DONE,
  ),
  "events that are each a file": join(audioEvent(wav(HALF)), audioEvent(wav(HALF)), sse("[DONE]")),
  "events with JSON escapes": join(escaped(audioEvent(wav(SECOND))), AUDIO_DONE),
};

test.each(Object.entries(SPELLINGS))(
  "%s: the same second of audio, wherever reads cut it",
  async (_, body) => {
    const cuts = fc.array(fc.oneof(fc.nat(120), fc.nat(body.length)), { maxLength: 40 });
    const property = fc.asyncProperty(cuts, async (places) => {
      const edges = [0, ...places.sort((a, b) => a - b), body.length];
      const line = await measureSpeech(
        edges.slice(1).map((end, at) => [at + 1, body.subarray(edges[at], end)]),
      );
      expect(line).toMatchObject({
        error: null,
        audio_seconds: 1,
        audio_sha256: digest(SECOND),
        audio_verdict: "pass",
      });
    });
    await fc.assert(property, { seed: 8, numRuns: 25 });
  },
);

test.each([
  [{ sample_rate: 16_000 }, SECOND, 0.5, "setting"],
  [{ headers: { "x-audio-sample-rate": "4000", "x-audio-channels": "2" } }, SECOND, 1, "server"],
  [{ headers: { "content-type": "audio/pcm; rate=2000" } }, SECOND, 4, "server"],
  [{}, audioEvent(SECOND, { sample_rate: 16_000, channels: 2 }) + AUDIO_DONE, 0.25, "server"],
  [{ sample_rate: 16_000 }, wav(SECOND), 1, "wav"],
])(
  "the rate of raw audio is stated, and the line says by whom: %j",
  async (options, body, seconds, source) => {
    const line = await measureSpeech([[1, body]], { response_format: "pcm", ...options });
    expect(line).toMatchObject({ ok: true, audio_seconds: seconds, sample_rate_source: source });
  },
);

const SEVEN_MIB = Buffer.alloc(7 * 2 ** 20);
test.each(
  [
    ["no body", "", {}, "empty", "no audio"],
    ["only a header", STREAM_HEADER, {}, "empty", "no audio"],
    ["an empty file with metadata", riff(FMT, chunk("data", Buffer.alloc(0)), LIST), {}, "empty", "no audio"],
    ["only the last event", AUDIO_DONE, {}, "empty", "no audio"],
    ["half a header", STREAM_HEADER.subarray(0, 30), {}, "truncated", "WAV header"],
    ["less than the header declares", wav(SECOND).subarray(0, -100), {}, "truncated", "100 bytes short"],
    ["half a sample", join(STREAM_HEADER, SECOND, [1]), {}, "truncated", "middle of a sample"],
    [
      "a closed connection",
      join(STREAM_HEADER, HALF),
      { failure: cutOff(true, false) },
      "truncated",
      "closed",
    ],
    ["no last event", audioEvent(wav(SECOND)), {}, "truncated", "speech.audio.done"],
    [
      "half an event",
      audioEvent(STREAM_HEADER) + audioEvent(HALF).slice(0, 99),
      {},
      "truncated",
      "speech.audio.done",
    ],
    ["more than the header declares", join(wav(HALF), HALF), {}, "protocol", "more audio came"],
    [
      "an error event",
      audioEvent(wav(HALF)) + sse({ type: "speech.audio.error", error: "no memory" }),
      {},
      "server",
      "no memory",
    ],
    ["an error in a 200", '{"detail":{"message":"no such voice"}}', RAW, "server", "no such voice"],
    ["other JSON", '{"status":"queued"}', RAW, "protocol", "queued"],
    ["a page", "<html><body>Welcome!</body></html>", RAW, "protocol", "expected audio"],
    [
      "audio that is not base64",
      sse({ type: "speech.audio.delta", audio: "http://host/take one.wav" }),
      RAW,
      "protocol",
      "base64",
    ],
    ["mp3", join("ID3", SECOND), RAW, "protocol", "mp3 audio"],
    [
      "mp3 with no tag",
      SECOND,
      { ...RAW, headers: { "content-type": "audio/mpeg" } },
      "protocol",
      "wav or pcm",
    ],
    ["µ-law in a WAV", wav(SECOND).fill(7, 20, 21), {}, "protocol", "compressed"],
    ["a rate of 0", wav(SECOND).fill(0, 24, 28), {}, "protocol", "0 Hz"],
    ["raw samples for wav", SECOND, {}, "protocol", "response_format: pcm"],
    ["raw samples with no rate", SECOND, { response_format: "pcm" }, "protocol", "Set sample_rate"],
    [
      "two rates",
      SECOND,
      { ...RAW, headers: { "x-audio-sample-rate": "24000" } },
      "protocol",
      "states 24000",
    ],
    [
      "a change of rate",
      join(wav(HALF), wav(HALF, { ...MONO, sampleRate: 16_000 })),
      {},
      "protocol",
      "changed",
    ],
    ["an event over 8 MiB", audioEvent(SEVEN_MIB), RAW, "client_limit", "8 MiB"],
    ["a reply over the limit", SECOND, { ...RAW, failure: REPLY_TOO_LARGE }, "client_limit", "shorter text"],
  ].map(([name, body, options, kind, words]) => ({ name, body, options, kind, words })),
)("$name is a failed stream", async ({ body, options, kind, words }) => {
  const line = await measureSpeech([[1, body]], options);
  expect(line).toMatchObject({ ok: false, error_kind: kind, error: expect.stringContaining(words) });
  expect([line.ttft_ms, line.total_s, line.rtf, line.underruns]).toEqual(Array(4).fill(undefined));
});

test("damaged bytes never throw", async () => {
  const bodies = fc.constantFrom(...Object.values(SPELLINGS));
  const damage = fc.array(fc.tuple(fc.nat(90), fc.nat(255)), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(bodies, damage, async (body, changes) => {
    const damaged = Buffer.from(body);
    for (const [at, value] of changes) damaged[at] = value;
    const line = await measureSpeech([[1, damaged]]);
    expect(line.ok ? line.rtf > 0 && Number.isFinite(line.rtf) : line.error).toBeTruthy();
  });
  await fc.assert(property, { seed: 8, numRuns: 300 });
});
