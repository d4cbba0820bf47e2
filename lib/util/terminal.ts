import colors from "picocolors";
import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";

export const WIDTH = 100;

export type Style = "bold" | "dim" | "red" | "green" | "yellow";
export type Paint = (style: Style | undefined, text: string) => string;

/** Colour goes to a terminal only, and never under NO_COLOR. */
export const wantsColor = (): boolean =>
  !process.env.NO_COLOR && process.env.TERM !== "dumb" && process.stdout.isTTY === true;

export function painter(color: boolean): Paint {
  const styles = colors.createColors(color);
  return (style, text) => (style && text ? styles[style](text) : text);
}

const CONTROLS = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Spells out the characters that would steer a terminal or reorder a line. */
export const printable = (text: string): string =>
  text.replace(CONTROLS, (char) => NAMED[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const widthOf = (text: string): number => (/^[ -~]*$/.test(text) ? text.length : stringWidth(text));

export function pad(text: string, width: number, align: "left" | "right"): string {
  const space = " ".repeat(Math.max(0, width - widthOf(text)));
  return align === "left" ? text + space : space + text;
}

// A space between a number and its unit.
const UNBREAKABLE = /(?<=\d) (?=(?:W|ms|s|tok\/s|J\/token|°C)(?![\w-]))/g;
// Stands in for such a space. It is one column wide, and printable text never holds it.
const FIRM_SPACE = "\u2028";

/** Breaks text into printable lines that fit, at spaces where it can. */
export function wrap(text: string, indent = "", firstIndent = indent): string[] {
  const room = WIDTH - Math.max(indent.length, widthOf(firstIndent));
  const lines = wrapAnsi(printable(text).replace(UNBREAKABLE, FIRM_SPACE), room, { hard: true }).split("\n");
  return lines.map((line, index) => (index === 0 ? firstIndent : indent) + line.replaceAll(FIRM_SPACE, " "));
}
