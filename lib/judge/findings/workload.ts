import { hasOwnLengths } from "../../figures/answers.js";
import { identicalAnswers, isReportedHit } from "../../figures/cache.js";
import type { SummarizedCell } from "../../figures/cell-summary.js";
import { askedTokens, hasNaturalLength } from "../../figures/delivery.js";
import { draftAcceptance } from "../../figures/server-view.js";
import type { MeasuredRound, Run } from "../../read/run.js";
import { replaysSessions } from "../../read/settings.js";
import { bestBy, groupBy, keyOf, sumOf } from "../../util/collections.js";
import { known, medianOf, quantileOf, UNKNOWN } from "../../util/distribution.js";
import { plural } from "../../util/text.js";
import { numeral, percent } from "../../util/words.js";
import { affected, type Findings, type Observation, remedyFor, type WideObservation } from "./finding.js";
import { shortAudio } from "./speech.js";

// Where the limit is unknown, an answer this short gives no decode speed worth the name.
const SHORT_TOKENS = 16;
// An estimate of the template, so with room above the longest usual one.
const LONG_TEMPLATE_TOKENS = 128;
// No server cuts a prompt shorter than this.
const LEAST_CUT_TOKENS = 128;
// Room for the chat template, and for a reply that is the recorded one.
const RACE_MARGIN = 0.02;
// Prompts that share a template or an opening differ in their cached share by less.
const UNEVEN_SHARE = 0.4;

function cacheEvidence(cell: SummarizedCell): { seen: string; weight: number } | null {
  const { table, settings, okRows, repeatedPrompts } = cell;
  const { cached_tokens, prompt_tokens } = table.numbers;
  const hits =
    settings.prefix_cache !== "shared" &&
    affected(cell, 0, (row) => isReportedHit(table, row), cached_tokens);
  if (hits) {
    const [cached, whole] = [cached_tokens, prompt_tokens].map(({ read }) => medianOf(hits.rows, read));
    const size = `${numeral(cached as number)}${whole ? ` of ${numeral(whole)}` : ""} prompt tokens`;
    return { seen: `The server took ${size} from its cache in ${hits.count}`, weight: hits.weight };
  }
  // The server's own word outranks a suspicion, and a lone stream after a cold start finds an empty cache.
  if (okRows.every((row) => cached_tokens.at(row) >= 0 && !isReportedHit(table, row))) return null;
  if (settings.warm_state === "cold" && settings.concurrency === 1) return null;
  const template =
    settings.prefix_cache === "defeat" ? medianOf(cell.rounds, ({ line }) => line?.template_tokens) : 0;
  const share = template / medianOf(okRows, prompt_tokens.read);
  if (template > LONG_TEMPLATE_TOKENS && share > 0.1) {
    const seen = `The server adds about ${numeral(template)} tokens of its own, ${percent(share)} of a prompt, which very likely stand before the part that differs`;
    return { seen, weight: share };
  }
  if (repeatedPrompts > 0) {
    const count = `${numeral(repeatedPrompts)} of ${plural(okRows.length, "stream")}`;
    return {
      seen: `${count} sent a prompt that the run also sent at another time`,
      weight: repeatedPrompts / okRows.length,
    };
  }
  const same = identicalAnswers(cell);
  if (!same) return null;
  const texts = same.texts === 1 ? "the same text" : `only ${numeral(same.texts)} different texts`;
  const seen = `${numeral(same.streams)} streams gave ${texts} with the same token counts, so the prompt was very likely repeated and cached`;
  return { seen, weight: 1 - same.texts / same.streams };
}

function prefixCache(cell: SummarizedCell): Observation | null {
  if (cell.settings.prefix_cache === "reuse" || cell.speech) return null;
  // A trace of the user's own texts shares whatever it shares.
  if (cell.settings.load === "trace" && cell.summary.delivery.cache_hit_ceiling === null) return null;
  const images = affected(
    cell,
    0,
    (row) => cell.table.numbers.repeated_images.at(row) > 0,
    cell.table.numbers.repeated_images,
  );
  if (images && cell.settings.prefix_cache === "defeat")
    return {
      evidence: `${images.count} sent an image that the server had been sent before. Servers cache images apart from text, so TTFT may read too low.`,
      remedy:
        "Give the prompts file a new image for every stream, with those of all repeats, arms and warm-ups. Or turn the server's image cache off.",
      weight: images.weight,
    };
  const { cache_hit_share: hits, delivery } = cell.summary;
  // Sub-agents race for what they share, so only the totals of a file's sessions are known.
  if (replaysSessions(cell.settings) && !(Number(hits) > Number(delivery.cache_hit_ceiling) + RACE_MARGIN))
    return null;
  const found = cacheEvidence(cell);
  return (
    found && {
      evidence: `${found.seen}. A cached prompt skips prefill, so TTFT reads too low.`,
      remedy:
        cell.settings.prefix_cache === "defeat"
          ? "Check that nothing before the model, such as a proxy or a long template, makes the prompts start alike. A system_prompt of your own replaces a built-in one."
          : "Start every prompt differently (prefix_cache: defeat), or set prefix_cache: reuse if the cache is what you measure.",
      weight: found.weight,
    }
  );
}

/** Under `reuse` hits are asked for, but rounds on one server must be alike in them: the first to send a prompt pays for it. */
function unevenCacheHits({ cells }: Run<SummarizedCell>): WideObservation[] {
  const serverOf = ({ arm, rounds, server }: SummarizedCell) =>
    rounds[0]?.line?.server_start_id ?? server?.url ?? arm;
  const reusing = cells.filter(({ settings }) => settings.prefix_cache === "reuse");
  const alike = (cell: SummarizedCell) =>
    keyOf(cell.run_id, cell.cell, cell.settings.backend, cell.settings.model, serverOf(cell));
  return groupBy(reusing, alike).flatMap((group) => {
    const { cached_tokens, prompt_tokens } = group[0].table.numbers;
    // Some versions of vLLM leave the count out where it is 0. A server that never gives one has 0 throughout.
    const cachedOf = (row: number) => cached_tokens.at(row) || 0;
    const shareOf = ({ okRows }: MeasuredRound) =>
      sumOf(okRows, cachedOf) / sumOf(okRows, prompt_tokens.read);
    const rounds = group.flatMap(({ rounds, summary }) =>
      rounds.map((round) => ({ summary, share: shareOf(round) })),
    );
    const [least, most] = [-1, 1].map((sign) => bestBy(rounds, ({ share }) => sign * share));
    if (!least || !most || most.share - least.share <= UNEVEN_SHARE) return [];
    return {
      cells: group,
      evidence: `The server's cache held ${percent(least.share)} of the prompt tokens in a round of ${least.summary.arm}, and ${percent(most.share)} in a round of ${most.summary.arm}. A cached prompt skips prefill, so those rounds did unequal work.`,
      remedy:
        "Use prefix_cache: defeat, or give each arm its own server start and a prompts file that outlasts the run.",
      weight: most.share - least.share,
    };
  });
}

/** The streams whose prompt was cut, and what shows it. */
export function cutPrompts(cell: SummarizedCell) {
  const { context_length: context, prefix_cache } = cell.settings;
  const { prompt_tokens, prompt_words, prompt_chars } = cell.table.numbers;
  const tokens = prompt_tokens.read;
  const found = (share: number, test: (row: number) => boolean, against: (rows: number[]) => string) => {
    const cut = affected(cell, share, test);
    return cut && { ...cut, against: against(cut.rows) };
  };
  const sent = (row: number) => askedTokens(cell.table, row);
  if (cell.summary.delivery.prompt_tokens)
    return found(
      0,
      (row) => tokens(row) < 0.9 * sent(row) - 8,
      (rows) => `where ${numeral(medianOf(rows, sent))} were sent`,
    );
  // Ollama cuts a prompt to the context, or in later versions to half of it and two tokens.
  const atContext =
    context !== null &&
    found(
      0.1,
      (row) => tokens(row) === context || tokens(row) === context / 2 + 2,
      () => `just what a context of ${numeral(context)} is cut to`,
    );
  if (atContext || prompt_words.read === UNKNOWN) return atContext;
  // Where hits are asked for, a server may count only what it computed.
  const underWords = (row: number) =>
    prefix_cache === "defeat" && tokens(row) >= LEAST_CUT_TOKENS && tokens(row) < 0.9 * prompt_words.at(row);
  const most = quantileOf(cell.okRows, tokens, 1);
  const longest = cell.okRows.filter((row) => tokens(row) === most);
  const [shortest, widest] = [0, 1].map((share) => quantileOf(longest, prompt_chars.read, share)) as [
    number,
    number,
  ];
  const isCeiling = most >= LEAST_CUT_TOKENS && longest.length >= 3 && widest > 1.25 * shortest;
  return (
    found(
      0,
      underWords,
      (rows) => `for about ${plural(Math.round(medianOf(rows, prompt_words.read)), "word")}`,
    ) ??
    found(
      0,
      (row) => isCeiling && tokens(row) === most,
      () => `for anything from ${numeral(shortest)} to ${numeral(widest)} characters`,
    )
  );
}

function promptTruncated(cell: SummarizedCell): Observation | null {
  const cut = cutPrompts(cell);
  if (!cut) return null;
  return {
    evidence: `In ${cut.count} the server counted about ${numeral(medianOf(cut.rows, cell.table.numbers.prompt_tokens.read))} prompt tokens, ${cut.against}.`,
    remedy: remedyFor(cell, {
      ollama: "Raise context_length, within the model's own limit, or shorten the prompt.",
      other: "Raise the server's context size, or shorten the prompt.",
    }),
    weight: cut.weight,
  };
}

function shortOutput(cell: SummarizedCell): Observation | null {
  // Other tools record neither the limit nor why a stream stopped.
  if (cell.source) return null;
  const { texts, numbers } = cell.table;
  const limitOf = numbers.max_tokens.read;
  // Answers of mixed length are what ignore_eos: false asks for.
  const { completion_tokens: made } = cell.summary;
  const isMixed = made && made.p50 >= 2 * SHORT_TOKENS && made.iqr > 0.1 * made.p50;
  if (isMixed && hasOwnLengths(cell) && cell.settings.thinking === null) return null;
  if (cell.estimates.answer_s && Number(made?.p50) >= 2 * SHORT_TOKENS) return null;
  const short = affected(cell, 0.2, (row) => {
    if (!(numbers.completion_tokens.at(row) < (0.8 * limitOf(row) || SHORT_TOKENS))) return false;
    if (texts.token_check.at(row) === "miscount" || hasNaturalLength(cell.table, row)) return false;
    // A count of chunks, or an unknown limit, says nothing against a server that reports reaching it.
    const doubtful = Number.isNaN(limitOf(row)) || texts.token_source.at(row) === "chunks";
    return !(doubtful && texts.finish_reason.at(row) === "length");
  });
  if (!short) return null;
  const limit = known(medianOf(short.rows, limitOf));
  const median = plural(medianOf(short.rows, numbers.completion_tokens.read), "token");
  return {
    evidence: `${short.count} stopped early, at a median of ${median}${limit === null ? "" : ` of ${numeral(limit)}`}. Less work was measured than meant, and arms may not have done the same.`,
    remedy: remedyFor(cell, {
      ollama: "Ollama has no ignore_eos: use a prompt that draws a longer answer, or lower max_tokens.",
      other: hasOwnLengths(cell)
        ? "The length is not forced: ask for a longer answer, or lower max_tokens."
        : "Set ignore_eos where the server has it, check that the context has room for the answer, or lower max_tokens.",
    }),
    weight: short.weight,
  };
}

function longOutput(cell: SummarizedCell): Observation | null {
  // Some servers count the end-of-text token on top of the limit.
  // Others hold only the answer to it.
  const { numbers, texts } = cell.table;
  const isLong = (row: number) =>
    numbers.completion_tokens.at(row) - (numbers.reasoning_tokens.at(row) || 0) >
      numbers.max_tokens.at(row) + 1 && texts.token_check.at(row) !== "miscount";
  const long = affected(cell, 0, isLong, numbers.max_tokens);
  if (!long) return null;
  const worst = bestBy(long.rows, numbers.completion_tokens.read) as number;
  return {
    evidence: `${long.count} ran past the limit of ${plural(numbers.max_tokens.at(worst), "token")}, to as many as ${numeral(numbers.completion_tokens.at(worst))}.`,
    remedy:
      "The server ignores the limit as it was sent. Check backend, or give the field that it wants in extra_body.",
    weight: long.weight,
  };
}

function noAnswer(cell: SummarizedCell): Observation | null {
  const { text_chars, reasoning_chars, completion_tokens, chunks } = cell.table.numbers;
  const thought = (row: number) =>
    reasoning_chars.at(row) > 0 || (chunks.at(row) === 0 && completion_tokens.at(row) > 0);
  const silent = affected(cell, 0.1, (row) => text_chars.at(row) === 0 && thought(row));
  return (
    silent && {
      evidence: `${silent.count} spent every token on thinking, so TTFT is to the first thought and no answer came.`,
      remedy: "Set thinking: false, or raise max_tokens.",
      weight: silent.weight,
    }
  );
}

/** Under this share of the context, a hit is not what was timed. Timing reads low, so it must show less. */
const [LEAST_COUNTED_HIT, LEAST_TIMED_HIT] = [0.8, 0.4];

/** A depth stands on the cache: without the hit, TTFT is that of the whole context. */
function cacheMissed(cell: SummarizedCell): Observation | null {
  const { context_depth: depth, cache_hit_share: counted, delivery, ok } = cell.summary;
  // A context that is a small part of the prompt changes little, and times cannot show it.
  if (
    !depth ||
    ok === 0 ||
    cell.voided.includes("cached_tokens") ||
    (counted === null && (delivery.cache_hit_ceiling ?? 0) < 0.1)
  )
    return null;
  const { cached_tokens, cacheable_tokens } = cell.table.numbers;
  const { cache_hit_share_by_timing: timed, cache_hit_ceiling: ceiling } = delivery;
  const missed =
    counted !== null &&
    affected(cell, 0.1, (row) => (cached_tokens.at(row) || 0) < LEAST_COUNTED_HIT * cacheable_tokens.at(row));
  const seen = missed
    ? `In ${missed.count} the server computed the context of ${plural(depth, "token")} again, by its own count.`
    : counted === null && timed === null
      ? `The server does not count cached tokens, and the times do not show whether the context of ${plural(depth, "token")} was cached.`
      : counted === null &&
        (timed as number) < LEAST_TIMED_HIT * (ceiling as number) &&
        `Prefill took as long as if only ${percent(timed as number)} of the prompt had been cached, where the context is ${percent(ceiling as number)} of it.`;
  if (!seen) return null;
  return {
    evidence: `${seen} TTFT ${missed ? "is then" : "may then be"} that of the whole context; decode speed holds.`,
    remedy:
      counted === null && timed === null
        ? "Have the server count them (vLLM: --enable-prompt-tokens-details), or use concurrency: 1 and a depth far above prompt_length."
        : "Turn on the server's prefix cache, give it a slot and room for each stream's context, or use concurrency: 1.",
    weight: depth,
  };
}

/** A draft is kept as often as the text is easy to foresee, so under speculation the speed is that of the text. */
function syntheticText(cell: SummarizedCell): Observation | null {
  const { table, rounds, okRows, settings } = cell;
  const acceptance = draftAcceptance(cell);
  if (!(acceptance >= 0) && !okRows.some((row) => table.numbers.draft_tokens.at(row) > 0)) return null;
  const isGenerated =
    !!(settings.context_depth || settings.shared_prefix_length) ||
    okRows.some((row) => table.numbers.prompt_length.at(row) > 0);
  const isForced = rounds.some(
    (round) =>
      round.line?.ignore_eos && round.okRows.some((row) => table.texts.finish_reason.at(row) === "length"),
  );
  const causes = [
    isGenerated && { seen: "the prompts are generated", mend: "send your own with prompts_file" },
    isForced && { seen: "the output may be forced past its natural end", mend: "set ignore_eos: false" },
  ].filter((cause) => cause !== false);
  if (causes.length === 0) return null;
  return {
    evidence: `The server speculates, and ${causes.map(({ seen }) => seen).join(", and ")}. How many drafts are kept depends on the text, so real traffic may be faster or slower.`,
    remedy: `For the speed on your traffic, ${causes.map(({ mend }) => mend).join(", and ")}.`,
    weight: 1,
  };
}

export const WORKLOAD_FINDINGS = {
  prefix_cache: { inCell: prefixCache, inRun: unevenCacheHits },
  prompt_truncated: { inCell: promptTruncated, bars: "lead" },
  short_output: { inCell: (cell) => (cell.speech ? shortAudio : shortOutput)(cell) },
  long_output: { inCell: longOutput, bars: "lead" },
  no_answer: { inCell: noAnswer },
  cache_missed: { inCell: cacheMissed },
  synthetic_text: { inCell: syntheticText },
} satisfies Findings;
