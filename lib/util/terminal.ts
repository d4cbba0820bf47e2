import stringWidth from "string-width";

export const WIDTH = 100;

const CODES = { bold: [1, 22], dim: [2, 22], red: [31, 39], green: [32, 39], yellow: [33, 39] } as const;
export type Style = keyof typeof CODES;
export type Paint = (style: Style | undefined, text: string) => string;

/** Colour goes to a terminal only, and never under NO_COLOR. */
export const wantsColor = (): boolean =>
  !process.env.NO_COLOR && process.env.TERM !== "dumb" && process.stdout.isTTY === true;

export function painter(color: boolean): Paint {
  return (style, text) =>
    color && style && text ? `\x1b[${CODES[style][0]}m${text}\x1b[${CODES[style][1]}m` : text;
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

// A space, but not one between a number and its unit.
const BREAK = /(?<!\d) | (?!(?:W|ms|s|tok\/s|J\/token|°C)(?![\w-]))/;

/** Breaks text into printable lines that fit, at spaces where it can. */
export function wrap(text: string, indent = "", firstIndent = indent): string[] {
  const room = WIDTH - Math.max(indent.length, widthOf(firstIndent));
  const words = printable(text)
    .split(BREAK)
    .flatMap((word) => (widthOf(word) > room ? cut(word, room) : word));
  const lines = fill(words, " ", room);
  return lines.map((line, index) => (index === 0 ? firstIndent : indent) + line);
}

function cut(word: string, room: number): string[] {
  const graphemes = Array.from(new Intl.Segmenter().segment(word), ({ segment }) => segment);
  return fill(graphemes, "", room);
}

function fill(parts: string[], separator: string, room: number): string[] {
  const lines: string[] = [];
  let used = Number.POSITIVE_INFINITY;
  for (const part of parts) {
    const width = widthOf(part);
    used += separator.length + width;
    if (used <= room) lines[lines.length - 1] += separator + part;
    else {
      lines.push(part);
      used = width;
    }
  }
  return lines;
}
