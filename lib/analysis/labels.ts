import { groupBy, keyOf, sumOf, unique } from "../util/collections.js";
import { plural } from "../util/text.js";
import { armLabels } from "./arm-labels.js";
import { type CellSettings, type SettingKey, WORKLOAD_NAMES } from "./settings.js";
import { listed } from "./words.js";

export interface ArmRef {
  run_id: string | null;
  arm: string;
}

export interface CellRef extends ArmRef {
  cell: string;
}

export const cellRef = ({ run_id, arm, cell }: CellRef): CellRef => ({ run_id, arm, cell });
export const keyOfArm = ({ run_id, arm }: { run_id?: string | null; arm: string }): string =>
  keyOf(run_id, arm);
export const keyOfCell = ({ run_id, arm, cell }: CellRef): string => keyOf(run_id, arm, cell);

/** Looks up cells that are known to be among `cells`. */
export function cellFinder<Cell extends CellRef>(cells: Cell[]): (ref: CellRef) => Cell {
  const byKey = new Map(cells.map((cell) => [keyOfCell(cell), cell]));
  return (ref) => byKey.get(keyOfCell(ref)) as Cell;
}

export const SIMULATED_MARK = " [simulated]";

type Labelled = CellRef & Partial<CellSettings> & { simulated?: boolean };

/** Names cells by what tells them apart, and no more. */
export class Labels {
  /** The workload settings that differ among the cells. */
  readonly varying: SettingKey[];
  private readonly severalRuns: boolean;
  private readonly short: Map<string, string>;
  private readonly marked: Set<string>;

  /** An arm's label tells it from the arms of `all`. */
  constructor(cells: Labelled[], all = cells) {
    const arms = groupBy(all, keyOfArm).map(([cell]) => cell);
    this.short = new Map(armLabels(arms).map((label, at) => [keyOfArm(arms[at] as ArmRef), label]));
    const simulated = arms.filter((arm) => arm.simulated);
    this.marked = new Set(simulated.length < arms.length ? simulated.map(keyOfArm) : []);
    this.varying = WORKLOAD_NAMES.filter(
      (name) => unique(cells.map((cell) => cell[name] ?? null)).length > 1,
    );
    this.severalRuns = unique(cells.map(keyOfArm)).length > unique(cells.map(({ arm }) => arm)).length;
  }

  /** The arm's label alone, as where all its runs are meant. */
  bare(ref: ArmRef): string {
    return this.short.get(keyOfArm(ref)) ?? ref.arm;
  }

  /** The arm's label, with its run where that name is in several. */
  unmarked(ref: ArmRef): string {
    return this.severalRuns && ref.run_id !== null ? `${this.bare(ref)} (${ref.run_id})` : this.bare(ref);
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
    const [common, ...others] = unique(names.map((name) => name.replace(/[-_ ]?[\d.]+ ?(W|MHz)\b/i, "")));
    return common && others.length === 0 ? common : armNames(names);
  }

  workload(cell: Partial<CellSettings>, names: readonly SettingKey[] = this.varying): string {
    return names.flatMap((name) => (cell[name] == null ? [] : [`${name}=${cell[name]}`])).join(" ");
  }

  cell(cell: Labelled): string {
    const workload = this.workload(cell);
    return workload ? `${this.arm(cell)} at ${workload}` : this.arm(cell);
  }
}

const MAX_CHOICES = 8;
const NUMBER_AND_UNIT = /^(\d+(?:\.\d+)?)([a-z]+)$/i;

/** Many arms in few words, as a shell would write them: `vllm-{awq,fp8}-{250,350}W`. */
export function armNames(names: string[], most = 2): string {
  let families = unique(names).map((name) => ({ parts: name.split("-"), arms: 1 }));
  const longest = Math.max(...families.map(({ parts }) => parts.length));
  for (let at = longest - 1; at >= 0; at--) {
    // A name of one part has nothing in common with another.
    const rest = ({ parts }: { parts: string[] }) =>
      keyOf(parts.length > 1 && at < parts.length ? parts.with(at, "") : [null, ...parts]);
    families = groupBy(families, rest).map((group) => {
      if (group.length === 1) return group[0];
      const parts = group[0].parts.with(at, choices(group.map((family) => family.parts[at] as string)));
      return { parts, arms: group.length * group[0].arms };
    });
  }
  const shown = families.slice(0, families.length > most + 1 ? most : undefined);
  const left = sumOf(families.slice(shown.length), ({ arms }) => arms);
  const texts = shown.map(({ parts }) => parts.join("-"));
  return listed(left > 0 ? [...texts, plural(left, "more arm")] : texts, most);
}

function choices(parts: string[]): string {
  const [unit, ...otherUnits] = unique(parts.map((part) => NUMBER_AND_UNIT.exec(part)?.[2]));
  const common = unit !== undefined && otherUnits.length === 0 ? unit : "";
  const values = parts.map((part) => part.slice(0, part.length - common.length));
  const shown =
    values.length > MAX_CHOICES
      ? [...values.slice(0, 2), `…${values.length - 3} more…`, values.at(-1)]
      : values;
  return `{${shown.join(",")}}${common}`;
}
