import { EventParser } from "../../lib/protocols/text/event-parser.js";
import { TextMeter } from "../../lib/protocols/text/text-meter.js";
import { streamLineSchema } from "../../lib/schema/stream-line.js";
import { Exchange } from "../../lib/wire/exchange.js";

export const HEAD = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
export const LAST_CHUNK = "0\r\n\r\n";
export const chunk = (text) => `${Buffer.byteLength(text).toString(16)}\r\n${text}\r\n`;

const withNulls = (measured) =>
  Object.fromEntries(Object.keys(streamLineSchema.shape).map((name) => [name, measured[name] ?? null]));

/** Passes `[seconds, bytes]` reads through the timed path, as if sent at 0, and then closes the connection. */
export function measureReads(
  backend,
  reads,
  { stream = true, endpoint = "chat", max_tokens = 256, tools } = {},
) {
  const settings = { stream, endpoint, max_tokens };
  return new Promise((resolve) => {
    const meter = new TextMeter(backend.protocol(settings), settings, { tools }, new EventParser().parse);
    const limits = {
      timeout_s: Number.POSITIVE_INFINITY,
      idle_timeout_s: Number.POSITIVE_INFINITY,
      isUrgent: true,
    };
    const exchange = new Exchange(meter, limits, (ending) => resolve(withNulls(meter.result(ending))));
    exchange.tSend = 0;
    for (const [t, text] of reads) exchange.onRead(Buffer.from(text), Buffer.byteLength(text), t);
    exchange.onClose(false);
  });
}

/** The same for `[seconds, events]` in a well-formed reply. */
export function measureEvents(backend, events, options) {
  const reads = events.map(([t, text]) => [t, chunk(text)]);
  return measureReads(backend, [[0.001, HEAD], ...reads, [events.at(-1)[0] + 1, LAST_CHUNK]], options);
}
