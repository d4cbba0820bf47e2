import type { Recurrence } from "./cache-miss.js";
import type { Prompt } from "./prompt.js";
import type { Extras, Request } from "./request.js";

/** Generated text that a prompt ends with. It is cut from the corpus only when it is sent, as it may take megabytes. */
export interface Passage {
  /** Of the whole prompt, and of its start that is the same as its base's. */
  tokens: number;
  shared: number;
  /** Where in the corpus the rest comes from. */
  place: number;
  /** In place of a base: the passages of other sessions that it goes on from, the first first. */
  trunk?: Passage[];
}

/** One request of a session. Other turns are named by their places in the session, and always come before it. */
export interface Turn extends Omit<Request, keyof Extras> {
  /** It is sent so long after the last of these replies has ended. */
  after: number[];
  pauseS: number;
  /** Its prompt goes on from this turn's: `messages` follow those, or `passage` shares its start. */
  base?: number;
  /** The reply that stands between the two: the arm's own, or in `messages` a generated one of so many tokens. */
  reply?: "live" | number;
  passage?: Passage;
  /** With a passage: what it holds of the first turn in `after`. */
  recurrence?: Recurrence;
}

/** One simulated user or agent: requests that wait for one another. A single prompt is a session of one turn. */
export interface Session extends Extras {
  turns: Turn[];
  /** A failure does not end it. Otherwise an arm that fails would be spared the rest of the work. */
  goesOn?: true;
  /** Its passages are shared with other sessions of the round. */
  sharesText?: boolean;
  /** Under a schedule: seconds from the round's start. */
  dueS?: number;
  /** What is sent before it, untimed, to put its context in the cache. */
  fill?: Prompt;
  /** It is joined at this turn, so long after the round's start. The turn's base is its fill. */
  joined?: { turn: number; delayS: number };
}

export const sessionOf = ({ tools, fields, ...request }: Request): Session => ({
  tools,
  fields,
  turns: [{ ...request, after: [], pauseS: 0 }],
});

/** A turn as a file has it: with its own messages, or with only the tokens of its prompt. */
export interface RecordedTurn extends Pick<Turn, "after" | "pauseS" | "base" | "recurrence"> {
  messages?: Prompt;
  tokens?: number;
  /** How many of them are its base's first. */
  shared?: number;
  output?: number;
  /** Where a file's sessions share text: the number of its own, and those of other sessions that it goes on from. */
  branch?: number;
  trunk?: { branch: number; tokens: number; shared: number }[];
  /** A sub-agent sends it. */
  isDelegated?: true;
}

export interface RecordedSession extends Extras {
  id: string;
  turns: RecordedTurn[];
}
