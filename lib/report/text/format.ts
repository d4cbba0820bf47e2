import { UsageError } from "../../util/errors.js";
import { type Paint, painter, wantsColor } from "../../util/terminal.js";

export const FORMATS = ["table", "json", "csv", "md"] as const;
export type Format = (typeof FORMATS)[number];

export interface FormatOptions {
  /** By default, whether stdout is a terminal and NO_COLOR is unset. */
  color?: boolean;
}

export interface Writers<Value> {
  /** Blocks of lines, which get a blank line between them. */
  table(value: Value, paint: Paint): string[][];
  md(value: Value): string[];
  csv(value: Value): string;
}

/** Makes the function that writes a value in any format. Its text ends in a newline. */
export function formatter<Value>(writers: Writers<Value>) {
  return (value: Value, format: Format = "table", { color = wantsColor() }: FormatOptions = {}): string => {
    const join = (blocks: string[]) => `${blocks.filter(Boolean).join("\n\n")}\n`;
    if (format === "json") return `${JSON.stringify(value, null, 2)}\n`;
    if (format === "csv") return writers.csv(value);
    if (format === "md") return join(writers.md(value));
    if (format === "table")
      return join(writers.table(value, painter(color)).map((lines) => lines.join("\n")));
    throw new UsageError(`The format is one of ${FORMATS.join(", ")}, not ${JSON.stringify(format)}.`);
  };
}
