import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { streambench, tempFolder } from "../helpers/cli.js";
import { DONE, delta, finish, mockServer, usage, WHOLE_STREAM } from "../helpers/mock-server.js";
import { recorder } from "../helpers/recording.js";
import { eventually, simulator } from "../helpers/runs.js";

const CHAT = "/v1/chat/completions";
const messages = [{ role: "user", content: "Where does the lighthouse stand?" }];
const ASK = { model: "sim", messages, stream: true };
const post = (url, body = ASK, options = {}) =>
  fetch(url, {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "content-type": "application/json", authorization: "Bearer sk-granite" },
    ...options,
  });

const PNG = Buffer.from("89504e470d0a1a0a0000000d49484452", "hex").toString("base64");
const schema = { type: "object", properties: { colour: { type: "string" } }, required: ["colour"] };
const tools = [{ type: "function", function: { name: "kindle", parameters: schema } }];

test("every API is recorded with the server's counts, and none of its words", async () => {
  const { url, out, lines, stop } = await recorder((await simulator()).url);
  const system = "Answer briefly.";
  const withImage = [{ ...messages[0], images: [PNG] }];
  const ROUTES = [
    [CHAT, "chat", { messages, max_tokens: 5, stream_options: { include_usage: true } }],
    [
      "/v1/completions",
      "completions",
      { prompt: system, max_tokens: 5, stream_options: { include_usage: true } },
    ],
    ["/v1/responses", "responses", { instructions: system, input: messages, max_output_tokens: 5 }],
    ["/v1/messages?beta=true", "messages", { system, messages, max_tokens: 5 }],
    ["/api/chat", "chat", { messages: withImage, options: { num_predict: 5 } }],
    ["/api/generate", "completions", { prompt: system, options: { num_predict: 5 } }],
  ];
  const replies = [];
  for (const stream of [true, false])
    for (const [path, , { stream_options, ...body }] of ROUTES) {
      const reply = await post(url + path, {
        model: "sim",
        stream,
        ...body,
        ...(stream && { stream_options }),
      });
      replies.push(await reply.text());
    }
  await (await post(url + CHAT, { ...ASK, tools })).text();
  const { stdout, exitCode } = await stop();

  expect([exitCode, stdout]).toEqual([0, expect.stringContaining("13 requests")]);
  expect(lines().slice(0, -1)).toMatchObject(
    [expect.any(Number), null].flatMap((t_first_token) =>
      ROUTES.map(([, api]) => ({ api, ok: true, t_first_token, completion_tokens: 5 })),
    ),
  );
  for (const [at, { prompt_tokens }] of lines().slice(0, 2).entries())
    expect(replies[at]).toContain(`"prompt_tokens":${prompt_tokens},`);
  expect(lines()[4].image_bytes).toEqual([16]);
  expect(lines().at(-1)).toMatchObject({
    ...{ tools: 1, tool_calls: 1, prompt_tokens: null },
    message_hashes: [{ role: "tools", chars: JSON.stringify(tools).length }, { role: "user" }],
  });
  const texts = readFileSync(out, "utf8")
    .match(/(?<=:)"[^"]*"/g)
    .map(JSON.parse);
  expect(new Set(texts)).toEqual(
    new Set([
      lines()[0].recording,
      "chat",
      "completions",
      "responses",
      "messages",
      "system",
      "tools",
      "user",
    ]),
  );
  expect(statSync(out).mode & 0o077).toBe(0);
});

test("two recordings of one text have no hash in common, and --keep-text keeps bodies but no header", async () => {
  const server = await mockServer();
  const both = await Promise.all([recorder(server.url), recorder(server.url, ["--keep-text"])]);
  for (const { url, stop } of both) {
    await (await post(url + CHAT)).text();
    await stop();
  }
  const [[bare], [kept]] = both.map(({ lines }) => lines());
  const hashesOf = (line) => JSON.stringify(line).match(/\d{10,}/g);
  expect(hashesOf(bare).filter((hash) => hashesOf(kept).includes(hash))).toEqual([]);
  expect(kept).toMatchObject({ body: ASK, reply_body: WHOLE_STREAM });
  expect(JSON.stringify(kept)).not.toContain("granite");
});

test("bytes, headers and other routes pass unchanged, each piece as it comes", async () => {
  const packed = gzipSync(WHOLE_STREAM);
  const held = [];
  const server = await mockServer(
    (reply, { path }) =>
      path.endsWith("?held")
        ? held.push(reply.writeHead(200) && reply) && reply.flushHeaders()
        : reply.writeHead(201, { "Content-Encoding": "gzip", "X-Request-Id": "7" }).end(packed),
    { routes: { "/props?a=1": { slots: 2 } } },
  );
  const { url, lines, stop } = await recorder(server.url);
  expect(await (await fetch(`${url}/props?a=1`)).json()).toEqual({ slots: 2 });
  expect((await fetch(`${url}/none`)).status).toBe(404);

  const headers = { authorization: "Bearer sk-granite", host: "some.page" };
  const [raw] = await once(
    request(url + CHAT, { method: "POST", headers }).end(JSON.stringify(ASK)),
    "response",
  );
  expect([raw.statusCode, await buffer(raw)]).toEqual([201, packed]);
  expect(raw.rawHeaders).toEqual(expect.arrayContaining(["Content-Encoding", "X-Request-Id"]));
  expect(server.requests.at(-1)).toMatchObject({ path: CHAT, headers, body: ASK });

  const reader = (await post(`${url}${CHAT}?held`)).body.getReader();
  for (const piece of [delta({ content: "a" }), finish() + usage(1) + DONE]) {
    held[0].write(piece);
    expect(Buffer.from((await reader.read()).value).toString()).toBe(piece);
  }
  await reader.cancel();
  await stop();
  expect(lines()).toMatchObject([
    { ok: true, http_status: 201, prompt_tokens: 9, t_first_token: null },
    { ok: true, prompt_tokens: 9 },
  ]);
});

test("a client that hangs up ends the request upstream, and a server that dies ends the client's", async () => {
  const open = [];
  const server = await mockServer((reply) => open.push(reply) && reply.write(delta({ content: "a" })));
  const { url, lines, stop } = await recorder(server.url);
  await (await post(url + CHAT)).body.cancel();
  await eventually(() => expect(open[0].destroyed).toBe(true));

  const reply = await post(url + CHAT);
  server.close();
  await expect(reply.text()).rejects.toThrow();
  const refused = await post(url + CHAT);
  expect([refused.status, (await refused.json()).error.message]).toEqual([
    502,
    expect.stringContaining(`cannot reach ${server.url}`),
  ]);
  expect((await stop()).stdout).toMatch(/cut off\.\n1 more request will not be replayed/);
  expect(lines().map(({ ok, http_status }) => [ok, http_status])).toEqual([
    [false, 200],
    [false, 200],
    [false, null],
  ]);
});

test("a line that cannot be written fails no request, and a kill keeps the lines of those that ended", async () => {
  const { url, out, lines, stop, warned } = await recorder((await mockServer()).url);
  rmSync(out);
  mkdirSync(out);
  expect(await (await post(url + CHAT)).text()).toBe(WHOLE_STREAM);
  await eventually(() => expect(warned()).toContain("a request passed, but was not recorded"));
  rmSync(out, { recursive: true });
  for (const body of [{ messages: 7 }, ASK])
    expect(await (await post(url + CHAT, body)).text()).toBe(WHOLE_STREAM);
  await eventually(() => expect(lines()).toHaveLength(2));
  await stop("SIGKILL");
  expect(lines().at(-1)).toMatchObject({ ok: true, message_hashes: [{ chars: messages[0].content.length }] });
});

test("it refuses to write over a recording, to forward to itself, and a key in the url", async () => {
  const [cwd, { url }] = [tempFolder(), await mockServer()];
  writeFileSync(join(cwd, "old.jsonl"), "{}\n");
  const results = await Promise.all(
    [
      ["--url", url, "--out", "old.jsonl"],
      ["--url", url, "--out", "new.jsonl", "--port", new URL(url).port],
      ["--url", `${url}?key=granite`, "--out", "new.jsonl"],
    ].map((args) => streambench(["record", ...args], { cwd })),
  );
  expect(results).toMatchObject(
    ["old.jsonl exists", "the server's own", "Give those to the client"].map((words) => ({
      exitCode: 2,
      stderr: expect.stringContaining(words),
    })),
  );
  expect(readFileSync(join(cwd, "old.jsonl"), "utf8")).toBe("{}\n");
});

test("a request that offers HTTP/2, as Java's do, is served and recorded, and a WebSocket passes", async () => {
  const server = createServer((_request, reply) => reply.end(WHOLE_STREAM));
  server.on("upgrade", ({ headers }, socket) =>
    socket.end(
      `HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${headers.upgrade}\r\n\r\n`,
    ),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const { url, lines, stop } = await recorder(`127.0.0.1:${server.address().port}`);

  const headers = { connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "AAEAAEAA" };
  const [reply] = await once(
    request(url + CHAT, { method: "POST", headers }).end(JSON.stringify(ASK)),
    "response",
  );
  expect(String(await buffer(reply))).toBe(WHOLE_STREAM);
  const offer = request(`${url}/v1/realtime`, { headers: { connection: "Upgrade", upgrade: "websocket" } });
  const [{ statusCode }, socket] = await once(offer.end(), "upgrade");
  socket.destroy();
  expect(statusCode).toBe(101);
  await stop();
  expect(lines()).toMatchObject([{ ok: true, message_hashes: [{ role: "user" }] }]);
});

test("a stream that was cancelled is in neither share", async () => {
  const counts = usage(1, { prompt_tokens: 1000, prompt_tokens_details: { cached_tokens: 400 } });
  const server = await mockServer((reply, _request, at) =>
    at === 0
      ? reply.end(delta({ content: "a" }) + finish() + counts + DONE)
      : reply.write(delta({ content: "a" })),
  );
  const { url, stop } = await recorder(server.url);
  await (await post(url + CHAT)).text();
  const reader = (await post(url + CHAT)).body.getReader();
  await reader.read();
  await reader.cancel();
  expect((await stop()).stdout).toContain("ceiling is 40% of the prompt tokens. The server served 40%.");
});
