const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, added: 4, byte: 6 };
const SPACE = "▁";
const LETTERS = [..."abcdefghijklmnopqrstuvwxyz"];

/** All that the tiny model says, over and over. No word comes twice, so each has one successor. */
export const TINY_WORDS = `every morning the old keeper climbs two hundred steps to clean his lamp while small
boats drift past grey rocks and gulls circle above waiting for fish that never come until`.split(/\s+/);

const COMMON_WORDS =
  `about after all also are been but can could each first from had has have her how into its
long make many more most not one only other our out over said she some than their them then there these they
this time was water were what when where which who will with would write you your`.split(/\s+/);

// SentencePiece reaches a long piece only by merging two that it already has.
const prefixes = (piece) => [...piece].map((_, end) => piece.slice(0, end + 1));

/** Common words whole, and the rest in letter pairs: English takes two to three characters a token. */
function pieces() {
  const printable = Array.from({ length: 94 }, (_, index) => String.fromCharCode(33 + index));
  const pairs = LETTERS.flatMap((first) => LETTERS.map((second) => first + second));
  const words = [...TINY_WORDS, ...COMMON_WORDS, ...pairs, ...printable];
  return [...new Set([...printable, ...pairs, ...words.flatMap((word) => prefixes(SPACE + word))])];
}

/** `script` is what the model will say, a token an entry. Those that the vocabulary lacks are added to it. */
export function tinyVocabulary(script = TINY_WORDS.map((word) => ` ${word}`)) {
  const byteName = (byte) => `<0x${Buffer.of(byte).toString("hex").toUpperCase()}>`;
  const typed = (type, texts) => texts.map((text) => ({ text, type: TOKEN_TYPE[type] }));
  const tokens = [
    ...typed("unknown", ["<unk>"]),
    ...typed("control", ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]),
    ...typed("byte", [...Array(256).keys()].map(byteName)),
    ...typed("normal", pieces()),
  ];
  const said = script.map((text) => text.replaceAll(" ", SPACE));
  for (const text of said.filter((text) => !tokens.some((token) => token.text === text)))
    tokens.push(...typed(text.startsWith("<") ? "added" : "normal", [text]));
  const texts = tokens.map(({ text }) => text);
  return {
    texts,
    types: tokens.map(({ type }) => type),
    // Growing a word's start outranks pairing its later letters, which would leave no way to the whole word.
    scores: texts.map((text) => (text.startsWith(SPACE) ? 0 : -1)),
    wordIds: said.map((text) => texts.indexOf(text)),
  };
}
