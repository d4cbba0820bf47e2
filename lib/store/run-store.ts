import { existsSync, mkdirSync, readdirSync, rmdirSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { acquireLock, RUNNER, waitForLock } from "../host/lock.js";
import { describeLaunch } from "../host/provenance.js";
import { type Cell, cellId, idOf, type Settings } from "../plan/cell.js";
import type { FidelityLine, FidelityRecord, Pass } from "../schema/fidelity.js";
import { floatFields, formatLine } from "../schema/fields.js";
import { FILES, slug } from "../schema/files.js";
import { type RoundLine, roundLineSchema } from "../schema/round-line.js";
import type { LaunchRecord, RunEvent, RunFile, ServerRecord } from "../schema/run-file.js";
import type { SearchRecord } from "../schema/search.js";
import { DETAIL_NAMES, DETAILS, type DetailName } from "../schema/stream-details.js";
import { type TelemetryLine, telemetryLineSchema } from "../schema/telemetry-line.js";
import { Appender } from "../util/appender.js";
import { recordOf, unique } from "../util/collections.js";
import { describeError, errorCode, UsageError, unlessThrown } from "../util/errors.js";
import { randomId } from "../util/random.js";
import { replaceFile } from "../util/replace-file.js";
import { canonicalJson, plural } from "../util/text.js";
import { abandonAllBut } from "./abandon.js";
import { armRecords, configHash, mergeArms } from "./arm-records.js";
import { readHistory } from "./history.js";
import {
  changedFiles,
  describeEdited,
  describeShort,
  digestFiles,
  digestWithLine,
  roundDigest,
} from "./integrity.js";
import { mendTail, ownLines } from "./own-lines.js";
import { dropStrayLines } from "./passes.js";
import { type OnLog, RunLog } from "./run-log.js";
import { actualCounts, hasDroppedRounds, notRun, plannedCounts, repeatsIn, runRecord } from "./run-record.js";
import type { History, Selection } from "./selection.js";

const ROUND_FLOATS = floatFields(roundLineSchema.shape);
const SAMPLE_FLOATS = floatFields(telemetryLineSchema.shape);
const BLANK_SAMPLE = recordOf(Object.keys(telemetryLineSchema.shape), () => null);
const APPENDED = ["streams", "rounds", "warmup", "log"] as const;
/** The files that hold a round's lines, which are committed or abandoned together. */
type OfRound = "streams" | DetailName;
type Appended = (typeof APPENDED)[number] | DetailName | "telemetry";

export interface StoreOptions {
  signal: AbortSignal;
  onLog?: OnLog;
  /** Hears that a file can no longer be written. */
  onFailure(error: Error): void;
}

/** A run's folder, held by one launch: the only writer of its lines and its `run.json`. */
export class RunStore {
  readonly run: RunFile;
  /** The committed rounds. */
  readonly rounds: RoundLine[];
  /** The plan's, and the probes that its searches have added. */
  readonly cells: Cell[];
  readonly ids: { run_id: string; launch_id: string };
  readonly log: RunLog;
  /** This launch has written a measured line. */
  hasMeasured = false;
  private readonly files = new Map<Appended, { appender: Appender; inode: bigint }>();
  private readonly digestsOfOpenRound = new Map<OfRound, string>();

  private constructor(
    readonly path: string,
    private readonly selection: Selection,
    readonly history: History,
    private readonly launch: LaunchRecord,
    private readonly options: StoreOptions,
    /** The folder's entries before this launch; null if it made the folder. */
    private readonly found: string[] | null,
    private readonly unlock: () => void,
  ) {
    this.run = runRecord(selection, history, launch);
    this.rounds = [...history.rounds];
    this.cells = [...selection.plan.cells];
    this.ids = { run_id: history.run_id, launch_id: launch.launch_id };
    const write = (line: string): void => this.files.get("log")?.appender.append(line);
    this.log = new RunLog(launch.launch_id, write, (text) => selection.secrets.scrub(text), options.onLog);
  }

  /** Locks the folder, and leaves in it only whole lines of finished rounds. Call `close` or `discard` afterwards. */
  static async open(path: string, selection: Selection, options: StoreOptions): Promise<RunStore> {
    const found = existsSync(path) ? readdirSync(path) : null;
    const unlock = await lockFolder(path, options.signal);
    let unlockShards: (() => void) | undefined;
    try {
      const launch = await describeLaunch(randomId("launch"), configHash(selection), path);
      // Of shards that start together, one names the run, and the others find its run.json.
      if (selection.shard && !found?.includes(FILES.run))
        unlockShards = await waitForLock(dirname(path), "shards", options.signal);
      const history = readHistory(path, selection);
      const store = new RunStore(path, selection, history, launch, options, found, unlock);
      await store.takeOver();
      return store;
    } catch (error) {
      unlock();
      throw error;
    } finally {
      unlockShards?.();
    }
  }

  append(file: OfRound | "warmup", text: string): void {
    this.appender(file).append(text);
    if (file === "warmup") return;
    this.hasMeasured = true;
    this.digestsOfOpenRound.set(file, digestWithLine(this.digestsOfOpenRound.get(file) ?? "", text));
  }

  /** The file is made by the first of them. */
  addSamples(samples: Partial<TelemetryLine>[]): void {
    if (!this.files.has("telemetry") && this.isInPlace) unlessThrown(() => this.openFile("telemetry"));
    for (const sample of samples)
      this.files
        .get("telemetry")
        ?.appender.append(formatLine({ ...BLANK_SAMPLE, schema: 1, ...this.ids, ...sample }, SAMPLE_FLOATS));
  }

  /** For what reads the folder between rounds. */
  async flushSamples(): Promise<void> {
    await this.files.get("telemetry")?.appender.flush();
  }

  /** A round counts as done only once its lines are on the disk. */
  async commit(sent: RoundLine): Promise<void> {
    const digests = await this.endRound();
    const ofDetails = DETAIL_NAMES.map((name) => [`${name}_sha256`, digests.get(name) ?? null]);
    const round: RoundLine = { ...sent, ...Object.fromEntries(ofDetails) };
    const line = { ...round, sha256: roundDigest(digests.get("streams") ?? "", round) };
    this.appender("rounds").append(formatLine(line, ROUND_FLOATS));
    await this.appender("rounds").sync();
    this.rounds.push(line);
  }

  /** Moves aside the lines of a round that will not be committed. Says whether there were any. */
  async abandon(): Promise<boolean> {
    const written = [...(await this.endRound()).keys()];
    const count = abandonAllBut(this.path, this.rounds);
    for (const name of written) {
      await this.appender(name).close();
      this.openFile(name);
    }
    this.tellAbandoned(count);
    return written.length > 0;
  }

  /** Resolves to the digest of each file that the open round wrote to, once they are on the disk. */
  private async endRound(): Promise<Map<OfRound, string>> {
    const digests = new Map(this.digestsOfOpenRound);
    this.digestsOfOpenRound.clear();
    await Promise.all([...digests.keys()].map((name) => this.appender(name).sync()));
    this.requireInPlace();
    return digests;
  }

  /** The folder is still at its path, and is not one that another run has made there. */
  get isInPlace(): boolean {
    return this.files.size === 0 || APPENDED.some((name) => this.isOwn(name));
  }

  /** Appending to a file that has been deleted or replaced succeeds, and keeps nothing. */
  requireInPlace(): void {
    const lost = [...this.files.keys()].find((name) => name !== "log" && !this.isOwn(name));
    if (!lost) return;
    throw new Error(
      `${this.pathOf(lost)} was deleted, moved or replaced while the run was writing it. ` +
        "To go on, repeat the command with --out at what is left of the folder, or at a new one.",
    );
  }

  serverOutput(arm: string): string {
    this.requireInPlace();
    mkdirSync(join(this.path, FILES.servers), { recursive: true });
    return join(this.path, FILES.servers, `${slug(arm)}.log`);
  }

  /** The server that the arm's finished rounds were measured on. */
  serverOf(arm: string): ServerRecord | null {
    const server = this.run.arms.find((record) => record.arm === arm)?.server ?? null;
    return this.rounds.some((round) => round.arm === arm) ? server : null;
  }

  /** The `prompt_sha256` of all that these arms sent in earlier launches, in whatever round. */
  sentEarlierBy(arms: Set<string>, { model, endpoint }: Pick<Settings, "model" | "endpoint">): Set<unknown> {
    const hashes = new Set<unknown>();
    for (const name of this.history.earlier ? [FILES.streams, FILES.warmup, FILES.abandoned] : [])
      for (const { value } of ownLines(join(this.path, name)))
        if (
          value.launch_id !== this.ids.launch_id &&
          arms.has(value.arm as string) &&
          value.model === model &&
          (value.endpoint === "completions") === (endpoint === "completions") &&
          value.http_status === 200
        )
          hashes.add(value.prompt_sha256);
    return hashes;
  }

  setServer(arm: string, server: ServerRecord): void {
    const record = this.run.arms.find((own) => own.arm === arm);
    const shown = { ...server, url: server.url && this.selection.secrets.scrub(server.url) };
    if (!record || canonicalJson(record.server) === canonicalJson(shown)) return;
    record.server = shown;
    this.save();
  }

  /** Writes down a decision: the rounds that cells are now owed, and the search that asks for them. */
  replan(owed: { cell: Cell; repeats: number }[], search?: SearchRecord): void {
    const { run } = this;
    const added = owed.map(({ cell }) => cell).filter((cell) => !this.cells.includes(cell));
    this.cells.push(...added);
    const repeats = new Map([
      ...repeatsIn(run.arms),
      ...owed.map(({ cell, repeats }) => [idOf(cell), repeats] as const),
    ]);
    const changed = this.cells.filter(
      (cell) => repeats.has(idOf(cell)) && added.some(({ settings }) => settings.arm === cell.settings.arm),
    );
    run.arms = mergeArms(run.arms, armRecords(this.selection, changed), () => true);
    for (const { arm, cells } of run.arms)
      for (const entry of cells) entry.repeats = repeats.get(cellId(arm, entry.cell)) as number;
    run.planned = plannedCounts(run.arms);
    if (search) {
      const at = run.searches.findIndex(({ arm, cell }) => arm === search.arm && cell === search.cell);
      run.searches[at < 0 ? run.searches.length : at] = search;
    }
    this.save();
  }

  /** A pass counts only once its lines are on the disk. It takes the place of one that failed. */
  async addPass(pass: Pass, lines: FidelityLine[]): Promise<void> {
    const record = this.run.fidelity as FidelityRecord;
    this.requireInPlace();
    const appender = Appender.open(join(this.path, FILES.fidelity), this.options.onFailure);
    for (const line of lines) appender.append(`${JSON.stringify(line)}\n`);
    await appender.sync().finally(() => appender.close());
    record.passes = [...record.passes.filter(({ arms }) => !arms.includes(pass.arm)), pass];
    this.save();
  }

  /** For `status`. It is no result, so a failure to write it stops nothing. */
  tell(progress: object): void {
    if (!this.isInPlace) return;
    unlessThrown(() =>
      replaceFile(join(this.path, FILES.progress), [`${JSON.stringify(progress)}\n`], { durable: false }),
    );
  }

  addEvent({ message, ...event }: Pick<RunEvent, "kind" | "arm"> & Partial<RunEvent>): void {
    const blank = { cell: null, round_id: null, start_ms: null };
    const text = message ? this.selection.secrets.scrub(message) : null;
    const when = { at: new Date().toISOString(), launch_id: this.launch.launch_id };
    this.run.events.push({ ...when, ...blank, message: text, ...event });
    this.save();
  }

  /** Records how the launch ended, with the files' digests. `status` is for one that ended early. */
  async close(reasonFor: (cellId: string) => string, status?: "interrupted" | "failed"): Promise<void> {
    try {
      await this.closeFiles();
      if (this.isInPlace) rmSync(join(this.path, FILES.progress), { force: true });
      this.run.not_run = notRun(this.run, this.rounds, reasonFor);
      this.run.status = status ?? (this.run.not_run.length === 0 ? "complete" : "incomplete");
      this.launch.ended_at = new Date().toISOString();
      this.run.files = await digestFiles(this.path);
      this.save();
    } finally {
      this.unlock();
    }
  }

  /** Ends a launch whose settings measured nothing, so that its plan does not show as missing work. */
  async discard(reasonFor: (cellId: string) => string, keepsServerOutput: boolean): Promise<void> {
    const { earlier } = this.history;
    if (earlier) {
      const { arms, planned, config_sha256, slo, name, searches } = earlier;
      Object.assign(this.run, { arms, planned, config_sha256, slo, name, searches });
      return this.close(reasonFor);
    }
    await this.closeFiles();
    const made = Object.values(FILES).filter((name) => !this.found?.includes(name));
    for (const name of made.filter((each) => each !== FILES.servers || !keepsServerOutput))
      rmSync(join(this.path, name), { recursive: true, force: true });
    this.unlock();
    if (!this.found && readdirSync(this.path).length === 0) rmdirSync(this.path);
  }

  private async takeOver(): Promise<void> {
    const { earlier, short, edited, removed } = this.history;
    // What a killed launch left of it.
    for (const name of readdirSync(this.path).filter((each) => each.startsWith(FILES.progress)))
      rmSync(join(this.path, name), { force: true });
    const torn = Object.values(FILES).flatMap((name) => {
      const text = name.endsWith(".jsonl") ? mendTail(join(this.path, name)) : null;
      return text === null ? [] : { name, text };
    });
    // A round's own digest tells a lost line, which can be measured again, from an edited one.
    const vouchedFor: string[] = this.rounds.every((round) => round.sha256)
      ? [FILES.streams, FILES.rounds]
      : [];
    vouchedFor.push(...DETAIL_NAMES.map((name) => FILES[name]));
    const changes = earlier ? [...(await changedFiles(this.path, earlier))] : [];
    // Without it, every arm is scored anew.
    if (!existsSync(join(this.path, FILES.fidelity))) vouchedFor.push(FILES.fidelity);
    const altered = changes.filter(([name]) => !vouchedFor.includes(name));
    for (const name of removed.filter((each) => !this.run.altered.includes(FILES[each])))
      altered.push([FILES[name], "is missing"]);
    if (earlier && hasDroppedRounds(earlier, this.run))
      altered.push([FILES.rounds, "has lost finished rounds"]);
    this.run.altered = unique([...this.run.altered, ...altered.map(([name]) => name)]);
    // Without digests while the files are rewritten, and then with them, in case this launch is killed.
    this.save();
    const abandoned = abandonAllBut(this.path, this.rounds);
    dropStrayLines(this.path, this.history.fidelity);
    if (earlier) {
      this.run.files = await digestFiles(this.path);
      this.save();
    }
    const isSaved = (name: DetailName): boolean =>
      this.selection.cells.some(({ settings }) => settings[DETAILS[name]]);
    for (const name of [...APPENDED, ...DETAIL_NAMES.filter(isSaved)]) this.openFile(name);

    for (const { name, text } of torn) {
      this.log.warn(`${name} ended in a torn line, which is now in ${FILES.log}.`);
      this.log.info(`The torn line: ${text}`);
    }
    for (const [name, problem] of altered) this.log.warn(`${name} ${problem}, so verify will go on failing.`);
    if (edited.size > 0) {
      const remedy = `To have a round redone, delete its line from ${FILES.rounds}`;
      this.log.warn(`${describeEdited(edited)}, so verify will go on failing. ${remedy}.`);
    }
    if (short.size > 0) this.log.warn(`${describeShort(short, "finished round")}, to be redone.`);
    this.tellAbandoned(abandoned);
  }

  private tellAbandoned(count: number): void {
    if (count > 0)
      this.log.warn(`Moved ${plural(count, "line")} of unfinished rounds to ${FILES.abandoned}.`);
  }

  private save(): void {
    if (!this.isInPlace) this.requireInPlace();
    this.run.actual = actualCounts(this.rounds);
    replaceFile(join(this.path, FILES.run), [`${JSON.stringify(this.run, null, 2)}\n`]);
  }

  private pathOf(name: Appended): string {
    return join(this.path, FILES[name]);
  }

  private inodeOf(name: Appended): bigint | undefined {
    return statSync(this.pathOf(name), { bigint: true, throwIfNoEntry: false })?.ino;
  }

  private isOwn(name: Appended): boolean {
    return this.inodeOf(name) === this.files.get(name)?.inode;
  }

  private appender(name: Appended): Appender {
    return this.files.get(name)?.appender as Appender;
  }

  private openFile(name: Appended): void {
    const appender = Appender.open(this.pathOf(name), this.options.onFailure);
    this.files.set(name, { appender, inode: this.inodeOf(name) as bigint });
  }

  private async closeFiles(): Promise<void> {
    for (const { appender } of this.files.values()) await appender.close();
  }
}

function lockFolder(path: string, signal: AbortSignal): Promise<() => void> {
  const refuse = (holder: string): Error =>
    new UsageError(
      `${path} is locked: another run (${holder}) is using it. Wait for it, or give another --out.`,
    );
  return acquireLock(path, RUNNER, { signal, refuse }).catch((error) => {
    if (!errorCode(error) || signal.aborted) throw error;
    throw new UsageError(`Cannot write to ${path}: ${describeError(error)}. Give another --out.`);
  });
}
