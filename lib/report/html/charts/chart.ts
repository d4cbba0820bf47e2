import type { CellSummary } from "../../../analysis/cell-summary.js";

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
  /** About how wide it is, in pixels, for wrapping the notes. */
  width: number;
  rows: ChartRow[];
  view: Spec;
  /** The page shows it only on a click, under this name. */
  foldedAs?: string;
}

export const INK = "#22272e";
export const MUTED = "#59636e";
export const ALARM = "#b2182b";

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

/** How many panels go in a row, so that the last row is not left nearly empty, and how large each is. */
export function panelGrid(count: number): { columns: number; width: number; height: number } {
  const columns = count <= 3 ? count : count === 4 ? 2 : count <= 6 || count === 9 ? 3 : 4;
  const [width, height] = [
    [440, 250],
    [440, 220],
    [310, 200],
    [205, 160],
  ][columns - 1] as [number, number];
  return { columns, width, height };
}

/** Repeats a view for each `panel` of the rows, in the order given. `own` names the channel scaled panel by panel. */
export function inPanels(view: Spec, panels: string[], columns: number, own?: "x" | "y"): Spec {
  if (panels.length === 1) return view;
  const tooLong = panels.some((name) => 6 * name.length > (view.width as number));
  const header = tooLong ? { labelExpr: "split(datum.value, ', ')" } : {};
  return {
    facet: { field: "panel", type: "nominal", sort: panels, title: null, header },
    columns,
    spec: view,
    resolve: { scale: own ? { [own]: "independent" } : {}, axis: { x: "independent" } },
  };
}
