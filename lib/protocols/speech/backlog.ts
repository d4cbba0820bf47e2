import TinyQueue from "tinyqueue";
import { MIB } from "../../util/text.js";
import { ownTurn } from "../../wire/later.js";

/** Past this, work is done as it comes. That can delay a stamp by a read's worth of work, but bounds memory. */
const MAX_WAITING_BYTES = 64 * MIB;

interface Job {
  place: number;
  bytes: number;
  run(): void;
}

const jobs = new TinyQueue<Job>([], (a, b) => a.place - b.place);
let added = 0;
let waitingBytes = 0;
let isWorking = false;

/** Runs brief jobs in order, each in a turn of the event loop of its own. `bytes` is the memory that one holds. */
export function whenIdle(bytes: number, run: () => void): void {
  jobs.push({ place: added++, bytes, run });
  waitingBytes += bytes;
  while (waitingBytes > MAX_WAITING_BYTES) runOldest();
  if (!isWorking) void work();
}

function runOldest(): void {
  const job = jobs.pop();
  waitingBytes -= job?.bytes ?? 0;
  job?.run();
}

async function work(): Promise<void> {
  isWorking = true;
  while (jobs.length > 0) {
    await ownTurn();
    runOldest();
  }
  isWorking = false;
}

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
