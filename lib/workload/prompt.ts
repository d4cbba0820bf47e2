export interface Message {
  role: string;
  content: string;
}

export type Prompt = Message[];

/** What `endpoint: completions` sends, and what `prompt_sha256` is the hash of. */
export const promptText = (prompt: Prompt): string => prompt.map(({ content }) => content).join("\n");
