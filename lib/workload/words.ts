import { type Random, seededRandom } from "../util/random.js";

// Every word has four letters and is one token in common tokenizers. So any run of them costs the same a word,
// whatever a tokenizer goes by, and a text of any length needs no count of its own.
const SLOTS = [
  "that this each some your many most such more both four five nine last next same",
  "good kind tall dark wild calm poor rich wise busy fine cold warm fair slow fast",
  "king lady girl team crew band army bird wolf bear hero wife aunt chef poet duke",
  "made took held kept sold lost sent drew left gave told knew paid used read felt",
  "gold wine salt milk rice corn wood iron coal silk fish meat food news maps keys",
  "near from into over with upon past like onto amid down plus than till save when",
  "blue deep wide long open high safe real nice huge tiny soft hard pure main west",
  "town city farm lake road hill park port camp home land room hall gate wall ship",
].map((words) => words.split(" ").map((word) => ` ${word}`));
const WORD_CHARS = 5;
/** So many words begin a passage and tell it from every other. */
const OWN_WORDS = 16;
const STOCK_WORDS = 2 ** 14;

const wordAt = (place: number, draw: number): string => SLOTS[place % SLOTS.length]?.[draw % 16] as string;

let stock: string | undefined;

function stockText(): string {
  const random = seededRandom("words");
  return Array.from({ length: STOCK_WORDS }, (_, place) => wordAt(place, Math.floor(16 * random()))).join("");
}

/**
 * `count` words that follow from `key`, a hash in hex, and that start alike whatever the count. After their own first
 * words they are pieces of a stock text, which costs far less than a draw for each.
 */
export function passage(key: string, count: number): string {
  stock ??= stockText();
  let text = "";
  for (let place = 0; place < Math.min(count, OWN_WORDS); place++)
    text += wordAt(place, Number.parseInt(key.charAt(place), 16));
  const piece = 64;
  let state = Number.parseInt(key.slice(OWN_WORDS, OWN_WORDS + 8), 16);
  for (let left = count - OWN_WORDS; left > 0; left -= piece) {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    const from =
      WORD_CHARS * SLOTS.length * Math.floor(((state / 2 ** 32) * (STOCK_WORDS - piece)) / SLOTS.length);
    text += stock.slice(from, from + WORD_CHARS * Math.min(left, piece));
  }
  return text;
}

/** What a server counts for such text. */
export interface TokenCosts {
  word: number;
  /** A prompt without a word: its chat template, system prompt and prefix. */
  frame: number;
  /** What the template adds for a reply and the next question. */
  turn: number;
  task: number;
}

/** Ends a prompt that has room for it, for servers that cannot be told to go on. */
export const TASK =
  "\n\nUsing these notes, write a very long and detailed story, in at least twenty chapters.";

export const wordsFor = (tokens: number, { word }: TokenCosts): number =>
  Math.max(0, Math.round(tokens / word));

/** A message of about `tokens` tokens. `words` gives so many words of its notes. */
export function sizedText(tokens: number, costs: TokenCosts, words: (count: number) => string): string {
  const task = tokens >= costs.task + OWN_WORDS * costs.word;
  return words(Math.max(1, wordsFor(tokens - (task ? costs.task : 0), costs))) + (task ? TASK : "");
}

export const randomKey = (random: Random = Math.random): string =>
  Array.from({ length: 3 }, () =>
    Math.floor(random() * 2 ** 32)
      .toString(16)
      .padStart(8, "0"),
  ).join("");
