import type { Summary } from "../../analysis/analyze.js";
import type { CellSummary } from "../../analysis/cell-summary.js";
import { type ArmRef, armNames, keyOfArm, Labels } from "../../analysis/labels.js";
import { ensure, groupBy, unique } from "../../util/collections.js";
import { printable } from "../../util/terminal.js";

// Okabe and Ito's colours, with wine for the yellow that vanishes on white.
const COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#404040", "#882255"];
const SHAPES = [
  "circle",
  "square",
  "triangle-up",
  "diamond",
  "triangle-down",
  "cross",
  "triangle-right",
  "triangle-left",
];
const MAX_NAME_CHARS = 52;

/** The arms that share a colour and a shape: one arm, or in a large report those that differ only in their cap. */
export interface Series {
  name: string;
  color: string;
  shape: string;
  /** Series on one page have different colours, so they can share a panel. */
  page: number;
}

/** Each arm's name, colour and shape, which are the same in every chart. */
export class Legend {
  readonly labels: Labels;
  /** There are more arms than colours. */
  readonly grouped: boolean;
  private readonly names = new Map<string, string>();
  private readonly byArm = new Map<string, Series>();

  constructor({ cells, sweeps, searches }: Summary) {
    this.labels = new Labels(cells);
    const arms = groupBy(cells, keyOfArm).map(([cell]) => cell);
    const mixed = cells.some((cell) => !cell.simulated);
    const mark = (cell: CellSummary) => (mixed && cell.simulated ? " [simulated]" : "");
    const [armName, seriesName] = [namer(), namer()];
    for (const arm of arms) this.names.set(keyOfArm(arm), armName(this.labels.arm(arm)) + mark(arm));
    this.grouped = arms.length > COLORS.length;
    const families = familiesOf(
      this.grouped ? [...sweeps.map(({ points }) => points), ...searches.map(({ probes }) => probes)] : [],
    );
    for (const [index, group] of groupBy(arms, (arm) => families.get(keyOfArm(arm)) ?? arm).entries()) {
      const page = Math.floor(index / COLORS.length);
      const series = {
        name: seriesName(this.familyName(group)) + mark(group[0]),
        color: COLORS[index % COLORS.length] as string,
        shape: SHAPES[(index + page) % SHAPES.length] as string,
        page,
      };
      for (const arm of group) this.byArm.set(keyOfArm(arm), series);
    }
  }

  name(arm: ArmRef): string {
    return this.names.get(keyOfArm(arm)) as string;
  }

  series(arm: ArmRef): Series {
    return this.byArm.get(keyOfArm(arm)) as Series;
  }

  /** The series of these arms, in the legend's order. */
  seriesAmong(arms: ArmRef[]): Series[] {
    const wanted = new Set(arms.map((arm) => this.series(arm)));
    return unique(this.byArm.values()).filter((series) => wanted.has(series));
  }

  private familyName(arms: CellSummary[]): string {
    const names = arms.map((arm) => this.labels.arm(arm));
    if (arms.length === 1) return names[0] as string;
    const [common, ...others] = unique(names.map((name) => name.replace(/[-_ ]?[\d.]+ ?(W|MHz)\b/i, "")));
    return common && others.length === 0 ? common : armNames(names);
  }
}

/** Gives the arms of one power sweep one token, whatever the workload. */
function familiesOf(sweeps: ArmRef[][]): Map<string, object> {
  const families = new Map<string, object>();
  for (const keys of sweeps.toSorted((a, b) => b.length - a.length).map((points) => points.map(keyOfArm))) {
    const family = keys.map((key) => families.get(key)).find(Boolean) ?? {};
    for (const key of keys) ensure(families, key, () => family);
  }
  return families;
}

/** Makes names that fit an axis and stay distinct. */
function namer(): (name: string) => string {
  const counts = new Map<string, number>();
  return (name) => {
    const chars = [...printable(name)];
    const half = MAX_NAME_CHARS / 2;
    const short = (
      chars.length > MAX_NAME_CHARS ? [...chars.slice(0, half), "…", ...chars.slice(1 - half)] : chars
    ).join("");
    const count = (counts.get(short) ?? 0) + 1;
    counts.set(short, count);
    // Vega groups rows in plain objects, where a key such as "constructor" is already taken.
    return count > 1 ? `${short} #${count}` : short in Object.prototype ? `“${short}”` : short;
  };
}
