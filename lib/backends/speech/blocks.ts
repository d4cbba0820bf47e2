/** Hashing and checking this much takes under 0.1 ms. */
export const BLOCK_BYTES = 16 * 1024;
const MAX_SPARE_BLOCKS = 4096;

// Fresh buffers for megabytes of audio would set off several full garbage collections a second, each a pause in the stamps.
const spare: Buffer[] = [];

export const takeBlock = (): Buffer => spare.pop() ?? Buffer.allocUnsafeSlow(BLOCK_BYTES);

/** A block that is never given back is merely collected. */
export function giveBack(block: Buffer): void {
  if (spare.length < MAX_SPARE_BLOCKS) spare.push(block);
}
