import type { Settings } from "../plan/cell.js";
import type { Measured, Meter, Recounting } from "../protocols/meter.js";
import { describeError } from "../util/errors.js";
import { MIB } from "../util/text.js";
import type { Counter } from "../util/tokens.js";
import type { Desk, Job } from "./desk.js";

/** With more than this waiting, as for a slow disk, a stream's sender waits too. */
const MAX_WAITING = 256;
/** Past this, a round's further lines do not wait for its end. */
export const MAX_HELD_BYTES = 512 * MIB;
/** About what a line and its meter take in memory, besides the chunks. */
export const LINE_BYTES = 6000;
/** A server's route may be far away. */
const COUNTED_AT_ONCE = 8;

/** A stream that has ended. */
interface Exchanged {
  id: number;
  fields: Measured;
  meter: Meter;
  /** Empty unless it is to be saved. */
  prompt: string;
}

/** Hands over the rest of each line once the work that was put off is done, so that the next request need not wait for it. */
export class LateLines {
  /** Why some lines were not counted after all. */
  countFailure: string | null = null;
  private readonly waiting = new Set<Promise<void>>();
  private readonly uncounted: { stream: Exchanged; recounting: Recounting }[] = [];
  private uncountedBytes = 0;
  private hasSkipped = false;
  private failure: unknown;
  private readonly counter: Counter | null;

  constructor(
    private readonly settings: Settings,
    private readonly job: Job,
    private readonly desk: Desk,
    private readonly onRoundsClock: (fields: Measured) => Measured,
  ) {
    this.counter = job.counterSource && { source: job.counterSource, encode: (text) => desk.encode(text) };
  }

  /** Returns a promise only when the caller should wait for it. */
  add(stream: Exchanged): Promise<void> | undefined {
    const { fields, meter, prompt } = stream;
    const recounting = this.counter && fields.ok && !fields.client_paused && meter.recounting();
    if (recounting && this.uncountedBytes < MAX_HELD_BYTES) {
      this.uncountedBytes += LINE_BYTES + recounting.heldBytes + prompt.length;
      return void this.uncounted.push({ stream, recounting });
    }
    this.hasSkipped ||= !!recounting;
    const rest = meter.afterwards();
    if (!rest) return void this.handOver(stream);
    const work = this.complete(stream, rest)
      .catch((error) => {
        this.failure ??= error;
      })
      .finally(() => this.waiting.delete(work));
    this.waiting.add(work);
    return this.waiting.size > MAX_WAITING ? work : undefined;
  }

  /** Call it when no stream is open. A run that has been stopped counts no more. */
  async drain(signal: AbortSignal): Promise<void> {
    while (this.uncounted.length > 0) {
      const batch = this.uncounted.splice(0, COUNTED_AT_ONCE);
      // A server that has gone would make each of the rest wait for its timeout.
      const counter = signal.aborted || this.countFailure ? null : this.counter;
      const counted = await Promise.all(
        batch.map(
          ({ recounting }) =>
            counter &&
            recounting.by(counter).catch((error) => {
              this.countFailure ??= describeError(error);
            }),
        ),
      );
      for (const [at, { stream }] of batch.entries()) this.handOver(stream, counted[at] ?? undefined);
    }
    if (this.hasSkipped)
      this.countFailure ??= `its later streams passed the limit of ${MAX_HELD_BYTES / MIB} MiB. Use shorter rounds`;
    await Promise.all(this.waiting);
    if (this.failure) throw this.failure;
  }

  private async complete(stream: Exchanged, rest: Promise<Measured>): Promise<void> {
    const fields = await rest;
    const recording = stream.meter.recording();
    try {
      if (!recording || this.job.purpose !== "measured") return;
      const { pieces } = recording;
      const isHere = this.job.offsetS === null;
      await this.desk.saveAudio(stream.id, isHere ? pieces : pieces.map((each) => each.toString("base64")));
    } finally {
      recording?.release();
      this.handOver(stream, fields);
    }
  }

  private handOver({ id, fields, meter, prompt }: Exchanged, more?: Measured): void {
    const { save_chunks, save_text } = this.settings;
    const isMeasured = this.job.purpose === "measured";
    this.desk.onRest(id, {
      fields: more && this.onRoundsClock(more),
      chunks: isMeasured && save_chunks ? chunksText(meter, fields.t_send as number) : undefined,
      texts: isMeasured && save_text ? { prompt, ...meter.texts() } : undefined,
    });
  }
}

function chunksText(meter: Meter, tSend: number): string {
  const times = meter.arrivals.times.map((t) => (1000 * (t - tSend)).toFixed(3));
  return `"t_ms":[${times}],"tokens":${JSON.stringify(meter.chunkTokens())}`;
}
