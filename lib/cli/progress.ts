import type { Progress } from "../api/run.js";
import type { StreamLine } from "../schema/stream-line.js";
import { Appender } from "../util/appender.js";
import { painter, printable, widthOf } from "../util/terminal.js";
import { LiveFigures } from "./live-figures.js";

const CLEAR_LINE = "\r\u001b[2K";
const BAR_WIDTH = 16;
const REDRAW_MS = 1000;

export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** A range while rounds may yet be added. */
export function etaText(seconds: number | null, most: number | null, elapsed = 0): string {
  if (seconds === null) return "ETA …";
  const [least, longest] = [seconds, most ?? seconds].map((each) => duration(Math.max(0, each - elapsed)));
  return `ETA ${least}${longest === least ? "" : ` to ${longest}`}`;
}

/** A plus marks a total that may grow. */
const totalText = ({ rounds, mostRounds }: Progress): string => `${rounds}${mostRounds > rounds ? "+" : ""}`;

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
  private readonly figures = new LiveFigures();
  /** What is waiting for a reading, and all that must follow it. */
  private telling = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly verbosity: Verbosity) {}

  readonly log = (level: "info" | "warn", message: string): void => {
    if (level === "warn" || this.verbosity.verbose) this.say(message);
  };

  readonly say = (text: string): void => this.tell(() => text);

  readonly update = (progress: Progress): void => {
    if (this.verbosity.quiet) return;
    const { folder, roundsDone, arm, cell, repeat, step, etaS, mostEtaS } = progress;
    if (this.isLive) {
      this.latest = { progress, at: Date.now() };
      this.streamsEnded = 0;
      this.timer ??= setInterval(
        () => this.figures.readDraw(folder).then(() => this.draw()),
        REDRAW_MS,
      ).unref();
      this.draw();
    } else if (step === "measuring") {
      const eta = etaS === null ? "" : `  ${etaText(etaS, mostEtaS)}`;
      const ofLast = this.figures.ofLastRound(folder);
      const head = `[${roundsDone + 1}/${totalText(progress)}] ${arm}  ${shortCell(cell)}  repeat ${repeat}${eta}`;
      this.tell(async () => [head, await ofLast].filter(Boolean).join("  last round: "));
    } else if (step.includes("server") || step.startsWith("waiting")) this.say(`${arm}: ${step}`);
  };

  countStream(line: StreamLine): void {
    this.streamsEnded++;
    this.figures.add(line);
  }

  async close(): Promise<void> {
    clearInterval(this.timer);
    await this.telling;
    if (this.latest) this.stderr.append(CLEAR_LINE);
    this.latest = null;
    await this.stderr.flush().catch(() => {});
  }

  private tell(textOf: () => string | Promise<string>): void {
    this.telling = this.telling.then(textOf).then((text) => {
      this.stderr.append(`${this.latest ? CLEAR_LINE : ""}${text.split("\n").map(printable).join("\n")}\n`);
      this.draw();
    });
  }

  private draw(): void {
    if (!this.latest) return;
    const { progress, at } = this.latest;
    const { roundsDone, rounds, arm, cell, step, etaS, mostEtaS } = progress;
    const filled = Math.round((BAR_WIDTH * roundsDone) / rounds);
    const bar = this.paint("green", "█".repeat(filled)) + this.paint("dim", "░".repeat(BAR_WIDTH - filled));
    const eta = etaText(etaS, mostEtaS, (Date.now() - at) / 1000);
    const doing = this.streamsEnded > 0 ? `${step} (${this.streamsEnded} ended)` : step;
    const parts = [
      ` ${roundsDone}/${totalText(progress)}`,
      eta,
      this.figures.now,
      doing,
      arm,
      shortCell(cell),
    ];
    const text = [...printable(parts.filter(Boolean).join("  ")).slice(0, 300)];
    const room = (process.stderr.columns || 80) - BAR_WIDTH - 1;
    while (text.length > 0 && widthOf(text.join("")) > room) text.pop();
    this.stderr.append(CLEAR_LINE + bar + text.join(""));
  }
}
