import { printable } from "../../util/terminal.js";

export type CsvRow = Record<string, unknown>;

/** A header and one line a row. The columns are every key of any row, and null is an empty field. */
export function toCsv(rows: CsvRow[], leading: string[] = []): string {
  const names = [...new Set([...leading, ...rows.flatMap((row) => Object.keys(row))])];
  const lines = [names, ...rows.map((row) => names.map((name) => row[name]))];
  return lines.map((values) => `${values.map(csvField).join(",")}\n`).join("");
}

function csvField(value: unknown): string {
  if (value === null || value === undefined) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  const raw = typeof value === "string" ? value : JSON.stringify(value);
  // A spreadsheet would run text that starts like a formula; the apostrophe keeps it text.
  const guarded = /^\s*[=+\-@]/.test(raw) ? `'${raw}` : raw;
  const text = guarded.replace(/[^\n\r\t]+/g, printable);
  return /[",;\n\r\t]|^\s|\s$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
