import { mainWorkload } from "../../figures/cell-summary.js";
import type { CellSummary, JudgedCell } from "../../judge/cell.js";
import { type CellRef, keyOfArm, keyOfCell } from "../../read/run.js";
import { LOAD_LEVELS, type SettingKey, workloadOf } from "../../read/settings.js";
import { unique } from "../../util/collections.js";
import { printable } from "../../util/terminal.js";
import { clip, plural } from "../../util/text.js";
import { numeral } from "../../util/words.js";
import type { Analysis, Summary } from "../summary.js";
import { joined } from "../text/layout.js";
import { settingText } from "../text/summary-columns.js";
import { Legend } from "./legend.js";

// Beyond these a chart cannot be read.
const MAX_ARMS = 64;
const MAX_WORKLOADS = 36;

const WORDS: Partial<Record<SettingKey, (value: string) => string>> = {
  rate: (value) => `${value} requests/s`,
  load: (value) => value,
  duration_s: (value) => `${value} s`,
  prompt_length: (value) => `${value} tokens in`,
  max_tokens: (value) => `${value} out`,
  prompt_length_range: (value) => `${value} tokens in`,
  max_tokens_range: (value) => `${value} out`,
  turns: (value) => `${value} turns`,
  turn_length: (value) => `${value} tokens a turn`,
  requests: (value) => `${value} requests`,
  context_depth: (value) => `depth ${value}`,
  warm_state: (value) => value,
  text_length: (value) => `${value} text`,
  stream: (value) => (value === "true" ? "streamed" : "not streamed"),
};

/** The cells that are charted, and how they are named and coloured. */
export class ChartedCells {
  readonly summary: Summary;
  readonly legend: Legend;
  readonly cells: JudgedCell[];
  /** Says what the charts leave out, if anything. */
  readonly omission: string | null;
  private readonly byId: Map<string, JudgedCell>;

  constructor(
    { summary, cells }: Analysis,
    maxCells: number,
    /** The pixels that a figure may take across. */
    readonly room: number,
  ) {
    this.summary = summary;
    this.legend = new Legend(summary);
    const arms = unique(cells.map(keyOfArm)).slice(0, MAX_ARMS);
    const ofArms = cells.filter((cell) => arms.includes(keyOfArm(cell)));
    const most = ofArms.length > maxCells ? Math.max(1, Math.floor(maxCells / arms.length)) : MAX_WORKLOADS;
    // The answer above the charts speaks of the main workload.
    const main = mainWorkload(ofArms.map(({ summary }) => summary));
    const workloads = unique([...main, ...ofArms].map(({ cell }) => cell)).slice(
      0,
      Math.min(most, MAX_WORKLOADS),
    );
    this.cells = ofArms.filter(({ cell }) => workloads.includes(cell));
    this.byId = new Map(this.cells.map((cell) => [keyOfCell(cell), cell]));
    this.omission =
      this.cells.length === cells.length
        ? null
        : `The charts show ${numeral(this.cells.length)} of ${plural(cells.length, "cell")}: the first ` +
          `${numeral(arms.length)} of the arms, under ${numeral(workloads.length)} of the workloads. ` +
          "To chart the others, report on a file that holds only their lines.";
  }

  find(key: CellRef): JudgedCell | undefined {
    return this.byId.get(keyOfCell(key));
  }

  /** The values of a setting that were meant for a cell's curve, also those that failed, were never run or are not charted. */
  plannedLevels(cell: CellSummary, name: SettingKey): number[] {
    const planned = this.find(cell)?.planned ?? [];
    // A key leaves out the settings that are at their defaults.
    const inPlan = planned.filter((other) =>
      Object.entries(other).every(([each, value]) => each === name || cell[each as SettingKey] === value),
    );
    const tried = this.summary.cells.filter(
      (other) => keyOfArm(other) === keyOfArm(cell) && workloadOf(other, [name]) === workloadOf(cell, [name]),
    );
    return [...inPlan, ...tried].map((other) => Number(other[name] ?? Number.NaN));
  }

  /** What tells this workload from the others, in words. Where all are alike, its load. */
  workload(cell: CellSummary, except: readonly SettingKey[] = []): string {
    const { varying } = this.legend.labels;
    return unique<SettingKey>([...LOAD_LEVELS, ...varying])
      .filter((name) => !except.includes(name) && cell[name] != null)
      .map((name) => {
        const value = clip(printable(settingText(cell[name])), 24);
        return WORDS[name]?.(value) ?? `${name} ${value}`;
      })
      .join(", ");
  }

  /** Where the colours do not go round, which set of them the cell's arm is in. */
  colorGroup(cell: CellSummary): string | false {
    const paged = this.cells.some((each) => this.legend.series(each).page > 0);
    return paged && `group ${this.legend.series(cell).page + 1}`;
  }

  /** For curves over the settings in `except`: no two of a panel may look alike. */
  panel(cell: CellSummary, except: readonly SettingKey[]): string {
    const byCap = this.legend.grouped && this.cells.some(({ settings }) => settings.power_cap_w !== null);
    const cap = cell.power_cap_w === null ? "no cap" : `${numeral(cell.power_cap_w)} W cap`;
    return joined([this.workload(cell, except), byCap && cap, this.colorGroup(cell)], ", ");
  }

  /** The first lines of a tooltip. */
  place(cell: CellSummary): string[] {
    return [
      this.legend.name(cell),
      this.workload(cell),
      `${numeral(cell.ok)} of ${plural(cell.streams, "stream")} ok, ${plural(cell.rounds, "round")}`,
      unique(cell.findings.map(({ code }) => code)).join(", "),
    ].filter(Boolean);
  }
}
