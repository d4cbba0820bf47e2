import { keyOf } from "../util/collections.js";

/** Finds, for each prompt, the earlier one with which it shares the most blocks. */
export class BlockTree {
  private readonly prompts: unknown[][] = [];
  /** By the prompt that it leaves, the place where it does, and its block there. */
  private readonly branches = new Map<string, number>();

  /** The prompts are numbered as they are added. */
  add(ids: unknown[]): { base: number | undefined; blocks: number } {
    let [base, blocks] = [undefined as number | undefined, 0];
    while (blocks < ids.length) {
      const key = keyOf(base, blocks, ids[blocks]);
      const next = this.branches.get(key);
      if (next === undefined) {
        this.branches.set(key, this.prompts.length);
        break;
      }
      const known = this.prompts[next] as unknown[];
      base = next;
      do blocks++;
      while (blocks < ids.length && known[blocks] === ids[blocks]);
    }
    this.prompts.push(ids);
    return { base, blocks };
  }
}
