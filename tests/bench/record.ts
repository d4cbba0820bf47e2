import { once } from "node:events";
import { Agent, request } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { median, quantile } from "simple-statistics";
import { pinned } from "./support/cores.js";
import { built, inTempFolder } from "./support/files.js";
import { startPinnedSimulator } from "./support/simulator.js";
import { figure, markdownTable } from "./support/table.js";

const SERVER = { ttft_ms: 20, prefill_tok_s: 1e9, decode_tok_s: 2000 };
const [WARM_UP, REQUESTS] = [50, 300];

async function ttftMs(url, agent, body) {
  // The recorder hashes the last request meanwhile, which must not slow the direct one.
  await sleep(10 + body.length / 10_000);
  const start = performance.now();
  const [reply] = await once(
    request(`${url}/v1/chat/completions`, {
      method: "POST",
      agent,
      headers: { "content-type": "application/json" },
    }).end(body),
    "response",
  );
  let first;
  for await (const piece of reply) if (/"content":"[^"]/.test(piece)) first ??= performance.now();
  return first - start;
}

/** The same client asks the server and the proxy in turn. */
export const benchRecord = () =>
  inTempFolder(async (folder) => {
    const { url, stop } = await startPinnedSimulator(folder, SERVER);
    const command = [
      ...built("bin/streambench.js"),
      "record",
      "--url",
      url,
      "--out",
      join(folder, "mine.jsonl"),
    ];
    const recorder = execa(...pinned("client", command));
    const agent = new Agent({ keepAlive: true });
    const rows = [];
    try {
      const [proxy] = /http:\S+\d/.exec(await once(recorder.stdout, "data"));
      for (const tokens of [100, 1000, 10_000, 100_000]) {
        const messages = [{ role: "user", content: " word".repeat(tokens) }];
        const body = Buffer.from(JSON.stringify({ model: "sim", messages, max_tokens: 32, stream: true }));
        const pairs = [];
        for (let at = 0; at < WARM_UP + REQUESTS; at++)
          pairs.push([await ttftMs(url, agent, body), await ttftMs(proxy, agent, body)]);
        const [direct, through] = [0, 1].map((side) => pairs.slice(WARM_UP).map((pair) => pair[side]));
        rows.push({ tokens, direct, through });
      }
    } finally {
      agent.destroy();
      recorder.kill();
      await Promise.all([recorder, stop()]);
    }
    const columns = {
      "Prompt tokens": (row) => row.tokens,
      "Direct TTFT p50, ms": (row) => figure(median(row.direct)),
      "Added to it, ms": (row) => figure(median(row.through) - median(row.direct)),
      "Added to the p90, ms": (row) => figure(quantile(row.through, 0.9) - quantile(row.direct, 0.9)),
    };
    console.log(markdownTable(columns, rows));
  });
