import type { CellSummary } from "../../judge/cell.js";
import { type ArmRef, keyOfArm } from "../../read/run.js";
import { ensure, groupBy, keyOf, memo, unique } from "../../util/collections.js";
import { printable } from "../../util/terminal.js";
import { armSettings } from "../arm-labels.js";
import { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import { overTime } from "../text/history-sentences.js";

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
export const DASHES = [[], [6, 3], [2, 2], [8, 2, 2, 2], [12, 3], [4, 5]];
const MAX_NAME_CHARS = 52;

/** The arms that share a colour and a shape: one arm, or in a large report those that differ only in their cap. */
export interface Series {
  name: string;
  color: string;
  shape: string;
  /** Its line's place in `DASHES`. */
  dash: number;
  /** Series on one page differ in colour or marker, so they can share a panel. */
  page: number;
}

/** Each arm's name, colour and shape, which are the same in every chart. */
export class Legend {
  readonly labels: Labels;
  /** There are more arms than colours. */
  readonly grouped: boolean;
  private readonly names = new Map<string, string>();
  private readonly byArm = new Map<string, Series>();

  /** An arm keeps its name whichever cells are `chosen`, and its colour too, if there are enough for all. */
  constructor(summary: Summary, chosen: CellSummary[]) {
    const { cells, sweeps, searches } = summary;
    this.labels = labelsOf(cells);
    const armsAmong = (some: CellSummary[]) => groupBy(some, keyOfArm).map(([cell]) => cell);
    const all = armsAmong(overTime(cells, summary));
    const [armName, seriesName] = [namer(), namer()];
    for (const arm of all)
      this.names.set(keyOfArm(arm), armName(this.labels.unmarked(arm)) + this.labels.mark(arm));
    const arms = all.length > COLORS.length ? armsAmong(chosen) : all;
    this.grouped = arms.length > COLORS.length;
    const families = familiesOf(
      this.grouped ? [...sweeps.map(({ points }) => points), ...searches.map(({ probes }) => probes)] : [],
    );
    const groups = groupBy(arms, (arm) => families.get(keyOfArm(arm)) ?? arm);
    const factors = factorsOf(groups);
    for (const [index, group] of groups.entries()) {
      const page = factors ? 0 : Math.floor(index / COLORS.length);
      const [color, marker] = factors?.[index] ?? [index % COLORS.length, (index + page) % SHAPES.length];
      const series = {
        name: seriesName(this.labels.family(group)) + this.labels.mark(group[0]),
        color: COLORS[color] as string,
        shape: SHAPES[marker] as string,
        dash: factors ? marker % DASHES.length : 0,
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
}

export const labelsOf = memo((cells: CellSummary[]) => new Labels(cells));

const FIRST_FACTORS = ["backend", "model", "quantization"];

/** Where the series cross two settings, each one's place in the first, for its colour, and in the second, for its marker. */
function factorsOf(groups: CellSummary[][]): [number, number][] | null {
  // A cap that varies within a series is not its own.
  const settings = groups.map((group) => {
    const [first, ...others] = group.map(armSettings);
    return new Map(
      [...(first ?? [])].filter(([name, value]) => others.every((own) => own.get(name) === value)),
    );
  });
  const names = unique([...FIRST_FACTORS, ...settings.flatMap((own) => [...own.keys()])]);
  function placesIn(some: string[]): number[] {
    const values = settings.map((own) => keyOf(some.map((name) => own.get(name) ?? null)));
    const distinct = unique(values);
    return values.map((value) => distinct.indexOf(value));
  }
  for (const name of names) {
    const colors = placesIn([name]);
    const count = unique(colors).length;
    if (count === 1 || count === groups.length || count > COLORS.length) continue;
    const others = names.filter((other) => other !== name);
    for (const markers of [...others.map((other) => placesIn([other])), placesIn(others)]) {
      const pairs = colors.map((color, at): [number, number] => [color, markers[at] as number]);
      if (Math.max(...markers) < SHAPES.length && unique(pairs.map(String)).length === groups.length)
        return pairs;
    }
  }
  return null;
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
