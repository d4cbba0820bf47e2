import { isDeepStrictEqual } from "node:util";
import { unique } from "../../util/collections.js";
import { describeError, UsageError } from "../../util/errors.js";
import { waitUntil } from "../../util/wait.js";
import type { GpuEntry } from "../cleanup/journal.js";
import type { JournalKeeper } from "../cleanup/journal-keeper.js";
import { restoreGpu, sameWatts } from "../cleanup/undo.js";
import type { TrackGroup } from "../command.js";
import type { Device } from "./gpus.js";
import type { PowerLimits, Smi } from "./nvidia-smi.js";
import { isOverSsh, lacksRights, rightsRemedy, withSudo } from "./rights.js";

/** Null asks for the card as it was found. */
export interface GpuSetting {
  capW: number | null;
  clockMhz: number | null;
  /** Other values may follow. */
  isSearched?: boolean;
}

/** Another limiter, such as the server's BMC, holds the card under the cap. Lower caps can still be measured. */
export class CapOutranked extends UsageError {
  constructor(uuid: string, capW: number, enforcedW: number) {
    super(
      `${uuid} enforces ${enforcedW} W, whatever is requested, so a cap of ${capW} W would be a false label. ` +
        `Another limiter, such as the BMC, sets that: raise it, or use caps up to ${enforcedW} W.`,
    );
  }
}

/** As sudoers matches them. A star would match further arguments too. */
const ANY_NUMBER = [2, 3, 4].map((digits) => "[0-9]".repeat(digits));
const READ_BACK_S = 2;
/** A card runs at the nearest step of its clock. */
const CLOCK_STEP_MHZ = 30;

/** A GPU, or another device, whose lock this run holds. Every change is journalled first, and read back afterwards. */
export class GpuControl {
  private clockMhz: number | null = null;
  private journalled: { entry: GpuEntry; forget(): void } | undefined;

  private readonly startW: number | null;
  private remedy = "";

  private constructor(
    readonly gpu: Device,
    private readonly found: PowerLimits,
    private readonly journal: JournalKeeper,
  ) {
    this.startW = found.requested;
  }

  static async open(gpu: Device, journal: JournalKeeper): Promise<GpuControl> {
    const found = await gpu.smi.limits(gpu.uuid).catch((error) => {
      throw gpu.smi.commands.areCapCommands
        ? new UsageError(`${describeError(error)}. Mend that command.`)
        : error;
    });
    return new GpuControl(gpu, found, journal);
  }

  /** For a cap above what the card enforced from the start, against a higher request. */
  outranking(capW: number | null): CapOutranked | null {
    const { requested, enforced } = this.found;
    if (!capW || !requested || !enforced || !isUnder(enforced, Math.min(requested, capW))) return null;
    return new CapOutranked(this.gpu.uuid, capW, enforced);
  }

  /** Proves, by changing nothing, that changes are allowed. A cap that is already set needs no right. */
  async rightsProblem(planned: GpuSetting[]): Promise<string | null> {
    const { uuid, smi } = this.gpu;
    const current = this.startW ?? this.found.enforced;
    const caps = planned.flatMap(({ capW }) => (capW === null || sameWatts(current, capW) ? [] : capW));
    const clocks = planned.flatMap(({ clockMhz }) => clockMhz ?? []);
    if (caps.length > 0 && this.startW === null)
      return `${uuid} does not report a power limit, so a cap is not supported on it. Try clock_mhz.`;
    if (caps.length + clocks.length === 0) return null;
    const orAny = (values: number[]) =>
      values.length > 0 && planned.some(({ isSearched }) => isSearched) ? ANY_NUMBER : [];
    const changes = [
      ...unique([...caps, this.startW ?? [], orAny(caps)].flat()).map((watts) => ["-pl", String(watts)]),
      ...unique([...clocks, ...orAny(clocks)]).map(lockArguments),
      ...(clocks.length > 0 ? [lockArguments(null)] : []),
    ].map((args) => ["-i", uuid, ...args]);
    const refusal = (): Promise<string | null> =>
      this.tryRights(caps.length > 0).then(() => null, describeError);
    let cause = await refusal();
    const { commands } = smi;
    if (
      cause &&
      lacksRights(cause) &&
      isOverSsh(commands.set) &&
      !commands.areCapCommands &&
      !commands.set.join().includes("sudo")
    ) {
      commands.set = withSudo(commands.set);
      cause = await refusal();
    }
    this.remedy = commands.areCapCommands
      ? "It must work with no prompt, also for the cap that is there now."
      : rightsRemedy(commands.set, changes);
    if (!cause) return null;
    const instead = caps.length > 0 ? "Try clock_mhz, which such cards often take." : "Leave out clock_mhz.";
    return `Cannot change ${uuid}: ${cause}\n${/not supported/i.test(cause) ? instead : this.remedy}`;
  }

  /** Sets the limit that is there. Where there is none to set, it unlocks the clock, as the run's end would. */
  private async tryRights(needsCap: boolean): Promise<void> {
    const { uuid, smi } = this.gpu;
    try {
      if (this.startW !== null) return await smi.setLimit(uuid, this.startW, this.journal.track("setter"));
    } catch (error) {
      if (needsCap || !/not supported/i.test(describeError(error))) throw error;
    }
    await this.smi.set(uuid, lockArguments(null), this.journal.track("setter"));
  }

  /** Only an NVIDIA card's clock is ever locked. */
  private get smi(): Smi {
    return this.gpu.smi as Smi;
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
    let limits: PowerLimits | undefined;
    const holds = async (): Promise<boolean> => {
      limits = await this.gpu.smi.limits(this.gpu.uuid);
      const { requested, enforced } = limits;
      // Under a cap's label, no other limiter may be the real ceiling.
      return (
        sameWatts(requested ?? enforced, watts) && (capW === null || sameWatts(enforced ?? requested, watts))
      );
    };
    if (await holds()) return false;
    const { uuid, smi } = this.gpu;
    await this.change(`a cap of ${watts} W`, { limit_w: this.startW }, (track) =>
      smi.setLimit(uuid, watts, track),
    );
    if (await waitUntil(holds, READ_BACK_S)) return true;
    const { requested, enforced } = limits as PowerLimits;
    if (sameWatts(requested, watts) && enforced && isUnder(enforced, watts))
      throw new CapOutranked(uuid, watts, enforced);
    const [enforcing, check] = smi.commands.areCapCommands
      ? ["", "Check cap_commands."]
      : [`, and ${enforced} W is enforced`, "Check it with nvidia-smi -q -d POWER."];
    throw new UsageError(
      `The power cap of ${watts} W did not take on ${uuid}: its limit reads ${requested} W${enforcing}. Nothing was measured under that label. ${check}`,
    );
  }

  private async applyClock(clockMhz: number | null): Promise<void> {
    const args = lockArguments(clockMhz);
    await this.change(`the clock (${args.join(" ")})`, { clock_locked: true }, (track) =>
      this.smi.set(this.gpu.uuid, args, track),
    );
    this.clockMhz = clockMhz;
    if (clockMhz === null || (await waitUntil(() => this.isAtMost(clockMhz), READ_BACK_S))) return;
    throw new UsageError(
      `The clock lock of ${clockMhz} MHz did not take on ${this.gpu.uuid}. Pick one from nvidia-smi -q -d SUPPORTED_CLOCKS.`,
    );
  }

  /** An idle or capped card may run slower than its lock, but never faster. */
  private async isAtMost(clockMhz: number): Promise<boolean> {
    return ((await this.smi.number(this.gpu.uuid, "clocks.sm")) ?? 0) <= clockMhz + CLOCK_STEP_MHZ;
  }

  private async change(
    what: string,
    undo: Partial<GpuEntry>,
    make: (track: TrackGroup) => Promise<void>,
  ): Promise<void> {
    const { uuid, smi } = this.gpu;
    const earlier = this.journalled?.entry;
    const untouched: GpuEntry = { kind: "gpu", uuid, smi: smi.commands, limit_w: null, clock_locked: false };
    this.record({ ...untouched, ...earlier, ...undo });
    await make(this.journal.track("setter")).catch((error) => {
      const cause = describeError(error);
      // A lock that was refused outright leaves nothing to reset, and the reset would be refused too.
      if (undo.clock_locked && (lacksRights(cause) || /not supported/i.test(cause))) this.record(earlier);
      throw new UsageError(
        `Cannot set ${what} on ${uuid}: ${cause}${lacksRights(cause) ? `\n${this.remedy}` : ""}`,
      );
    });
  }

  private record(entry: GpuEntry | undefined): void {
    const earlier = this.journalled;
    // The journal may be on a disk that has filled up since, or in a folder that is gone.
    if (isDeepStrictEqual(entry, earlier?.entry)) return;
    this.journalled = entry && { entry, forget: this.journal.record(entry) };
    earlier?.forget();
  }
}

const isUnder = (watts: number, limit: number): boolean => watts < limit && !sameWatts(watts, limit);

const lockArguments = (clockMhz: number | string | null): string[] =>
  clockMhz === null ? ["-rgc"] : ["-lgc", `${clockMhz},${clockMhz}`];
