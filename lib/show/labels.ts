import type { CellFigures } from "../figures/cell-summary.js";
import { type ArmRef, type CellRef, keyOfArm } from "../read/run.js";
import { type CellSettings, type SettingKey, WORKLOAD_NAMES } from "../read/settings.js";
import { groupBy, unique } from "../util/collections.js";
import { armNames, listed } from "../util/words.js";
import { armLabels, type NamedArm, nameWithout, sharedSettings } from "./arm-labels.js";

export const SIMULATED_MARK = " [simulated]";

type Labelled = CellRef &
  NamedArm &
  Partial<Pick<CellFigures, "simulated" | "started_at" | "server_version">>;

/** By id, each run's date, with as much of its time as tells it from the others. */
function runDates(cells: Labelled[]): Map<string | null, string> {
  const starts = groupBy(cells, ({ run_id }) => run_id).flatMap((own) => {
    const [start] = own.flatMap(({ started_at }) => started_at ?? []).sort();
    return start ? { id: own[0].run_id, start: start.replace("T", " ") } : [];
  });
  const isEnough = (chars: number) =>
    unique(starts.map(({ start }) => start.slice(0, chars))).length === starts.length;
  const chars = ["2026-01-31", "2026-01-31 23:59", "2026-01-31 23:59:59"]
    .map(({ length }) => length)
    .find(isEnough);
  return new Map(chars ? starts.map(({ id, start }) => [id, start.slice(0, chars)]) : []);
}

/** Names cells by what tells them apart, and no more. */
export class Labels {
  /** The workload settings that differ among the cells. */
  readonly varying: SettingKey[];
  private readonly severalRuns: boolean;
  private readonly short: Map<string, string>;
  private readonly families: Map<string, string>;
  private readonly marked: Set<string>;
  private readonly runs: Map<string, string>;

  /** An arm's label tells it from the arms of `all`. */
  constructor(cells: Labelled[], all = cells) {
    const arms = groupBy(all, keyOfArm).map(([cell]) => cell);
    this.short = new Map(armLabels(arms).map((label, at) => [keyOfArm(arms[at] as ArmRef), label]));
    const omitted = [...sharedSettings(arms), "power_cap_w", "clock_mhz"];
    this.families = new Map(arms.map((arm) => [keyOfArm(arm), nameWithout(arm, omitted)]));
    const simulated = arms.filter((arm) => arm.simulated);
    this.marked = new Set(simulated.length < arms.length ? simulated.map(keyOfArm) : []);
    const dates = runDates(all);
    this.runs = new Map(
      arms.map((arm) => [
        keyOfArm(arm),
        [dates.get(arm.run_id) ?? arm.run_id, dates.has(arm.run_id) && arm.server_version]
          .filter(Boolean)
          .join(" on "),
      ]),
    );
    this.varying = WORKLOAD_NAMES.filter(
      (name) => unique(cells.map((cell) => cell[name] ?? null)).length > 1,
    );
    this.severalRuns = unique(cells.map(keyOfArm)).length > unique(cells.map(({ arm }) => arm)).length;
  }

  /** The arm's label alone, as where all its runs are meant. */
  bare(ref: ArmRef): string {
    return this.short.get(keyOfArm(ref)) ?? ref.arm;
  }

  /** The arm's run, by its date and the server's version, or else by its id. */
  run(ref: ArmRef): string {
    return this.runs.get(keyOfArm(ref)) || String(ref.run_id);
  }

  /** The arm's label, with its run where that name is in several. */
  unmarked(ref: ArmRef): string {
    return this.severalRuns && ref.run_id !== null ? `${this.bare(ref)} (${this.run(ref)})` : this.bare(ref);
  }

  /** What follows the name of a simulated arm that stands beside real ones. */
  mark(ref: ArmRef): string {
    return this.marked.has(keyOfArm(ref)) ? SIMULATED_MARK : "";
  }

  arm(ref: ArmRef): string {
    return this.unmarked(ref) + this.mark(ref);
  }

  arms(arms: ArmRef[]): string {
    const kinds = groupBy(arms, (arm) => this.mark(arm)).map((own) => {
      const names = unique(own.map((arm) => this.unmarked(arm)));
      return (this.severalRuns ? listed(names, 2) : armNames(names)) + this.mark(own[0]);
    });
    return kinds.join(", and ");
  }

  /** Arms that differ only in their cap or clock, by what their labels have in common. It has no mark. */
  family(arms: ArmRef[]): string {
    const names = arms.map((arm) => this.unmarked(arm));
    if (arms.length === 1) return names[0] as string;
    const [common, ...others] = unique(arms.map((arm) => this.families.get(keyOfArm(arm))));
    return common && others.length === 0 && !this.severalRuns ? common : armNames(names);
  }

  workload(cell: Partial<CellSettings>, names: readonly SettingKey[] = this.varying): string {
    return names.flatMap((name) => (cell[name] == null ? [] : [`${name}=${cell[name]}`])).join(" ");
  }

  cell(cell: Labelled): string {
    const workload = this.workload(cell);
    return workload ? `${this.arm(cell)} at ${workload}` : this.arm(cell);
  }
}
