import type { CacheMisses } from "../../figures/cache-misses.js";
import type { CellSummary } from "../../judge/cell.js";
import { CACHE_MISS_CAUSES, type CacheMissCause } from "../../schema/feature-fields.js";
import { bestBy } from "../../util/collections.js";
import { figure, numeral } from "../../util/words.js";
import { Labels } from "../labels.js";
import type { Summary } from "../summary.js";
import type { Section } from "./layout.js";

/** What the words depend on, of a cell or of live traffic. */
interface Setting {
  backend: string | null;
  /** The replies in its prompts are not the server's own. */
  isReplayed: boolean;
}

const forBackend = (backend: string | null, words: Record<string, string> & { other: string }): string =>
  new Map(Object.entries(words)).get(backend ?? "") ?? words.other;

function causeText(
  cause: CacheMissCause,
  { changed_at: at }: CacheMisses,
  { backend, isReplayed }: Setting,
): string {
  const place =
    at && `${at.message === null ? "" : `in message ${at.message}, `}at about token ${numeral(at.token)}`;
  const room = forBackend(backend, {
    llamacpp: "raise --cache-ram or --parallel",
    ollama: "raise OLLAMA_NUM_PARALLEL and OLLAMA_KEEP_ALIVE",
    vllm: "raise --gpu-memory-utilization",
    sglang: "raise --mem-fraction-static",
    other: "give the cache more room",
  });
  return {
    prompt_changed: `the client changed earlier text (${place}): keep earlier messages and tools as they are, and put what changes, such as a time stamp, last`,
    reply_changed: isReplayed
      ? "the history holds recorded replies, not the server's own: that is the replay's own cost, which live traffic does not pay"
      : "the history differs from what the server generated, as when the client or the chat template drops reasoning: have both keep replies whole, or turn thinking off",
    evicted: `the server evicted them between two turns: ${room}, or run fewer sessions at once`,
    not_resumed: `the server does not resume an unchanged prefix, as with a hybrid or sliding-window model, or a chat template that moves earlier text: ${forBackend(
      backend,
      {
        llamacpp: "try --swa-full or more --ctx-checkpoints",
        other: "check that its prefix cache is on, and supports this model",
      },
    )}`,
    unknown:
      "of a cause that the counts do not show: to narrow it down, send one session at a time, with no pauses",
  }[cause];
}

/** What the largest cause cost, and what to change. */
export function missSentence(misses: CacheMisses, setting: Setting): string {
  if (misses.tokens === 0) return "The cache served all that recurred from one turn to the next.";
  const cause = bestBy(CACHE_MISS_CAUSES, (name) => misses.by_cause[name].tokens) as CacheMissCause;
  const { tokens, seconds } = misses.by_cause[cause];
  const share = tokens < misses.tokens ? ` of its ${numeral(misses.tokens)}` : "";
  const cost = seconds === null ? "" : `, about ${figure(seconds)} s of prefill,`;
  return `The cache missed ${numeral(tokens)}${share} tokens${cost} because ${causeText(cause, misses, setting)} (${cause}).`;
}

export const uncountedSentence = (backend: string | null): string =>
  `The server reported no cached tokens, so its misses cannot be explained: ${forBackend(backend, {
    vllm: "start it with --enable-prompt-tokens-details",
    sglang: "start it with --enable-cache-report",
    ollama: "Ollama reports them from 0.33.3",
    other: "vLLM needs --enable-prompt-tokens-details, and SGLang --enable-cache-report",
  })}.`;

function sentenceOf(cell: CellSummary): string | false {
  const { cache_misses: misses, backend, history } = cell;
  if (misses) return missSentence(misses, { backend, isReplayed: history === "recorded" });
  return (
    !!history &&
    Number(cell.by_turn?.length) > 1 &&
    cell.ok > 0 &&
    cell.cache_hit_share === null &&
    uncountedSentence(backend)
  );
}

function withCell(cell: CellSummary, cells: CellSummary[], labels: Labels): string | false {
  const sentence = sentenceOf(cell);
  return sentence && cells.length > 1
    ? sentence.replace(/^The/, () => `For ${labels.cell(cell)}, the`)
    : sentence;
}

/** Of the cell that missed the most, with the replay's own cost last; or else of one that has no count. */
export function cacheLead({ cells }: Summary): string | false {
  const missing = cells.filter((each) => each.cache_misses?.tokens);
  const lossOf = ({ cache_misses: misses, history, ok }: CellSummary): number | null =>
    misses && (misses.tokens - (history === "recorded" ? misses.by_cause.reply_changed.tokens : 0)) / ok;
  const cell = bestBy(missing, lossOf) ?? cells.find((each) => !each.cache_misses && sentenceOf(each));
  return !!cell && withCell(cell, cells, new Labels(cells));
}

export function cacheSections({ cells }: Summary, labels: Labels): Section[] {
  const sentences = cells.flatMap((cell) => withCell(cell, cells, labels) || []);
  return sentences.length > 1 ? [{ title: "Cache", sentences }] : [];
}
