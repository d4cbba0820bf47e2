import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { summarize } from "../../lib/index.js";
import { SPEECH_TEXTS } from "../../lib/workload/cell-prompts.js";
import { needSharedData, ROOT, SHARED_DATA, tempFolder } from "../helpers/cli.js";
import { skippingClock } from "../helpers/clock.js";
import { mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";
import { settingsOf } from "../helpers/plans.js";
import { runBriefly, simulator } from "../helpers/runs.js";
import { AUDIO_DONE, audioEvent, pcm, STREAM_HEADER, tone, wav } from "../helpers/speech.js";

const SECOND = pcm(tone(1));
const speak = (config, options) => runBriefly({ backend: "speech", ...config }, options);
const speaker = () => mockServer((reply) => reply.end(wav(SECOND)));
/** Before an arm's first round, one text is spoken twice, to show whether the server caches. */
const CACHE_CHECKS = 2;
const isCacheCheck = ({ body }) => body.input?.includes("The tide turns");
const plan = (config) => settingsOf({ backend: "speech", ...config });

test("every container, framing and client hears the same audio from the simulator", async () => {
  const { url } = await simulator({ decode_tok_s: 5000 });
  const ways = {
    response_format: ["wav", "pcm"],
    stream_format: ["audio", "sse"],
    client: ["wire", "sdk"],
    stream: [true, false],
  };
  const { streams, out } = await speak({ url, prompt: null, text_length: "short", ...ways });
  expect(streams).toHaveLength(16);
  expect(new Set(streams.map((line) => line.audio_sha256)).size).toBe(1);
  for (const line of streams) {
    expect(line).toMatchObject({
      ok: true,
      simulated: true,
      audio_seconds: 2.8,
      audio_verdict: "pass",
      completion_tokens: null,
    });
    expect(line.ttft_ms === null).toBe(!line.stream);
  }
  expect(readFileSync(join(out, "streams.jsonl"), "utf8")).toMatch(/"stall_ms":\d+\.\d/);
});

test("texts go as they are, with nothing that only a text model takes", async () => {
  const { url, requests } = await speaker();
  const text = { system_prompt: "Be brief", temperature: 1, prefix_cache: "defeat", order: "listed" };
  const { streams } = await speak({
    url,
    ...text,
    arms: [
      { prompt: null, voice: ["ann", "bo"] },
      { stream: false, model: "m" },
    ],
  });
  const streamed = { input: SPEECH_TEXTS.medium, response_format: "wav", stream_format: "audio" };
  expect(requests.filter((each) => !isCacheCheck(each)).map(({ body }) => body)).toEqual([
    { ...streamed, voice: "ann" },
    { ...streamed, voice: "bo" },
    { model: "m", input: "Hello", response_format: "wav", stream: false },
  ]);
  expect(requests[0].path).toBe("/v1/audio/speech");
  expect(streams.map(({ arm, text_length }) => [arm, text_length])).toEqual([
    ["speech-ann", "medium"],
    ["speech-bo", "medium"],
    ["speech-m", null],
  ]);
});

test("a run's lines have the speech fields only if it has a speech arm, and then all do", async () => {
  const { url } = await simulator({ decode_tok_s: 5000 });
  const mixed = await runBriefly({ url, voice: "ann", backend: ["vllm", "speech"] });
  const [text, speech] = ["vllm", "speech"].map((name) =>
    mixed.streams.find(({ backend }) => backend === name),
  );
  expect(Object.keys(text)).toEqual(Object.keys(speech));
  expect(text).toMatchObject({ arm: "vllm", voice: null, rtf: null, completion_tokens: 8 });
  const alone = await runBriefly({ url, backend: "vllm" });
  expect(Object.keys(alone.streams[0]).filter((name) => /audio|voice|rtf/.test(name))).toEqual([]);
});

test.each([
  [{ response_format: "mp3" }, /mp3 is compressed audio.*Use response_format: wav or pcm/],
  [{ response_format: "wave" }, /must be wav or pcm/],
  [{ extra_body: { response_format: "opus" } }, /out of extra_body.*wav or pcm/],
  [{ warm_state: "cold" }, /Add a server setting/],
])("%j is refused before anything is sent", async (config, message) => {
  const { url, requests } = await speaker();
  await expect(speak({ url, ...config })).rejects.toThrow(message);
  expect(requests).toEqual([]);
});

test("sim starts the built-in server only for an arm that names no other", () => {
  expect(plan({ sim: {} })).toMatchObject([{ url: null, sim: {} }]);
  expect(plan({ sim: {}, url: "localhost:9" })).toMatchObject([{ sim: null }]);
  expect(settingsOf(readFileSync(join(ROOT, "arms/speech.yaml"), "utf8"))).toHaveLength(24);
});

test.each([
  ["cut_off", "audio", "truncated"],
  ["empty", "audio", "empty"],
  ["in_band_error", "sse", "server"],
  ["garbage", "sse", "protocol"],
])("the simulator's %s under %s is a failure of kind %s", async (fault, stream_format, error_kind) => {
  const { url } = await simulator({ fault });
  const { streams } = await speak({ url, stream_format, client: ["wire", "sdk"] });
  expect(streams).toMatchObject(Array(2).fill({ ok: false, error_kind, rtf: null }));
});

test("save_audio keeps measured streams as whole WAV files, inside the run whatever the arm's name", async () => {
  const { url } = await mockServer((reply) => reply.end(Buffer.concat([STREAM_HEADER, SECOND])));
  const { streams, warmup, out } = await speak({
    url,
    arm: "../../a b/..",
    save_audio: true,
    concurrency: 3,
    warmup: 1,
  });
  expect(new Set(streams.map((line) => line.audio_file)).size).toBe(3);
  for (const { audio_file } of streams) {
    expect(audio_file).toMatch(/^audio\/_[\w.]+\/own-round-\w+-\d\.wav$/);
    expect(readFileSync(join(out, audio_file)).equals(wav(SECOND))).toBe(true);
  }
  expect(warmup.map((line) => line.audio_file)).toEqual([null, null, null]);
  expect(readdirSync(join(out, ".."))).toEqual(expect.not.arrayContaining(["a b"]));
});

test.each([true, false])(
  "streams that share the client's buffers keep their own audio (save_audio: %s)",
  async (save_audio) => {
    const soundOf = (id) => Buffer.alloc(100_000 + 2 * id, `sound ${id}`);
    const { url } = await mockServer(async (reply, _, id) => {
      const file = wav(soundOf(id));
      reply.setHeader("x-id", id);
      for (let at = 0; at < file.length; at += 30_001) {
        const piece = file.subarray(at, at + 30_001);
        reply.write(id % 2 ? audioEvent(piece) : piece);
        await setImmediate();
      }
      reply.end(id % 2 ? AUDIO_DONE : "");
    });
    const { streams, out } = await speak({
      url,
      save_audio,
      concurrency: 8,
      repeats: 3,
      record_headers: "x-id",
    });
    expect(streams).toHaveLength(24);
    for (const line of streams) {
      const sound = soundOf(Number(line["header_x-id"]));
      expect(line.audio_sha256).toBe(createHash("sha256").update(sound).digest("hex"));
      if (save_audio) expect(readFileSync(join(out, line.audio_file)).equals(wav(sound))).toBe(true);
    }
  },
);

test("audio that never ends fails at the limit of a reply", async () => {
  const endless = function* (piece) {
    for (yield STREAM_HEADER; ; ) yield piece;
  };
  const { url } = await mockServer((reply) => Readable.from(endless(Buffer.alloc(2 ** 20))).pipe(reply));
  const { streams } = await speak({ url });
  expect(streams).toMatchObject([
    { error_kind: "client_limit", error: expect.stringContaining("128 MiB"), rtf: null },
  ]);
});

test("audio that cannot be saved stops the run, and says so", async () => {
  const folder = tempFolder();
  const { url } = await mockServer((reply) => {
    mkdirSync(join(folder, "run"), { recursive: true });
    writeFileSync(join(folder, "run/audio"), "");
    reply.end(wav(SECOND));
  });
  await expect(speak({ url, save_audio: true }, { folder })).rejects.toThrow(
    /Cannot save .*turn save_audio off/,
  );
});

test("in a closed loop every stream's line is there, checked, before its round is committed", async () => {
  const { url, requests } = await speaker();
  const { streams, rounds } = await speak({ url, load: "closed", concurrency: 4, duration_s: 0.3 });
  expect([streams.length, rounds[0].streams]).toEqual(Array(2).fill(requests.length - CACHE_CHECKS));
  expect(streams.every((line) => line.audio_verdict === "pass")).toBe(true);
});

test.each(["openai", "speech"])(
  "%s: Server-Timing and named headers become fields and distributions",
  async (backend) => {
    let measured = 0;
    const { url } = await mockServer((reply, request) => {
      // A slow first reply brings a second check.
      const count = backend === "speech" && isCacheCheck(request) ? -1 : measured++;
      reply.setHeader("Server-Timing", [
        `queue;dur=${count}, cache;desc="hit, dur=9;dur=9"`,
        'model;desc=x;dur="7.5"',
      ]);
      reply.writeHead(200, { "X-Request-Id": `id-${count}`, "X-Inflight": 10 * count });
      reply.end(backend === "speech" ? wav(SECOND) : WHOLE_STREAM);
    });
    const { streams, out } = await runBriefly({
      backend,
      url,
      repeats: 3,
      record_headers: ["X-Request-Id", "x-inflight", "x-absent"],
    });
    expect(streams[1]).toMatchObject({
      "header_x-request-id": "id-1",
      "header_x-inflight": "10",
      "header_x-absent": null,
    });
    const [cell] = (await summarize(out)).cells;
    expect(Object.fromEntries(Object.entries(cell).filter(([name]) => name.startsWith("header_")))).toEqual({
      "header_x-inflight": expect.objectContaining({ count: 3, p50: 10, max: 20 }),
      "header_server-timing_queue": expect.objectContaining({ min: 0, p50: 1, max: 2 }),
      "header_server-timing_model": expect.objectContaining({ p50: 7.5 }),
    });
  },
);

test("a load test whose server hangs and then dies scores nothing, and stops early", async (context) => {
  needSharedData(context);
  const levels = JSON.parse(readFileSync(join(SHARED_DATA, "speech/load-levels-dead-server.json"), "utf8"));
  const script = levels.flatMap((level) => level.requests.map(({ error }) => error));
  const skip = skippingClock();
  const server = await mockServer((reply, request, count) => {
    if (isCacheCheck(request)) reply.end(wav(SECOND));
    else if (script[count - CACHE_CHECKS] === "TIMEOUT") skip(600);
    else server.close();
  });
  const { streams, result, out } = await speak({
    url: server.url,
    concurrency: levels.map((level) => level.concurrency),
    repeats: levels[0].requests.length,
    prompt: null,
    text_length: levels[0].text_category,
    stream: false,
    order: "listed",
    timeout_s: 600,
  });
  expect(streams.map((line) => line.error_kind)).toEqual(["timeout", "connect"]);
  expect(result.status).toBe("incomplete");
  expect(result.not_run.map(({ rounds }) => rounds)).toEqual([9, 10, 10]);
  const { cells, findings } = await summarize(out);
  expect(cells).toMatchObject([
    {
      ok: 0,
      requests_per_s: 0,
      audio_s_per_s: 0,
      output_tok_s: null,
      ttft_ms: null,
      total_s: null,
      rtf: null,
      stalled_share: null,
      errors: { timeout: 1, connect: 1 },
    },
  ]);
  expect(findings.map(({ code }) => code).sort()).toEqual(["failures", "incomplete", "server_crashed"]);
});

test("a server that loads its model, and is then held up once, is not taken for a cache", async () => {
  const waits = [300, 0, 300, 0, 150, 150];
  const { url } = await mockServer(async (reply, request) => {
    if (isCacheCheck(request)) await sleep(waits.shift());
    reply.end(wav(SECOND));
  });
  expect((await speak({ url, repeats: 1 })).streams).toMatchObject([{ ok: true }]);
});

test.each([
  ["replays whole texts", (text) => [text], true],
  ["replays sentences", (text) => text.split(/(?<=\.) /), true],
  ["caches nothing", () => [Math.random()], false],
])("a server that %s is timed on what it has to make", async (_, partsOf, caches) => {
  const spoken = new Set();
  let replays = 0;
  const { url, requests } = await mockServer(async (reply, request) => {
    for (const part of partsOf(request.body.input)) {
      if (!spoken.has(part)) await sleep(150);
      else if (!isCacheCheck(request)) replays++;
      spoken.add(part);
    }
    reply.end(wav(SECOND));
  });
  const config = { url, prompt: "Good day. It rains.", repeats: 2, warmup: 1, max_tokens: null };
  if (caches) await expect(speak(config)).rejects.toThrow("its cache would be measured");
  const reply_cache = caches ? "defeat" : null;
  const { streams } = await speak({ ...config, reply_cache });
  expect([streams.length, replays, streams[0].cell.includes("reply_cache=defeat")]).toEqual([2, 0, caches]);
  expect(requests.at(-1).body.input).toMatch(
    caches ? /^\d{6}, Good day. \d{6}, It rains.$/ : /^Good day. It rains.$/,
  );
});
