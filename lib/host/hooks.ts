import type { Settings } from "../plan/cell.js";
import { isExported } from "../schema/settings.js";
import type { Log } from "../util/log.js";
import { clip } from "../util/text.js";
import type { JournalKeeper } from "./cleanup/journal-keeper.js";
import { type CommandSpec, runCommand } from "./command.js";

export type HookScope = "run" | "arm" | "round";

/** The arm's plain settings and vars as STREAMBENCH_* variables. What is not set is empty. */
export function hookEnvironment(settings: Settings, more: Record<string, unknown>): Record<string, string> {
  const plain = Object.entries(settings).filter(([name]) => isExported(name));
  const vars = Object.entries(settings.vars).map(([name, value]) => [`var_${name}`, value] as const);
  const all = [...plain, ...vars, ...Object.entries(more)];
  return Object.fromEntries(
    all.map(([name, value]) => [`STREAMBENCH_${name.toUpperCase()}`, `${value ?? ""}`]),
  );
}

/** Runs hooks in pairs. An after-hook is journalled before its scope starts, so that it runs however the scope ends. */
export class HookRunner {
  failedAfterwards = false;

  constructor(
    private readonly journal: JournalKeeper,
    private readonly log: Log,
    private readonly signal: AbortSignal,
  ) {}

  /** Gives the scope's `leave`, which is due even when its `enter` fails. */
  scope(
    scope: HookScope,
    { hooks }: Settings,
    env: Record<string, string>,
  ): { enter(): Promise<void>; leave(): Promise<void> } {
    const [before, after] = (["before", "after"] as const).map((when): CommandSpec | undefined => {
      const argv = hooks[`${when}_${scope}`];
      const own = { ...env, STREAMBENCH_HOOK: `${when}_${scope}` };
      return argv && { argv, env: own, timeoutS: hooks.timeout_s };
    });
    const forget = after && this.journal.record({ kind: "hook", command: after });
    return {
      enter: async () => {
        const failure = before && (await this.run(`before_${scope}`, before, this.signal));
        if (failure) throw new HookFailed(failure);
      },
      leave: async () => {
        const failure = after && (await this.run(`after_${scope}`, after));
        forget?.();
        if (!failure) return;
        this.failedAfterwards = true;
        this.log.warn(failure);
      },
    };
  }

  private async run(name: string, command: CommandSpec, signal?: AbortSignal): Promise<string | null> {
    const { output, failure } = await runCommand(command, this.journal.track(), signal);
    const label = `The ${name} hook (${command.argv[0]})`;
    this.log.info(`${label} ${failure ?? "ran"}${output ? `:\n${output}` : "."}`);
    const remedy = failure?.includes("within") ? " Raise hooks.timeout_s if it needs longer." : "";
    return (
      failure &&
      `${label} ${failure}${output ? `: ${clip(output.split("\n").slice(-3).join(" "), 400)}` : "."}${remedy}`
    );
  }
}

export class HookFailed extends Error {}
