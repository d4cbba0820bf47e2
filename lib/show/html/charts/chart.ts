import type { CellSummary } from "../../../judge/cell.js";

/** A part of a Vega-Lite spec. */
export type Spec = Record<string, unknown>;

export interface ChartRow {
  /** What the CSV gets. Every row tells whether it is `simulated`. */
  data: Record<string, unknown>;
  /** What only the drawing needs. */
  look: Record<string, unknown>;
  /** The lines of its tooltip. */
  tip: string[];
}

export interface Chart {
  /** The name of its files, made only of our own words. */
  id: string;
  title: string;
  /** How to read it. They are drawn into the figure, which must stand alone. */
  notes: (string | false)[];
  /** How wide it is within its padding, in pixels, for wrapping the title and the notes. */
  width: number;
  rows: ChartRow[];
  /** Further rows that are only drawn. */
  guides?: Spec[];
  view: Spec;
  /** The page shows it only on a click, under this name. */
  foldedAs?: string;
}

export const INK = "#22272e";
export const MUTED = "#59636e";
export const ALARM = "#b2182b";
/** For what lies behind the data: grids and bands, and a shade darker, marks. */
export const [FAINT, PALE] = ["#e6e9ed", "#d0d5db"];

/** The page's script reads the description; the tooltip serves whoever opens the exported spec. */
export const TIP = { description: { field: "tip" }, tooltip: { field: "tip" } };

export function cellData({ run_id, arm, cell, simulated, ok, streams }: CellSummary) {
  return { run_id, arm, cell, simulated, ok, streams };
}

export const daggers = (encoding: Spec, offset: Spec = { dx: 8, dy: -8 }): Spec => ({
  transform: [{ filter: "datum.ok < datum.streams" }],
  mark: { type: "text", text: "†", color: ALARM, fontSize: 13, fontWeight: "bold", aria: false, ...offset },
  encoding,
});

export const failureNote = (cells: CellSummary[]): string | false =>
  cells.some(({ failed }) => failed > 0) && "† Some streams failed; they add no output and no latencies.";

/** Transforms that leave one row with these values, for a mark that is drawn once a panel. */
export const once = (values: Record<string, number>): Spec[] => [
  { aggregate: [{ op: "count", as: "count" }] },
  ...Object.entries(values).map(([name, value]) => ({ calculate: String(value), as: name })),
];
