import { existsSync, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import pino from "pino";
import { acquireLock, LockHeld } from "../host/lock.js";
import type { Secrets } from "../plan/secrets.js";
import { mendTail } from "../records/own-lines.js";
import type { PlanOptions } from "../run/options.js";
import { floatFields } from "../schema/fields.js";
import { FILES } from "../schema/files.js";
import { type RoundLine, roundLineSchema } from "../schema/round-line.js";
import { formatLine } from "../schema/write-line.js";
import { Appender } from "../util/appender.js";
import { describeError, errorCode, UsageError } from "../util/errors.js";
import type { Log } from "../util/log.js";
import { plural } from "../util/text.js";
import { abandonUncommitted, uncommit } from "./abandon.js";

const ROUND_FLOATS = floatFields(roundLineSchema.shape);
const APPENDED = ["streams", "rounds", "warmup", "log"] as const;
type Appended = (typeof APPENDED)[number];

/** Takes a run's folder for this process alone, and resolves to its release. */
export async function lockFolder(path: string, signal: AbortSignal): Promise<() => void> {
  const streams = join(path, FILES.streams);
  if (!existsSync(join(path, FILES.run)) && existsSync(streams) && statSync(streams).size > 0) {
    throw new UsageError(
      `${path} holds results but no ${FILES.run}, so they cannot be resumed. Give another --out.`,
    );
  }
  try {
    return await acquireLock(path, "runner", { signal });
  } catch (error) {
    if (error instanceof LockHeld) {
      throw new UsageError(
        `${path} is locked: another run (${error.message}) is using it. Wait for it, or give another --out.`,
      );
    }
    if (!errorCode(error) || signal.aborted) throw error;
    throw new UsageError(`Cannot write to ${path}: ${describeError(error)}. Give another --out.`);
  }
}

/** The files that a launch appends to. */
export class RunFolder {
  readonly log: Log;
  private readonly files: Record<Appended, Appender>;

  constructor(
    readonly path: string,
    launchId: string,
    secrets: Secrets,
    onLog: PlanOptions["onLog"],
    private readonly onFailure: (error: Error) => void,
  ) {
    const names = [...APPENDED, "abandoned", "telemetry"] as const;
    const torn = names.map((name) => [FILES[name], mendTail(join(path, FILES[name]))]);
    this.files = Object.fromEntries(APPENDED.map((name) => [name, this.open(name)])) as Record<
      Appended,
      Appender
    >;
    const logger = pino(
      { base: { launch_id: launchId }, timestamp: pino.stdTimeFunctions.isoTime },
      { write: (line) => this.files.log.append(line) },
    );
    const at =
      (level: "info" | "warn") =>
      (text: string): void => {
        const message = secrets.scrub(text);
        logger[level](message);
        onLog?.(level, message);
      };
    this.log = { info: at("info"), warn: at("warn") };
    for (const [name, text] of torn) {
      if (text === null) continue;
      this.log.warn(`${name} ended in a torn line, which is now in ${FILES.log}.`);
      this.log.info(`The torn line: ${text}`);
    }
  }

  append(file: "streams" | "warmup", text: string): void {
    this.files[file].append(text);
  }

  /** A round counts as done only once its lines are on the disk. */
  async commit(round: RoundLine): Promise<void> {
    await this.files.streams.sync();
    this.files.rounds.append(formatLine(round, ROUND_FLOATS));
    await this.files.rounds.sync();
  }

  /** Moves aside the lines of the given rounds, and of all that were never committed. */
  async abandon(committed: RoundLine[] = []): Promise<void> {
    await this.files.streams.sync();
    uncommit(this.path, committed);
    const count = abandonUncommitted(this.path);
    // Both files may have been replaced under their descriptors.
    for (const name of ["streams", "rounds"] as const) {
      await this.files[name].close();
      this.files[name] = this.open(name);
    }
    if (count > 0)
      this.log.warn(`Moved ${plural(count, "line")} of unfinished rounds to ${FILES.abandoned}.`);
  }

  serverOutput(name: string): string {
    mkdirSync(join(this.path, FILES.servers), { recursive: true });
    return join(this.path, FILES.servers, `${name}.log`);
  }

  async close(): Promise<void> {
    for (const file of Object.values(this.files)) await file.close();
  }

  private open(name: Appended): Appender {
    return Appender.open(join(this.path, FILES[name]), this.onFailure);
  }
}
