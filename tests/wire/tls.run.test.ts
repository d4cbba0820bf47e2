import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { now } from "../../lib/util/clock.js";
import { sha256 } from "../../lib/util/text.js";
import { kernelReader } from "../../lib/wire/kernel-reader.js";
import { tempFolder } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer } from "../helpers/mock-server.js";
import { readRun, runBriefly, startRun } from "../helpers/runs.js";

const hasKernel = typeof (await kernelReader()) !== "string";

/** A server with a certificate of its own for `name`, and a way to run the CLI so that it trusts that. */
async function secureServer(context, handle, { name = "IP:127.0.0.1", ...options } = {}) {
  const cwd = tempFolder();
  const made = await execa({
    cwd,
    reject: false,
  })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=${name}`;
  context.skip(made.failed, "openssl is absent");
  const [key, cert] = ["key", "cert"].map((file) => readFileSync(join(cwd, file)));
  const server = await mockServer(handle, { tls: { key, cert, ...options } });
  const env = { MY_KEY: "open-sesame", NODE_EXTRA_CA_CERTS: join(cwd, "cert") };
  return {
    ...server,
    start: (config) => startRun(cwd, { backend: "openai", url: server.url, ...config }, undefined, { env }),
    streams: () => readRun(join(cwd, "run")).streams,
  };
}

async function listening(onSocket) {
  const server = createServer({ noDelay: true }, (socket) => onSocket(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `https://127.0.0.1:${server.address().port}`;
}

describe.each([
  ["wire", "auto", hasKernel ? "kernel" : "user"],
  ["wire", "user", "user"],
  ["sdk", "auto", "user"],
])("client: %s, stamps: %s", (client, stamps, stamp_source) => {
  test("HTTPS works with a key, and a burst has no decode speed", async (context) => {
    const burst = (reply) => reply.end(delta({ content: "a" }).repeat(60) + finish() + DONE);
    const { url, start, streams, requests } = await secureServer(context, burst);
    await expect(runBriefly({ backend: "openai", client, stamps, url })).rejects.toThrow(
      "NODE_EXTRA_CA_CERTS",
    );
    await start({ client, stamps, api_key_env: "MY_KEY" });
    expect(streams()).toMatchObject([
      { ok: true, text_sha256: sha256("a".repeat(60)), decode_tok_s: null, stamp_source },
    ]);
    expect(requests[0].headers).toMatchObject({
      authorization: "Bearer open-sesame",
      "accept-encoding": "identity",
    });
  });

  test("a trusted certificate for another name is refused, and so is a server that hangs up", async (context) => {
    const { start, requests } = await secureServer(context, undefined, { name: "DNS:elsewhere.test" });
    expect((await start({ client, stamps })).stderr).toContain("does not match certificate's altnames");
    expect(requests).toEqual([]);
    const url = await listening((socket) => socket.once("data", () => socket.end()));
    await expect(runBriefly({ backend: "openai", client, stamps, url })).rejects.toThrow("before secure TLS");
  });
});

test.for(["TLSv1.2", "TLSv1.3"])(
  "under %s, a megabyte passes both ways on a kept connection, and a cut shows",
  async (maxVersion, context) => {
    const [prompt, text] = ["water ".repeat(150_000), "abc€".repeat(500_000)];
    const handle = (reply, _request, at) =>
      at < 2
        ? reply.end(delta({ content: text }) + finish() + DONE)
        : reply.write(delta({ content: "a" }), () => reply.destroy());
    const { start, streams, requests } = await secureServer(context, handle, { maxVersion });
    await start({ prompt, prefix_cache: "reuse", load: "closed", requests: 3, connection: "reuse" });
    const whole = { ok: true, text_sha256: sha256(text) };
    expect(streams()).toMatchObject([whole, { ...whole, connect_ms: null }, { error_kind: "truncated" }]);
    expect(requests.slice(0, 3).every(({ body }) => body.messages.at(-1).content === prompt)).toBe(true);
  },
);

test.runIf(hasKernel)(
  "a record in two packets has the second one's time, however late the client reads it",
  async (context) => {
    const seen = {};
    const server = await secureServer(context, async (reply) => {
      seen.request = now();
      reply.flushHeaders();
      await sleep(50);
      seen.isCutting = true;
      reply.write(delta({ content: "a" }));
      await sleep(700);
      reply.end(finish() + DONE);
    });
    const url = await listening((socket) => {
      const upstream = connect(new URL(server.url).port, "127.0.0.1").on("error", () => {});
      socket.pipe(upstream).on("data", async (bytes) => {
        if (!seen.isCutting) return void socket.write(bytes);
        seen.isCutting = false;
        socket.write(bytes.subarray(0, 20));
        await sleep(30);
        child.kill("SIGSTOP");
        seen.before = now();
        socket.write(bytes.subarray(20));
        seen.after = now();
        await sleep(300);
        child.kill("SIGCONT");
      });
    });
    const child = server.start({ url });
    await child;
    const [{ t_send, t_first_token }] = server.streams();
    expect(t_send).toBeLessThan(seen.request);
    expect(t_first_token > seen.before && t_first_token < seen.after + 0.1).toBe(true);
  },
);
