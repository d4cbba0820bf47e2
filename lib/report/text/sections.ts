import { type Paint, wrap } from "../../util/terminal.js";
import { escapeMarkdown } from "./markdown.js";

/** A titled list of sentences. One with none is not shown. */
export interface Section {
  title: string;
  sentences: string[];
}

export function simulatedNotice(cells: { simulated: boolean }[]): string | null {
  if (!cells.some((cell) => cell.simulated)) return null;
  const which = cells.every((cell) => cell.simulated) ? "these figures" : "the figures marked [simulated]";
  return `SIMULATED: ${which} come from a simulator, not from real hardware.`;
}

export function openingLines(cells: { simulated: boolean }[], preamble: string, paint: Paint): string[] {
  const notice = simulatedNotice(cells);
  return [...(notice ? [paint("yellow", notice)] : []), ...wrap(preamble)];
}

export function openingMarkdown(cells: { simulated: boolean }[], preamble: string): string[] {
  const notice = simulatedNotice(cells);
  return [notice ? `**${escapeMarkdown(notice)}**` : "", escapeMarkdown(preamble)];
}

export function sectionLines({ title, sentences }: Section, paint: Paint): string[] {
  if (sentences.length === 0) return [];
  const heading = wrap(title).map((line) => paint("bold", line));
  return [...heading, ...sentences.flatMap((sentence) => wrap(sentence, "    ", "  "))];
}

export function sectionMarkdown({ title, sentences }: Section): string[] {
  if (sentences.length === 0) return [];
  return [
    `**${escapeMarkdown(title)}**`,
    sentences.map((sentence) => `- ${escapeMarkdown(sentence)}`).join("\n"),
  ];
}
