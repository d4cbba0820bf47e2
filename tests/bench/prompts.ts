import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import { wordCosts } from "../../lib/server/counter.js";
import { Tokenizers } from "../../lib/server/tokenizers.js";
import { placeOf } from "../../lib/workload/conversations.js";
import { builtInCorpus } from "../../lib/workload/corpus.js";
import { wordsOf } from "../../lib/workload/prose.js";
import { BARE_QUESTION, OWN_WORDS, Writer } from "../../lib/workload/writer.js";
import { findSmolLm2 } from "../real/support/smollm2.js";
import { figure, markdownTable } from "./support/table.js";

const [PROMPTS, TOKENS] = [256, 8192];

async function timed(work) {
  const start = performance.now();
  return [await work(), (performance.now() - start) / 1000];
}

/** Makes a round's prompts with SmolLM2's tokenizer, and then counts each, which a run need not do. */
export async function benchPrompts() {
  const path = join(await findSmolLm2(), "hf/tokenizer.json");
  const tokenizers = new Tokenizers(new AbortController().signal);
  const [writer, onceS] = await timed(async () => {
    const words = wordsOf(`. ${builtInCorpus()}`, 32 * TOKENS);
    return new Writer(words, await wordCosts(await tokenizers.named(path), [...OWN_WORDS, ...words]));
  });
  await tokenizers.close();
  const [prompts, roundS] = await timed(() =>
    Array.from({ length: PROMPTS }, (_, at) =>
      JSON.stringify(writer.question(TOKENS, writer.prose.from(placeOf(at)))),
    ),
  );
  const tokenizer = new Tokenizer(JSON.parse(readFileSync(path, "utf8")), {});
  const count = (text) => tokenizer.encode(text, { add_special_tokens: false }).ids.length;
  const [counts, countingS] = await timed(() =>
    prompts.map((json) => count(JSON.parse(json)) - count(BARE_QUESTION)),
  );
  const columns = {
    Prompts: () => `${PROMPTS} of ${TOKENS} tokens`,
    Exact: () => counts.filter((tokens) => tokens === TOKENS).length,
    "Once a cell, s": () => figure(onceS),
    "Each round, s": () => figure(roundS),
    "Counting each, s": () => figure(countingS),
  };
  console.log(markdownTable(columns, [null]));
}
