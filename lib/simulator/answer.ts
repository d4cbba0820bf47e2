import { recordOf } from "../util/collections.js";
import { record } from "../util/loose.js";

const WORDS = (
  "the a river stone light over under quiet morning field and of in bright slow water wind hill road " +
  "small old town bridge tree leaf rain cloud night star walks finds keeps turns near far green cold " +
  "warm house door window garden path bird song boat shore wave sand with from toward while then long " +
  "deep open early late winter summer valley lamp story"
)
  .split(" ")
  .map((word) => ` ${word}`);

/** A well-mixed 32-bit hash of two integers (MurmurHash3's finalizer): a seeded draw that needs no state. */
export function mixedHash(seed: number, index: number): number {
  let hash = seed + Math.imul(index + 1, 0x9e3779b9);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}

/** The words that may begin the text that `seed` stands for, from the one that does at rank 0. */
export const wordAfter = (seed: number, rank: number): string =>
  WORDS[(mixedHash(seed, 0) + rank) % WORDS.length] as string;

/** Tokens `from` up to `to` of the endless text that `seed` stands for. It needs no escaping in JSON. */
export function answerText(seed: number, from: number, to: number): string {
  let text = "";
  for (let index = from; index < to; index++) text += WORDS[mixedHash(seed, index) % WORDS.length];
  return text;
}

export interface SimTool {
  name: string;
  parameters: unknown;
}

const WORDS_A_TEXT = 12;

function valueFor(schema: unknown, seed: number): unknown {
  const { type, enum: choices, properties, required } = record(schema);
  if (Array.isArray(choices)) return choices[0];
  const kind = [type].flat()[0];
  if (kind === "object" || properties)
    return recordOf(Array.isArray(required) ? required.map(String) : [], (name) =>
      valueFor(record(properties)[name], seed),
    );
  if (kind === "integer" || kind === "number") return 1 + (mixedHash(seed, 1) % 99);
  return kind === "array" ? [] : kind === "boolean" || answerText(seed, 0, WORDS_A_TEXT).trim();
}

/** Arguments with what a plain schema requires, token by token. */
export const argumentPieces = ({ parameters }: SimTool, seed: number): string[] =>
  JSON.stringify(valueFor({ type: "object", ...record(parameters) }, seed)).match(/ ?\w+|./gsu) as string[];
