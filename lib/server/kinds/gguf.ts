import { text } from "../../util/loose.js";
import type { Vocabulary } from "../../util/tokens.js";

// How vocabularies split a text before they merge its bytes.
const ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const [UPPER, LOWER] = [String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`];
const GPT2 = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)`;
const byWord = (digits: string, marks = ""): string =>
  String.raw`${ENDINGS}|${LEAD}[\p{L}${marks}]+|\p{N}${digits}| ?[^\s\p{L}${marks}\p{N}]+[\r\n]*|${SPACES}`;
const byCase = (digits: string, ending = ""): string =>
  String.raw`${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}|\p{N}${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;

/**
 * By GGUF's `tokenizer.ggml.pre`. Under `takesWholeWords`, a word that is in the vocabulary needs no merges. Built from
 * eleven of llama.cpp's test vocabularies, such as Llama 3's and Qwen2's, they gave its ids for all its test texts.
 */
const SPLITS: { names: string; patterns: string[]; takesWholeWords?: true }[] = [
  { names: "dbrx smaug-bpe chatglm-bpe", patterns: [byWord("{1,3}")] },
  { names: "qwen2 deepseek-r1-qwen stablelm2 hunyuan", patterns: [byWord("")] },
  { names: "qwen35", patterns: [byWord("", String.raw`\p{M}`)] },
  { names: "llama-bpe llama3 falcon3 lfm2 glm4", patterns: [byWord("{1,3}")], takesWholeWords: true },
  { names: "gpt-4o llama4 minimax-m2", patterns: [byCase("{1,3}", `${ENDINGS}?`)] },
  { names: "tekken pixtral", patterns: [byCase("")], takesWholeWords: true },
  { names: "gpt-2 phi-2 mpt olmo exaone4", patterns: [GPT2] },
  { names: "smollm starcoder refact command-r exaone", patterns: [String.raw`\p{N}`, GPT2] },
];

/** GGUF's types of the tokens that are found in a text before it is split. */
const [CONTROL, USER_DEFINED] = [3, 4];

/** The tokenizer that a GGUF file's metadata describe, if it is of a kind that can be built. */
export function vocabularyOf(metadata: Record<string, unknown>): Vocabulary | undefined {
  const field = (name: string): unknown => metadata[`tokenizer.ggml.${name}`];
  const list = <Item>(name: string): Item[] => (Array.isArray(field(name)) ? (field(name) as Item[]) : []);
  const [tokens, merges, scores] = [list<string>("tokens"), list<string>("merges"), list<number>("scores")];
  const types = list<number>("token_type");
  const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
  const added_tokens = tokens.flatMap((content, id) =>
    content && (types[id] === CONTROL || types[id] === USER_DEFINED)
      ? { id, content, normalized: false }
      : [],
  );
  const common = { added_tokens, normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null };
  const kind = text(field("model"));

  if (kind === "gpt2" && merges.length > 0) {
    const split = SPLITS.find(({ names }) => names.split(" ").includes(String(field("pre"))));
    // Only the newer ways join a line break to a full stop. Digits that are taken one by one have no merges.
    const patterns = split?.patterns ?? [".Ċ" in vocab ? byWord("{1,3}") : GPT2];
    const pretokenizers = [
      ...patterns.map((Regex) => ({
        type: "Split",
        pattern: { Regex },
        behavior: "Isolated",
      })),
      { type: "ByteLevel", add_prefix_space: false, use_regex: false },
    ];
    const model = { type: "BPE", vocab, merges, ignore_merges: split?.takesWholeWords };
    return {
      tokenizer: { ...common, model, pre_tokenizer: { type: "Sequence", pretokenizers } },
      isApproximate: !split,
    };
  }
  const scored = kind === "llama" ? mergesByScore(tokens, scores) : [];
  const pairs = kind === "gemma4" ? merges : scored.map(({ pair }) => pair);
  if (pairs.length === 0) return undefined;
  // SentencePiece puts a space before a whole prompt. What is counted here is a part of one.
  const normalizer = { type: "Replace", pattern: { String: " " }, content: "▁" };
  const model = { type: "BPE", vocab, merges: pairs, byte_fallback: true };
  return {
    tokenizer: { ...common, model, normalizer, ranks: scored.map(({ rank }) => rank) },
    isApproximate: false,
  };
}

/** SentencePiece stores no merges. It joins the two neighbours that make the token of the highest score. */
function mergesByScore(tokens: string[], scores: number[]): { pair: string[]; rank: number }[] {
  const known = new Set(tokens);
  const rankOf = new Map([...new Set(scores)].sort((a, b) => b - a).map((score, rank) => [score, rank]));
  return scores.flatMap((score, id) => {
    const token = tokens[id] ?? "";
    return Array.from({ length: token.length }, (_, at) => [token.slice(0, at), token.slice(at)])
      .filter((pair) => pair.every((part) => known.has(part)))
      .map((pair) => ({ pair, rank: rankOf.get(score) as number }));
  });
}
