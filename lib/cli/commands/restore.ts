import type { Argv } from "yargs";
import { restore } from "../../api/restore.js";
import { EXIT, printNote } from "../command.js";

export function builder(yargs: Argv): Argv {
  return yargs
    .usage(
      "$0 restore\n\nPut back the power limits and clocks, and stop the servers, that a dead run's journal lists.",
    )
    .example("$0 restore", "After a power cut, or a lost ssh connection");
}

export async function handler(): Promise<number> {
  const { folder, cleared, kept, ok } = await restore(printNote);
  if (!ok) {
    printNote(
      `Put that right and run this again. If the GPU is gone for good, delete its journal in ${folder}.`,
    );
    return EXIT.failed;
  }
  if (kept > 0)
    printNote("A run that is still going, or is on another host, has a journal. It was left alone.");
  else printNote(cleared > 0 ? "Nothing is left to restore." : "There is nothing to restore.");
  return EXIT.done;
}
