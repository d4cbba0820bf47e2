import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { explained } from "../util/errors.js";
import { randomId } from "../util/random.js";
import { MIB } from "../util/text.js";

/** A file's records, by their position. An array will do. */
export interface Records<Item> extends Iterable<Item> {
  readonly length: number;
  /** Counts from the end if negative. */
  at(position: number): Item | undefined;
}

/** So many bytes of records stay in memory. A block of the rest is read in a fraction of a millisecond. */
const [KEPT_BYTES, BLOCK_BYTES] = [16 * MIB, 32 * 1024];
/** About what a record takes in memory besides its text. */
const OWN_BYTES = 200;

interface Block {
  first: number;
  offset: number;
  bytes: number;
}

const closer = new FinalizationRegistry(closeSync);

/**
 * Keeps a file's first records in memory, and the rest in a temporary file without a name. The user's own file would
 * not do: it may be compressed, and may change while the run goes on.
 */
export class Spool<Item> implements Records<Item> {
  length = 0;
  private readonly kept: Item[] = [];
  private readonly blocks: Block[] = [];
  /** The last records, which fill no block yet. */
  private tail: Item[] = [];
  private bytes = { kept: 0, tail: 0 };
  private fd: number | undefined;
  private lastRead: { block: Block; items: Item[] } | undefined;

  add(item: Item): void {
    const part = this.bytes.kept < KEPT_BYTES ? "kept" : "tail";
    this[part].push(item);
    this.bytes[part] += OWN_BYTES + JSON.stringify(item).length;
    this.length++;
    if (this.bytes.tail > BLOCK_BYTES)
      explained(
        () => this.writeTail(),
        (cause) => `Cannot set the prompts aside in ${tmpdir()}: ${cause}. Set TMPDIR to a folder with room.`,
      );
  }

  at(position: number): Item | undefined {
    const at = position < 0 ? this.length + position : position;
    if (at < this.kept.length) return this.kept[at];
    const inTail = at - (this.length - this.tail.length);
    if (inTail >= 0) return this.tail[inTail];
    const { block: last, items = [] } = this.lastRead ?? {};
    const known = last && items[at - last.first];
    if (known) return known;
    const block = this.blocks.findLast(({ first }) => first <= at) as Block;
    this.lastRead = { block, items: this.read(block) };
    return this.lastRead.items[at - block.first];
  }

  *[Symbol.iterator](): Generator<Item> {
    yield* this.kept;
    for (const block of this.blocks) yield* this.read(block);
    yield* this.tail;
  }

  private writeTail(): void {
    if (this.fd === undefined) {
      const path = join(tmpdir(), randomId("streambench-prompts"));
      this.fd = openSync(path, "wx+", 0o600);
      unlinkSync(path);
      closer.register(this, this.fd);
    }
    const json = Buffer.from(JSON.stringify(this.tail));
    writeFileSync(this.fd, json);
    const { offset = 0, bytes = 0 } = this.blocks.at(-1) ?? {};
    this.blocks.push({ first: this.length - this.tail.length, offset: offset + bytes, bytes: json.length });
    [this.tail, this.bytes.tail] = [[], 0];
  }

  private read({ offset, bytes }: Block): Item[] {
    const json = Buffer.allocUnsafe(bytes);
    readSync(this.fd as number, json, 0, bytes, offset);
    return JSON.parse(json.toString());
  }
}
