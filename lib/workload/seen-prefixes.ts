import { countOf } from "../util/collections.js";
import type { Image } from "./prompt.js";
import { type Request, requestText, type Span } from "./request.js";

/** The prefixes that are remembered are those of the last two to four million blocks. */
const BLOCKS_A_GENERATION = 2 ** 21;
/** About the 16 tokens of a block in vLLM's cache. */
const BLOCK_CHARS = 64;

/** What a prefix cache without a limit would hold. A block is named by a hash of all up to its end. */
export class SeenPrefixes {
  private recent = new Set<number>();
  private older = new Set<number>();

  /** Returns how many of the first blocks were there before. */
  add(blocks: number[]): number {
    if (this.recent.size > BLOCKS_A_GENERATION) [this.older, this.recent] = [this.recent, new Set()];
    const firstNew = blocks.findIndex((block) => !this.recent.has(block) && !this.older.has(block));
    for (const block of blocks) this.recent.add(block);
    return firstNew < 0 ? blocks.length : firstNew;
  }
}

/** How far into a prompt each place's generated text has been sent. */
export class SentPassages {
  private readonly sentUpTo = new Map<number, number>();

  /** Returns how many of a prompt's first tokens had been sent before. */
  add(spans: Span[]): number {
    let known = 0;
    for (const { place, from, to } of spans) {
      const sent = this.sentUpTo.get(place) ?? 0;
      if (sent > from) known = Math.min(to, sent);
      this.sentUpTo.set(place, Math.max(to, sent));
    }
    return known;
  }
}

/** The prompts that one model on one server has been sent. */
export class SentPrompts {
  private readonly prefixes = new SeenPrefixes();
  private earlier: ReadonlySet<unknown> | undefined;
  private readonly images = new Set<string>();

  /** `readEarlier` gives the `prompt_sha256` of what earlier launches sent it. */
  constructor(private readonly readEarlier: () => ReadonlySet<unknown>) {}

  /** Returns how many had been sent before. */
  addImages(images: Image[]): number {
    const known = countOf(images, ({ sha256 }) => this.images.has(sha256));
    for (const { sha256 } of images) this.images.add(sha256);
    return known;
  }

  /** Before a stream is open, as it reads the run's files. */
  recall(): void {
    this.earlier ??= this.readEarlier();
  }

  /** Returns the share of the prompt's text, from its start, that had been sent before. */
  add(request: Request, sha256: string): number {
    const text = requestText(request);
    const known = BLOCK_CHARS * this.prefixes.add(blocksOf(text));
    return this.earlier?.has(sha256) ? 1 : Math.min(1, known / text.length);
  }
}

/** Two running hashes of 32 bits, as one number. Other streams are open, and SHA-256 a block would take ten times as long. */
function blocksOf(text: string): number[] {
  const blocks: number[] = [];
  for (let [at, low, high] = [0, 1, 1]; at < text.length; ) {
    const code = text.charCodeAt(at++);
    low = Math.imul(low ^ code, 0x01000193);
    high = Math.imul((high ^ (high >>> 15)) + code, 0x5bd1e995);
    if (at % BLOCK_CHARS === 0 || at === text.length) blocks.push((high >>> 11) * 2 ** 32 + (low >>> 0));
  }
  return blocks;
}
