import { pipeline, Readable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import { createGunzip } from "node:zlib";
import { errorCode } from "../util/errors.js";

type Bytes = AsyncIterable<Buffer>;
const SNIFFED_BYTES = 4;
// Large reads are cheap, but the text and objects made from one should be few enough to die young.
const SLICE_BYTES = 1 << 16;

/** A file's text, whether it is gzipped or not, in UTF-8 or UTF-16. `onCut` hears of a gzip with no end. */
export async function* readText(source: Bytes, onCut: () => void): AsyncGenerator<string> {
  let [head, bytes] = await peek(source);
  if (head[0] === 0x1f && head[1] === 0x8b) [head, bytes] = await peek(gunzip(bytes, onCut));
  const decode = decoderFor(head);
  for await (const chunk of bytes) {
    for (let at = 0; at < chunk.length; at += SLICE_BYTES) yield decode(chunk.subarray(at, at + SLICE_BYTES));
  }
  yield decode();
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

function decoderFor(head: Buffer): (chunk?: Buffer) => string {
  const encoding = utf16Encoding(head);
  if (encoding) {
    const decoder = new TextDecoder(encoding);
    return (chunk) => decoder.decode(chunk, { stream: chunk !== undefined });
  }
  const decoder = new StringDecoder("utf8");
  return (chunk) => (chunk ? decoder.write(chunk) : decoder.end());
}

// JSON starts with ASCII, so a zero byte gives UTF-16 away even without a byte-order mark.
function utf16Encoding([first, second]: Buffer): string | null {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second !== 0)) return "utf-16be";
  return null;
}
