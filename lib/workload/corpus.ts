import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { builtPath } from "../util/built.js";
import { UsageError } from "../util/errors.js";
import { readTextFile } from "../util/text-file.js";
import { wordsOf } from "./prose.js";

const MAX_MIB = 64;
const LEAST_WORDS = 50;

let builtIn: string | undefined;

/** State of the Union addresses, which are in the public domain. The build writes the file. */
export function builtInCorpus(): string {
  const path = builtPath("workload/corpus.txt.gz");
  builtIn ??= gunzipSync(readFileSync(path)).toString();
  return builtIn;
}

export function readCorpus(path: string): string {
  const text = readTextFile(path, "corpus", MAX_MIB).replace(/\r\n?/g, "\n").trim();
  if (wordsOf(` ${text}`, LEAST_WORDS).length < LEAST_WORDS)
    throw new UsageError(
      `${path}: the corpus has fewer than ${LEAST_WORDS} words. Give a longer text, or send this one as prompt.`,
    );
  return text;
}
