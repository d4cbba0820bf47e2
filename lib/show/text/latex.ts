import { groupBy, unique } from "../../util/collections.js";
import { printable } from "../../util/terminal.js";
import type { Grid } from "./grid.js";

const COMMANDS: Record<string, string> = {
  "\\": "\\textbackslash{}",
  "^": "\\textasciicircum{}",
  "~": "\\textasciitilde{}",
  "`": "\\textasciigrave{}",
  "<": "\\textless{}",
  ">": "\\textgreater{}",
  "|": "\\textbar{}",
  "±": "$\\pm$",
  "×": "$\\times$",
  "÷": "$\\div$",
  "≤": "$\\le$",
  "≥": "$\\ge$",
  "†": "\\dag{}",
  "…": "\\dots{}",
};

/** Text that LaTeX sets as itself. After a row's end `[` and `*` would be arguments, and two hyphens make a dash. */
export const latexText = (text: string): string =>
  printable(text).replace(
    /[\\^~`<>|±×÷≤≥†…]|([#$%&_{}])|([[\]*])|(-)(?=-)/g,
    (char, plain, braced, hyphen) =>
      plain ? `\\${char}` : braced ? `{${char}}` : hyphen ? "-{}" : (COMMANDS[char] as string),
  );

/** A comment for source that pdfLaTeX cannot set, as it has only Latin letters. */
export function withEngineNote(source: string): string {
  const foreign = unique(source.match(/[^\0-\u017f]/gu) ?? []);
  return foreign.length > 0
    ? `% Needs XeLaTeX or LuaLaTeX, and a font that has ${foreign.join(" ")}\n${source}`
    : source;
}

/** A float cannot break across pages, and this many rows fit on one beside a long caption. */
const ROWS_A_FLOAT = 45;

/** Grids as floats, which need the booktabs and graphicx packages. One that is too wide is scaled to the page. */
export function latexTable(grids: Grid[], caption: string, continued: string): string {
  const floats = grids.flatMap(({ columns, rows }) =>
    Array.from({ length: Math.ceil(rows.length / ROWS_A_FLOAT) }, (_, at) => ({
      columns,
      rows: rows.slice(at * ROWS_A_FLOAT, (at + 1) * ROWS_A_FLOAT),
    })),
  );
  const lines = floats.flatMap((grid, at) => [
    "\\begin{table*}[tp]",
    "\\centering\\footnotesize\\setlength{\\tabcolsep}{4pt}",
    at === 0
      ? `\\caption{${latexText(caption)}}`
      : `\\addtocounter{table}{-1}\\caption{${latexText(continued)}}`,
    "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%",
    `${tabular(grid)}}`,
    "\\end{table*}",
  ]);
  return withEngineNote(`% Needs \\usepackage{booktabs,graphicx}\n${lines.join("\n")}\n`);
}

function tabular({ columns, rows }: Grid): string {
  const row = (cells: string[]) => `${cells.join(" & ")} \\\\`;
  const groups = groupBy(columns, (column) => column.group || column);
  const titles = groups.map(({ length, 0: { group } }) =>
    group ? `\\multicolumn{${length}}{c}{${latexText(group)}}` : "",
  );
  const rules = groups.flatMap(({ length, 0: first }) => {
    const at = columns.indexOf(first);
    return first.group ? `\\cmidrule(lr){${at + 1}-${at + length}}` : [];
  });
  return [
    `\\begin{tabular}{${columns.map(({ align }) => align[0]).join("")}}`,
    "\\toprule",
    ...(rules.length > 0 ? [row(titles), rules.join(" ")] : []),
    row(columns.map(({ title }) => latexText(title.trim()))),
    "\\midrule",
    ...rows.map(({ texts }) => row(texts.map((text) => latexText(text.trim())))),
    "\\bottomrule",
    "\\end{tabular}",
  ].join("\n");
}
