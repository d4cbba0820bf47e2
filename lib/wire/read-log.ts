const BLOCK_BYTES = 8 * 1024;
/** Blocks share their buffer and its view, which so stay in the processor's cache. */
const BLOCKS_A_SLAB = 128;
/** Before each read's bytes stand its time, its length and its blind span. */
const HEADER_BYTES = 16;
const MAX_SPARE_BLOCKS = 8192;

interface Block {
  readonly bytes: Buffer;
  readonly view: DataView;
  readonly start: number;
  readonly end: number;
  /** Where its reads end. */
  used: number;
  next: Block | null;
}

function newBlocks(count: number, size: number): Block[] {
  const bytes = Buffer.allocUnsafeSlow(count * size);
  const view = new DataView(bytes.buffer);
  return Array.from({ length: count }, (_, at) => {
    const start = at * size;
    return { bytes, view, start, end: start + size, used: start, next: null };
  });
}

// Blocks go round, as buffers that became garbage would bring the collector's pauses into a round.
const spare: Block[] = [];

/** Reads that wait to be parsed. Adding one costs a copy and three stores. */
export class ReadLog {
  pendingBytes = 0;
  /** The size of their blocks. */
  heldBytes = 0;
  private first: Block | null = null;
  private last: Block | null = null;
  /** How far into the first block the oldest read is. */
  private taken = 0;

  /** When the oldest waiting read arrived. */
  get oldest(): number {
    return this.first?.view.getFloat64(this.first.start + this.taken, true) ?? Number.POSITIVE_INFINITY;
  }

  add(source: Buffer, length: number, t: number, blindS: number): void {
    const size = HEADER_BYTES + length;
    const block = this.last && this.last.used + size <= this.last.end ? this.last : this.extend(size);
    block.view.setFloat64(block.used, t, true);
    block.view.setUint32(block.used + 8, length, true);
    block.view.setFloat32(block.used + 12, blindS, true);
    source.copy(block.bytes, block.used + HEADER_BYTES, 0, length);
    block.used += size;
    this.pendingBytes += length;
  }

  /** Hands over the oldest read, whose bytes are good only during the call. */
  take(use: (bytes: Buffer, start: number, end: number, t: number, blindS: number) => void): void {
    const block = this.first;
    if (!block) return;
    const { view } = block;
    const at = block.start + this.taken;
    const length = view.getUint32(at + 8, true);
    const start = at + HEADER_BYTES;
    use(block.bytes, start, start + length, view.getFloat64(at, true), view.getFloat32(at + 12, true));
    this.pendingBytes -= length;
    this.taken += HEADER_BYTES + length;
    if (start + length < block.used) return;
    const size = block.end - block.start;
    this.first = block.next;
    this.heldBytes -= size;
    if (!this.first) this.last = null;
    this.taken = 0;
    block.used = block.start;
    block.next = null;
    if (size === BLOCK_BYTES && spare.length < MAX_SPARE_BLOCKS) spare.push(block);
  }

  private extend(size: number): Block {
    if (spare.length === 0) spare.push(...newBlocks(BLOCKS_A_SLAB, BLOCK_BYTES));
    const block = (size > BLOCK_BYTES ? newBlocks(1, size) : spare).pop() as Block;
    if (this.last) this.last.next = block;
    else this.first = block;
    this.last = block;
    this.heldBytes += block.end - block.start;
    return block;
  }
}
