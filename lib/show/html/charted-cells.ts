import type { CellSummary } from "../../judge/cell.js";
import { type CellRef, cellFinder, keyOfArm, keyOfCell } from "../../read/run.js";
import { type CellSettings, LOAD_LEVELS, type SettingKey, workloadOf } from "../../read/settings.js";
import { ensure, groupMap, keyOf, unique } from "../../util/collections.js";
import { printable } from "../../util/terminal.js";
import { clip, plural } from "../../util/text.js";
import { numeral } from "../../util/words.js";
import type { Comparison } from "../comparison.js";
import type { Summary } from "../summary.js";
import { overTime } from "../text/history-sentences.js";
import { joined } from "../text/layout.js";
import { settingText } from "../text/summary-columns.js";
import { Legend } from "./legend.js";
import type { RoundDetail } from "./round-details.js";

/** All that the charts and the page's script know of a run. It is plain data, with errors but no prompts or answers. */
export interface PageData {
  summary: Summary;
  comparison: Comparison | null;
  /** In the order of the summary's cells. */
  details: CellDetail[];
}

export interface CellDetail extends CellRef {
  /** The workloads that were planned for its arm. */
  planned: Partial<CellSettings>[];
  quartiles: Record<string, [p25: number, p75: number]>;
  /** By the id of a frontier, why it does not compare there. */
  barred: Record<string, string>;
  /** Where its prompts differ in length, the prompt tokens and TTFT of its ok streams, or of an even sample. */
  lengths: [tokens: number, ttftMs: number][];
  rounds: RoundDetail[];
}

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
  readonly cells: CellSummary[];
  private readonly byKey: Map<string, CellSummary>;
  private readonly lines = new Map<SettingKey, Map<string, CellSummary[]>>();
  private readonly isPaged: boolean;
  /** Arms that differ only in their cap share a colour, so each cap needs a panel. */
  private readonly isByCap: boolean;
  readonly detail: (cell: CellRef) => CellDetail;

  constructor(
    { summary, details }: PageData,
    /** The pixels that a figure may take across. */
    readonly room: number,
    cells = summary.cells,
  ) {
    this.summary = summary;
    this.cells = overTime(cells, summary);
    this.legend = new Legend(summary, this.cells);
    this.detail = cellFinder(details);
    this.byKey = new Map(cells.map((cell) => [keyOfCell(cell), cell]));
    this.isPaged = cells.some((cell) => this.legend.series(cell).page > 0);
    this.isByCap = this.legend.grouped && cells.some(({ power_cap_w }) => power_cap_w !== null);
  }

  /** Undefined where it is not among the chosen. */
  find(key: CellRef): CellSummary | undefined {
    return this.byKey.get(keyOfCell(key));
  }

  /** The values of a setting that were meant for a cell's curve, also those that failed or were never run. */
  plannedLevels(cell: CellSummary, name: SettingKey): number[] {
    const planned = this.detail(cell).planned;
    // A key leaves out the settings that are at their defaults.
    const inPlan = planned.filter((other) =>
      Object.entries(other).every(([each, value]) => each === name || cell[each as SettingKey] === value),
    );
    const lineOf = (own: CellSummary) => keyOf(keyOfArm(own), workloadOf(own, [name]));
    const tried =
      ensure(this.lines, name, () => groupMap(this.summary.cells, lineOf)).get(lineOf(cell)) ?? [];
    const unwanted: unknown[] = tried.filter((other) => !this.find(other)).map((other) => other[name]);
    return [...inPlan, ...tried].flatMap((other) =>
      unwanted.includes(other[name]) ? [] : Number(other[name] ?? Number.NaN),
    );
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
    return this.isPaged && `group ${this.legend.series(cell).page + 1}`;
  }

  /** For curves over the settings in `except`: no two of a panel may look alike. */
  panel(cell: CellSummary, except: readonly SettingKey[]): string {
    const cap = cell.power_cap_w === null ? "no cap" : `${numeral(cell.power_cap_w)} W cap`;
    return joined([this.workload(cell, except), this.isByCap && cap, this.colorGroup(cell)], ", ");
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
