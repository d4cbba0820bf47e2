// The guard: node guard.js JOURNAL. Its stdin is a pipe from the runner, which closes however the runner dies.
import { undoJournal } from "./undo.js";

// A signal to everything of a user's, or of a job's, must not stop the one process that cleans up.
for (const name of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"])
  process.on(name, () => {});

const silent = { info: (): void => {}, warn: (): void => {} };
process.stdin
  .on("error", () => {})
  .on("close", () => void undoJournal(process.argv[2] ?? "", silent))
  .resume();
