import { printable } from "../../util/terminal.js";
import type { Grid } from "./grid.js";
import { joined, type Layout } from "./layout.js";

// An underscore inside a word means nothing to Markdown, and names such as q4_K_M stay readable without a backslash.
const MARKUP = /[\\`*[\]<>|~&$]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])|^[#+-](?=[\s#])/gu;

/** Text that renders as itself. */
const literal = (text: string): string =>
  printable(text)
    .replace(MARKUP, "\\$&")
    .replace(/^(\d+)([.)] )/, "$1\\$2");

const bold = (text: string): string => `**${literal(text)}**`;

/** Markdown has no headings between rows, so they get a column. */
function table({ columns, rows }: Grid): string {
  const headed = rows.some(({ heading }) => heading !== undefined);
  const line = (first: string, texts: string[]) => `| ${(headed ? [first, ...texts] : texts).join(" | ")} |`;
  const titles = columns.map(({ group = "", title }) => literal(joined([group, title])));
  const rules = columns.map(({ align }) => (align === "left" ? "---" : "---:"));
  const plain = (text = "") => literal(text.trim());
  const body = rows.map(({ heading, texts }) => line(plain(heading), texts.map(plain)));
  return [line("cell", titles), line("---", rules), ...body].join("\n");
}

export const MARKDOWN_LAYOUT: Layout = {
  narrow: false,
  opening: (notice, preamble) => joined([notice && bold(notice), literal(preamble)], "\n\n"),
  grids: (grids, legend) => joined([...grids.map(table), literal(legend)], "\n\n"),
  section: ({ title, sentences }) =>
    `${bold(title)}\n\n${sentences.map((sentence) => `- ${literal(sentence)}`).join("\n")}`,
  findings: (findings) =>
    `**Findings**\n\n${findings.map(({ code, message }, index) => `${index + 1}. \`${code}\`: ${literal(message)}`).join("\n")}`,
  conclusion: bold,
};
