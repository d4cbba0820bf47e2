import { once } from "node:events";
import { createServer } from "node:net";
import { expect, test } from "vitest";
import { freePort } from "../../lib/host/ports.js";

async function listenOn(port) {
  const server = createServer().listen(port, "127.0.0.1");
  await once(server, "listening");
  const given = server.address().port;
  await once(server.close(), "close");
  return given;
}

// By chance, about 14 of the 1,000 would be among the 100.
test.runIf(process.platform === "linux")("a free port goes only to a server that names it", async () => {
  const [kept, given] = [[], []];
  while (kept.length < 100) kept.push(await freePort());
  while (given.length < 1000) given.push(await listenOn(0));
  expect(given.filter((port) => kept.includes(port))).toEqual([]);
  expect(await listenOn(kept[0])).toBe(kept[0]);
});
