import { unique } from "../util/collections.js";
import { MARKER_WORDS, markerWords } from "./prompt.js";
import { type Cost, costOf, FILLER, Prose, type Reader, wordsOf } from "./prose.js";

// A change to any of these needs a new TEXT_VERSION.
/** For servers that cannot be told to go on. It asks for length in its first words, as the shortest prompts cut it. */
const OPENING = " write a very long and detailed essay on this";
/** A small model would have forgotten the opening by the end of a long passage. */
const CLOSING = ".\n\nNow write a very long and detailed essay on its themes, in at least twenty chapters";
/** With less room for a passage, a question has no closing. */
const LEAST_PASSAGE = 24;
/** What follows a paragraph costs so much with it, whatever its first word. */
const PARAGRAPH_END = ".\n\nPlease";

/** Every question opens and ends alike, so its `words` add just their own cost to a bare one. */
export const questionOf = (words: string): string => `Please${words}.`;

/** What is left of a question, and of a reply, without any text. The server counts these with the template. */
export const [BARE_QUESTION, BARE_REPLY] = [questionOf(""), "Well."];

/** The words besides the corpus's whose costs a `Writer` needs. */
export const OWN_WORDS = [OPENING, CLOSING, PARAGRAPH_END, FILLER, ...MARKER_WORDS].flatMap((text) =>
  wordsOf(text),
);

/** Text from a place in the corpus, which begins so many tokens into a passage, with these words. */
export interface Branch {
  start: number;
  place: number;
  words?: string;
  /** The tokens of the question that it first ended. A passage that goes on past that keeps its closing too. */
  question?: number;
}

/** A writer as JSON: its words, and what they and `OWN_WORDS` cost. */
export interface WriterData {
  words: string[];
  costs: [word: string, tokens: number][];
}

/** Makes the generated parts of prompts, each of a given number of tokens. */
export class Writer {
  readonly prose: Prose;
  private readonly opening: Prose;
  private readonly closingTokens: number;

  constructor(
    private readonly words: string[],
    private readonly cost: Cost,
  ) {
    this.prose = new Prose(words, cost);
    this.opening = new Prose(wordsOf(OPENING), cost);
    this.closingTokens = costOf(CLOSING, cost);
  }

  static of({ words, costs }: WriterData): Writer {
    const known = new Map(costs);
    return new Writer(words, (word) => known.get(word) as number);
  }

  get data(): WriterData {
    const { words, cost } = this;
    return { words, costs: unique([...OWN_WORDS, ...words]).map((word) => [word, cost(word)]) };
  }

  /** What a question has before its passage. */
  get openingTokens(): number {
    return this.opening.tokens;
  }

  /** How many of a question's tokens are its passage's. */
  roomIn(tokens: number): number {
    return Math.max(0, tokens - this.opening.tokens - (this.hasClosing(tokens) ? this.closingTokens : 0));
  }

  /** It has `tokens` more than `BARE_QUESTION`, and asks for a long answer. */
  question(tokens: number, read: Reader): string {
    const opening = this.opening.from(0)(Math.min(tokens, this.opening.tokens));
    return questionOf(opening + read(this.roomIn(tokens)) + (this.hasClosing(tokens) ? CLOSING : ""));
  }

  reply(tokens: number, read: Reader): string {
    return `Well${read(tokens - 2)}.`;
  }

  /** To stand before a question. */
  paragraph(tokens: number, read: Reader): string {
    return `Text${read(tokens - costOf(PARAGRAPH_END, this.cost))}.\n\n`;
  }

  /** Opens a passage with words that no other has, as two may be cut from the same place. */
  marked(read: Reader, words = markerWords()): Reader {
    return (tokens) => {
      const left = tokens - costOf(words, this.cost);
      return left < 0 ? read(tokens) : words + read(left);
    };
  }

  /** A passage that runs along each branch up to the start of the next, so that passages share what their branches do. */
  along(branches: Branch[]): Reader {
    return (tokens) => {
      let [text, done] = ["", 0];
      for (const [at, { place, words = "", question }] of branches.entries()) {
        const room = question === undefined ? Number.POSITIVE_INFINITY : this.roomIn(question);
        const next = branches[at + 1]?.start ?? tokens;
        const end = Math.max(done, Math.min(tokens, next, at + 1 < branches.length ? room : tokens));
        text += this.marked(this.prose.from(place), words)(end - done);
        done = end;
        if (
          next <= room ||
          done !== room ||
          !this.hasClosing(question as number) ||
          done + this.closingTokens > tokens
        )
          continue;
        text += CLOSING;
        done += this.closingTokens;
      }
      return text;
    };
  }

  private hasClosing(tokens: number): boolean {
    return tokens >= this.opening.tokens + LEAST_PASSAGE + this.closingTokens;
  }
}
