import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { beforeAll, expect, test } from "vitest";
import { summarize } from "../../lib/api/summarize.js";
import { SPEECH_TEXTS } from "../../lib/workload/cell-prompts.js";
import { tempFolder } from "../helpers/cli.js";
import { mockServer } from "../helpers/mock-server.js";
import { readRun, runBriefly, startRun } from "../helpers/runs.js";
import { AUDIO_DONE, audioEvent } from "../helpers/speech.js";
import { needDebianPrograms } from "./support/programs.js";

const ESPEAK_RATE = 22_050;
const BINARY = { encoding: "buffer", stripFinalNewline: false };

beforeAll(() => needDebianPrograms(["espeak-ng", "sox"]), 300_000);

const soxSeconds = async (path) => Number((await execa("sox", ["--info", "-D", path])).stdout);

/** eSpeak NG behind /v1/audio/speech. Its WAV has placeholder sizes; `convert` is what sox makes of it first. */
const synthesizer = (convert = []) =>
  mockServer(async (reply, { body }) => {
    const espeak = execa("espeak-ng", ["--stdout", "-v", body.voice, body.input], BINARY);
    const output = body.response_format === "pcm" ? ["-t", "raw", "-"] : convert;
    const source = output.length > 0 ? espeak.pipe("sox", ["-t", "wav", "-", ...output], BINARY) : espeak;
    if (body.stream === false || output.length > 0) return reply.end((await source).stdout);
    const inEvents = body.stream_format === "sse";
    for await (const bytes of espeak.stdout) reply.write(inEvents ? audioEvent(bytes) : bytes);
    reply.end(inEvents ? AUDIO_DONE : "");
  });

/** The length of a file that eSpeak wrote by itself, which streambench never sees. */
async function trueSeconds(voice, text) {
  const path = join(tempFolder(), "truth.wav");
  await execa("espeak-ng", ["-w", path, "-v", voice, text]);
  return soxSeconds(path);
}

test("audio_seconds is what sox says, for every text, voice and way of sending", async () => {
  const { url } = await synthesizer();
  const cwd = tempFolder();
  const { exitCode, stdout } = await startRun(cwd, {
    backend: "speech",
    url,
    prompt: null,
    voice: ["en-us", "en-gb+f3"],
    text_length: ["short", "medium", "long"],
    save_audio: true,
    arms: [
      { stream: [true, false] },
      { stream_format: "sse" },
      { client: "sdk" },
      { response_format: "pcm", sample_rate: ESPEAK_RATE },
    ],
  });
  expect(exitCode).toBe(0);
  expect(stdout).toContain("first audio ms");
  const { streams, out } = readRun(join(cwd, "run"));
  expect(streams).toHaveLength(30);
  for (const line of streams) {
    const truth = await trueSeconds(line.voice, SPEECH_TEXTS[line.text_length]);
    expect(Math.abs(line.audio_seconds - truth)).toBeLessThan(0.0005);
    expect(await soxSeconds(join(out, line.audio_file))).toBeCloseTo(truth, 4);
    expect(line).toMatchObject({ sample_rate: ESPEAK_RATE, audio_verdict: "pass" });
  }
  expect(new Set(streams.map((line) => line.audio_sha256)).size).toBe(6);
  const codes = (await summarize(out)).findings.map(({ code }) => code);
  expect(codes.filter((code) => /audio|output|cache|tokens/.test(code))).toEqual([]);
});

test.each([
  ["24-bit stereo", ["-b", "24", "-c", "2", "-r", "48000"]],
  ["floats", ["-e", "float", "-b", "32", "-r", "44100"]],
  ["8 bits", ["-b", "8", "-r", "8000"]],
])("sox's own %s are read", async (_, format) => {
  const { url } = await synthesizer([...format, "-t", "wav", "-"]);
  const { streams } = await runBriefly({
    backend: "speech",
    url,
    voice: "en-us",
    prompt: SPEECH_TEXTS.medium,
  });
  expect(streams[0].error).toBeNull();
  expect(Math.abs(streams[0].audio_seconds - (await trueSeconds("en-us", SPEECH_TEXTS.medium)))).toBeLessThan(
    0.0005,
  );
});

test("speech that sox has overdriven and padded fails, with the clipping that sox counts", async () => {
  const folder = tempFolder();
  const path = join(folder, "clean.wav");
  writeFileSync(path, (await execa("espeak-ng", ["--stdout", SPEECH_TEXTS.medium], BINARY)).stdout);
  const spoiled = await execa("sox", ["-D", path, "-t", "wav", "-", "vol", "6", "pad", "4@2"], BINARY);
  const clipped = Number(/vol clipped (\d+) samples/.exec(Buffer.from(spoiled.stderr).toString())[1]);
  const { url } = await mockServer((reply) => reply.end(spoiled.stdout));
  const [line] = (await runBriefly({ backend: "speech", url })).streams;
  expect(line).toMatchObject({ ok: true, audio_verdict: "fail", clipped_samples: clipped });
  expect(line.audio_problems).toMatch(/clipping.*silence/);
  expect(line.longest_silence_ms).toBeGreaterThanOrEqual(4000);
});
