import pino from "pino";
import type { Log } from "../util/log.js";

export type OnLog = (level: keyof Log, message: string) => void;

/** `log.jsonl`, and the caller's copy of it. */
export class RunLog implements Log {
  /** What the launch is working on, which every line names. */
  subject: { arm?: string; cell?: string; round_id?: string } = {};
  private readonly logger: pino.Logger;

  constructor(
    launch_id: string,
    write: (line: string) => void,
    private readonly scrub: (text: string) => string,
    private readonly onLog?: OnLog,
  ) {
    this.logger = pino({ base: { launch_id }, timestamp: pino.stdTimeFunctions.isoTime }, { write });
  }

  readonly info = (text: string): void => this.write("info", text);
  readonly warn = (text: string): void => this.write("warn", text);

  private write(level: "info" | "warn", text: string): void {
    const message = this.scrub(text);
    this.logger[level](this.subject, message);
    this.onLog?.(level, message);
  }
}
