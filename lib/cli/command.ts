import type { ArgumentsCamelCase, Argv } from "yargs";

/** What each file of `commands/` exports. `handler` resolves to the exit code. */
export interface Subcommand {
  builder(yargs: Argv): Argv;
  handler(args: ArgumentsCamelCase): Promise<number>;
}

export const EXIT = { done: 0, failed: 1, usage: 2 } as const;
