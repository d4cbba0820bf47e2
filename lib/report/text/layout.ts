import type { Finding } from "../../analysis/findings/finding.js";
import { type Paint, type Style, wrap } from "../../util/terminal.js";
import { drawGrid, type Grid } from "./grid.js";

/** A titled list of sentences. */
export interface Section {
  title: string;
  sentences: string[];
}

/** How the parts of a result are spelled in one format. Each gives a block of text. */
export interface Layout {
  /** Its tables must fit the terminal's width. */
  narrow: boolean;
  opening(notice: string | null, preamble: string): string;
  grids(grids: Grid[], legend: string): string;
  section(section: Section): string;
  findings(findings: Finding[]): string;
  conclusion(text: string, style: Style): string;
}

export function simulatedNotice(cells: { simulated: boolean }[]): string | null {
  if (!cells.some((cell) => cell.simulated)) return null;
  const which = cells.every((cell) => cell.simulated) ? "these figures" : "the figures marked [simulated]";
  return `SIMULATED: ${which} come from a simulator, not from real hardware.`;
}

export const joined = (parts: (string | false | null)[], separator = " "): string =>
  parts.filter(Boolean).join(separator);

export function terminalLayout(paint: Paint): Layout {
  const lines = (...parts: (string | string[])[]) => joined(parts.flat(), "\n");
  const painted = (style: Style, text: string) => wrap(text).map((line) => paint(style, line));
  return {
    narrow: true,
    opening: (notice, preamble) => lines(paint("yellow", notice ?? ""), wrap(preamble)),
    grids: (grids, legend) =>
      lines(grids.map((grid) => lines(drawGrid(grid, paint))).join("\n\n"), painted("dim", legend)),
    section: ({ title, sentences }) =>
      lines(painted("bold", title), ...sentences.map((sentence) => wrap(sentence, "    ", "  "))),
    findings(findings) {
      const indent = " ".repeat(String(findings.length).length + 4);
      const items = findings.flatMap(({ code, evidence, remedy }, index) => [
        `${index + 1}. `.padStart(indent.length) + paint("yellow", code),
        ...wrap(evidence, indent),
        ...wrap(remedy, `${indent}  `, `${indent}→ `),
      ]);
      return lines(paint("bold", "Findings"), items);
    },
    conclusion: (text, style) => lines(painted(style, text)),
  };
}
