import type { ArgumentsCamelCase, Argv } from "yargs";
import { type RunConfig, type RunOptions, type RunResult, run } from "../../api/run.js";
import { type Analysis, type Format, formatSummary, readAndAnalyze } from "../../api/summarize.js";
import { Appender } from "../../util/appender.js";
import { describeError } from "../../util/errors.js";
import { plural } from "../../util/text.js";
import { sloExit } from "../analysis-flags.js";
import { EXIT, printResult } from "../command.js";
import { type Display, shortCell } from "../progress.js";
import { planArguments, printSteps, settingFlags } from "../settings-flags.js";
import { withDisplay } from "../with-display.js";

const MAX_NOT_RUN_SHOWN = 20;

export function builder(yargs: Argv): Argv {
  return settingFlags(yargs)
    .usage(
      "$0 run [ARMS_FILE] [--SETTING VALUE…]\n\nRun arms, write a JSONL line for each stream, and print the summary.",
    )
    .example("$0 run --backend ollama --model mistral", "A local Ollama; add --concurrency 1,16 to sweep")
    .example("$0 run arms.yaml --out out/sweep", "Run it, and the same again to finish it")
    .example("$0 run arms.yaml --only '*q8*' --dry-run", "See what some of the arms would do")
    .example("$0 run --backend sim --out - | jq .ttft_ms", "Pipe the lines");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  const { config, ...options } = planArguments(args);
  if (args.dryRun) return printSteps(config, options);
  const printsLines = args.out === "-";
  return withDisplay({ quiet: !!args.quiet, verbose: !!args.verbose }, async (display, signal) => {
    const result = await runShown(config, { ...options, signal }, display, printsLines);
    await display.close();
    const hasResults = result.streams > 0 && !signal.aborted;
    const isSummarized = hasResults && !printsLines;
    const analysis = isSummarized
      ? await readAndAnalyze(result.folder, { onWarning: display.say })
      : undefined;
    if (analysis)
      await printResult(formatSummary(analysis.summary, args.format as Format, { brief: !args.all }));
    tellOutcome(result, display, !!options.shard);
    if (hasResults && args.report) await writeReport(result, analysis, display, signal);
    const isClean = result.status === "complete" && result.failed === 0 && !result.cleanup_failed;
    if (!isClean || !args.failOnSlo) return isClean ? EXIT.done : EXIT.failed;
    return sloExit((analysis ?? (await readAndAnalyze(result.folder))).summary);
  });
}

async function runShown(
  config: RunConfig,
  options: RunOptions & { signal: AbortSignal },
  display: Display,
  printsLines: boolean,
): Promise<RunResult> {
  const stopper = new AbortController();
  const stdout = new Appender(1, "stdout", (error) => {
    display.say(`Stopping: ${error.message}`);
    stopper.abort(error);
  });
  const result = await run(config, {
    ...options,
    signal: AbortSignal.any([options.signal, stopper.signal]),
    // A line that has been printed cannot be taken back.
    redoRounds: !printsLines,
    onLog: display.log,
    onProgress: display.update,
    onLine: (line, json) => {
      display.countStream(line);
      if (printsLines) stdout.append(json);
    },
  });
  // A failure has been told above, and shows in the run's status.
  await stdout.flush().catch(() => {});
  return result;
}

// The results are safe by now, so whatever goes wrong here is only a warning.
async function writeReport(
  { folder }: RunResult,
  analysis: Analysis | undefined,
  { say }: Display,
  signal: AbortSignal,
): Promise<void> {
  try {
    const { reportOn } = await import("../../api/report.js");
    const options = { out: folder, signal, onWarning: say };
    const { path } = await reportOn(analysis ?? (await readAndAnalyze(folder, options)), options);
    say(`Report: ${path}`);
  } catch (error) {
    if (!signal.aborted)
      say(`warning: the results are kept, but there is no new report. ${describeError(error)}`);
  }
}

function tellOutcome(result: RunResult, { say }: Display, isShard: boolean): void {
  const { folder, status, streams, failed, not_run } = result;
  if (status === "incomplete") {
    say("\nNot run:");
    for (const { arm, cell, rounds, reason } of not_run.slice(0, MAX_NOT_RUN_SHOWN)) {
      say(`  ${arm}  ${shortCell(cell)}: ${plural(rounds, "round")} (${reason.split("\n")[0]})`);
    }
    if (not_run.length > MAX_NOT_RUN_SHOWN)
      say(`  … and ${plural(not_run.length - MAX_NOT_RUN_SHOWN, "more cell")}; see not_run in run.json`);
  }
  say(`\n${plural(streams, "stream")}${failed > 0 ? `, of which ${failed} failed,` : ""} in ${folder}`);
  if (status !== "complete")
    say(`To finish the run, repeat the command${isShard ? "" : ` with --out ${folder}`}`);
}
