import { recentDraw } from "../api/run.js";
import type { StreamLine } from "../schema/stream-line.js";

interface Round {
  start: number;
  end: number;
  made: number;
  line: StreamLine;
}

/** The throughput and draw that the progress display shows. A stream's tokens are known only when it has ended. */
export class LiveFigures {
  private round: Round | undefined;
  private watts: number | null = null;

  add(line: StreamLine): void {
    if (this.round?.line.round_id !== line.round_id)
      this.round = { start: line.t_send, end: line.t_send, made: 0, line };
    const { round } = this;
    round.start = Math.min(round.start, line.t_send);
    round.end = Math.max(round.end, line.t_last_token ?? line.t_end);
    if (line.ok) round.made += line.audio_seconds ?? line.completion_tokens ?? 0;
  }

  async readDraw(folder: string): Promise<void> {
    this.watts = await recentDraw(folder);
  }

  /** The open round's throughput so far, or else the last one's, and the latest draw. */
  get now(): string {
    return this.round ? textOf(this.round, this.watts) : "";
  }

  async ofLastRound(folder: string): Promise<string> {
    const { round } = this;
    return round ? textOf(round, await recentDraw(folder, round)) : "";
  }
}

function textOf({ start, end, made, line }: Round, watts: number | null): string {
  const rate = made / (end - start) || 0;
  const unit = line.backend === "speech" ? "audio s/s" : "tok/s";
  return `${rate.toFixed(rate < 10 ? 1 : 0)} ${unit}${watts === null ? "" : ` ${Math.round(watts)} W`}${line.simulated ? " (simulated)" : ""}`;
}
