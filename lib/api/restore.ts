import { journalPaths, stateFolder } from "../host/cleanup/journal.js";
import { recoverJournals } from "../host/cleanup/undo.js";

export interface Restoration {
  /** Where the journals are. */
  folder: string;
  /** Journals whose work is undone now. */
  cleared: number;
  /** Journals that stay: of a run that is still going, of another host, or with something that failed. */
  kept: number;
  /** Whether all that was tried was put back. */
  ok: boolean;
}

/** Puts back the power limits and clocks, and stops the servers, that dead runs' journals list. */
export async function restore(onLog: (message: string) => void = () => {}): Promise<Restoration> {
  const before = journalPaths().length;
  const left = await recoverJournals({ info: onLog, warn: onLog });
  const kept = journalPaths().length;
  return { folder: stateFolder(), cleared: Math.max(0, before - kept), kept, ok: left.length === 0 };
}
