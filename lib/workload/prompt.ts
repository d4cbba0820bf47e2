import { randomInt } from "node:crypto";

export interface Image {
  /** A `data:` URL, or the address of one that the server must fetch. */
  url: string;
  detail?: string;
  /** Of the URL, which may take megabytes. */
  sha256: string;
}

export interface ToolCall {
  id: string;
  name: string;
  /** JSON, unless the model that wrote it went wrong. */
  arguments: string;
}

export interface Message {
  role: string;
  /** Its text, up to its first image. */
  content: string;
  /** Its speaker's, which only chat has a place for. */
  name?: string;
  /** The images and texts that follow, in order. */
  parts?: (Image | string)[];
  /** Of an assistant's message: what it thought first, and the tools that it then called. */
  reasoning?: string;
  toolCalls?: ToolCall[];
  /** Of a message with the role `tool`: the call whose result it is. */
  resultOf?: Pick<ToolCall, "id" | "name">;
}

export type Prompt = Message[];

export const imagesIn = ({ parts }: Message): Image[] =>
  parts?.filter((part) => typeof part !== "string") ?? [];

/** Null for an image that the server must fetch. */
export function inlineImage({ url }: Image): { mediaType: string; base64: string } | null {
  const [head, mediaType] = /^data:([^;,]+)[^,]*,/.exec(url) ?? [];
  return head && mediaType ? { mediaType, base64: url.slice(head.length) } : null;
}

/** The text that any chat template shows of a message. */
export function messageText({ content, parts = [], toolCalls = [] }: Message): string {
  return [content, ...parts.filter((part) => typeof part === "string"), ...toolCalls.map(callText)].join(
    "\n",
  );
}

export const callText = ({ name, arguments: json }: Omit<ToolCall, "id">): string => `${name}(${json})`;

/** What `endpoint: completions` sends. */
export const promptText = (prompt: Prompt): string => prompt.map(messageText).join("\n");

/** Each is one token in common vocabularies, and names nothing that a model could take up. */
export const MARKER_WORDS = (
  " also just well then thus here even once very only ever much more most such some" +
  " both each that this when with from into over upon than else soon near next same"
).split(/(?= )/);
const PLACES = 7;
const RANGE = MARKER_WORDS.length ** PLACES;

// A counter cannot repeat within a process, and its random start keeps processes apart.
let counter = randomInt(RANGE);

/** The word that changes fastest leads, so that neighbours differ at once. */
export const inWords = (number: number, words = MARKER_WORDS): string =>
  Array.from(
    { length: PLACES },
    (_, place) => words[Math.floor(number / words.length ** place) % words.length],
  ).join("");

/** Words that no other call gives. */
export function markerWords(words?: string[]): string {
  counter = (counter + 1) % RANGE;
  return inWords(counter, words);
}

/** A start that no other prompt has. */
export const marker = (words?: string[]): string => `(${markerWords(words)})\n`;
