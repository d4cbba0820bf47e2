import { BLOCK_TOKENS, type Prompt } from "./tokenizer.js";

const BLOCKS_PER_GENERATION = 2 ** 16;

/** Remembers the blocks of the last one to two million prompt tokens. */
export class PrefixCache {
  #recent = new Set<number>();
  #older = new Set<number>();

  /** Returns how many of the prompt's first tokens were already held, and holds them all from now on. */
  use({ blocks, tokens }: Prompt): number {
    let hits = 0;
    for (const block of blocks) {
      if (!this.#recent.has(block) && !this.#older.has(block)) break;
      hits++;
    }
    if (this.#recent.size >= BLOCKS_PER_GENERATION) [this.#older, this.#recent] = [this.#recent, new Set()];
    for (const block of blocks) this.#recent.add(block);
    // The last token is always computed, since the first output comes from it.
    return Math.max(0, Math.min(hits * BLOCK_TOKENS, tokens - 1));
  }
}
