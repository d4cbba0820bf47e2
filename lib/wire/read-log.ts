/** Reads that wait to be parsed. Adding one costs a copy and two stores. */
export class ReadLog {
  private bytes = Buffer.allocUnsafeSlow(2048);
  private ends: number[] = [];
  private times: number[] = [];
  private added = 0;
  private taken = 0;
  private start = 0;
  private end = 0;

  get pendingBytes(): number {
    return this.end - this.start;
  }

  /** When the oldest waiting read arrived. */
  get oldest(): number {
    return this.taken < this.added ? (this.times[this.taken] as number) : Number.POSITIVE_INFINITY;
  }

  add(source: Buffer, length: number, t: number): void {
    if (this.end + length > this.bytes.length) this.grow(length);
    source.copy(this.bytes, this.end, 0, length);
    this.end += length;
    this.ends[this.added] = this.end;
    this.times[this.added++] = t;
  }

  /** Hands over the oldest read, whose bytes are good only during the call. */
  take(use: (bytes: Buffer, start: number, length: number, t: number) => void): void {
    const end = this.ends[this.taken] as number;
    use(this.bytes, this.start, end - this.start, this.times[this.taken++] as number);
    this.start = end;
    if (this.taken === this.added) this.added = this.taken = this.start = this.end = 0;
  }

  private grow(length: number): void {
    const larger = Buffer.allocUnsafeSlow(Math.max(4 * this.bytes.length, this.end + length));
    this.bytes.copy(larger, 0, 0, this.end);
    this.bytes = larger;
  }
}
