import yargs, { type ArgumentsCamelCase } from "yargs";
import { describeError, UsageError } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import { EXIT, type Subcommand } from "./command.js";

// Each command loads on demand, so that `--help` pays for none of them.
const COMMANDS: [usage: string, summary: string, load: () => Promise<Subcommand>][] = [
  ["run", "Run arms, and write a line for each stream", () => import("./commands/run.js")],
  ["summarize", "Reduce results to figures and findings", () => import("./commands/summarize.js")],
  ["compare", "Compare arms, or a new run with an old one", () => import("./commands/compare.js")],
  ["report", "Write an HTML page with charts and methods", () => import("./commands/report.js")],
  ["import", "Turn another tool's results into stream lines", () => import("./commands/import.js")],
  ["record", "Record your own traffic, to replay it without its text", () => import("./commands/record.js")],
  ["check", "Try a plan's servers, models and caps once", () => import("./commands/check.js")],
  ["init [file]", "Write an arms file for the servers on this machine", () => import("./commands/init.js")],
  ["calibrate", "Measure this machine's timing error", () => import("./commands/calibrate.js")],
  ["status <dir>", "Show how far a run is, from another terminal", () => import("./commands/status.js")],
  ["verify <dir>", "Check a run's counts and digests", () => import("./commands/verify.js")],
  ["restore", "Undo what a run that died left behind", () => import("./commands/restore.js")],
  ["worker", "Work for a run on another machine, which starts it", () => import("./commands/worker.js")],
  ["simulate", "Start a simulated server with known timings", () => import("./commands/simulate.js")],
];

function usageError(complaint: string): UsageError {
  const cause = complaint.replace(
    /^Not enough arguments following: (.*)/,
    (_all, flag) => `${flag.length > 1 ? "--" : "-"}${flag} needs a value.`,
  );
  return new UsageError(`${cause}\nSee streambench --help, or streambench COMMAND --help.`);
}

/** Runs the command line and resolves to its exit code. */
export async function main(argv: string[]): Promise<number> {
  let exitCode: number = EXIT.done;
  // By default yargs asks for the working folder, and `restore` has to work when that is gone.
  const cli = yargs(argv, import.meta.dirname)
    .scriptName("streambench")
    .usage("Benchmark streaming LLM servers.\n\n$0 <command> [options]")
    .locale("en")
    .version(VERSION)
    .alias("h", "help")
    .wrap(Math.min(100, process.stdout.columns || 100))
    .parserConfiguration({ "parse-numbers": false, "parse-positional-numbers": false })
    .strict()
    .recommendCommands()
    .demandCommand(1, "Name a command.")
    .completion("completion", "Print a completion script for bash or zsh")
    .example("$0 run --backend sim", "Try it on the built-in simulated server")
    .example("$0 run --backend ollama --model mistral", "Measure a local Ollama")
    .exitProcess(false)
    .fail((message, error) => {
      throw error ?? usageError(message);
    });
  // Once a command has started, yargs would lay out its whole help in case of an error, which is never shown.
  const { getInternalMethods } = cli as unknown as { getInternalMethods(): { getUsageInstance(): object } };
  Object.assign(getInternalMethods.call(cli).getUsageInstance(), { cacheHelpMessage() {} });
  for (const [usage, summary, load] of COMMANDS) {
    const handle = async (args: ArgumentsCamelCase): Promise<void> => {
      exitCode = await (await load()).handler(args);
    };
    cli.command(usage, summary, async (inner) => (await load()).builder(inner), handle);
  }
  try {
    await cli.parseAsync();
    return exitCode;
  } catch (thrown) {
    // yargs throws some of its complaints past `fail`.
    const error = thrown instanceof Error && thrown.name === "YError" ? usageError(thrown.message) : thrown;
    process.stderr.write(`streambench: ${describeError(error)}\n`);
    return error instanceof UsageError ? EXIT.usage : EXIT.failed;
  }
}
