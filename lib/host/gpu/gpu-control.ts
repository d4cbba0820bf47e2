import { existsSync } from "node:fs";
import { userInfo } from "node:os";
import { delimiter, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { describeError, UsageError, unlessThrown } from "../../util/errors.js";
import { waitUntil } from "../../util/wait.js";
import type { GpuEntry } from "../cleanup/journal.js";
import type { JournalKeeper } from "../cleanup/journal-keeper.js";
import { restoreGpu, sameWatts } from "../cleanup/undo.js";
import type { Gpu } from "./gpus.js";
import { numberIn } from "./nvidia-smi.js";

/** Null asks for the card as it was found. */
export interface GpuSetting {
  capW: number | null;
  clockMhz: number | null;
}

type Limits = Record<"requested" | "enforced", number | null>;

const READ_BACK_S = 2;
/** A card runs at the nearest step of its clock. */
const CLOCK_STEP_MHZ = 30;

/** A GPU whose lock this run holds. Every change is journalled first, and read back afterwards. */
export class GpuControl {
  private clockMhz: number | null = null;
  private journalled: { entry: GpuEntry; forget(): void } | undefined;

  private constructor(
    readonly gpu: Gpu,
    private readonly startW: number | null,
    private readonly journal: JournalKeeper,
  ) {}

  static async open(gpu: Gpu, journal: JournalKeeper): Promise<GpuControl> {
    return new GpuControl(gpu, (await limitsOf(gpu)).requested, journal);
  }

  /** Proves, by changing nothing, that the plan's changes will be allowed. A cap that is already set needs no right. */
  async checkRights(planned: GpuSetting[]): Promise<void> {
    const { uuid, smi } = this.gpu;
    const current = this.startW ?? (await limitsOf(this.gpu)).enforced;
    const cap = planned.find(({ capW }) => capW !== null && !sameWatts(current, capW))?.capW;
    if (cap && this.startW === null) {
      throw new UsageError(
        `${uuid} does not report a power limit, so a cap is not supported on it. Try clock_mhz.`,
      );
    }
    if (!cap && !planned.some(({ clockMhz }) => clockMhz !== null)) return;
    try {
      if (this.startW !== null)
        await smi.set(uuid, ["-pl", String(this.startW)], this.journal.track("setter"));
    } catch (error) {
      const isUnsupported = /not supported/i.test(describeError(error));
      if (!cap && isUnsupported) return;
      const remedy = isUnsupported ? "Try clock_mhz, which such cards often take." : rightsRemedy(uuid, cap);
      throw new UsageError(`Cannot change ${uuid}: ${describeError(error)}\n${remedy}`);
    }
  }

  /** Makes the setting true, also when something else has changed the card since. Says whether it changed anything. */
  async apply({ capW, clockMhz }: GpuSetting, afterServerStart: boolean): Promise<boolean> {
    const capChanged = await this.applyCap(capW);
    // A driver reload drops the lock, which cannot be read back.
    const mustLock =
      clockMhz !== this.clockMhz ||
      (clockMhz !== null && (afterServerStart || !(await this.isAtMost(clockMhz))));
    if (mustLock) await this.applyClock(clockMhz);
    return capChanged || mustLock;
  }

  /** Resolves to what was restored, if anything had been changed. */
  async restore(): Promise<GpuEntry | undefined> {
    if (!this.journalled) return undefined;
    const { entry, forget } = this.journalled;
    await restoreGpu(entry);
    forget();
    return entry;
  }

  private async applyCap(capW: number | null): Promise<boolean> {
    const watts = capW ?? this.startW;
    if (watts === null) return false;
    let limits: Limits | undefined;
    const holds = async (): Promise<boolean> => {
      limits = await limitsOf(this.gpu);
      const { requested, enforced } = limits;
      // Under a cap's label, no other limiter may be the real ceiling.
      return (
        sameWatts(requested ?? enforced, watts) && (capW === null || sameWatts(enforced ?? requested, watts))
      );
    };
    if (await holds()) return false;
    await this.change(["-pl", String(watts)], { limit_w: this.startW });
    if (await waitUntil(holds, READ_BACK_S)) return true;
    throw new UsageError(
      `The power cap of ${watts} W did not take on ${this.gpu.uuid}: its limit reads ${limits?.requested} W, and ` +
        `${limits?.enforced} W is enforced. Nothing was measured under that label. Check it with nvidia-smi -q -d POWER.`,
    );
  }

  private async applyClock(clockMhz: number | null): Promise<void> {
    const args = clockMhz === null ? ["-rgc"] : ["-lgc", `${clockMhz},${clockMhz}`];
    await this.change(args, { clock_locked: true });
    this.clockMhz = clockMhz;
    if (clockMhz === null || (await waitUntil(() => this.isAtMost(clockMhz), READ_BACK_S))) return;
    throw new UsageError(
      `The clock lock of ${clockMhz} MHz did not take on ${this.gpu.uuid}. Pick one from nvidia-smi -q -d SUPPORTED_CLOCKS.`,
    );
  }

  /** An idle or capped card may run slower than its lock, but never faster. */
  private async isAtMost(clockMhz: number): Promise<boolean> {
    return ((await this.gpu.smi.number(this.gpu.uuid, "clocks.sm")) ?? 0) <= clockMhz + CLOCK_STEP_MHZ;
  }

  private async change(args: string[], undo: Partial<GpuEntry>): Promise<void> {
    const { uuid, smi } = this.gpu;
    const earlier = this.journalled;
    const untouched: GpuEntry = { kind: "gpu", uuid, smi: smi.commands, limit_w: null, clock_locked: false };
    const entry = { ...untouched, ...earlier?.entry, ...undo };
    // The journal may be on a disk that has filled up since, or in a folder that is gone.
    if (!isDeepStrictEqual(entry, earlier?.entry)) {
      this.journalled = { entry, forget: this.journal.record(entry) };
      earlier?.forget();
    }
    await smi.set(uuid, args, this.journal.track("setter")).catch((error) => {
      // A lock that the card refused outright leaves nothing to reset, and the reset would be refused too.
      const isRefused = /not supported|permission/i.test(describeError(error));
      if (args[0] === "-lgc" && !earlier?.entry.clock_locked && isRefused) entry.clock_locked = false;
      throw new UsageError(`Cannot run ${args.join(" ")} on ${uuid}: ${describeError(error)}`);
    });
  }
}

async function limitsOf({ smi, uuid }: Gpu): Promise<Limits> {
  const [row] = await smi.rows(["power.limit", "enforced.power.limit"], [uuid]);
  return { requested: numberIn(row?.["power.limit"]), enforced: numberIn(row?.["enforced.power.limit"]) };
}

function rightsRemedy(uuid: string, cap: number | null | undefined): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const program =
    folders.map((folder) => join(folder, "nvidia-smi")).find(existsSync) ?? "/usr/bin/nvidia-smi";
  // A container's user may have no name.
  const user = unlessThrown(userInfo)?.username ?? `#${process.getuid?.()}`;
  const byHand = cap
    ? `\nOr have one cap a run set by hand, which is then checked and recorded: sudo nvidia-smi -i ${uuid} -pl ${cap}`
    : "";
  return (
    "A sweep needs a right that lasts, as a sudo ticket expires. Add this line with sudo visudo:\n" +
    `  ${user} ALL=(root) NOPASSWD: ${program}\nA command in nvidia_smi runs as given, so put sudo -n into it.${byHand}`
  );
}
