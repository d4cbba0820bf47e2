// How long the work on audio keeps the event loop, and so the stamps, waiting: npx tsx tests/bench/speech.ts
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../lib/index.js";
import { wavHeader } from "../../lib/util/wav-header.js";

const FORMAT = { sampleRate: 24_000, channels: 1, bits: 16, isFloat: false };
const [AUDIO_S, STREAMS, ROUND_S, SYNTHESIS_MS] = [60, 8, 6, 400];

/** Waits, and then sends a minute of audio in one piece, which is the most work at once for the client. */
function serve() {
  const samples = Int16Array.from(
    { length: AUDIO_S * FORMAT.sampleRate },
    (_, at) => 8000 * Math.sin(at / 20),
  );
  const file = Buffer.concat([wavHeader(FORMAT), Buffer.from(samples.buffer)]);
  const events = [
    { type: "speech.audio.delta", audio: file.toString("base64") },
    { type: "speech.audio.done" },
  ];
  const bodies = {
    audio: file,
    sse: Buffer.from(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")),
  };
  const server = createServer(async (request, reply) => {
    if (request.method !== "POST") return reply.writeHead(404).end();
    const { stream_format, voice } = await json(request);
    await sleep(SYNTHESIS_MS * (0.5 + Math.random()));
    reply.end(voice === "brief" ? file.subarray(0, 4844) : bodies[stream_format]);
  });
  server.listen(0, "127.0.0.1", () => process.send(server.address().port));
  process.on("disconnect", () => process.exit());
}

async function measure(url, name, settings) {
  const folder = mkdtempSync(join(tmpdir(), "streambench-bench-"));
  const delay = monitorEventLoopDelay({ resolution: 1 });
  const load = {
    load: "closed",
    concurrency: STREAMS,
    duration_s: ROUND_S,
    repeats: 1,
    probe: false,
    telemetry_hz: 0,
  };
  let [peak, seconds] = [0, 0];
  const onLine = (line) => {
    seconds += line.audio_seconds ?? 0;
    delay.enable();
    peak = Math.max(peak, process.memoryUsage.rss());
  };
  const { failed } = await run({ backend: "speech", url, ...load, ...settings }, { out: folder, onLine });
  delay.disable();
  rmSync(folder, { recursive: true });
  // The histogram holds the time between two ticks of a 1 ms timer.
  const late = (share) => Number((delay.percentile(share) / 1e6 - 1).toFixed(2));
  const audio = Math.round(seconds / ROUND_S);
  return {
    name,
    failed,
    "audio s/s": audio,
    "late p50 ms": late(50),
    "late p99 ms": late(99),
    "peak MB": Math.round(peak / 1e6),
  };
}

if (process.send) serve();
else {
  const server = fork(new URL(import.meta.url));
  const url = `http://127.0.0.1:${(await once(server, "message"))[0]}`;
  const cases = {
    "0.1 s of audio": { voice: "brief" },
    bytes: {},
    "bytes, saved": { save_audio: true },
    "one event": { stream_format: "sse" },
  };
  const rows = [];
  for (const [name, settings] of Object.entries(cases)) rows.push(await measure(url, name, settings));
  server.disconnect();
  console.table(rows);
}
