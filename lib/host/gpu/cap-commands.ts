import { clip } from "../../util/text.js";
import { runCommand, type TrackGroup } from "../command.js";
import { type Limiter, numberIn, type PowerLimits, Smi, type SmiCommands } from "./nvidia-smi.js";

const TIMEOUT_S = 15;

/** A user's commands that set one cap and read it back. */
class CapCommands implements Limiter {
  constructor(readonly commands: SmiCommands) {}

  async limits(): Promise<PowerLimits> {
    const output = await this.run("get", this.commands.query);
    const requested = numberIn(output);
    if (requested) return { requested, enforced: null };
    throw new Error(`cap_commands.get printed ${JSON.stringify(clip(output, 80))}, not the cap in watts`);
  }

  async setLimit(_uuid: string, watts: number, track?: TrackGroup): Promise<void> {
    await this.run("set", withCap(this.commands.set, watts), track);
  }

  private async run(name: string, argv: string[], track?: TrackGroup): Promise<string> {
    const { output, failure } = await runCommand(
      { argv, cwd: this.commands.cwd, timeoutS: TIMEOUT_S, isQuery: true },
      track,
    );
    if (!failure) return output;
    throw new Error(
      `cap_commands.${name} ${failure}${output && `: ${clip(output.replace(/\s+/g, " "), 400)}`}`,
    );
  }
}

export const withCap = (argv: string[], watts: number | string): string[] =>
  argv.map((word) => word.replaceAll("{power_cap_w}", String(watts)));

export const limiterOf = (commands: SmiCommands): Limiter =>
  commands.areCapCommands ? new CapCommands(commands) : new Smi(commands);
