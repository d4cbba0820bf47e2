import type { FidelityPlan } from "../plan/fidelity.js";
import { unique } from "../util/collections.js";
import { UsageError } from "../util/errors.js";
import { promptText } from "./prompt.js";
import { type Chat, usedMessages } from "./prompt-record.js";
import { readPromptsFile } from "./prompts-file.js";
import { FEATURES, Features } from "./request.js";

/** Each stops in mid-text, so that base and chat models alike go on. Runs hold their hash, so they cannot change. */
const BUILT_IN = [
  "The ferry had stopped running at dusk, so Marit walked back along the harbour wall and",
  'def merge_intervals(spans):\n    """Join all spans that overlap."""\n    spans = sorted(spans)\n',
  "A baker sells 48 loaves at $3.25 each and spends $61 on flour. To find her profit, we first",
  "Der Zug nach Hamburg hatte zwanzig Minuten Verspätung, und deshalb",
  "Bread rises because yeast turns sugar into carbon dioxide. In a cold kitchen, however,",
  "SELECT c.name, SUM(o.total) AS spent\nFROM customers c\nJOIN orders o ON",
  "Solve 3x + 7 = 5x - 11.\nStep 1: Subtract",
  "Pour préparer une soupe à l'oignon, il faut d'abord",
  "Dear Ms. Okafor,\n\nThank you for your letter about the leaking roof. We have",
  "async function fetchWithRetry(url, attempts = 3) {\n  for (let i = 0;",
  "The first ten prime numbers are 2, 3, 5, 7,",
  "El museo de la ciudad abrió una nueva sala dedicada a",
  "The council voted on Tuesday to close the old bridge to cars, after engineers",
  "#include <stdio.h>\n\n/* Count the lines of a file. */\nint main(int argc, char **argv) {\n",
  "A train covers 210 km in 1.5 hours. At the same speed, in 4 hours it",
  "Вчера вечером мы долго гуляли по городу и",
  '"You can\'t leave the goat in the library," said the caretaker. "The last time',
  "#!/bin/sh\n# Delete the log files that are over a week old.\n",
  "Claim: the sum of two odd numbers is even.\nProof. Let",
  "秋天到了，山上的树叶慢慢变红，孩子们",
  "The tenant shall give written notice of any defect within fourteen days, unless",
  "fn longest_word(text: &str) -> Option<&str> {\n    text",
  "127 + 386 = 513\n942 - 458 = 484\n23 * 17 =",
  "Per arrivare alla stazione, prendi la seconda strada a destra e",
  "Question: Why does the moon always show us the same side?\nAnswer: The moon",
  '{\n  "name": "weather-station",\n  "sensors": [\n    {"type": "temperature",',
  "The derivative of f(x) = x^3 * ln(x) follows from the product rule:",
  "駅の近くに新しいパン屋ができたので、週末に",
  "To mend a flat bicycle tyre, you need a pump, two levers and a patch.\n\n1.",
  "Trade along the Baltic coast grew quickly in the fourteenth century, mainly because",
  "A patient of 54 reports three days of fever and a dry cough. On examination,",
  "A biblioteca municipal vai ficar fechada durante o verão, porque",
];

/** Intervals are taken over prompts, so many short continuations tell more than a few long ones. */
const MIN_POSITIONS_A_PROMPT = 5;
/** No more of a file is held in memory to choose from. */
const MOST_CANDIDATES = 20_000;
/** Further on, greedy text tends to loop, which any model predicts. */
export const MAX_POSITIONS_A_PROMPT = 128;

/** The raw texts that the reference continues. Of a long file, they are taken at even steps. */
export async function fidelityPrompts(
  { promptsFile, positions }: FidelityPlan,
  warn: (message: string) => void,
): Promise<string[]> {
  const wanted = { field: null, turns: [null], recordedReplies: false, ownLimits: false };
  const features = new Features();
  const chats = promptsFile === null ? null : await readPromptsFile(promptsFile, wanted, warn, features);
  const unsendable = [FEATURES.tools, FEATURES.calls, FEATURES.images].find((name) => features.has(name));
  if (unsendable)
    throw new UsageError(
      `${features.get(unsendable)}: this record has ${unsendable}, and fidelity scores plain text. Remove it.`,
    );
  const textAt = (at: number): string => promptText(usedMessages(chats?.at(at) as Chat, null));
  const all = chats ? unique(spread(chats.length, MOST_CANDIDATES).map(textAt)) : BUILT_IN;
  if (positions > MAX_POSITIONS_A_PROMPT * all.length)
    throw new UsageError(
      `fidelity: ${positions} positions are over ${MAX_POSITIONS_A_PROMPT} for each of ${all.length} prompts. ` +
        `Set its positions to ${MAX_POSITIONS_A_PROMPT * all.length} or fewer, or give it a prompts_file with more.`,
    );
  const count = Math.min(all.length, Math.floor(positions / MIN_POSITIONS_A_PROMPT));
  if (!chats) return all.slice(0, count);
  return spread(all.length, count).map((at) => all[at] as string);
}

/** At most `count` of the positions below `length`, at even steps. */
function spread(length: number, count: number): number[] {
  const taken = Math.min(length, count);
  return Array.from({ length: taken }, (_, at) => Math.floor((at * length) / taken));
}
