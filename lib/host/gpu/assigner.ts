import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isAtHost, isSimulated, type Settings, startsSimulator } from "../../plan/cell.js";
import { ensure } from "../../util/collections.js";
import { describeError, UsageError, unlessThrown } from "../../util/errors.js";
import type { Log } from "../../util/log.js";
import { canonicalJson, sha256 } from "../../util/text.js";
import type { JournalKeeper } from "../cleanup/journal-keeper.js";
import { runCommand } from "../command.js";
import { ownScript } from "../processes.js";
import { limiterOf } from "./cap-commands.js";
import {
  chooseGpus,
  controlsGpu,
  type Device,
  type Gpu,
  inheritedGpus,
  listGpus,
  resolveCap,
} from "./gpus.js";
import { Smi, smiCommands } from "./nvidia-smi.js";
import { isOverSsh } from "./rights.js";

/** An arm's GPUs, and its cap in watts. */
export interface Assignment {
  gpus: Gpu[];
  capW: number | null;
  /** What takes the cap in place of the GPUs. */
  capped?: Device;
  /** They are all that CUDA_VISIBLE_DEVICES gives this process. */
  areInherited?: boolean;
  /** The state of the built-in GPU, for the built-in server to follow. */
  simulatedIn?: string;
}

const NO_GPU: Assignment = { gpus: [], capW: null };

/** Finds out which GPUs each arm runs on. It only reads. */
export class GpuAssigner {
  private readonly inventories = new Map<string, Promise<Gpu[]>>();
  private readonly simulated = new Map<string, { folder: string; forget(): void }>();

  constructor(
    /** Some arm of the plan uses the built-in GPU, so all on the built-in server get it. */
    private readonly simulatesGpu: boolean,
    private readonly journal: JournalKeeper,
    private readonly log: Log,
    private readonly signal: AbortSignal,
  ) {}

  async assign(settings: Settings): Promise<Assignment> {
    const { cap_commands: commands, power_cap_w } = settings;
    if (!commands) return this.assignCards(settings);
    const smi = limiterOf({ query: commands.get, set: commands.set, areCapCommands: true });
    // Two arms, or two runs, that read one cap share its lock and its journal entry.
    const capped = { uuid: `cap-${sha256(canonicalJson(commands.get)).slice(0, 12)}`, smi };
    const cards = await this.assignCards({ ...settings, power_cap_w: null });
    return { ...cards, capW: power_cap_w as number | null, capped };
  }

  private async assignCards(settings: Settings): Promise<Assignment> {
    const { nvidia_smi: given } = settings;
    // A simulated server must never lead to a real card.
    if (!given && isSimulated(settings)) return this.assignSimulated(settings);
    return given || isAtHost(settings) ? this.assignFrom(given, settings) : NO_GPU;
  }

  close(): void {
    for (const { folder, forget } of this.simulated.values()) {
      rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
      forget();
    }
  }

  private async assignSimulated(settings: Settings): Promise<Assignment> {
    if (!this.simulatesGpu || !startsSimulator(settings)) return NO_GPU;
    const key = canonicalJson(settings.sim?.gpu);
    let folder = this.simulated.get(key)?.folder;
    if (!folder) {
      folder = mkdtempSync(join(tmpdir(), "streambench-gpu-"));
      this.simulated.set(key, { folder, forget: this.journal.record({ kind: "folder", path: folder }) });
    }
    if (!existsSync(join(folder, "nvidia-smi"))) {
      const setup = JSON.stringify({ gpu_dir: folder, options: { gpu: settings.sim?.gpu }, gpu_only: true });
      const command = { argv: [...ownScript("simulator/entry.js"), setup], timeoutS: 60, isQuery: true };
      const { output, failure } = await runCommand(command, undefined, this.signal);
      if (failure) throw new UsageError(output.replace(/^simulator: /, "") || `The simulator ${failure}.`);
    }
    // Through the shell, as a temporary folder may not allow programs.
    const assignment = await this.assignFrom(["/bin/sh", join(folder, "nvidia-smi")], settings);
    return { ...assignment, simulatedIn: folder };
  }

  /** Where it is in doubt, a run that only reads goes on without. */
  private inherited(all: Gpu[], settings: Settings): Gpu[] | null {
    return controlsGpu(settings) ? inheritedGpus(all) : (unlessThrown(() => inheritedGpus(all)) ?? null);
  }

  private async assignFrom(command: string[] | null, settings: Settings): Promise<Assignment> {
    const key = canonicalJson(command);
    const isFirst = !this.inventories.has(key);
    try {
      const all = await ensure(this.inventories, key, () =>
        listGpus(new Smi(smiCommands(command), this.signal)),
      );
      // The variable speaks of this machine's cards, and of the built-in ones only if they are several.
      const isOfOthers = command && (isOverSsh(command) || (!settings.nvidia_smi && all.length === 1));
      const inherited = isOfOthers ? null : this.inherited(all, settings);
      const gpus = chooseGpus(all, inherited, settings);
      if (isFirst && gpus.length === 0)
        this.log.warn(`There are ${all.length} GPUs, so none is sampled. Set gpu for power figures.`);
      if (isFirst && controlsGpu(settings) && gpus.some(({ record }) => record.mig))
        this.log.warn("The GPU is split by MIG, so a cap or a clock lock acts on everyone's slices.");
      return { gpus, capW: resolveCap(gpus, settings), areInherited: gpus.length === inherited?.length };
    } catch (error) {
      this.signal.throwIfAborted();
      if (error instanceof UsageError) throw error;
      const remedy = "Put nvidia-smi on PATH or name it in nvidia_smi; for other makes, use cap_commands.";
      if (controlsGpu(settings))
        throw new UsageError(`Cannot read the GPUs: ${describeError(error)}. ${remedy}`);
      if (isFirst)
        this.log[command || settings.gpu ? "warn" : "info"](`No GPU telemetry: ${describeError(error)}`);
      return NO_GPU;
    }
  }
}
