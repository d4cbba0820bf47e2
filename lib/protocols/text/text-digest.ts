import { createHash, type Hash } from "node:crypto";

const BATCH_CHARS = 1024;
/** A few words. Small models repeat whole sentences in their ordinary text. */
const LONGEST_PERIOD = 24;

export const codePoints = (text: string): number =>
  text.length - (text.match(/[\ud800-\udbff][\udc00-\udfff]/g)?.length ?? 0);

/** Counts and hashes a text in batches, as a string built from tokens takes 60 bytes for each. */
export class TextDigest {
  length = 0;
  /** After `end`. */
  bytes = 0;
  /** After `end`: the text's last thousand characters or so. */
  tail = "";
  private batch = "";
  private points = 0;
  private hash: Hash | undefined;
  private readonly kept: Buffer[] | null;

  constructor(keeps: boolean) {
    this.kept = keeps ? [] : null;
  }

  /** After `end`, if it was to be kept. */
  get text(): string | null {
    return this.kept && Buffer.concat(this.kept).toString();
  }

  get heldBytes(): number {
    return this.kept ? this.length : 0;
  }

  add(text: string): void {
    this.length += text.length;
    this.batch += text;
    if (this.batch.length < BATCH_CHARS) return;
    // The other half of a surrogate pair may be in the next event.
    const kept = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
    this.digest(this.batch.slice(0, this.batch.length - kept.length));
    this.batch = kept;
  }

  /** `unkept` counts in the hash and the length, and is no part of the text. */
  end(unkept = ""): { chars: number; sha256: string | null } {
    if (this.batch) this.digest(this.batch);
    if (unkept) this.hash = (this.hash ?? createHash("sha256")).update(unkept);
    return { chars: this.points + codePoints(unkept), sha256: this.hash?.digest("hex") ?? null };
  }

  private digest(text: string): void {
    const bytes = Buffer.from(text);
    this.points += codePoints(text);
    this.bytes += bytes.length;
    this.kept?.push(bytes);
    // Through the bytes, as a slice of the text would keep all of it alive.
    this.tail = (this.tail + bytes.toString("utf8", Math.max(0, bytes.length - 3 * BATCH_CHARS))).slice(
      -BATCH_CHARS,
    );
    this.hash = (this.hash ?? createHash("sha256")).update(bytes);
  }
}

/** The length of the short piece that nine tenths of the text repeat, if there is one. */
export function periodOf(text: string): number | null {
  for (let period = 1; period <= Math.min(LONGEST_PERIOD, text.length / 8); period++) {
    let allowed = (text.length - period) / 10;
    for (let at = period; at < text.length && allowed >= 0; at++)
      if (text.charCodeAt(at) !== text.charCodeAt(at - period)) allowed--;
    if (allowed >= 0) return period;
  }
  return null;
}
