import { HIDDEN } from "../plan/secrets.js";
import { clip } from "../util/text.js";
import { imagesIn, messageText } from "../workload/prompt.js";
import type { Request } from "../workload/request.js";

/** Any two texts share shorter runs of letters and digits. */
const LEAST_ECHO = 12;
/** An escape, as JSON, Python or a page writes it, or else one character. */
const CHARACTER = /\\+u([\da-f]{4})|\\+x([\da-f]{2})|\\+[nrt]|&#?\w{2,6};|./gisu;
const NO_LETTERS = /[^\p{L}\p{N}]+/gu;

const lettersOf = (text: string): string => text.toLowerCase().replace(NO_LETTERS, "");

/**
 * A server's error without what it repeats of the prompt. Only letters and digits are compared, since the server may
 * have quoted, escaped or shortened it.
 */
export function withoutEcho(error: string, { messages, tools }: Pick<Request, "messages" | "tools">): string {
  let letters = "";
  /** Where each of the letters starts and ends in the error. */
  const places: [start: number, end: number][] = [];
  for (const { 0: written, 1: wide, 2: narrow, index } of error.matchAll(CHARACTER)) {
    const code = wide ?? narrow;
    const isEscape = /^[\\&]./.test(written);
    letters += lettersOf(code ? String.fromCharCode(Number.parseInt(code, 16)) : isEscape ? "" : written);
    while (places.length < letters.length) places.push([index, index + written.length]);
  }
  const shown = [
    ...messages.flatMap((each) =>
      [each.reasoning ?? [], messageText(each), imagesIn(each).map(({ url }) => clip(url, 1000))].flat(),
    ),
    ...(tools?.map((tool) => JSON.stringify(tool)) ?? []),
  ];
  const texts = shown.map((content) => lettersOf(content.replace(/\\+[nrt]|&#?\w{2,6};/g, "")));
  const whole = texts.join("");
  const isWithinWord = (at: number): boolean =>
    places[at - 1]?.[1] === places[at]?.[0] && /^[a-z\d]{2}$/.test(letters.slice(at - 1, at + 1));

  let [kept, from] = ["", 0];
  for (let at = 0; at < letters.length; at++) {
    if (isWithinWord(at)) continue;
    // A short message counts when it stands whole.
    const short = texts.find(
      (text) =>
        text && text.length < LEAST_ECHO && letters.startsWith(text, at) && !isWithinWord(at + text.length),
    );
    const length = Math.max(echoLength(letters.slice(at), whole), short?.length ?? 0);
    if (length === 0) continue;
    kept += error.slice(from, places[at]?.[0]) + HIDDEN;
    at += length - 1;
    while (isWithinWord(at + 1)) at++;
    from = places[at]?.[1] as number;
  }
  return kept + error.slice(from);
}

/** How many of the first letters stand together in `text`; 0 if too few. */
function echoLength(letters: string, text: string): number {
  let longest = 0;
  for (let [length, at] = [LEAST_ECHO, 0]; length <= letters.length; longest = length++) {
    at = text.indexOf(letters.slice(0, length), at);
    if (at < 0) break;
  }
  return longest;
}
