import { constants, setPriority } from "node:os";
import type { ArgumentsCamelCase, Argv } from "yargs";
import { type RunStatus, type Status, status } from "../../api/status.js";
import { formatSummary } from "../../api/summarize.js";
import { unlessThrown } from "../../util/errors.js";
import { wrap } from "../../util/terminal.js";
import { sleep } from "../../util/wait.js";
import { EXIT, printResult } from "../command.js";
import { TEXT_FLAG } from "../flags.js";
import { duration, etaText, shortCell } from "../progress.js";

const WATCH_S = 2;
const CLEAR_SCREEN = "\u001b[H\u001b[2J";

export function builder(yargs: Argv): Argv {
  return yargs
    .positional("dir", { type: "string", describe: "A run's folder, or the parent of its shards" })
    .option("watch", { type: "boolean", describe: "Redraw until the run ends" })
    .option("format", {
      ...TEXT_FLAG,
      alias: "f",
      choices: ["table", "json"],
      default: "table",
      describe: "How to print it",
    })
    .example("$0 status out/weekend --watch", "Follow a run from another terminal");
}

export async function handler(args: ArgumentsCamelCase): Promise<number> {
  // It most likely shares its cores with the run.
  unlessThrown(() => setPriority(constants.priority.PRIORITY_LOW));
  const redraws = args.watch && args.format === "table" && process.stdout.isTTY;
  for (let earlier: Status | undefined; ; await sleep(WATCH_S)) {
    const seen = await status(String(args.dir), { earlier });
    const isLast = !args.watch || !seen.runs.some(({ alive }) => alive);
    const text =
      args.format === "json" ? `${JSON.stringify(seen, null, args.watch ? 0 : 2)}\n` : describe(seen);
    // The top of a long table would scroll away, and the state with it.
    if (redraws)
      await printResult(
        CLEAR_SCREEN +
          (isLast
            ? text
            : text
                .split("\n")
                .slice(0, (process.stdout.rows || 24) - 1)
                .join("\n")),
      );
    else if (seen.summary !== earlier?.summary) await printResult(text);
    if (isLast || !process.stdout.writable)
      return seen.runs.every(({ state }) => state === "running" || state === "complete")
        ? EXIT.done
        : EXIT.failed;
    earlier = seen;
  }
}

function describe({ runs, summary }: Status): string {
  const lines = runs
    .flatMap((run) => linesOf(run, summary.simulated))
    .flatMap((line) => wrap(line, "  ", ""));
  // The lines above have said so, and the table numbers the findings.
  const findings = summary.findings.filter(({ code }) => code !== "running" && code !== "incomplete");
  const figures =
    summary.cells.length > 0 ? `\n${formatSummary({ ...summary, findings }, "table", { brief: true })}` : "";
  return `${lines.join("\n")}\n${figures}`;
}

function linesOf(run: RunStatus, simulated: boolean): string[] {
  const { folder, state, process: runner, rounds_done, rounds_planned, most_rounds, step, watts } = run;
  const mayGrow = most_rounds !== null && most_rounds > rounds_planned;
  const done = `Rounds done: ${rounds_done} of ${rounds_planned}${mayGrow ? ` planned so far, and ${most_rounds} at most` : ""}`;
  const doing = step && `${step.step}: ${step.arm}  ${shortCell(step.cell)}  repeat ${step.repeat}`;
  const since = step && duration(Math.max(0, Date.now() - Date.parse(step.since)) / 1000);
  if (runner)
    return [
      `${folder} is running, as process ${runner.pid} on ${runner.host}.`,
      `${done}. ${etaText(run.eta_s, run.most_eta_s)}`,
      doing
        ? `For ${since}, ${doing}${watts === null ? "" : `  ${Math.round(watts)} W${simulated ? " (simulated)" : ""}`}`
        : "It is getting ready.",
    ];
  return [
    `${folder} ${state === "dead" ? "is dead: its process ended without closing it" : state === "failed" ? "has failed" : `is ${state}`}. ${done}.`,
    ...(doing ? [`Its last step began ${since} ago, ${doing}`] : []),
    ...(state === "complete" ? [] : ["To go on, repeat its command with the same --out."]),
  ];
}
