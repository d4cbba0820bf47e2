import type { Settings } from "../plan/cell.js";
import type { Prompt } from "./prompt.js";
import { notes, prose } from "./prose.js";
import { SPEECH_TEXTS } from "./speech-texts.js";
import { uniquePrefix } from "./unique-prefix.js";

/** The sizes of a prompt's generated parts, in characters. */
export interface Sizes {
  shared: number;
  own: number;
}

/** What a cell's prompts are made from. */
export interface CellPrompts {
  settings: Settings;
  /** The user's; null where they are generated. */
  own: Prompt[] | null;
  sizes: Sizes;
}

export const sharedText = (chars: number): string => `Background:${notes(chars)}\n\n`;

/** Counts from the end if negative. Equal positions get equal work in every arm. */
export function promptAt({ settings, own, sizes }: CellPrompts, position: number): Prompt {
  const { prefix_cache: mode, system_prompt: system, text_length: spoken } = settings;
  const generate = (): string =>
    spoken ? SPEECH_TEXTS[spoken] : prose(sizes.own, mode === "reuse" ? undefined : Math.random);
  const turns = own?.at(position % own.length) ?? [{ role: "user", content: generate() }];
  const prompt =
    system && turns[0]?.role !== "system" ? [{ role: "system", content: system }, ...turns] : turns;
  if (mode === "defeat") return prefixed(prompt, 0, uniquePrefix());
  if (mode !== "shared") return prompt;
  const firstUnshared = prompt.findIndex(({ role }) => role !== "system");
  return prefixed(prompt, firstUnshared, (sizes.shared > 0 ? sharedText(sizes.shared) : "") + uniquePrefix());
}

const prefixed = (prompt: Prompt, at: number, prefix: string): Prompt =>
  prompt.map((message, index) =>
    index === at ? { ...message, content: prefix + message.content } : message,
  );
