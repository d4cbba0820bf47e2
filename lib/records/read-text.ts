import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { errorCode } from "../util/errors.js";
import { decoderFor } from "../util/text-file.js";

type Bytes = AsyncIterable<Buffer>;
const SNIFFED_BYTES = 4;
// Large reads are cheap, but the text and objects made from one should be few enough to die young.
const SLICE_BYTES = 1 << 16;

/** A file's text, whether it is gzipped or not. `onCut` hears of a gzip with no end. */
export async function* readTextChunks(
  name: string,
  source: Bytes,
  onCut: () => void,
): AsyncGenerator<string> {
  let [head, bytes] = await peek(source);
  if (head[0] === 0x1f && head[1] === 0x8b) [head, bytes] = await peek(gunzip(bytes, onCut));
  // It is never flushed: a character that the end cuts off belongs to a torn line.
  const decode = decoderFor(name, head);
  for await (const chunk of bytes) {
    for (let at = 0; at < chunk.length; at += SLICE_BYTES) yield decode(chunk.subarray(at, at + SLICE_BYTES));
  }
}

async function peek(source: Bytes): Promise<[head: Buffer, whole: Bytes]> {
  const iterator = source[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < SNIFFED_BYTES) {
    const next = await iterator.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* whole(): Bytes {
    try {
      yield head;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      await iterator.return?.();
    }
  }
  return [head, whole()];
}

async function* gunzip(bytes: Bytes, onCut: () => void): Bytes {
  // An error discards what a stream has buffered, and a cut-off file ends in one.
  const options = { chunkSize: 1 << 16, readableHighWaterMark: 1 };
  try {
    // An error of either stream surfaces in the iteration.
    yield* pipeline(Readable.from(bytes), createGunzip(options), () => {});
  } catch (error) {
    if (errorCode(error) !== "Z_BUF_ERROR") throw error;
    onCut();
  }
}
