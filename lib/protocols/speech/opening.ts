/** So many bytes tell one kind of content from another. */
const TELLING_BYTES = 12;

type Take = (bytes: Buffer, t: number) => void;

/** Holds back a body's first pieces until its start shows who is to read it. Each keeps its own time. */
export class Opening {
  private held: { bytes: Buffer; t: number }[] = [];
  private heldBytes = 0;
  private take: Take | null = null;

  constructor(private readonly choose: (start: Buffer) => Take) {}

  /** Some bytes have come, but too few to tell. */
  get isUndecided(): boolean {
    return this.held.length > 0;
  }

  feed(bytes: Buffer, t: number): void {
    if (this.take) this.take(bytes, t);
    else if (bytes.length > 0) {
      this.heldBytes += bytes.length;
      const isEnough = this.heldBytes >= TELLING_BYTES;
      this.held.push({ bytes: isEnough ? bytes : Buffer.from(bytes), t });
      if (isEnough) this.decide();
    }
  }

  private decide(): void {
    const pieces = this.held.splice(0);
    // No more than that, or the choice would depend on how the reads were cut.
    const buffers = pieces.map(({ bytes }) => bytes);
    this.take = this.choose(Buffer.concat(buffers, TELLING_BYTES));
    for (const { bytes, t } of pieces) this.take(bytes, t);
  }
}
