import { armNames } from "./arm-names.js";
import type { CellKey } from "./cell-summary.js";
import { unique } from "./collections.js";
import { type CellSettings, WORKLOAD_NAMES, type WorkloadName } from "./settings.js";
import { listed } from "./words.js";

type Labelled = CellKey & Partial<CellSettings>;

/** Names cells by what tells them apart, and no more. */
export class Labels {
  /** The workload settings that differ among the cells. */
  readonly varying: WorkloadName[];
  private readonly severalRuns: boolean;

  constructor(cells: Labelled[]) {
    this.varying = WORKLOAD_NAMES.filter(
      (name) => unique(cells.map((cell) => cell[name] ?? null)).length > 1,
    );
    const runArms = unique(cells.map(({ run_id, arm }) => `${run_id} ${arm}`));
    this.severalRuns = runArms.length > unique(cells.map(({ arm }) => arm)).length;
  }

  /** The arm, with its run where that name is in several. */
  arm({ run_id, arm }: { run_id: string | null; arm: string }): string {
    return this.severalRuns && run_id !== null ? `${arm} (${run_id})` : arm;
  }

  arms(arms: { run_id: string | null; arm: string }[]): string {
    const names = unique(arms.map((arm) => this.arm(arm)));
    return this.severalRuns ? listed(names, 2) : armNames(names);
  }

  workload(cell: Partial<CellSettings>, names: readonly WorkloadName[] = this.varying): string {
    return names.flatMap((name) => (cell[name] == null ? [] : [`${name}=${cell[name]}`])).join(" ");
  }

  cell(cell: Labelled): string {
    const workload = this.workload(cell);
    return workload ? `${this.arm(cell)} at ${workload}` : this.arm(cell);
  }
}
