import { printable } from "../../util/terminal.js";
import type { Grid } from "./grid.js";

// An underscore inside a word means nothing to Markdown, and names such as q4_K_M stay readable without a backslash.
const MARKUP = /[\\`*[\]<>|~&$]|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])|^[#+-](?=[\s#])/gu;

/** Text that renders as itself. */
export const escapeMarkdown = (text: string): string =>
  printable(text)
    .replace(MARKUP, "\\$&")
    .replace(/^(\d+)([.)] )/, "$1\\$2");

export function markdownTable({ columns, rows }: Grid): string {
  const line = (texts: string[]) => `| ${texts.join(" | ")} |`;
  return [
    line(columns.map(({ group, title }) => escapeMarkdown([group, title].filter(Boolean).join(" ")))),
    line(columns.map(({ align }) => (align === "left" ? "---" : "---:"))),
    ...rows.map(({ texts }) => line(texts.map((text) => escapeMarkdown(text.trim())))),
  ].join("\n");
}
