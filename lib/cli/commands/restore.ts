import type { Argv } from "yargs";
import { journalPaths, stateFolder } from "../../host/cleanup/journal.js";
import { recoverJournals } from "../../host/cleanup/undo.js";
import { printable } from "../../util/terminal.js";
import { EXIT } from "../command.js";

export function builder(yargs: Argv): Argv {
  return yargs
    .usage(
      "$0 restore\n\nPut back the power limits and clocks, and stop the servers, that a dead run's journal lists.",
    )
    .example("$0 restore", "After a power cut, or a lost ssh connection");
}

export async function handler(): Promise<number> {
  const say = (text: string): void => void process.stderr.write(`${printable(text)}\n`);
  const before = journalPaths().length;
  const left = await recoverJournals({ info: say, warn: say });
  const after = journalPaths().length;
  if (left.length > 0) {
    say(
      `Put that right and run this again. If the GPU is gone for good, delete its journal in ${stateFolder()}.`,
    );
    return EXIT.failed;
  }
  if (after > 0) say("A run that is still going, or is on another host, has a journal. It was left alone.");
  else say(before > 0 ? "Nothing is left to restore." : "There is nothing to restore.");
  return EXIT.done;
}
