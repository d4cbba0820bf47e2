import type { Argv } from "yargs";
import { serve } from "../../api/worker.js";
import { UsageError } from "../../util/errors.js";

export function builder(yargs: Argv): Argv {
  return yargs.usage(
    "$0 worker\n\nWork for a run on another machine. The run starts this itself, through workers or server_host, and talks to it on its standard input.",
  );
}

export function handler(): Promise<number> {
  if (process.stdin.isTTY)
    throw new UsageError(
      "A worker is started by a run, and not on a terminal. Set workers or server_host, to a launcher without -t.",
    );
  return serve(true);
}
