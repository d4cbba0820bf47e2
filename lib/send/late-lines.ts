import { mkdir, open } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Measured, Meter, Recounting } from "../protocols/meter.js";
import { FILES, slug } from "../schema/files.js";
import type { StreamLine } from "../schema/stream-line.js";
import { sumOf } from "../util/collections.js";
import { describeError } from "../util/errors.js";
import { MIB } from "../util/text.js";
import type { Counter } from "../util/tokens.js";
import { HttpError } from "../wire/control.js";

/** With more than this waiting, as for a slow disk, a stream's sender waits too. */
const MAX_WAITING = 256;
/** Past this, a round's further streams are checked as if there were no Counter. */
const MAX_UNCOUNTED_BYTES = 512 * MIB;
/** About what a line and its meter take in memory, besides the chunks. */
const LINE_BYTES = 6000;
/** A server's route may be far away. */
const COUNTED_AT_ONCE = 8;

/** What the files that go with a stream's line are made from. */
export interface Exchanged {
  meter: Meter;
  /** Empty unless it is to be saved. */
  prompt: string;
}

/** Gives more of a line's fields, once no stream is open. */
type Later = () => Promise<Measured | undefined>;

/** Hands over lines once the work that was put off is done, so that the next request need not wait for it. */
export class LateLines {
  /** Why some lines were not counted after all. */
  countFailure: string | null = null;
  private readonly waiting = new Set<Promise<void>>();
  private readonly uncounted: {
    line: StreamLine;
    stream: Exchanged;
    recounting?: Recounting;
    later?: Later;
  }[] = [];
  private uncountedBytes = 0;
  private hasSkipped = false;
  private failure: unknown;

  constructor(
    private readonly onLine: (line: StreamLine, stream: Exchanged) => void,
    /** The run's folder, if recordings are to be kept. */
    private readonly folder: string | undefined,
    private readonly counter: Counter | undefined,
  ) {}

  /** Returns a promise only when the caller should wait for it. */
  add(line: StreamLine, stream: Exchanged, later?: Later): Promise<void> | undefined {
    const recounting =
      (this.counter && line.ok && !line.client_paused && stream.meter.recounting()) || undefined;
    if ((recounting ?? later) && this.uncountedBytes < MAX_UNCOUNTED_BYTES) {
      this.uncountedBytes += LINE_BYTES + (recounting?.heldBytes ?? 0) + stream.prompt.length;
      return void this.uncounted.push({ line, stream, recounting, later });
    }
    this.hasSkipped ||= !!recounting;
    const rest = stream.meter.afterwards();
    if (!rest) return void this.onLine(line, stream);
    const work = this.complete(line, rest, stream)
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
      const counter = signal.aborted || this.countFailure ? undefined : this.counter;
      const counted = await Promise.all(
        batch.map(
          ({ recounting }) =>
            counter &&
            recounting?.by(counter).catch((error) => {
              // The server's words may repeat the text.
              this.countFailure ??=
                error instanceof HttpError ? `HTTP ${error.status}` : describeError(error);
            }),
        ),
      );
      for (const [at, { line, stream, later }] of batch.entries())
        this.onLine(Object.assign(line, counted[at], await later?.()), stream);
    }
    if (this.hasSkipped)
      this.countFailure ??= `its later streams passed the limit of ${MAX_UNCOUNTED_BYTES / MIB} MiB. Use shorter rounds`;
    await Promise.all(this.waiting);
    if (this.failure) throw this.failure;
  }

  private async complete(line: StreamLine, rest: Promise<Measured>, stream: Exchanged): Promise<void> {
    Object.assign(line, await rest);
    const recording = stream.meter.recording();
    try {
      if (recording && this.folder) line.audio_file = await save(this.folder, line, recording.pieces);
    } finally {
      recording?.release();
      this.onLine(line, stream);
    }
  }
}

async function save(folder: string, line: StreamLine, pieces: Buffer[]): Promise<string> {
  const { arm, text_length, round_id, stream_index } = line;
  const name = `${FILES.audio}/${slug(arm)}/${text_length ?? "own"}-${round_id}-${stream_index}.wav`;
  const path = join(folder, name);
  try {
    await mkdir(dirname(path), { recursive: true });
    const file = await open(path, "w");
    const { bytesWritten } = await file.writev(pieces).finally(() => file.close());
    if (bytesWritten < sumOf(pieces, ({ length }) => length)) throw new Error("the disk is full");
  } catch (error) {
    throw new Error(
      `Cannot save ${path}: ${describeError(error)}. Make room or turn save_audio off, then resume.`,
    );
  }
  return name;
}
