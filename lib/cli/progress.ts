import type { Progress } from "../api/run.js";
import { Appender } from "../util/appender.js";
import { painter, printable, widthOf } from "../util/terminal.js";

const CLEAR_LINE = "\r\u001b[2K";
const BAR_WIDTH = 16;
const REDRAW_MS = 1000;

export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** A cell's name without the settings that are nearly always the same. */
export const shortCell = (cell: string): string =>
  cell
    .split(",")
    .filter((pair) => !["load=wave", "warm_state=warm", "stream=true", "prefix_cache=defeat"].includes(pair))
    .join(" ");

export interface Verbosity {
  quiet?: boolean;
  verbose?: boolean;
}

/** Progress and messages on stderr: one live line on a terminal, and a plain line a round elsewhere. */
export class Display {
  // Written from the thread pool: a terminal that is paused, or slow over ssh, must not hold up the clock.
  private readonly stderr = new Appender(2, "stderr");
  private readonly isLive = process.stderr.isTTY && process.env.TERM !== "dumb";
  private readonly paint = painter(this.isLive && !process.env.NO_COLOR);
  private latest: { progress: Progress; at: number } | null = null;
  private streamsEnded = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly verbosity: Verbosity) {}

  readonly log = (level: "info" | "warn", message: string): void => {
    if (level === "warn" || this.verbosity.verbose) this.say(message);
  };

  readonly say = (text: string): void => {
    this.stderr.append(`${this.latest ? CLEAR_LINE : ""}${text.split("\n").map(printable).join("\n")}\n`);
    this.draw();
  };

  readonly update = (progress: Progress): void => {
    if (this.verbosity.quiet) return;
    const { roundsDone, rounds, arm, cell, repeat, step, etaS } = progress;
    if (this.isLive) {
      this.latest = { progress, at: Date.now() };
      this.streamsEnded = 0;
      this.timer ??= setInterval(() => this.draw(), REDRAW_MS).unref();
      this.draw();
    } else if (step === "measuring") {
      const eta = etaS === null ? "" : `  ETA ${duration(etaS)}`;
      this.say(`[${roundsDone + 1}/${rounds}] ${arm}  ${shortCell(cell)}  repeat ${repeat}${eta}`);
    } else if (step.includes("server") || step.startsWith("waiting")) this.say(`${arm}: ${step}`);
  };

  countStream(): void {
    this.streamsEnded++;
  }

  async close(): Promise<void> {
    clearInterval(this.timer);
    if (this.latest) this.stderr.append(CLEAR_LINE);
    this.latest = null;
    await this.stderr.flush().catch(() => {});
  }

  private draw(): void {
    if (!this.latest) return;
    const { roundsDone, rounds, arm, cell, step, etaS } = this.latest.progress;
    const filled = Math.round((BAR_WIDTH * roundsDone) / rounds);
    const bar = this.paint("green", "█".repeat(filled)) + this.paint("dim", "░".repeat(BAR_WIDTH - filled));
    const eta =
      etaS === null ? "ETA …" : `ETA ${duration(Math.max(0, etaS - (Date.now() - this.latest.at) / 1000))}`;
    const doing = this.streamsEnded > 0 ? `${step} (${this.streamsEnded} ended)` : step;
    const text = [
      ...printable(` ${roundsDone}/${rounds}  ${eta}  ${doing}  ${arm}  ${shortCell(cell)}`).slice(0, 300),
    ];
    const room = (process.stderr.columns || 80) - BAR_WIDTH - 1;
    while (text.length > 0 && widthOf(text.join("")) > room) text.pop();
    this.stderr.append(CLEAR_LINE + bar + text.join(""));
  }
}
