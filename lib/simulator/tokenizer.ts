/** The prefix cache works in whole blocks of this many tokens, as vLLM's does. */
export const BLOCK_TOKENS = 16;

export interface SimPrompt {
  text: string;
  /** Template included. */
  tokens: number;
  /** For each whole block, a hash of the text from the start to that block's end. */
  blocks: number[];
  /** A hash of the whole text, which decides the answer. */
  seed: number;
  /** Where the counting and the two hashes stood at its end. */
  end: { tokens: number; low: number; high: number };
}

const TEMPLATE_TOKENS_PER_MESSAGE = 3;
const TEMPLATE_TOKENS_TO_ANSWER = 2;

const LINE_BREAK = 10;
const START = { tokens: 0, low: 0x811c9dc5 | 0, high: 0x2545f491 };

const SPACE = 0;
const LETTER = 1;
const SINGLE = 2;
const ASCII_KINDS = Uint8Array.from({ length: 128 }, (_, code) => {
  if (code <= 32) return SPACE;
  return /[a-z]/i.test(String.fromCharCode(code)) ? LETTER : SINGLE;
});

function kindOf(code: number): number {
  if (code < 128) return ASCII_KINDS[code] as number;
  // Alphabets lie in this range; after them come punctuation, ideographs and emoji.
  if (code >= 0xc0 && code < 0x2000) return LETTER;
  const endsSurrogatePair = code >= 0xdc00 && code <= 0xdfff;
  return endsSurrogatePair || code === 0xa0 ? SPACE : SINGLE;
}

/**
 * A word, a digit or a punctuation mark is a token. One pass counts and hashes, and builds no strings. The template's
 * tokens at each of the `breaks` between messages are cached with them.
 */
export function tokenize(text: string, templateTokens = 0, breaks: number[] = [], start = START): SimPrompt {
  const blocks: number[] = [];
  let { tokens, low, high } = start;
  let passed = 0;
  let previous = SPACE;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    const kind = kindOf(code);
    let begun = Number(kind === SINGLE || (kind === LETTER && previous !== LETTER));
    if (code === LINE_BREAK && index === breaks[passed])
      [begun, passed] = [TEMPLATE_TOKENS_PER_MESSAGE, passed + 1];
    for (; begun > 0; begun--) {
      // 52 bits, as 32 would give a false cache hit in a long run.
      if (tokens > 0 && tokens % BLOCK_TOKENS === 0) blocks.push((high >>> 12) * 2 ** 32 + (low >>> 0));
      tokens++;
    }
    previous = kind;
    low = Math.imul(low ^ code, 0x01000193);
    high = Math.imul(high ^ code, 0x5bd1e995);
  }
  return { text, tokens: tokens + templateTokens, blocks, seed: low ^ high, end: { tokens, low, high } };
}

/** The prompt with its reply, as the next turn of a conversation would hold them. */
export function withReply(prompt: SimPrompt, reply: string): Pick<SimPrompt, "blocks" | "tokens"> {
  const isChat = prompt.tokens > prompt.end.tokens;
  const { blocks, tokens } = tokenize(`\n${reply}`, 0, isChat ? [0] : [], prompt.end);
  return { blocks: prompt.blocks.concat(blocks), tokens };
}

/** A hash of each token that `tokenize` counts. */
export function tokenIdsOf(text: string): number[] {
  const ids: number[] = [];
  let previous = SPACE;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    const kind = kindOf(code);
    if (kind === LETTER && previous === LETTER)
      ids.push(Math.imul((ids.pop() as number) ^ code, 0x01000193) >>> 1);
    else if (kind !== SPACE) ids.push(code << 8);
    previous = kind;
  }
  return ids;
}

export function tokenizeChat(contents: string[]): SimPrompt {
  const breaks: number[] = [];
  for (const { length } of contents.slice(0, -1)) breaks.push((breaks.at(-1) ?? -1) + length + 1);
  return tokenize(contents.join("\n"), TEMPLATE_TOKENS_PER_MESSAGE + TEMPLATE_TOKENS_TO_ANSWER, breaks);
}

/** Each id is spelled as one word, so that it counts as one token; the text is the ids as JSON. */
export function tokenizeIds(ids: number[]): SimPrompt {
  const words = ids.join(" ").replace(/\d/g, (digit) => "abcdefghij".charAt(Number(digit)));
  return { ...tokenize(words), text: JSON.stringify(ids) };
}
