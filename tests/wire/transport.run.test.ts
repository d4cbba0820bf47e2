import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { freePort } from "../../lib/host/ports.js";
import { BIN, readLines, tempFolder } from "../helpers/cli.js";
import { delta, mockServer, WHOLE_STREAM } from "../helpers/mock-server.js";
import { HEAD, LAST_CHUNK } from "../helpers/replies.js";
import { readRun, runBriefly, simulator } from "../helpers/runs.js";

/** A send and its arrival are microseconds apart, and each is converted from the wall clock. */
const CLOCK_DOUBT_S = 1e-4;

describe.each([
  ["wire", "auto"],
  ["wire", "user"],
  ["sdk", "auto"],
])("client: %s, stamps: %s", (client, stamps) => {
  const runStamped = (config) => runBriefly({ stamps, ...config });

  test("agrees with the server's own log on both APIs and endpoints, streamed and not", async () => {
    const log = join(tempFolder(), "truth.jsonl");
    const server = await simulator({ log });
    const arms = [
      { backend: "ollama", endpoint: "chat", stream: true },
      { backend: "ollama", endpoint: "completions", stream: false },
      { backend: "vllm", endpoint: "chat", stream: false },
      { backend: "vllm", endpoint: "completions", stream: true },
    ];
    const { streams } = await runStamped({ arms, client, url: server.url, model: "sim", concurrency: 3 });
    await server.close();
    const truth = new Map(readLines(log).map((line) => [line.prompt_sha256, line]));
    expect(streams).toHaveLength(12);
    for (const line of streams) {
      const { text_sha256, prompt_tokens, t_received, t_last_token } = truth.get(line.prompt_sha256);
      expect(line).toMatchObject({
        ok: true,
        simulated: true,
        text_sha256,
        prompt_tokens,
        completion_tokens: 8,
      });
      expect(line.t_send).toBeLessThan(t_received + CLOCK_DOUBT_S);
      expect(line.t_last_token).toBeGreaterThan(t_last_token);
    }
  });

  test("each fault writes a line of its kind, and is not retried", async () => {
    const kinds = {
      http_error: "http",
      in_band_error: "server",
      cut_off: "truncated",
      garbage: "protocol",
      empty: "empty",
      hang: "timeout",
    };
    const log = join(tempFolder(), "truth.jsonl");
    const servers = await Promise.all(Object.keys(kinds).map((fault) => simulator({ fault, log })));
    const arms = Object.keys(kinds).flatMap((fault, at) =>
      ["ollama", "vllm"].map((backend) => ({
        arm: `${fault}-${backend}`,
        backend,
        url: servers[at].url,
        ...(fault === "hang" && { idle_timeout_s: 1 }),
      })),
    );
    const { streams, result } = await runStamped({ arms, client, model: "sim", order: "listed" });
    await Promise.all(servers.map((server) => server.close()));
    expect(streams.map((line) => [line.arm, line.error_kind, line.ttft_ms])).toEqual(
      arms.map(({ arm }) => [arm, kinds[arm.split("-")[0]], null]),
    );
    expect([readLines(log).length, result.failed]).toEqual([12, 12]);
  });

  test("a server that is silent before its headers, or pings for ever, times out", async () => {
    const { url } = await mockServer(async (reply, _request, index) => {
      while (index === 1 && !reply.destroyed) await sleep(20, reply.write(": ping\n\n"));
    });
    const errorUnder = async (limit) =>
      (await runStamped({ backend: "openai", client, url, ...limit })).streams[0].error;
    expect(await errorUnder({ idle_timeout_s: 0.5 })).toContain("idle_timeout_s");
    expect(await errorUnder({ timeout_s: 0.5 })).toContain(" timeout_s");
  });

  test("a length that cannot be is a protocol failure", async () => {
    const sized = (...lengths) =>
      `HTTP/1.1 200 OK\r\n${lengths.map((length) => `content-length: ${length}\r\n`).join("")}\r\nabcde`;
    const replies = [
      ...["-1", "NaN", "+5", "0x5", "5.0", "9".repeat(30)].map((length) => sized(length)),
      sized(5, 6),
      ...["-5", "+5", "0x5", "zz", "", "f".repeat(20)].map(
        (size) => `${HEAD}${size}\r\nabcde\r\n${LAST_CHUNK}`,
      ),
      `${HEAD}2\r\n: ab`,
      `HTTP/1.1 200 OK\r\nlong: ${"x".repeat(100_000)}`,
      ...(client === "wire" ? [`${HEAD}5;${"x".repeat(2000)}`] : []),
    ];
    // The connection stays open, so only the parser can end these.
    const { url } = await mockServer((reply, _request, index) => reply.socket.write(replies[index]));
    const { streams } = await runStamped({ backend: "openai", client, url, concurrency: replies.length });
    const others = streams.filter((line) => line.error_kind !== "protocol").map((line) => line.error);
    expect([streams.length, others]).toEqual([replies.length, []]);
  });

  test("a stream ends at its end mark, though the server keeps the reply open", async () => {
    const { url } = await mockServer((reply) => reply.write(WHOLE_STREAM));
    expect((await runStamped({ backend: "openai", client, url })).streams[0].ok).toBe(true);
  });

  test("an endless reply is refused at the limit", async () => {
    const block = delta({}, { padding: "x".repeat(60_000) });
    const { url } = await mockServer(async (reply) => {
      while (!reply.destroyed) await new Promise((resolve) => reply.write(block, resolve));
    });
    expect((await runStamped({ backend: "openai", client, url })).streams[0].error).toMatch(
      /limit of 128 MiB/,
    );
  });

  test.each([
    ["fresh", 3],
    ["reuse", 1],
  ])("connection: %s opens %i for three rounds, and says which", async (connection, count) => {
    const { url, requests } = await mockServer();
    const { streams } = await runStamped({ backend: "openai", client, url, connection, repeats: 3 });
    expect(new Set(requests.map(({ port }) => port)).size).toBe(count);
    expect(streams.filter((line) => line.connect_ms !== null)).toHaveLength(count);
  });
});

test("150 streams are open at once", async () => {
  const held = [];
  const { url } = await mockServer((reply) => {
    if (held.push(reply) === 150) for (const one of held) one.end(WHOLE_STREAM);
  });
  const { streams } = await runBriefly({ backend: "openai", url, concurrency: 150 });
  expect(
    streams
      .filter((line) => line.ok)
      .map((line) => line.stream_index)
      .sort((a, b) => a - b),
  ).toEqual([...Array(150).keys()]);
});

test("running out of open files is named as the client's limit", async () => {
  const cwd = tempFolder();
  const { url } = await mockServer();
  const flags = [
    "--backend=openai",
    `--url=${url}`,
    "--concurrency=300",
    "--prompt=a",
    "--repeats=1",
    "--warmup=0",
    "--out=run",
    "--no-report",
  ];
  const limited = ["-c", 'ulimit -n 256 && exec "$@"', "sh", process.execPath, BIN, "run", ...flags];
  const { exitCode } = await execa("sh", limited, { cwd, reject: false, env: { XDG_STATE_HOME: cwd } });
  const failed = readRun(join(cwd, "run")).streams.filter((line) => !line.ok);
  expect(exitCode).toBe(1);
  expect(new Set(failed.map((line) => line.error_kind))).toEqual(new Set(["client_limit"]));
  expect(failed[0].error).toMatch(/EMFILE.*ulimit -n/);
});

test("localhost finds a server on 127.0.0.1; an unreachable address is named", async () => {
  const { url } = await mockServer();
  expect(
    (await runBriefly({ backend: "openai", url: url.replace("127.0.0.1", "localhost") })).streams[0].ok,
  ).toBe(true);
  const nowhere = `http://127.0.0.1:${await freePort()}`;
  await expect(runBriefly({ backend: "vllm", url: nowhere })).rejects.toThrow(
    `no vllm server answers at ${nowhere}`,
  );
});

test("a reused connection that the server drops fails its stream, with no hidden retry", async () => {
  const { url, requests } = await mockServer((reply, _request, index) =>
    index === 1 ? reply.destroy() : reply.end(WHOLE_STREAM),
  );
  const { streams } = await runBriefly({ backend: "openai", url, connection: "reuse", repeats: 3 });
  expect(streams.map((line) => line.error)).toEqual([
    null,
    expect.stringContaining("connection: fresh"),
    null,
  ]);
  expect(requests.filter(({ body }) => body.max_tokens === 8)).toHaveLength(3);
});
