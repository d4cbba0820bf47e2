import type { Settings } from "../plan/cell.js";
import type { Prompt } from "./prompt.js";
import { notes, prose } from "./prose.js";
import { SPEECH_TEXTS } from "./speech-texts.js";
import { uniquePrefix } from "./unique-prefix.js";

/** Gives the prompt of a cell's nth stream, counting from the end if negative. Equal positions get equal work in every arm. */
export type PromptSource = (position: number) => Prompt;

/** The calibrated sizes of a prompt's generated parts, in characters. */
export interface Sizes {
  shared: number;
  own: number;
}

export const sharedText = (chars: number): string => `Background:${notes(chars)}\n\n`;

export function promptSource(settings: Settings, own: Prompt[] | null, sizes: Sizes): PromptSource {
  const { prefix_cache: mode, system_prompt: system, text_length: spoken } = settings;
  const shared = sizes.shared > 0 ? sharedText(sizes.shared) : "";
  const generate = (): Prompt => [
    {
      role: "user",
      content: spoken ? SPEECH_TEXTS[spoken] : prose(sizes.own, mode === "reuse" ? undefined : Math.random),
    },
  ];
  return (position) => {
    const turns = own ? (own.at(position % own.length) as Prompt) : generate();
    const prompt =
      system && turns[0]?.role !== "system" ? [{ role: "system", content: system }, ...turns] : turns;
    if (mode === "defeat") return prefixed(prompt, 0, uniquePrefix());
    if (mode !== "shared") return prompt;
    const firstUnshared = prompt.findIndex(({ role }) => role !== "system");
    return prefixed(prompt, firstUnshared, shared + uniquePrefix());
  };
}

const prefixed = (prompt: Prompt, at: number, prefix: string): Prompt =>
  prompt.map((message, index) =>
    index === at ? { ...message, content: prefix + message.content } : message,
  );
