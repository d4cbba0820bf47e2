import type { CellRef } from "../../read/run.js";
import { maxOf, sumOf } from "../../util/collections.js";
import { type Paint, pad, printable, type Style, WIDTH, widthOf, wrap } from "../../util/terminal.js";

export interface GridColumn {
  /** A title over this column and its neighbours that have the same one. */
  group?: string;
  title: string;
  align: "left" | "right";
}

export interface GridRow {
  /** A line of its own above the row. */
  heading?: string;
  /** The cell that it tells of. */
  cell?: CellRef;
  texts: string[];
  styles?: (Style | undefined)[];
}

export interface Grid {
  columns: GridColumn[];
  rows: GridRow[];
}

const GAP = "  ";

/** Runs of neighbouring columns under one group title, as [first, last]. */
function groupsOf(columns: GridColumn[]): [number, number][] {
  const groups: [number, number][] = [];
  for (const [index, { group }] of columns.entries()) {
    const open = groups.at(-1);
    if (open && group && group === columns[index - 1]?.group) open[1] = index;
    else groups.push([index, index]);
  }
  return groups;
}

const spanOf = (widths: number[]): number => sumOf(widths, (width) => width + GAP.length) - GAP.length;

function widthsOf({ columns, rows }: Grid): number[] {
  const lines = [columns.map(({ title }) => title), ...rows.map(({ texts }) => texts)];
  const widths = columns.map((_, index) => maxOf(lines, (texts) => widthOf(printable(texts[index] ?? ""))));
  for (const [first, last] of groupsOf(columns)) {
    const lacking = widthOf(printable(columns[first]?.group ?? "")) - spanOf(widths.slice(first, last + 1));
    if (lacking > 0) widths[first] = (widths[first] as number) + lacking;
  }
  return widths;
}

export const fits = (grid: Grid): boolean => spanOf(widthsOf(grid)) <= WIDTH;

export function drawGrid(grid: Grid, paint: Paint): string[] {
  const { columns, rows } = grid;
  const widths = widthsOf(grid);
  const draw = (texts: string[], styles: GridRow["styles"] = []) =>
    columns
      .map(({ align }, index) => {
        const text = printable(texts[index] ?? "");
        const padded = pad(text, widths[index] as number, align);
        return styles[index] ? padded.replace(text, () => paint(styles[index], text)) : padded;
      })
      .join(GAP)
      .trimEnd();
  const groupTitles = groupsOf(columns).map(([first, last]) =>
    groupTitle(printable(columns[first]?.group ?? ""), spanOf(widths.slice(first, last + 1)), last > first),
  );
  const head = [groupTitles.join(GAP).trimEnd(), draw(columns.map(({ title }) => title))].filter(Boolean);
  return [
    ...head.map((line) => paint("bold", line)),
    ...rows.flatMap(({ heading, texts, styles }) => [
      ...(heading === undefined ? [] : wrap(heading, "  ", "").map((line) => paint("bold", line))),
      draw(texts, styles),
    ]),
  ];
}

function groupTitle(title: string, width: number, spansSeveral: boolean): string {
  const rule = width - widthOf(title) - 2;
  if (!spansSeveral || rule < 2) return pad(title, width, "right");
  return `${"─".repeat(Math.floor(rule / 2))} ${title} ${"─".repeat(Math.ceil(rule / 2))}`;
}
