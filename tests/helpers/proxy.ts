import { once } from "node:events";
import { createServer, request } from "node:http";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";

const GENERATING = /^\/(api\/(chat|generate)|v1\/(chat\/)?completions)$/;

const textOf = (event) => event.message ?? event.choices?.[0]?.delta;
const isLast = (event) => event.done || event.choices?.[0]?.finish_reason;

/** As a gateway would, it passes on no running count and none of llama.cpp's timings. */
function alter(event, { output, prompt, dropsUsage, dropsNoHit }) {
  delete event.timings;
  if (dropsUsage || (event.choices?.length && !isLast(event) && !event.choices[0].message))
    delete event.usage;
  if (dropsUsage)
    for (const name of Object.keys(event)) if (/_(count|duration)$/.test(name)) delete event[name];
  if (dropsNoHit && event.usage?.prompt_tokens_details?.cached_tokens <= 16)
    delete event.usage.prompt_tokens_details;
  const scale = (counts, name, factor) =>
    counts?.[name] && Object.assign(counts, { [name]: Math.round(factor * counts[name]) });
  scale(event, "eval_count", output);
  scale(event, "prompt_eval_count", prompt);
  scale(event.usage, "completion_tokens", output);
  scale(event.usage, "prompt_tokens", prompt);
  delete event.usage?.total_tokens;
  return JSON.stringify(event);
}

async function passStream(upstream, reply, how) {
  let held = [];
  const write = (text, isSse) => reply.write(isSse ? `data: ${text}\n\n` : `${text}\n`);
  for await (const line of createInterface({ input: upstream })) {
    if (!line) continue;
    const [isSse, data] = [line.startsWith("data: "), line.replace(/^data: /, "")];
    const event = data === "[DONE]" ? null : JSON.parse(data);
    const isText = event && textOf(event)?.content && !isLast(event);
    if (isText) held.push(event);
    if (held.length > 0 && (!isText || held.length === how.joins)) {
      textOf(held.at(-1)).content = held.map((each) => textOf(each).content).join("");
      write(alter(held.at(-1), how), isSse);
      held = [];
    }
    if (!isText) write(event ? alter(event, how) : data, isSse);
  }
  reply.end();
}

/**
 * Stands before the server at `target`. It joins chunks, multiplies the counts of output and prompt, or drops usage or a count of no hit, as
 * `how` says at the time. `hides` picks the paths that it answers with a 404.
 */
export async function proxyTo(target, options = {}) {
  const how = { joins: 1, output: 1, prompt: 1, dropsUsage: false, ...options };
  const requests = [];
  const server = createServer(async (incoming, reply) => {
    const [body, path] = [await buffer(incoming), incoming.url];
    if (how.hides?.(path, requests)) return reply.writeHead(404).end();
    const generates = GENERATING.test(path);
    const entry = {
      path,
      generates,
      body: body.length > 0 ? JSON.parse(body) : null,
      start: performance.now(),
    };
    requests.push(entry);
    const headers = { "content-type": "application/json" };
    const onward = request(
      target + path,
      { method: incoming.method, headers, agent: false },
      async (upstream) => {
        reply.writeHead(upstream.statusCode, {
          "content-type": upstream.headers["content-type"] ?? "text/plain",
        });
        if (generates && upstream.statusCode === 200) await passStream(upstream, reply, how);
        else upstream.pipe(reply);
      },
    );
    onward.on("error", () => reply.destroy()).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, how, requests };
}
