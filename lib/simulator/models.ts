import { firstPassing, maxOf } from "../util/collections.js";
import type { SimOptions } from "./options.js";
import { BLOCK_TOKENS, type SimPrompt } from "./tokenizer.js";

export interface SimModel {
  name: string;
  contextLength: number;
  readyAt: number;
  cache: Pick<PrefixCache, "use">;
}

/** Which models exist, and the one that is in memory. */
export class Models {
  loaded: SimModel | undefined;
  readonly listed: string[];

  constructor(private readonly options: SimOptions) {
    this.listed = options.models ?? ["sim"];
  }

  has(name: string): boolean {
    return this.options.models === null || this.listed.some((listed) => sameModel(listed, name));
  }

  /** Loads the model at `time`, unless it is there with that context. Without one, any context will do. */
  load(name: string, time: number, contextLength?: number): SimModel {
    const { loaded } = this;
    const contextFits = contextLength === undefined || contextLength === loaded?.contextLength;
    if (loaded && sameModel(loaded.name, name) && contextFits) return loaded;
    this.loaded = {
      name,
      contextLength: contextLength ?? this.options.context_length,
      readyAt: time + this.options.load_ms / 1000,
      cache: this.options.cache_prompts ? new LastPrompts(this.options.cache_prompts) : new PrefixCache(),
    };
    return this.loaded;
  }

  unload(name: string): void {
    if (this.loaded && sameModel(this.loaded.name, name)) this.loaded = undefined;
  }
}

function sameModel(a: string, b: string): boolean {
  return a === b || a === `${b}:latest` || b === `${a}:latest`;
}

type Cached = Pick<SimPrompt, "blocks" | "tokens">;

/** The last token is always computed, since the first output comes from it. */
const served = (blocks: number, tokens: number): number =>
  Math.max(0, Math.min(blocks * BLOCK_TOKENS, tokens - 1));

/** Holds a few prompts, as a server's slots do. One that goes on from another takes its place. */
class LastPrompts {
  private held: number[][] = [];

  constructor(private readonly most: number) {}

  use({ blocks, tokens }: Cached): number {
    const sharedWith = (other: number[]) =>
      firstPassing(Math.min(other.length, blocks.length), (at) => other[at] !== blocks[at]);
    const hits = maxOf(this.held, sharedWith);
    this.held = [...this.held.filter((other) => sharedWith(other) < other.length), blocks].slice(-this.most);
    return served(hits, tokens);
  }
}

const BLOCKS_PER_GENERATION = 2 ** 20;

/**
 * Remembers the last 16 to 32 million prompt tokens. A prompt is filed only under its first
 * block that was new, so it costs one entry rather than one a block.
 */
export class PrefixCache {
  private recent = new Map<number, number[]>();
  private older = new Map<number, number[]>();
  private recentBlocks = 0;

  /** Returns how many of the prompt's first tokens were already held, and holds them all from now on. */
  use({ blocks, tokens }: Cached): number {
    let hits = 0;
    while (hits < blocks.length) {
      const key = blocks[hits] as number;
      const known = this.recent.get(key) ?? this.older.get(key);
      if (!this.recent.has(key)) this.keep(key, known ?? blocks);
      if (!known) break;
      do hits++;
      while (hits < blocks.length && known[hits] === blocks[hits]);
    }
    return served(hits, tokens);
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
