import { once } from "node:events";
import { writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { Worker } from "node:worker_threads";
import { expect, onTestFinished, test } from "vitest";
import { dryRun } from "../../lib/index.js";
import { Arrivals } from "../../lib/protocols/arrivals.js";
import { now } from "../../lib/util/clock.js";
import { kernelReader } from "../../lib/wire/kernel-reader.js";
import { ROOT } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer } from "../helpers/mock-server.js";
import { chunk, HEAD, LAST_CHUNK } from "../helpers/replies.js";
import { runBriefly } from "../helpers/runs.js";

const reader = await kernelReader();
const withKernel = test.skipIf(typeof reader === "string");

test("only a missing package or another system may take the kernel's stamps away", () => {
  expect(typeof reader === "string" ? reader : "koffi").toMatch(/koffi|need Linux|does not stamp/);
});

/** Holds this thread, which is also the client's. */
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** Runs one stream, whose packets `script` writes. Each write gives the times just before and after it. */
async function streamOf(script, settings = {}) {
  const { url } = await mockServer(async ({ socket }) => {
    socket.setNoDelay(true);
    const write = (text) => [now(), writeSync(socket._handle.fd, text), now()].toSpliced(1, 1);
    write(HEAD);
    await sleep(20);
    await script((count = 1) => write(chunk(delta({ content: "a" }).repeat(count))));
    await sleep(20);
    write(chunk(finish() + DONE) + LAST_CHUNK);
  });
  return (await runBriefly({ backend: "openai", url, ...settings })).streams[0];
}

withKernel.each([
  ["kernel", true],
  ["user", false],
])("stamps: %s, read 200 ms late, lies within the write: %s", async (stamps, isWithin) => {
  let [before, after] = [];
  const line = await streamOf(
    (write) => {
      [before, after] = write();
      block(200);
    },
    { stamps },
  );
  expect(line.stamp_source).toBe(stamps);
  expect(line.t_first_token > before && line.t_first_token < after + 0.1).toBe(isWithin);
  expect(line.doubtful_chunks).toBe(isWithin ? 0 : null);
});

withKernel("packets that waited together are counted, with a bound on the first one's error", async () => {
  let first;
  const line = await streamOf((write) => {
    first = write();
    for (let count = 0; count < 3; count++) {
      block(40);
      write();
    }
  });
  expect(line).toMatchObject({ chunks: 4, reads: 1, doubtful_chunks: 3, decode_tok_s: null });
  expect(line.merged_packets).toBeGreaterThanOrEqual(3);
  expect(line.ttft_doubt_ms).toBeGreaterThan(1000 * (line.t_first_token - first[1]));
});

withKernel(
  "chunks that the server put in one packet are not in doubt, however late they are read",
  async () => {
    const line = await streamOf((write) => {
      block(50);
      write(5);
      block(50);
    });
    expect(line).toMatchObject({ chunks: 5, merged_packets: 0, doubtful_chunks: 0, ttft_doubt_ms: 0 });
  },
);

test("a first chunk that a late read joined to the closing events is in doubt", () => {
  const arrivals = new Arrivals();
  arrivals.blindS = 0.1;
  arrivals.add(1);
  arrivals.addOther(1);
  expect([0, 1].map((merged) => arrivals.doubts(merged).ttft_doubt_ms)).toEqual([0, 100]);
});

test("a worker thread takes its own stamps, and can be ended", async () => {
  const reader = pathToFileURL(join(ROOT, "dist/lib/wire/kernel-reader.js"));
  const code = `import("${reader}").then((own) => own.kernelReader()).then((why) => require("worker_threads").parentPort.postMessage(why))`;
  const worker = new Worker(code, { eval: true });
  expect((await once(worker, "message"))[0]).toMatch(/worker thread|need Linux/);
  await worker.terminate();
});

test("a burst is the server's when the client looked away for too little of the gap before it", () => {
  const doubtsUnder = (blindS) => {
    const arrivals = new Arrivals();
    arrivals.add(1);
    arrivals.blindS = blindS;
    for (const t of [1.1, 1.1, 1.1]) arrivals.add(t);
    return arrivals.doubts().doubtful_chunks;
  };
  expect([0, 0.01, 0.07].map(doubtsUnder)).toEqual([0, 0, 2]);
});

test("stamps: kernel is refused with client: sdk", () =>
  expect(dryRun({ backend: "openai", stamps: "kernel", client: "sdk" })).rejects.toThrow(
    /cannot go with.*stamps: auto/,
  ));

withKernel.each([
  [0.4, "before"],
  [-0.4, "before"],
  [0.4, "after"],
  [-0.4, "after"],
])("a step of the wall clock by %d s, just %s a packet, leaves its time right", async (stepS, when) => {
  const { linux } = reader;
  const real = { wallClock: linux.wallClock, lastStamp: linux.lastStamp };
  let steppedAt = Number.POSITIVE_INFINITY;
  for (const [name, read] of Object.entries(real))
    linux[name] = () => {
      const time = read();
      return time > steppedAt ? time + stepS : time;
    };
  onTestFinished(() => void Object.assign(linux, real));
  let [before, after] = [];
  const line = await streamOf((write) => {
    if (when === "before") steppedAt = real.wallClock();
    [before, after] = write();
    block(5);
    if (when === "after") steppedAt = real.wallClock();
  });
  expect([line.stamp_source, line.t_first_token > before, line.t_first_token < after + 0.1]).toEqual([
    "kernel",
    true,
    true,
  ]);
});
