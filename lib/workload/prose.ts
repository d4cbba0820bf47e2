import { shuffle } from "simple-statistics";
import { type Random, seededRandom } from "../util/random.js";

const list = (items: string): string[] => items.split("|");
const PARTS: Record<string, string[]> = {
  when: list(
    "In the spring|Late that year|After the storm|Before the war|On most days|For many years|At first light|" +
      "During the long winter|By the end of summer|When the road was built|Once the rain had stopped|Some time later",
  ),
  who: list(
    "the doctor|a young teacher|the old captain|her brother|the town council|a farmer|the judge|two students|" +
      "the engineer|a stranger|the workers|his mother|the mayor|a painter|the children|the night guard",
  ),
  did: list(
    "found|studied|repaired|sold|described|measured|moved|painted|lost|opened|protected|counted|drew|bought",
  ),
  what: list(
    "an old map|the iron gate|a box of letters|the water supply|a small boat|the church clock|the family records|" +
      "a field of corn|the new engine|a set of keys|the stone wall|a rare book|the empty house|a silver ring",
  ),
  where: list(
    "near the river|behind the school|on the north hill|by the market|under the bridge|at the station|" +
      "along the coast|in the forest|outside the factory|across the valley|next to the library",
  ),
  why: list(
    "because nobody else would|although money was short|while the others waited|so that trade could grow|" +
      "and the news spread fast|but few people noticed|as the law required|which changed the whole plan|" +
      "and an argument followed|though the reason was never clear",
  ),
};
const FORMS = [
  "when, who did what where.",
  "when, who did what, why.",
  "when, who did what where, why.",
  "It is said that who did what where, why.",
  "when, who met who where.",
  "Nobody knows how who did what where.",
];

const OPENING = "Notes:";
const TASK =
  "\n\nUsing these notes, write a very long and detailed history of the town, in at least twenty chapters.";
/** For prompts with no room for notes. It asks for length in its first words, as it is cut from the end. */
const BRIEF_TASK =
  "Write a very long story, in at least twenty chapters, about a small town by the sea and the people who live " +
  "and work there through one hard year, with many scenes.";

const random = seededRandom("prose");
const pick = (items: string[]): string => items[Math.floor(random() * items.length)] ?? "";
const sentences: string[] = [];

/** The same endless text in every process. */
function sentence(index: number): string {
  while (sentences.length <= index) {
    sentences.push(
      ` ${pick(FORMS).replace(/\b(when|who|did|what|where|why)\b/g, (part) => pick(PARTS[part] ?? []))}`,
    );
  }
  return sentences[index] as string;
}

/** Exactly `chars` characters of notes. Each starts with a space, so their order does not change the token count. */
export function notes(chars: number, order?: Random): string {
  const whole: string[] = [];
  let left = chars;
  while (sentence(whole.length).length <= left) {
    left -= sentence(whole.length).length;
    whole.push(sentence(whole.length));
  }
  return (order ? shuffle(whole, order) : whole).join("") + sentence(whole.length).slice(0, left);
}

/** A prompt of exactly `chars` characters that asks for a long answer. */
export function prose(chars: number, order?: Random): string {
  if (chars <= BRIEF_TASK.length) return BRIEF_TASK.slice(0, chars);
  return OPENING + notes(chars - OPENING.length - TASK.length, order) + TASK;
}

/** The nearest smaller size at which `prose` cuts no word in two. */
export function atWordEnd(chars: number): number {
  const cut =
    chars <= BRIEF_TASK.length
      ? BRIEF_TASK.slice(0, chars + 1)
      : notes(chars - OPENING.length - TASK.length + 1);
  return Math.max(1, chars - (cut.length - 1 - cut.lastIndexOf(" ")));
}
