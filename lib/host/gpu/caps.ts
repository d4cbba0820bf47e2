import { describeError, UsageError } from "../../util/errors.js";
import type { Log } from "../../util/log.js";
import { WriteError } from "../../util/replace-file.js";
import { sleep } from "../../util/wait.js";
import { stateFolder } from "../cleanup/journal.js";
import type { JournalKeeper } from "../cleanup/journal-keeper.js";
import { describeRestore, recoverJournals } from "../cleanup/undo.js";
import { acquireLock } from "../lock.js";
import { type CapOutranked, GpuControl, type GpuSetting } from "./gpu-control.js";
import type { Device, Gpu } from "./gpus.js";
import { isOverSsh } from "./rights.js";

/** What one arm wants of its GPUs. */
interface ArmSetting extends GpuSetting {
  gpus: Gpu[];
  capped?: Device;
}

const devicesOf = ({ gpus, capped }: ArmSetting): Device[] => (capped ? [capped] : gpus);
const uses = (arm: ArmSetting, uuid: string): boolean =>
  devicesOf(arm).some((device) => device.uuid === uuid);

const RETRY_AFTER_S = [1, 5, 15, 40];
const AS_FOUND: GpuSetting = { capW: null, clockMhz: null };

/** The GPUs that a run caps: locked against other runs, set for each arm, and restored at the end. */
export class Caps {
  private readonly controls = new Map<string, GpuControl>();
  private readonly releases: (() => void)[] = [];

  constructor(
    private readonly journal: JournalKeeper,
    private readonly log: Log,
    private readonly signal: AbortSignal,
  ) {}

  /** Locks every GPU that the arms change, and proves the right to change it. */
  async take(arms: ArmSetting[]): Promise<void> {
    const { signal } = this;
    const changing = arms.filter(({ capW, clockMhz }) => capW !== null || clockMhz !== null);
    const gpus = new Map(changing.flatMap((arm) => devicesOf(arm).map((gpu) => [gpu.uuid, gpu])));
    for (const uuid of gpus.keys()) await this.lock(uuid, signal);
    // Before any limit is read: what a dead run left on a card is not the limit to come back to.
    const report = (message: string): void => this.log.warn(`After an earlier run that died: ${message}`);
    const left = await recoverJournals({ info: report, warn: report }, [...gpus.values()], signal);
    const stranded = left.find(({ uuid }) => gpus.has(uuid));
    if (stranded) {
      throw new UsageError(
        `An earlier run's cap is still set. Restore ${describeRestore(stranded)}, then run streambench restore.`,
      );
    }
    const refusals: string[] = [];
    for (const gpu of gpus.values()) {
      const control = await GpuControl.open(gpu, this.journal);
      const planned = changing.filter((arm) => uses(arm, gpu.uuid) && !control.outranking(arm.capW));
      const refusal = await control.rightsProblem(planned);
      if (refusal) refusals.push(refusal);
      else this.controls.set(gpu.uuid, control);
    }
    if (refusals.length > 0) throw new UsageError(refusals.join("\n"));
    if ([...gpus.values()].some(({ smi }) => isOverSsh(smi.commands.set))) {
      this.log.warn(
        "Caps are set over ssh, but the guard runs on this client. If the client dies or loses its network, " +
          "the cap stays until you run streambench restore here. With server_host, the guard runs beside the GPU.",
      );
    }
  }

  /** Why the arm's cap cannot hold, where that shows from the start. */
  outranking(arm: ArmSetting): CapOutranked | undefined {
    return devicesOf(arm).flatMap(({ uuid }) => this.controls.get(uuid)?.outranking(arm.capW) ?? [])[0];
  }

  /** Sets the arm's GPUs, and puts the others back as they were found. Says whether anything changed. */
  async apply(arm: ArmSetting, afterServerStart: boolean): Promise<boolean> {
    let changed = false;
    // Its own come last, as two of them may be one device under two commands.
    for (const [uuid, control] of [...this.controls].sort(([a], [b]) => +uses(arm, a) - +uses(arm, b))) {
      const setting = uses(arm, uuid) ? arm : AS_FOUND;
      if (!(await this.withRetries(() => control.apply(setting, afterServerStart)))) continue;
      changed = true;
      this.log.info(
        `Set ${uuid}: cap ${setting.capW ?? "as found"}, clock ${setting.clockMhz ?? "unlocked"}.`,
      );
    }
    return changed;
  }

  /** False if a GPU could not be restored. */
  async restore(): Promise<boolean> {
    const restoring = [...this.controls.values()].map(async (control) => {
      try {
        const entry = await control.restore();
        if (entry) this.log.info(`Restored ${describeRestore(entry)}.`);
        return true;
      } catch (error) {
        this.log.warn(
          `Could not restore ${control.gpu.uuid}: ${describeError(error)}. Run streambench restore.`,
        );
        return false;
      }
    });
    return (await Promise.all(restoring)).every(Boolean);
  }

  unlock(): void {
    for (const release of this.releases) release();
  }

  /** One query that fails, perhaps over ssh, must not cost a weekend. A cap that the card refuses stops the run at once. */
  private async withRetries(apply: () => Promise<boolean>): Promise<boolean> {
    for (const waitS of RETRY_AFTER_S) {
      try {
        return await apply();
      } catch (error) {
        if (error instanceof UsageError || error instanceof WriteError || this.signal.aborted) throw error;
        this.log.warn(
          `The GPU's limit cannot be read (${describeError(error)}). Trying again in ${waitS} s.`,
        );
        await sleep(waitS, this.signal);
      }
    }
    return apply().catch((cause) => {
      throw new Error("The power cap can no longer be proven. Check the GPU and its driver", { cause });
    });
  }

  private async lock(uuid: string, signal: AbortSignal): Promise<void> {
    const refuse = (holder: string): Error =>
      new UsageError(`${uuid} is locked by another run (${holder}). Wait for it to end, or use another gpu.`);
    const contender = { guard: this.journal.guard, signal, refuse };
    this.releases.push(await acquireLock(stateFolder(), uuid.replace(/[^\w-]/g, "_"), contender));
  }
}
