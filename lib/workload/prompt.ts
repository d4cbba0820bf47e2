import { randomInt } from "node:crypto";

export interface Message {
  role: string;
  content: string;
}

export type Prompt = Message[];

/** What `endpoint: completions` sends, and what `prompt_sha256` is the hash of. */
export const promptText = (prompt: Prompt): string => prompt.map(({ content }) => content).join("\n");

const DIGITS = 12;
const RANGE = 10 ** DIGITS;

// A counter cannot repeat within a process, and its random start keeps processes apart.
let counter = randomInt(RANGE);

/**
 * A start that no other prompt has. Digits take the same number of tokens whatever they are, and the
 * fastest-changing digit leads, so that neighbours differ in their very first token.
 */
export function uniquePrefix(): string {
  counter = (counter + 1) % RANGE;
  return `${[...String(counter).padStart(DIGITS, "0")].reverse().join("")} `;
}
