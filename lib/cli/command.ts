import type { ArgumentsCamelCase, Argv } from "yargs";
import { errorCode } from "../util/errors.js";
import { printable } from "../util/terminal.js";

/** What each file of `commands/` exports. `handler` resolves to the exit code. */
export interface Subcommand {
  builder(yargs: Argv): Argv;
  handler(args: ArgumentsCamelCase): Promise<number>;
}

export const EXIT = { done: 0, failed: 1, usage: 2 } as const;

/** For the person, on stderr. */
export const printNote = (text: string): void => void process.stderr.write(`${printable(text)}\n`);
export const printWarning = (message: string): void => printNote(`streambench: warning: ${message}`);

export const printLines = (lines: string[]): Promise<void> =>
  printResult(`${lines.map(printable).join("\n")}\n`);

/** Writes to stdout. A reader that has had enough, such as `head`, is no error. */
export function printResult(text: string): Promise<void> {
  return new Promise((resolve, reject) => {
    const settle = (error?: Error | null) =>
      error && errorCode(error) !== "EPIPE" ? reject(error) : resolve();
    process.stdout.once("error", settle).write(text, settle);
  });
}
