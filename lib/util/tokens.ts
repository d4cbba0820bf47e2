/** The model's tokenizer: the server's route, or a local one. It is slow, so never ask it while a stream is open. */
export interface Counter {
  readonly source: "server" | "vocabulary" | "approximate" | "tokenizer";
  /** The ids of a text's tokens, with no mark added for its start. */
  encode(text: string): Promise<unknown[]>;
}

export interface Vocabulary {
  /** What a `tokenizer.json` holds, and in `ranks` the order of its merges, if they are not listed in it. */
  tokenizer: object;
  /** Its way of splitting is unknown. The one that its tokens suggest stands in, so a count may be a little off. */
  isApproximate: boolean;
}

export const countTokens = async (counter: Counter, text: string): Promise<number> =>
  text ? (await counter.encode(text)).length : 0;

/** A model need not make the tokens that a tokenizer would cut its text into, and a limit may cut a character in two. */
export const countTolerance = (tokens: number): number => Math.max(3, 0.03 * tokens);

const PIECE = /[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}]+|\d{1,3}|\n+|\S/gu;

/** About what a large vocabulary makes of a text. It shares out a known count, and is never given as one. */
export const roughTokens = (text: string): number => text.match(PIECE)?.length ?? 0;

export function wordsIn(text: string): number {
  let words = 0;
  for (let at = 0, before = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code > 32 && before <= 32) words++;
    before = code;
  }
  return words;
}

/** No tokenizer joins two words, and each has a token for any byte and for a pair of small letters. */
export const possibleTokens = (text: string): { least: number; most: number } => ({
  least: wordsIn(text),
  most: Buffer.byteLength(text) - (text.match(/[ a-z][a-z]/g)?.length ?? 0),
});
