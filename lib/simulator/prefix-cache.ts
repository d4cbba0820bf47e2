import { BLOCK_TOKENS, type SimPrompt } from "./tokenizer.js";

const BLOCKS_PER_GENERATION = 2 ** 17;

/**
 * Remembers the last two to four million prompt tokens. A prompt is filed only under its first
 * block that was new, so it costs one entry rather than one a block.
 */
export class PrefixCache {
  private recent = new Map<number, number[]>();
  private older = new Map<number, number[]>();
  private recentBlocks = 0;

  /** Returns how many of the prompt's first tokens were already held, and holds them all from now on. */
  use({ blocks, tokens }: SimPrompt): number {
    let hits = 0;
    while (hits < blocks.length) {
      const key = blocks[hits] as number;
      const known = this.recent.get(key) ?? this.older.get(key);
      if (!this.recent.has(key)) this.keep(key, known ?? blocks);
      if (!known) break;
      do hits++;
      while (hits < blocks.length && known[hits] === blocks[hits]);
    }
    // The last token is always computed, since the first output comes from it.
    return Math.max(0, Math.min(hits * BLOCK_TOKENS, tokens - 1));
  }

  private keep(key: number, blocks: number[]): void {
    if (this.recentBlocks >= BLOCKS_PER_GENERATION) {
      this.older = this.recent;
      this.recent = new Map();
      this.recentBlocks = 0;
    }
    this.recent.set(key, blocks);
    this.recentBlocks += blocks.length;
  }
}
