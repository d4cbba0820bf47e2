import stringWidth from "string-width";

/** Of labels and notes, in pixels. */
export const TEXT_SIZE = 11;

const EMS: [RegExp, number][] = [
  [/[ijlftI.,:;!|/'[\] ]/, 0.29],
  [/[r(){}-]/, 0.35],
  [/[mwMW%@…]/, 0.92],
  [/[A-Z&]/, 0.73],
  [/[ -~]/, 0.57],
];

/** A little more than the text takes in Helvetica. */
export function pixelsOf(text: string, fontSize = TEXT_SIZE, bold = false): number {
  let ems = 0;
  for (const char of text) ems += EMS.find(([chars]) => chars.test(char))?.[1] ?? 0.65 * stringWidth(char);
  return ems * fontSize * (bold ? 1.08 : 1);
}

/** Lines break at spaces, and a word that is too long for one, such as a model's name, after its separators. */
export function wrapped(text: string, width: number, fontSize = TEXT_SIZE, bold = false): string[] {
  const fits = (line: string): boolean => pixelsOf(line, fontSize, bold) <= width;
  const lines: string[] = [];
  for (const word of text.split(" "))
    for (const [at, piece] of (fits(word) ? [word] : word.split(/(?<=[/:…-])/)).entries()) {
      const longer = `${lines.at(-1)}${at === 0 ? " " : ""}${piece}`;
      if (lines.length > 0 && fits(longer)) lines[lines.length - 1] = longer;
      else lines.push(piece);
    }
  return lines;
}
